//! Runs the optimize blocks.

use std::ops::Range;

use oarlock_table::{Change, RowGradients, StageRecords, UpdateError, Workers, scale_into};
use oarlock_wire::Failure;
use oarlock_wire::proto::Records;

use super::Weights;
use super::plan::OptimizeBlock;

pub(crate) const OVERFLOW_ADVICE: &str =
    "lower the learning rate; checkpoints and models on disk are untouched";

/// Dense weights that are updated together, few enough to stay in a core's cache with their state.
const BLOCK: usize = 1 << 14;

/// What one update is made of: the lanes' summed gradients or, in geo, one lane's deltas.
#[derive(Clone, Copy)]
pub struct Gradient<'a> {
    /// For the slices of some dense shares, in order.
    pub dense: &'a [f32],
    /// One for each table. A standby has none, as it gets rows whole.
    pub tables: &'a [RowGradients<'a>],
    /// What `merge_lanes` multiplies the sums by to make their mean. Geo's blocks have no such op.
    pub scale: f32,
    /// How many the mean is over.
    pub examples: f32,
    /// Multiplies the learning rates, beside their schedules.
    pub rate_factor: f32,
    /// How many more steps have trained the weights than the job has made.
    pub step_offset: i64,
    /// Whether another holder needs the updated rows.
    pub gives_records: bool,
}

impl<'a> Gradient<'a> {
    /// From sums over so many examples.
    pub(crate) fn mean_of(dense: &'a [f32], tables: &'a [RowGradients<'a>], examples: f64) -> Self {
        let (scale, examples) = ((1.0 / examples) as f32, examples as f32);
        Self {
            dense,
            tables,
            scale,
            examples,
            rate_factor: 1.0,
            step_offset: 0,
            gives_records: false,
        }
    }
}

impl Weights {
    /// Runs the optimize blocks of the tables, and of these dense shares, once. `steps` updates have
    /// come before. After a failure the weights must not be read or saved.
    pub fn optimize(
        &mut self,
        workers: &Workers,
        shares: &[usize],
        gradient: Gradient,
        steps: u64,
    ) -> Result<Vec<Records>, Failure> {
        self.check(shares, gradient)?;
        let factors = self.plan.rate_factors(steps).map(|factor| factor * gradient.rate_factor);
        let ([dense_factor, sparse_factor], mut rest) = (factors, gradient.dense);
        for &share in shares {
            let dense;
            (dense, rest) = rest.split_at(self.plan.len_of(&[share]));
            let slices = self.plan.slices_of(share);
            self.optimize_slices(workers, slices, Gradient { dense, ..gradient }, dense_factor)?;
        }
        let mut records = Vec::new();
        for (table, &rows) in (0..).zip(gradient.tables) {
            let gradient = Gradient { tables: &[rows], ..gradient };
            let stages =
                self.optimize_table(workers, table as usize, gradient, (sparse_factor, steps))?;
            let stages = (0..).zip(stages).filter(|(_, bytes)| !bytes.is_empty());
            records.extend(stages.map(|(stage, it)| Records { table, stage, bytes: it.into() }));
        }
        Ok(records)
    }

    /// Runs one table's block on the first of the gradient's tables, with a rate factor and the steps so far.
    pub(crate) fn optimize_table(
        &mut self,
        workers: &Workers,
        table: usize,
        gradient: Gradient,
        (factor, step): (f32, u64),
    ) -> Result<StageRecords, Failure> {
        let (plan, table, RowGradients { keys, counts, values: sums, hints }) =
            (&self.plan.tables[table], &mut self.tables[table], gradient.tables[0]);
        table.set_rate_factor(factor);
        table.set_steps(step.saturating_add_signed(gradient.step_offset));
        let values = merge_lanes(plan.block, sums, gradient.scale, workers, &mut self.mean);
        let change = Change {
            keys,
            counts,
            hints,
            values,
            is_delta: plan.block.adds_delta,
            examples: gradient.examples,
            step,
            gives_records: gradient.gives_records,
        };
        table.apply(workers, change).map_err(|error| match error {
            UpdateError::NotFinite(key) => {
                not_finite(plan.block, &format!("key {key} in table `{}`", plan.name))
            }
            UpdateError::Disk(error) => Failure::other(error),
        })
    }

    fn check(&self, shares: &[usize], gradient: Gradient) -> Result<(), Failure> {
        let mut tables = gradient.tables.iter().zip(&self.plan.tables);
        let fits = gradient.dense.len() == self.plan.len_of(shares)
            && [0, self.plan.tables.len()].contains(&gradient.tables.len())
            && tables.all(|(RowGradients { keys, counts, values, .. }, plan)| {
                counts.len() == keys.len() && values.len() == keys.len() * plan.push_width()
            });
        let misfit = || Failure::other("an update's tables or dense weights are not this model's");
        fits.then_some(()).ok_or_else(misfit)
    }

    /// Takes each run of weights through all of its block's ops while it is in the cache.
    pub(crate) fn optimize_slices(
        &mut self,
        workers: &Workers,
        slices: Range<usize>,
        gradient: Gradient,
        factor: f32,
    ) -> Result<(), Failure> {
        let (mut runs, mut end) = (Vec::new(), 0);
        for (slice, plan) in self.dense[slices.clone()].iter_mut().zip(&self.plan.slices[slices]) {
            runs.extend(slice.blocks(BLOCK).into_iter().map(|run| {
                let start = end;
                end += run.weights.len();
                (run, plan, &gradient.dense[start..end])
            }));
        }
        workers.for_bytes(4 * end).try_each(runs.into_iter(), |(run, plan, sums)| {
            let (block, mut mean) = (plan.block, Vec::new());
            let values = merge_lanes(block, sums, gradient.scale, workers, &mut mean);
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
    workers: &Workers,
    mean: &'a mut Vec<f32>,
) -> &'a [f32] {
    if !block.merges_lanes || scale == 1.0 {
        return sums;
    }
    mean.resize(sums.len(), 0.0);
    workers.zip([(&mut mean[..], sums)], |mean, sums| scale_into(sums, scale, mean));
    mean
}

fn not_finite(block: OptimizeBlock, target: &str) -> Failure {
    let rule = block.rule.name();
    Failure::other(format!("the {rule} update of {target} is not finite; {OVERFLOW_ADVICE}"))
}
