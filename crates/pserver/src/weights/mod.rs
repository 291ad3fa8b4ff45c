//! One server's weights: its start-up program makes them, and its optimize blocks update them.

mod optimize;
mod plan;

use std::collections::BTreeMap;
use std::ops::Range;

use oarlock_graph::Rule;
use oarlock_table::{DenseSlice, DiskTier, Init, SparseTable, Spec};

pub use self::optimize::Gradient;
pub(crate) use self::optimize::OVERFLOW_ADVICE;
use self::plan::{OptimizeBlock, SlicePlan, StartupOp};
pub use self::plan::{ServerPlan, TablePlan};

pub struct Weights {
    pub dense: Vec<DenseSlice>,
    pub tables: Vec<SparseTable>,
    plan: ServerPlan,
    room: Option<Room>,
    /// A table's mean gradient, kept for its allocation.
    mean: Vec<f32>,
}

/// What the tables share under a memory limit.
pub struct Room {
    pub bytes: usize,
    pub tier: Option<DiskTier>,
}

impl Weights {
    /// Runs the start-up program.
    pub fn start(plan: ServerPlan, room: Option<Room>) -> Self {
        let mut weights =
            Self { dense: Vec::new(), tables: Vec::new(), plan, room, mean: Vec::new() };
        weights.reset(|_| true, |_| true);
        weights
    }

    pub fn plan(&self) -> &ServerPlan {
        &self.plan
    }

    /// Goes on with another plan of the same tables. Slices that it did not have start from the seed.
    pub(crate) fn follow(&mut self, plan: ServerPlan) {
        let held = std::mem::take(&mut self.dense);
        let mut held =
            BTreeMap::from_iter(held.into_iter().map(|it| ((it.parameter, it.offset), it)));
        self.plan = plan;
        self.reset(|_| false, |_| true);
        for slice in &mut self.dense {
            held.remove(&(slice.parameter, slice.offset)).into_iter().for_each(|old| *slice = old);
        }
    }

    /// Runs the start-up ops of these tables and parameters, by their numbers.
    pub fn reset(
        &mut self,
        is_table: impl Fn(usize) -> bool,
        is_parameter: impl Fn(usize) -> bool,
    ) {
        for op in &self.plan.startup {
            match *op {
                StartupOp::Slice { slice, parameter, offset, ref init }
                    if is_parameter(parameter) =>
                {
                    let len = self.plan.slices[slice].len;
                    put(
                        &mut self.dense,
                        slice,
                        DenseSlice::new(parameter, offset, len, init, None),
                    );
                }
                StartupOp::State { slice, rule } if is_parameter(self.dense[slice].parameter) => {
                    self.dense[slice].init_state(rule);
                }
                StartupOp::Table { table } if is_table(table) => {
                    let empty = self.new_table(self.plan.tables[table].spec.clone());
                    put(&mut self.tables, table, empty);
                }
                _ => {}
            }
        }
    }

    /// Adds a table that no program has, as number `at`, with a block that applies `rule` to a mean.
    pub(crate) fn add_table(&mut self, at: usize, name: &str, spec: Spec, rule: Rule) {
        self.tables.insert(at, self.new_table(spec.clone()));
        self.plan
            .tables
            .insert(at, TablePlan { name: name.into(), spec, block: OptimizeBlock::of_mean(rule) });
    }

    /// Likewise a parameter of zeros, of which this server holds `span`.
    pub(crate) fn add_parameter(&mut self, at: usize, name: &str, span: Range<usize>, rule: Rule) {
        self.dense
            .iter_mut()
            .filter(|slice| slice.parameter >= at)
            .for_each(|slice| slice.parameter += 1);
        if !span.is_empty() {
            self.dense.push(DenseSlice::new(
                at,
                span.start,
                span.len(),
                &Init::zeros(),
                Some(rule),
            ));
            self.plan.slices.push(SlicePlan {
                name: name.into(),
                share: 0,
                len: span.len(),
                block: OptimizeBlock::of_mean(rule),
            });
        }
    }

    fn new_table(&self, spec: Spec) -> SparseTable {
        match &self.room {
            Some(Room { bytes, tier }) => {
                SparseTable::limited(spec, bytes / self.plan.tables.len().max(1), tier.as_ref())
            }
            None => SparseTable::new(spec),
        }
    }
}

/// Replaces the item at `index`, or adds it as the next.
fn put<T>(items: &mut Vec<T>, index: usize, item: T) {
    match items.get_mut(index) {
        Some(old) => *old = item,
        None => items.push(item),
    }
}
