//! Reads a server's tables, slices, rules and schedules from its rewritten programs.

use oarlock_graph::{Mode, OpKind, Programs, Rule, Schedule, TableOptions, VarKind};
use oarlock_table::saved::{ParameterInfo, SavedError, TableInfo};
use oarlock_table::{DenseSlice, DiskTier, Init, SparseTable, Spec};

/// What a server's programs ask for.
#[derive(Debug, Clone)]
pub(crate) struct Blueprint {
    pub server: usize,
    pub servers: usize,
    pub mode: Mode,
    pub threads: usize,
    pub tables: Vec<Optimized>,
    pub slices: Vec<Optimized>,
    /// Of the dense parameters, and of the tables.
    schedules: [Option<Schedule>; 2],
}

/// One optimize block.
#[derive(Debug, Clone)]
pub(crate) struct Optimized {
    pub name: String,
    /// For a slice, its parameter's number and its offset.
    pub place: (usize, usize),
    pub len: usize,
    pub init: Init,
    pub rule: Rule,
    pub adds_deltas: bool,
    policy: Option<TableOptions>,
}

impl Optimized {
    /// Of a table.
    pub fn spec(&self) -> Spec {
        Spec::new(self.len, self.rule, self.init.clone(), self.policy.clone())
    }

    /// `limit` is given under a memory limit, with the disk tier if there is one.
    pub fn new_table(&self, limit: Option<&Option<DiskTier>>) -> Result<SparseTable, SavedError> {
        match limit {
            Some(tier) => SparseTable::limited(self.spec(), tier.as_ref()),
            None => Ok(SparseTable::new(self.spec())),
        }
    }

    pub fn new_slice(&self) -> DenseSlice {
        let rule = Some(self.rule).filter(|_| !self.adds_deltas);
        DenseSlice::new(self.place.0, self.place.1, self.len, &self.init, rule)
    }
}

impl Blueprint {
    pub fn read(
        Programs { main, startup }: &Programs,
        parameters: &[ParameterInfo],
    ) -> Option<Self> {
        let &OpKind::ListenAndServ { server, servers, mode, threads, ref blocks, .. } =
            &main.ops().first()?.kind
        else {
            return None;
        };
        let mut blueprint = Self {
            server,
            servers,
            mode,
            threads,
            tables: Vec::new(),
            slices: Vec::new(),
            schedules: [None, None],
        };
        for &block in blocks {
            let ops = &main.blocks.get(block)?.ops;
            for op in ops {
                if let OpKind::LearningRate { is_sparse, schedule } = &op.kind {
                    blueprint.schedules[usize::from(*is_sparse)] = Some(schedule.clone());
                }
            }
            let Some(update) = ops.last().filter(|op| !op.outputs.is_empty()) else { continue };
            let (OpKind::Update { rule } | OpKind::AddDelta { rule }) = update.kind else {
                return None;
            };
            let def = main.vars.get(update.outputs.first()?)?;
            let init = startup.ops().iter().find(|op| op.outputs == update.outputs)?;
            let OpKind::Init { distribution, seed } = &init.kind else { return None };
            let (list, name, place) = match &def.kind {
                VarKind::HashTable { of } => (&mut blueprint.tables, of, (0, 0)),
                VarKind::Slice { of, offset } => (
                    &mut blueprint.slices,
                    of,
                    (parameters.iter().position(|info| info.name == *of)?, *offset),
                ),
                _ => return None,
            };
            let (init, adds_deltas) = (
                Init::new(distribution.clone(), *seed, name),
                matches!(update.kind, OpKind::AddDelta { .. }),
            );
            list.push(Optimized {
                name: name.clone(),
                place,
                len: def.shape.width(),
                init,
                rule,
                adds_deltas,
                policy: main.policies.get(&update.outputs[0]).cloned(),
            });
        }
        Some(blueprint)
    }

    /// What the dense and the sparse learning rates are multiplied by after this many steps.
    pub fn rate_factors(&self, steps: u64) -> [f32; 2] {
        self.schedules
            .each_ref()
            .map(|schedule| schedule.as_ref().map_or(1.0, |schedule| schedule.factor(steps) as f32))
    }

    pub fn table_infos(&self, with_state: bool) -> Vec<TableInfo> {
        self.tables.iter().map(|table| table.spec().info(&table.name, with_state)).collect()
    }

    pub fn dense_len(&self) -> usize {
        self.slices.iter().map(|slice| slice.len).sum()
    }
}
