//! The fast path: pulls and updates of a table whose rows are all full, with exact counters.

use multiversion::multiversion;
use oarlock_graph::{Formula, Rule};

use super::partition::Partition;
use super::probes::{NO_ROW, PROBE_BATCH, Probe, Probes};
use super::{Change, Pulled, Spec, UpdateError};
use crate::hash::partition_of;
use crate::rule::{is_finite, row_adagrad, settle, step, with_constant_dim};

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
    while let probes @ [_, ..] = probes.next(partitions) {
        for &Probe { at, hash, guess } in probes {
            let (weights, state) = out[at * width..][..width].split_at_mut(dim);
            let partition = &partitions[partition_of(hash) - first].full;
            // Nothing is inserted meanwhile, so no guess means no row.
            let found =
                if guess.is_some() { partition.slabs.find(keys[at], hash, guess) } else { None };
            hints[at] = found.unwrap_or(NO_ROW);
            match found {
                Some(row) => {
                    let floats = partition.floats(row);
                    weights.copy_from_slice(&floats[..dim]);
                    if width > dim {
                        state.copy_from_slice(&floats[dim..width]);
                    }
                }
                None => spec.start_row(keys[at], weights, state),
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn apply(
    spec: &Spec,
    partitions: &mut [Partition],
    first: usize,
    change: Change,
    records: &mut Vec<u8>,
) -> Result<(), UpdateError> {
    with_constant_dim!(apply_rows(spec.dim, spec, partitions, first, change, records))
}

#[inline(always)]
fn apply_rows(
    dim: usize,
    spec: &Spec,
    partitions: &mut [Partition],
    first: usize,
    change: Change,
    records: &mut Vec<u8>,
) -> Result<(), UpdateError> {
    let mut probes = Probes::hinted(change.keys, change.hints, first);
    let mut targets = [Target::default(); PROBE_BATCH];
    let rule = spec.rule.scaled(spec.rate_factor).after(spec.steps);
    while let probes @ [_, ..] = probes.next(partitions) {
        for (&Probe { at, hash, guess }, target) in probes.iter().zip(&mut targets) {
            let (key, number) = (change.keys[at], partition_of(hash) - first);
            let partition = &mut partitions[number].full;
            let found = partition.slabs.find(key, hash, guess);
            let row = if let Some(row) = found { row } else { partition.insert(key, hash) };
            partition.count(row, change.counts[at]);
            if found.is_none() {
                let (weights, state) = partition.floats_mut(row).split_at_mut(dim);
                spec.start_row(key, weights, state);
            }
            *target = Target { at, partition: number, row };
        }
        let targets = &targets[..probes.len()];
        match rule.formula {
            Formula::Adagrad { per_row: true, epsilon, .. } if !change.is_delta => {
                update_by_row_adagrad(dim, (rule, epsilon), partitions, targets, change)
            }
            _ => update_targets(dim, rule, partitions, targets, change),
        }?;
        if change.gives_records {
            for &Target { partition, row, .. } in targets {
                partitions[partition].full.write_plain(dim, row, records);
            }
        }
    }
    Ok(())
}

/// Nearly all that a standby does.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn replace(
    spec: &Spec,
    partitions: &mut [Partition],
    first: usize,
    keys: &[u64],
    records: &[f32],
) {
    with_constant_dim!(replace_rows(spec.dim, partitions, first, keys, records));
}

#[inline(always)]
fn replace_rows(
    dim: usize,
    partitions: &mut [Partition],
    first: usize,
    keys: &[u64],
    records: &[f32],
) {
    let (mut probes, len) = (Probes::new(keys, first), records.len() / keys.len().max(1));
    while let probes @ [_, ..] = probes.next(partitions) {
        for &Probe { at, hash, guess } in probes {
            let partition = &mut partitions[partition_of(hash) - first].full;
            let found = partition.slabs.find(keys[at], hash, guess);
            let row = found.unwrap_or_else(|| partition.insert(keys[at], hash));
            partition.put_plain(dim, row, &records[at * len..][..len]);
        }
    }
}

/// Where the row of the request's key number `at` is.
#[derive(Clone, Copy, Default)]
struct Target {
    at: usize,
    partition: usize,
    row: u32,
}

#[inline(always)]
fn update_targets(
    dim: usize,
    rule: Rule,
    partitions: &mut [Partition],
    targets: &[Target],
    change: Change,
) -> Result<(), UpdateError> {
    for &Target { at, partition, row } in targets {
        let floats = &mut partitions[partition].full.floats_mut(row)[..dim + rule.state_len(dim)];
        let (weights, state) = floats.split_at_mut(dim);
        if change.is_delta {
            let width = dim + rule.summed_state_len(dim);
            add_delta(rule, weights, state, &change.values[at * width..][..width]);
        } else {
            step(rule, weights, &mut *state, &change.values[at * dim..][..dim]);
        }
        if !(is_finite(weights) & is_finite(state)) {
            return Err(UpdateError::NotFinite(change.keys[at]));
        }
    }
    Ok(())
}

/// The default rule, in three loops, so that all the rows' roots and divisions are vectorised too.
#[inline(always)]
fn update_by_row_adagrad(
    dim: usize,
    (rule, epsilon): (Rule, f32),
    partitions: &mut [Partition],
    targets: &[Target],
    change: Change,
) -> Result<(), UpdateError> {
    let mut sums = [1.0; PROBE_BATCH];
    for (&Target { at, partition, row }, sum) in targets.iter().zip(&mut sums) {
        let floats = &mut partitions[partition].full.floats_mut(row)[..=dim];
        floats[dim] += row_adagrad::mean_square(rule, &floats[..dim], &change.values[at * dim..]);
        *sum = floats[dim];
    }
    let rates = sums.map(|sum| row_adagrad::rate(rule, sum, epsilon));
    for (&Target { at, partition, row }, rate) in targets.iter().zip(rates) {
        let floats = &mut partitions[partition].full.floats_mut(row)[..=dim];
        row_adagrad::descend(rule, rate, &mut floats[..dim], &change.values[at * dim..]);
        if !(is_finite(&floats[..dim]) & floats[dim].is_finite()) {
            return Err(UpdateError::NotFinite(change.keys[at]));
        }
    }
    Ok(())
}

/// `delta` holds the weights' movements, and then those of any summed state.
#[inline(always)]
pub(super) fn add_delta(rule: Rule, weights: &mut [f32], state: &mut [f32], delta: &[f32]) {
    let (of_weights, of_state) = delta.split_at(weights.len());
    weights.iter_mut().zip(of_weights).for_each(|(weight, delta)| *weight += delta);
    state.iter_mut().zip(of_state).for_each(|(state, delta)| *state += delta);
    if let Some((linear, squares)) = state.split_at_checked(weights.len()) {
        settle(rule, weights, linear, squares);
    }
}
