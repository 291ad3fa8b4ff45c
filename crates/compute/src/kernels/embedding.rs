//! Pools pulled rows into `[batch, slots * dim]`, and scatters that tensor's gradient back.

use multiversion::multiversion;
use oarlock_graph::{Pooling, Slot};

/// Example `i` uses the pulled rows `rows[offsets[i]..offsets[i + 1]]`.
#[derive(Clone, Copy)]
pub struct RowIndex<'a> {
    pub offsets: &'a [u32],
    pub rows: &'a [u32],
    /// What each of `rows` is multiplied by. Empty if all count once.
    pub weights: &'a [f32],
}

/// Stands in a [`RowIndex`] where the padding id was.
pub const PADDING: u32 = u32::MAX;

/// Examples handled slot by slot, few enough that their pooled rows stay in the first cache.
const BLOCK: usize = 32;

pub(crate) struct Slots<'a> {
    pub dim: usize,
    pub slots: &'a [Slot],
    pub index: &'a dyn Fn(usize) -> RowIndex<'a>,
}

/// Calls `$kernel` with the common widths as constants, which turns its inner loops into single
/// vector instructions.
macro_rules! with_constant_dim {
    ($kernel:ident($slots:expr, $($argument:expr),*)) => {
        match $slots.dim {
            1 => $kernel(1, $slots, $($argument),*),
            4 => $kernel(4, $slots, $($argument),*),
            8 => $kernel(8, $slots, $($argument),*),
            16 => $kernel(16, $slots, $($argument),*),
            dim => $kernel(dim, $slots, $($argument),*),
        }
    };
}
pub(super) use with_constant_dim;

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn pool(slots: &Slots, rows: &[f32], out: &mut [f32]) {
    with_constant_dim!(pool_rows(slots, rows, out));
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn scatter(slots: &Slots, gradient: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    with_constant_dim!(scatter_rows(slots, gradient, out));
}

#[inline(always)]
fn pool_rows(dim: usize, slots: &Slots, rows: &[f32], out: &mut [f32]) {
    for_each_bag(
        dim,
        slots,
        out.len(),
        #[inline(always)]
        |at, bag, weights, pooling| {
            let out = &mut out[at..at + dim];
            if let &[row] = bag
                && row != PADDING
                && weights.is_empty()
            {
                return out.copy_from_slice(&rows[row as usize * dim..][..dim]);
            }
            out.fill(0.0);
            for (row, weight) in weighted(bag, weights, pooling) {
                add_scaled(&rows[row * dim..][..dim], weight, out);
            }
        },
    );
}

#[inline(always)]
fn scatter_rows(dim: usize, slots: &Slots, gradient: &[f32], out: &mut [f32]) {
    for_each_bag(
        dim,
        slots,
        gradient.len(),
        #[inline(always)]
        |at, bag, weights, pooling| {
            for (row, weight) in weighted(bag, weights, pooling) {
                add_scaled(&gradient[at..at + dim], weight, &mut out[row * dim..][..dim]);
            }
        },
    );
}

/// Visits every example's rows in every slot, with their place in a pooled tensor of `len` floats.
#[inline(always)]
fn for_each_bag(
    dim: usize,
    slots: &Slots,
    len: usize,
    mut visit: impl FnMut(usize, &[u32], &[f32], Pooling),
) {
    let width = slots.slots.len() * dim;
    let examples = len / width;
    for first in (0..examples).step_by(BLOCK) {
        for (number, slot) in slots.slots.iter().enumerate() {
            let RowIndex { offsets, rows, weights } = (slots.index)(number);
            let offsets = &offsets[first..=examples.min(first + BLOCK)];
            let bounds = offsets.windows(2);
            // Most slots hold one id, and then no bag needs measuring.
            if weights.is_empty()
                && bounds.clone().fold(true, |all, bag| all & (bag[1].wrapping_sub(bag[0]) == 1))
            {
                for (example, row) in
                    (first..).zip(&rows[offsets[0] as usize..][..offsets.len() - 1])
                {
                    visit(
                        example * width + number * dim,
                        std::slice::from_ref(row),
                        &[],
                        Pooling::Sum,
                    );
                }
                continue;
            }
            let bags = (first..).zip(bounds).map(|(example, bounds)| {
                (example * width + number * dim, bounds[0] as usize..bounds[1] as usize)
            });
            // Two loops, so that the usual one is compiled with no trace of weights.
            if weights.is_empty() {
                for (at, bag) in bags {
                    visit(at, &rows[bag], &[], slot.pooling);
                }
            } else {
                for (at, bag) in bags {
                    visit(at, &rows[bag.clone()], &weights[bag], slot.pooling);
                }
            }
        }
    }
}

/// The rows of a bag that are not padding, each with its factor in the pooled row.
#[inline(always)]
pub(crate) fn weighted(
    bag: &[u32],
    weights: &[f32],
    pooling: Pooling,
) -> impl Iterator<Item = (usize, f32)> {
    let share = match pooling {
        Pooling::Mean => 1.0 / bag.iter().filter(|&&row| row != PADDING).count().max(1) as f32,
        _ => 1.0,
    };
    let rows = bag.iter().enumerate().filter(|&(_, &row)| row != PADDING);
    rows.map(move |(at, &row)| (row as usize, weights.get(at).map_or(share, |each| share * each)))
}

#[inline(always)]
pub(super) fn add_scaled(from: &[f32], weight: f32, to: &mut [f32]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to += weight * from);
}
