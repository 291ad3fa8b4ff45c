//! A server's programs with their names resolved to numbers, so that running them looks nothing up.

use std::collections::BTreeMap;
use std::ops::Range;

use oarlock_graph::{Mode, Op, OpKind, Program, Programs, Rule, Schedule, VarKind};
use oarlock_storage::saved::{ParameterInfo, TableInfo};
use oarlock_table::{Init, Spec};
use oarlock_wire::Failure;

/// What a server runs. It holds no weights.
#[derive(Debug, Clone)]
pub struct ServerPlan {
    pub server: usize,
    pub servers: usize,
    pub mode: Mode,
    /// 0 is all cores.
    pub threads: usize,
    /// In the order of messages and files.
    pub tables: Vec<TablePlan>,
    pub(super) slices: Vec<SlicePlan>,
    pub(super) startup: Vec<StartupOp>,
    /// The `learning_rate` ops, with whether each is the tables'.
    schedules: Vec<(bool, Schedule)>,
}

#[derive(Debug, Clone)]
pub struct TablePlan {
    pub name: String,
    pub spec: Spec,
    pub(super) block: OptimizeBlock,
}

#[derive(Debug, Clone)]
pub(super) struct SlicePlan {
    /// Of its parameter.
    pub name: String,
    /// The server that the program gives it to.
    pub share: usize,
    pub len: usize,
    pub block: OptimizeBlock,
}

/// An op of the start-up program, by what it makes. Slices and tables are numbered in this order.
#[derive(Debug, Clone)]
pub(super) enum StartupOp {
    Slice { slice: usize, parameter: usize, offset: usize, init: Init },
    State { slice: usize, rule: Rule },
    Table { table: usize },
}

/// The ops that take one variable from what the trainers sent to its new value.
#[derive(Debug, Clone, Copy)]
pub(super) struct OptimizeBlock {
    /// Whether the last op reads the result of `merge_lanes`, and not what was sent.
    pub merges_lanes: bool,
    /// Whether the last op is `add_delta`, and not an update by `rule`.
    pub adds_delta: bool,
    pub rule: Rule,
}

impl OptimizeBlock {
    pub fn of_mean(rule: Rule) -> Self {
        Self { merges_lanes: true, adds_delta: false, rule }
    }
}

impl TablePlan {
    /// The floats that a push holds for each key.
    pub fn push_width(&self) -> usize {
        if self.block.adds_delta { self.spec.shared_width() } else { self.spec.dim }
    }
}

impl ServerPlan {
    /// Of a server whose weights are added one by one.
    pub(crate) fn empty(server: usize, servers: usize) -> Self {
        let (tables, slices, startup, schedules) = Default::default();
        Self { server, servers, mode: Mode::Sync, threads: 0, tables, slices, startup, schedules }
    }

    /// `parameters` are all of the model's dense parameters, in name order.
    pub fn compile(programs: &Programs, parameters: &[ParameterInfo]) -> Result<Self, Failure> {
        Self::try_compile(programs, parameters).map_err(|problem| {
            Failure::other(format!("internal error: a server cannot run this program: {problem}"))
        })
    }

    /// That of `server`, with these tables and all the slices of `plans`, which are in order.
    pub(crate) fn with_slices_of(mut self, server: usize, plans: Vec<Self>) -> Self {
        self.slices.clear();
        self.startup.retain(|op| matches!(op, StartupOp::Table { .. }));
        for plan in plans {
            for mut op in plan.startup {
                if let StartupOp::Slice { slice, .. } | StartupOp::State { slice, .. } = &mut op {
                    *slice += self.slices.len();
                    self.startup.push(op);
                }
            }
            self.slices.extend(plan.slices);
        }
        Self { server, ..self }
    }

    /// The numbers of one dense share's slices.
    pub(crate) fn slices_of(&self, share: usize) -> Range<usize> {
        let before = |share| self.slices.partition_point(|slice| slice.share < share);
        before(share)..before(share + 1)
    }

    /// The floats of these shares.
    pub(crate) fn len_of(&self, shares: &[usize]) -> usize {
        let slices = shares.iter().flat_map(|&share| &self.slices[self.slices_of(share)]);
        slices.map(|slice| slice.len).sum()
    }

    /// Runs the `learning_rate` ops: what the dense and the sparse learning rates are multiplied by
    /// after this many steps.
    pub fn rate_factors(&self, steps: u64) -> [f32; 2] {
        let mut factors = [1.0; 2];
        for (is_sparse, schedule) in &self.schedules {
            factors[usize::from(*is_sparse)] = schedule.factor(steps) as f32;
        }
        factors
    }

    pub fn table_infos(&self, with_state: bool) -> Vec<TableInfo> {
        self.tables.iter().map(|table| table.spec.info(&table.name, with_state)).collect()
    }

    /// The floats of all of this server's slices.
    pub fn dense_len(&self) -> usize {
        self.slices.iter().map(|slice| slice.len).sum()
    }

    fn try_compile(programs: &Programs, parameters: &[ParameterInfo]) -> Result<Self, String> {
        let main = &programs.main;
        let [
            Op {
                kind: OpKind::ListenAndServ { server, servers, mode, threads, blocks, .. }, ..
            },
        ] = main.ops()
        else {
            return Err("its main block is not one `listen_and_serv`".into());
        };
        let mut plan = Self { mode: *mode, threads: *threads, ..Self::empty(*server, *servers) };
        let mut updates = Updates::new();
        for &block in blocks {
            let block = main.blocks.get(block).ok_or(format!("it has no block {block}"))?;
            plan.compile_block(main, &block.ops, &mut updates)?;
        }
        plan.compile_startup(programs, parameters, updates)?;
        Ok(plan)
    }

    fn compile_block<'a>(
        &mut self,
        main: &Program,
        ops: &'a [Op],
        updates: &mut Updates<'a>,
    ) -> Result<(), String> {
        let is_received = |name| main.var(name).is_ok_and(|def| def.kind == VarKind::Received);
        let mut merged = None;
        for op in ops {
            match (&op.kind, &op.inputs[..], &op.outputs[..]) {
                (OpKind::LearningRate { is_sparse, schedule }, [], []) => {
                    self.schedules.push((*is_sparse, schedule.clone()));
                }
                (OpKind::MergeLanes, [sent], [mean]) if is_received(sent) => merged = Some(mean),
                (
                    &(OpKind::Update { rule } | OpKind::AddDelta { rule }),
                    [var, change, state @ ..],
                    [output],
                ) if var == output && (merged == Some(change) || is_received(change)) => {
                    let block = OptimizeBlock {
                        merges_lanes: merged == Some(change),
                        adds_delta: matches!(op.kind, OpKind::AddDelta { .. }),
                        rule,
                    };
                    if updates.insert(var, (block, state.first())).is_some() {
                        return Err(format!("`{var}` is updated twice"));
                    }
                }
                _ => return Err(format!("`{}` is out of place in a block", op.kind.name())),
            }
        }
        Ok(())
    }

    fn compile_startup(
        &mut self,
        Programs { main, startup }: &Programs,
        parameters: &[ParameterInfo],
        mut updates: Updates,
    ) -> Result<(), String> {
        // The state that updates read and no op has made yet, each with its slice.
        let mut unmade = BTreeMap::new();
        for op in startup.ops() {
            let refusal =
                || format!("it has no use for `{}` of `{}`", op.kind.name(), op.outputs.join(", "));
            let [var] = &op.outputs[..] else { return Err(refusal()) };
            let def = startup.var(var).map_err(|error| error.to_string())?;
            let len = def.shape.width();
            let compiled = match (&op.kind, &def.kind) {
                (OpKind::Init { distribution, seed }, VarKind::Slice { of, offset }) => {
                    let (block, state) = updates.remove(var).ok_or_else(refusal)?;
                    let parameter = parameters.iter().position(|info| info.name == *of);
                    let parameter = parameter.ok_or_else(refusal)?;
                    let slice = self.slices.len();
                    self.slices.push(SlicePlan {
                        name: of.clone(),
                        share: self.server,
                        len,
                        block,
                    });
                    if !block.adds_delta && block.rule.state_len(len) > 0 {
                        unmade.insert(state.ok_or(format!("`{var}` has no state"))?, slice);
                    }
                    let init = Init::new(distribution.clone(), *seed, of);
                    StartupOp::Slice { slice, parameter, offset: *offset, init }
                }
                (&OpKind::InitState { rule }, VarKind::State) => {
                    let slice = unmade.remove(var).filter(|&at| self.slices[at].block.rule == rule);
                    StartupOp::State { slice: slice.ok_or_else(refusal)?, rule }
                }
                (OpKind::Init { distribution, seed }, VarKind::HashTable { of }) => {
                    // A row holds its optimizer state, so the rule decides the layout.
                    let (block, _) = updates.remove(var).ok_or_else(refusal)?;
                    let init = Init::new(distribution.clone(), *seed, of);
                    let spec = Spec::new(len, block.rule, init, main.policies.get(var).cloned());
                    self.tables.push(TablePlan { name: of.clone(), spec, block });
                    StartupOp::Table { table: self.tables.len() - 1 }
                }
                _ => return Err(refusal()),
            };
            self.startup.push(compiled);
        }
        match updates.keys().chain(unmade.keys()).next() {
            Some(var) => Err(format!("its start-up program does not make `{var}`")),
            None => Ok(()),
        }
    }
}

/// By variable, its block and the state that the block reads.
type Updates<'a> = BTreeMap<&'a String, (OptimizeBlock, Option<&'a String>)>;
