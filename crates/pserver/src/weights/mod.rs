//! One server's weights: its start-up program makes them, and its optimize blocks update them.

mod optimize;
mod plan;

use oarlock_table::saved::SavedError;
use oarlock_table::{DenseSlice, DiskTier, SparseTable};

pub(crate) use self::optimize::{BLOCK, FLOATS_PER_THREAD, OVERFLOW_ADVICE};
pub use self::optimize::{Gradient, TableGradient};
use self::plan::StartupOp;
pub use self::plan::{ServerPlan, TablePlan};

pub struct Weights {
    pub dense: Vec<DenseSlice>,
    pub tables: Vec<SparseTable>,
    plan: ServerPlan,
    tier: Option<Option<DiskTier>>,
    /// A table's mean gradient, kept for its allocation.
    mean: Vec<f32>,
}

impl Weights {
    /// Runs the start-up program. `tier` is given under a memory limit, and holds the disk tier if
    /// there is one.
    pub fn start(plan: ServerPlan, tier: Option<Option<DiskTier>>) -> Result<Self, SavedError> {
        let mut weights =
            Self { dense: Vec::new(), tables: Vec::new(), plan, tier, mean: Vec::new() };
        weights.reset(|_| true, |_| true)?;
        Ok(weights)
    }

    pub fn plan(&self) -> &ServerPlan {
        &self.plan
    }

    /// Runs the start-up ops of these tables and parameters, by their numbers.
    pub fn reset(
        &mut self,
        is_table: impl Fn(usize) -> bool,
        is_parameter: impl Fn(usize) -> bool,
    ) -> Result<(), SavedError> {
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
                    let spec = self.plan.tables[table].spec.clone();
                    let empty = match &self.tier {
                        Some(tier) => SparseTable::limited(spec, tier.as_ref())?,
                        None => SparseTable::new(spec),
                    };
                    put(&mut self.tables, table, empty).map_or(Ok(()), SparseTable::discard)?;
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Replaces the item at `index`, or adds it as the next.
fn put<T>(items: &mut Vec<T>, index: usize, item: T) -> Option<T> {
    match items.get_mut(index) {
        Some(old) => Some(std::mem::replace(old, item)),
        None => {
            items.push(item);
            None
        }
    }
}
