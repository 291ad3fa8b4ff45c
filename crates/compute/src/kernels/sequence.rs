//! Lays pulled rows out in order as `[batch, max_len, dim]`, and scatters that tensor's gradient back.

use multiversion::multiversion;

use super::embedding::{PADDING, RowIndex, add_scaled, with_constant_dim};

#[derive(Clone, Copy)]
pub(crate) struct Sequences<'a> {
    pub dim: usize,
    pub max_len: usize,
    pub index: RowIndex<'a>,
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn lay_out(sequences: &Sequences, rows: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    with_constant_dim!(lay_out_rows(sequences, rows, out));
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn gather_gradient(sequences: &Sequences, gradient: &[f32], out: &mut [f32]) {
    out.fill(0.0);
    with_constant_dim!(gather_rows(sequences, gradient, out));
}

pub(crate) fn mask(sequences: &Sequences, out: &mut [f32]) {
    out.fill(0.0);
    for_each_id(sequences, |place, _, _| out[place] = 1.0);
}

#[inline(always)]
fn lay_out_rows(dim: usize, sequences: &Sequences, rows: &[f32], out: &mut [f32]) {
    for_each_id(
        sequences,
        #[inline(always)]
        |place, row, weight| {
            add_scaled(&rows[row * dim..][..dim], weight, &mut out[place * dim..][..dim])
        },
    );
}

#[inline(always)]
fn gather_rows(dim: usize, sequences: &Sequences, gradient: &[f32], out: &mut [f32]) {
    for_each_id(
        sequences,
        #[inline(always)]
        |place, row, weight| {
            add_scaled(&gradient[place * dim..][..dim], weight, &mut out[row * dim..][..dim])
        },
    );
}

/// Visits each id that is kept, with its place in `[batch, max_len]`, its row and its weight.
#[inline(always)]
pub(crate) fn for_each_id(sequences: &Sequences, mut visit: impl FnMut(usize, usize, f32)) {
    let Sequences { max_len, index: RowIndex { offsets, rows, weights }, .. } = *sequences;
    for (example, bounds) in offsets.windows(2).enumerate() {
        let (start, mut end) = (bounds[0] as usize, bounds[1] as usize);
        while end - start > max_len && rows[end - 1] == PADDING {
            end -= 1;
        }
        for (place, at) in (example * max_len..).zip(end.saturating_sub(max_len).max(start)..end) {
            if rows[at] != PADDING {
                visit(place, rows[at] as usize, weights.get(at).copied().unwrap_or(1.0));
            }
        }
    }
}

#[test]
fn a_long_sequence_loses_its_trailing_padding_and_then_its_earliest_ids() {
    let bags: [&[u32]; 5] = [
        &[],
        &[1, PADDING, 2],
        &[0, 1, 2, 3],
        &[3, 1, PADDING, PADDING, PADDING],
        &[0, 1, 2, 3, PADDING],
    ];
    let index = RowIndex { offsets: &[0, 0, 3, 7, 12, 17], rows: &bags.concat(), weights: &[] };
    let (sequences, mut out) = (Sequences { dim: 1, max_len: 3, index }, [9.0; 15]);
    lay_out(&sequences, &[10.0, 11.0, 12.0, 13.0], &mut out);
    let expected = [0, 0, 0, 11, 0, 12, 11, 12, 13, 13, 11, 0, 11, 12, 13];
    assert_eq!(out, expected.map(|value: u8| f32::from(value)));
    mask(&sequences, &mut out);
    assert_eq!(out, expected.map(|value| f32::from(value > 0)));
}
