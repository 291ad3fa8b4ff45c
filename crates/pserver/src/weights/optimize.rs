//! Runs the optimize blocks.

use oarlock_table::{Change, Counts, NotFinite, Workers};
use oarlock_wire::Failure;

use super::Weights;
use super::plan::OptimizeBlock;

pub(crate) const OVERFLOW_ADVICE: &str =
    "lower the learning rate; checkpoints and models on disk are untouched";

/// Dense weights that are updated together, few enough to stay in a core's cache with their state.
pub(crate) const BLOCK: usize = 1 << 14;

/// The fewest that repay waking a thread.
pub(crate) const FLOATS_PER_THREAD: usize = 1 << 18;

/// What one update is made of: the lanes' summed gradients or, in geo, one lane's deltas.
#[derive(Clone, Copy)]
pub struct Gradient<'a> {
    /// For all of this server's slices, in order.
    pub dense: &'a [f32],
    pub tables: &'a [TableGradient<'a>],
    /// What `merge_lanes` multiplies the sums by to make their mean. Geo's blocks have no such op.
    pub scale: f32,
    /// How many the mean is over.
    pub examples: f32,
}

/// Distinct keys, their counts, and [`push_width`](super::TablePlan::push_width) floats for each.
pub type TableGradient<'a> = (&'a [u64], &'a [Counts], &'a [f32]);

impl Weights {
    /// Runs every optimize block once. `steps` updates have come before. After a failure the
    /// weights must not be read or saved.
    pub fn optimize(
        &mut self,
        workers: &Workers,
        gradient: Gradient,
        steps: u64,
    ) -> Result<(), Failure> {
        self.check(gradient)?;
        let [dense_factor, sparse_factor] = self.plan.rate_factors(steps);
        self.optimize_slices(workers, gradient, dense_factor)?;
        let tables = self.tables.iter_mut().zip(&self.plan.tables);
        for ((table, plan), &(keys, counts, sums)) in tables.zip(gradient.tables) {
            table.set_rate_factor(sparse_factor);
            table.fetch(workers, keys).map_err(Failure::other)?;
            let change = Change {
                keys,
                counts,
                values: merge_lanes(plan.block, sums, gradient.scale, &mut self.mean),
                is_delta: plan.block.adds_delta,
                examples: gradient.examples,
                step: steps,
            };
            table.apply(workers, change).map_err(|NotFinite(key)| {
                not_finite(plan.block, &format!("key {key} in table `{}`", plan.name))
            })?;
        }
        Ok(())
    }

    fn check(&self, gradient: Gradient) -> Result<(), Failure> {
        let mut tables = gradient.tables.iter().zip(&self.plan.tables);
        let fits = gradient.dense.len() == self.plan.dense_len()
            && gradient.tables.len() == self.plan.tables.len()
            && tables.all(|((keys, counts, values), plan)| {
                counts.len() == keys.len() && values.len() == keys.len() * plan.push_width()
            });
        let misfit = || Failure::other("an update's tables or dense weights are not this model's");
        fits.then_some(()).ok_or_else(misfit)
    }

    /// Takes each run of weights through all of its block's ops while it is in the cache.
    fn optimize_slices(
        &mut self,
        workers: &Workers,
        gradient: Gradient,
        factor: f32,
    ) -> Result<(), Failure> {
        let (mut runs, mut end) = (Vec::new(), 0);
        for (slice, plan) in self.dense.iter_mut().zip(&self.plan.slices) {
            runs.extend(slice.blocks(BLOCK).into_iter().map(|run| {
                let start = end;
                end += run.weights.len();
                (run, plan, &gradient.dense[start..end])
            }));
        }
        let workers = if end > FLOATS_PER_THREAD { workers } else { &Workers::default() };
        workers.try_each(runs.into_iter(), |(run, plan, sums)| {
            let (block, mut mean) = (plan.block, Vec::new());
            let values = merge_lanes(block, sums, gradient.scale, &mut mean);
            let rule = (!block.adds_delta).then(|| block.rule.scaled(factor));
            let is_finite = run.apply(rule, values);
            is_finite.then_some(()).ok_or_else(|| not_finite(block, &format!("`{}`", plan.name)))
        })
    }
}

/// What the block's last op reads.
fn merge_lanes<'a>(
    block: OptimizeBlock,
    sums: &'a [f32],
    scale: f32,
    mean: &'a mut Vec<f32>,
) -> &'a [f32] {
    if !block.merges_lanes || scale == 1.0 {
        return sums;
    }
    oarlock_table::scale_into(sums, scale, mean);
    mean
}

fn not_finite(block: OptimizeBlock, target: &str) -> Failure {
    let rule = block.rule.name();
    Failure::other(format!("the {rule} update of {target} is not finite; {OVERFLOW_ADVICE}"))
}
