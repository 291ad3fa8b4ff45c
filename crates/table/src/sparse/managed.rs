//! Pulls and updates of a table with a policy: its rows are admitted, widen, and may be 16-bit.

use half::f16;
use multiversion::multiversion;
use oarlock_graph::{Formula, Rule, TableOptions};

use super::life::score;
use super::partition::{PROBE_BATCH, Partition, Probe, next_probes};
use super::plain::add_delta;
use super::{Change, Counts, NotFinite, Spec};
use crate::hash::{mix, partition_of};
use crate::pslib;
use crate::record::{Head, Stage};
use crate::rule::{is_finite, step};

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn pull(
    spec: &Spec,
    partitions: &[Partition],
    keys: &[u64],
    width: usize,
    out: &mut [f32],
) {
    let (mut remaining, mut probes) =
        (keys.iter().copied().enumerate(), [Probe::default(); PROBE_BATCH]);
    while let probes @ [_, ..] = next_probes(partitions, 0, &mut remaining, &mut probes) {
        for &Probe { at, hash, guess } in probes {
            let (weights, state) = out[at * width..][..width].split_at_mut(spec.dim);
            let partition = &partitions[partition_of(hash)];
            match partition.find(keys[at], hash, guess) {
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
) -> Result<(), NotFinite> {
    let (mut remaining, mut probes) =
        (change.keys.iter().copied().enumerate(), [Probe::default(); PROBE_BATCH]);
    let (weights, state) = (vec![0.0; spec.dim], vec![0.0; spec.shape(Stage::Full).state]);
    let mut update = Update { spec, policy, change, weights, state, scaled: Vec::new() };
    while let probes @ [_, ..] = next_probes(partitions, first, &mut remaining, &mut probes) {
        for probe in probes {
            update.row(&mut partitions[partition_of(probe.hash) - first], probe)?;
        }
    }
    Ok(())
}

/// One thread's part of a step, with the row that it is working on.
struct Update<'a> {
    spec: &'a Spec,
    policy: &'a TableOptions,
    change: Change<'a>,
    weights: Vec<f32>,
    state: Vec<f32>,
    scaled: Vec<f32>,
}

impl Update<'_> {
    #[inline(always)]
    fn row(
        &mut self,
        partition: &mut Partition,
        &Probe { at, hash, guess }: &Probe,
    ) -> Result<(), NotFinite> {
        let (key, counts) = (self.change.keys[at], self.change.counts[at]);
        let found = partition.find(key, hash, guess);
        let mut head =
            found.map_or(Head::counted(key, 0, 0), |(stage, row)| partition[stage].head(row));
        head.show += f64::from(counts.show);
        head.click += f64::from(counts.click);
        head.delta_score += score(self.policy, counts.show.into(), counts.click.into());
        head.unseen_days = 0;

        let was = match found {
            Some((stage @ (Stage::Full | Stage::Narrow), row)) => {
                let shape = partition[stage].shape;
                partition[stage].get(
                    row,
                    &mut self.weights[..shape.weights],
                    &mut self.state[..shape.state],
                );
                stage
            }
            _ if self.admits(&head, counts) => self.start(key),
            None if self.policy.admit_after == 1 => return Ok(()),
            _ => Stage::Bare,
        };
        let mut stage = was;
        if was != Stage::Bare {
            self.learn(at, was, counts.show);
            head.marks |= Head::FRESH;
            let threshold = self.policy.embedx_threshold;
            if was == Stage::Narrow && Some(score(self.policy, head.show, head.click)) >= threshold
            {
                self.widen(key);
                stage = Stage::Full;
            }
        }

        let shape = partition[stage].shape;
        let (weights, state) = (&mut self.weights[..shape.weights], &self.state[..shape.state]);
        if shape.is_half {
            round_by_chance(weights, hash ^ mix(self.change.step));
        }
        if !(is_finite(weights) & is_finite(state)) {
            return Err(NotFinite(key));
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
            let all_fail = (1.0 - f64::from(admit_probability)).powf(counts.show.into());
            self.spec.init.chance(head.key, self.change.step) < all_fail
        };
        head.show >= admit_after.into() && (admit_probability == 1.0 || !is_unlucky())
    }

    #[inline(always)]
    fn start(&mut self, key: u64) -> Stage {
        if self.spec.embed_rule.is_none() {
            self.spec.start_row(key, &mut self.weights, &mut self.state);
            return Stage::Full;
        }
        self.weights[0] = 0.0;
        self.spec.start_state(&mut self.state);
        if self.spec.has_narrow_rows() { Stage::Narrow } else { Stage::Full }
    }

    fn widen(&mut self, key: u64) {
        let (embed, embed_state) = (self.weights[0], self.spec.shape(Stage::Narrow).state);
        self.spec.start_row(key, &mut self.weights, &mut self.state[embed_state..]);
        self.weights[0] = embed;
    }

    #[inline(always)]
    fn learn(&mut self, at: usize, stage: Stage, shows: u32) {
        let Self { spec, change, weights, state, scaled, .. } = self;
        if change.is_delta {
            let delta = &change.values[at * spec.shared_width()..][..spec.shared_width()];
            return add_delta(spec.rule, weights, state, delta);
        }
        let mut descend = |rule: Rule, weights: &mut [f32], state: &mut [f32], gradient: &[f32]| {
            let rule = rule.scaled(spec.rate_factor);
            let Formula::Pslib(formula) = rule.formula else {
                return step(rule, weights, state, gradient);
            };
            let scale = pslib::gradient_scale(formula, change.examples, shows);
            scaled.clear();
            scaled.extend(gradient.iter().map(|g| g * scale));
            pslib::step(formula, rule.rate, weights, state, scaled);
        };
        let gradient = &change.values[at * spec.dim..][..spec.dim];
        let Some(embed_rule) = spec.embed_rule else {
            return descend(spec.rule, weights, state, gradient);
        };
        let (embed, embedx) = weights.split_at_mut(1);
        let (embed_state, embedx_state) = state.split_at_mut(embed_rule.state_len(1));
        descend(embed_rule, embed, embed_state, &gradient[..1]);
        if stage == Stage::Full && !embedx.is_empty() {
            descend(spec.rule, embedx, embedx_state, &gradient[1..]);
        }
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
