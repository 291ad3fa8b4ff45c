//! Pulls and updates of a table with a policy: its rows are admitted, widen, and may be 16-bit.

use half::f16;
use multiversion::multiversion;
use oarlock_graph::{Formula, Rule, TableOptions};

use super::life::score;
use super::partition::Partition;
use super::plain::add_delta;
use super::probes::{NO_ROW, Probe, Probes};
use super::{Change, Counts, Pulled, Spec, StageRecords, UpdateError};
use crate::hash::{mix, partition_of};
use crate::pslib;
use crate::record::{Head, Stage};
use crate::rule::{is_finite, step, with_constant_dim};

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn pull(
    spec: &Spec,
    partitions: &[Partition],
    first: usize,
    keys: &[u64],
    width: usize,
    out: Pulled,
) {
    with_constant_dim!(pull_rows(spec.dim, spec, partitions, first, keys, width, out));
}

#[inline(always)]
fn pull_rows(
    dim: usize,
    spec: &Spec,
    partitions: &[Partition],
    first: usize,
    keys: &[u64],
    width: usize,
    (out, hints): Pulled,
) {
    let mut probes = Probes::new(keys, first);
    let is_usual = width == dim && !spec.shape(Stage::Full).is_half;
    while let probes @ [_, ..] = probes.next(partitions) {
        for &Probe { at, hash, guess } in probes {
            let (weights, state) = out[at * width..][..width].split_at_mut(dim);
            let partition = &partitions[partition_of(hash) - first];
            let found = partition.find(keys[at], hash, guess);
            hints[at] = if let Some((Stage::Full, row)) = found { row } else { NO_ROW };
            match found {
                Some((Stage::Full, row)) if is_usual => {
                    weights.copy_from_slice(&partition.full.managed_floats(row)[..dim])
                }
                Some((Stage::Full, row)) => partition.full.get(row, weights, state),
                Some((Stage::Narrow, row)) => {
                    weights.fill(0.0);
                    partition.narrow.get(row, &mut weights[..1], &mut []);
                }
                _ if spec.embed_rule.is_some() => weights.fill(0.0),
                _ => spec.start_row(keys[at], weights, state),
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn apply(
    spec: &Spec,
    policy: &TableOptions,
    partitions: &mut [Partition],
    first: usize,
    change: Change,
    records: &mut StageRecords,
) -> Result<(), UpdateError> {
    let scaled = |rule: Rule| rule.scaled(spec.rate_factor).after(spec.steps);
    let (rule, embed_rule) = (scaled(spec.rule), spec.embed_rule.map(scaled));
    let embed_state = spec.shape(Stage::Narrow).state;
    let update = Update { spec, policy, change, rule, embed_rule, embed_state };
    with_constant_dim!(apply_rows(spec.dim, &update, partitions, first, records))
}

#[inline(always)]
fn apply_rows(
    dim: usize,
    update: &Update,
    partitions: &mut [Partition],
    first: usize,
    records: &mut StageRecords,
) -> Result<(), UpdateError> {
    let mut probes = Probes::hinted(update.change.keys, update.change.hints, first);
    let mut copy = vec![0.0; update.spec.shape(Stage::Full).floats()];
    while let probes @ [_, ..] = probes.next(partitions) {
        for probe @ &Probe { at, hash, guess } in probes {
            let partition = &mut partitions[partition_of(hash) - first];
            update.row(dim, partition, probe, &mut copy)?;
            if update.change.gives_records
                && let Some((stage, row)) = partition.find(update.change.keys[at], hash, guess)
            {
                partition[stage].write_record(row, true, &mut records[stage as usize]);
            }
        }
    }
    Ok(())
}

/// One thread's part of a step.
struct Update<'a> {
    spec: &'a Spec,
    policy: &'a TableOptions,
    change: Change<'a>,
    /// At this step's rates.
    rule: Rule,
    embed_rule: Option<Rule>,
    embed_state: usize,
}

impl Update<'_> {
    /// `copy` has room for a full row's floats.
    #[inline(always)]
    fn row(
        &self,
        dim: usize,
        partition: &mut Partition,
        &Probe { at, hash, guess }: &Probe,
        copy: &mut [f32],
    ) -> Result<(), UpdateError> {
        let (key, counts) = (self.change.keys[at], self.change.counts[at]);
        let found = partition.find(key, hash, guess);
        let mut head =
            found.map_or(Head::counted(key, 0, 0), |(stage, row)| partition[stage].head(row));
        head.show += f64::from(counts.show);
        head.click += f64::from(counts.click);
        head.delta_score += score(self.policy, counts.show.into(), counts.click.into());
        head.unseen_days = 0;
        let widens =
            Some(score(self.policy, head.show, head.click)) >= self.policy.embedx_threshold;

        // Most rows stay as they are laid out, and are changed where they lie.
        if let Some((stage, row)) = found
            && !self.policy.half_precision
            && (stage == Stage::Full || stage == Stage::Narrow && !widens)
        {
            head.marks |= Head::FRESH;
            partition[stage].change(row);
            let (bytes, floats) = partition[stage].managed_mut(row);
            bytes.copy_from_slice(bytemuck::bytes_of(&head));
            let is_finite = if stage == Stage::Full {
                self.learn(dim, at, floats.split_at_mut(dim))
            } else {
                self.learn(dim, at, floats.split_at_mut(1))
            };
            return is_finite.then_some(()).ok_or(UpdateError::NotFinite(key));
        }

        let (weights, state) = copy.split_at_mut(dim);
        let was = match found {
            Some((stage @ (Stage::Full | Stage::Narrow), row)) => {
                let shape = partition[stage].shape;
                partition[stage].get(row, &mut weights[..shape.weights], &mut state[..shape.state]);
                stage
            }
            _ if self.admits(&head, counts) => self.start(key, weights, state),
            None if self.policy.admit_after == 1 => return Ok(()),
            _ => Stage::Bare,
        };
        let stage = if was == Stage::Narrow && widens { Stage::Full } else { was };
        if was != Stage::Bare {
            let shape = partition[was].shape;
            self.learn(dim, at, (&mut weights[..shape.weights], &mut state[..shape.state]));
            head.marks |= Head::FRESH;
        }
        if stage != was {
            let embed = weights[0];
            self.spec.start_row(key, weights, &mut state[self.embed_state..]);
            weights[0] = embed;
        }

        let shape = partition[stage].shape;
        let (weights, state) = (&mut weights[..shape.weights], &state[..shape.state]);
        if shape.is_half {
            round_by_chance(weights, hash ^ mix(self.change.step));
        }
        if !(is_finite(weights) & is_finite(state)) {
            return Err(UpdateError::NotFinite(key));
        }
        let row = partition.settle(key, hash, found, stage);
        partition[stage].change(row);
        partition[stage].set(row, head, weights, state);
        Ok(())
    }

    #[inline(always)]
    fn admits(&self, head: &Head, counts: Counts) -> bool {
        let TableOptions { admit_after, admit_probability, .. } = *self.policy;
        // Each of the step's sightings is a draw of its own.
        let is_unlucky = || {
            let all_fail = libm::pow(1.0 - f64::from(admit_probability), counts.show.into());
            self.spec.init.chance(head.key, self.change.step) < all_fail
        };
        head.show >= admit_after.into() && (admit_probability == 1.0 || !is_unlucky())
    }

    #[inline(always)]
    fn start(&self, key: u64, weights: &mut [f32], state: &mut [f32]) -> Stage {
        if self.spec.embed_rule.is_none() {
            self.spec.start_row(key, weights, state);
            return Stage::Full;
        }
        weights[0] = 0.0;
        self.spec.start_state(state);
        if self.spec.has_narrow_rows() { Stage::Narrow } else { Stage::Full }
    }

    /// Changes a full or a narrow row, and gives whether it is still finite.
    #[inline(always)]
    fn learn(&self, dim: usize, at: usize, (weights, state): (&mut [f32], &mut [f32])) -> bool {
        let Self { spec, change, .. } = self;
        if change.is_delta {
            let delta = &change.values[at * spec.shared_width()..][..spec.shared_width()];
            add_delta(spec.rule, weights, state, delta);
        } else if let Some(embed_rule) = &self.embed_rule {
            let gradient = &change.values[at * dim..][..dim];
            let ((embed, embedx), (embed_state, embedx_state)) =
                (weights.split_at_mut(1), state.split_at_mut(self.embed_state));
            self.descend(embed_rule, at, embed, embed_state, gradient);
            if !embedx.is_empty() {
                self.descend(&self.rule, at, embedx, embedx_state, &gradient[1..]);
            }
        } else {
            self.descend(&self.rule, at, weights, state, &change.values[at * dim..][..dim]);
        }
        is_finite(weights) & is_finite(state)
    }

    #[inline(always)]
    fn descend(
        &self,
        rule: &Rule,
        at: usize,
        weights: &mut [f32],
        state: &mut [f32],
        gradient: &[f32],
    ) {
        let Formula::Pslib(formula) = rule.formula else {
            return step(*rule, weights, state, gradient);
        };
        let scale =
            pslib::gradient_scale(formula, self.change.examples, self.change.counts[at].show);
        pslib::step_scaled(formula, rule.rate, weights, state, (gradient, scale));
    }
}

/// Takes each weight to one of its two 16-bit neighbours, the nearer more often, so that steps
/// smaller than their spacing still add up.
#[inline(always)]
fn round_by_chance(weights: &mut [f32], mut seed: u64) {
    for weight in weights {
        seed = mix(seed.wrapping_add(1));
        let spacing = f32::from_bits(weight.to_bits() & 0x7f80_0000)
            .max(f16::MIN_POSITIVE.to_f32_const())
            / 1024.0;
        let chance = f32::from(seed as u16) / 65_536.0;
        let units = *weight / spacing;
        let rounded = (units.floor() + f32::from(chance < units - units.floor())) * spacing;
        *weight = if rounded.abs() <= f16::MAX.to_f32_const() { rounded } else { f32::INFINITY };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_gives_exact_halves_and_keeps_the_mean() {
        for value in [0.1, -3.3, 1e-6, -2e-9, 1000.1, 0.0, 0.25] {
            let mut weights = vec![value; 20_000];
            round_by_chance(&mut weights, 7);
            assert!(weights.iter().all(|&weight| f16::from_f32(weight).to_f32() == weight));
            let mean = weights.iter().map(|&weight| f64::from(weight)).sum::<f64>() / 20_000.0;
            assert!(
                (mean - f64::from(value)).abs() <= 2e-5 * f64::from(value).abs() + 1e-9,
                "{value}: {mean}"
            );
        }
    }
}
