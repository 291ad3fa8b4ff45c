//! Convolution and pooling, over `[batch, places.., channels]` with any number of axes of places.

use super::{Builder, Built, Var};
use crate::Dim;
use crate::shape::MAX_INDEXED;

/// How a window slides along one axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    size: usize,
    stride: usize,
    dilation: usize,
    /// `None` is as much as keeps one result for each stride.
    padding: Option<(usize, usize)>,
}

impl Window {
    /// Covers `size` neighbours, moves by one, and has no padding.
    pub fn new(size: usize) -> Self {
        Self { size, stride: 1, dilation: 1, padding: Some((0, 0)) }
    }

    /// Moves by `stride` places.
    pub fn stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Covers every `dilation`-th place.
    pub fn dilation(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }

    /// May reach this far before the first place and after the last.
    pub fn padding(self, before: usize, after: usize) -> Self {
        Self { padding: Some((before, after)), ..self }
    }

    /// Pads so that there is one result for each stride. An odd place goes at the end.
    pub fn same_padding(self) -> Self {
        Self { padding: None, ..self }
    }

    /// How many results an axis of `len` gives.
    pub fn results(self, len: usize) -> Option<usize> {
        let (before, after) = self.padding_for(len)?;
        let room = len.checked_add(before)?.checked_add(after)?.checked_sub(self.reach()?)?;
        Some(room.checked_div(self.stride)? + 1)
    }

    fn reach(self) -> Option<usize> {
        self.size.checked_sub(1)?.checked_mul(self.dilation)?.checked_add(1)
    }

    fn padding_for(self, len: usize) -> Option<(usize, usize)> {
        let last_start = len.checked_sub(1)?.checked_div(self.stride)? * self.stride;
        let total = last_start.checked_add(self.reach()?)?.saturating_sub(len);
        self.padding.or(Some((total / 2, total - total / 2)))
    }
}

impl Builder {
    /// Convolves `x` with `kernel`, which is `[sizes.., channels, outputs]`, giving
    /// `[batch, results.., outputs]`. Padding is zeros.
    pub fn conv(&mut self, x: Var, kernel: Var, windows: &[Window]) -> Built {
        let (patches, rank) = (self.patches(x, windows, 0.0)?, windows.len());
        let (sizes, channels) = (windows.iter().map(|it| it.size), self.fixed_len(x, rank + 1)?);
        let wanted = Vec::from_iter(sizes.chain([channels]));
        if self.dims(kernel)?.split_last().is_none_or(|(_, own)| own != wanted) {
            return Err(self.misfit(kernel, format_args!("but must be {wanted:?} and the outputs")));
        }
        let width = [Dim::from(wanted.iter().product::<usize>())];
        let patches = self.regroup(patches, rank + 1..rank + 3, &width)?;
        self.regroup(kernel, 0..rank + 1, &width).and_then(|matrix| self.matmul(patches, matrix))
    }

    /// The largest value of each channel in each window.
    pub fn max_pool(&mut self, x: Var, windows: &[Window]) -> Built {
        let patches = self.patches(x, windows, f32::MIN)?;
        self.reduce_max(patches, windows.len() + 1)
    }

    /// The mean of each channel in each window. Padding does not count.
    pub fn mean_pool(&mut self, x: Var, windows: &[Window]) -> Built {
        let (sums, rank) = (self.patches(x, windows, 0.0)?, windows.len());
        let places = [&[1.into()], &self.shape(x)?[1..=rank], &[1.into()]].concat();
        let ones = self.constant(1.0).and_then(|one| self.broadcast_to(one, &places))?;
        let counts = self.patches(ones, windows, 0.0)?;
        let (sums, counts) = (self.reduce_sum(sums, rank + 1)?, self.reduce_sum(counts, rank + 1)?);
        self.div(sums, counts)
    }

    /// `[batch, results.., places in a window, channels]`
    fn patches(&mut self, mut x: Var, windows: &[Window], filler: f32) -> Built {
        let rank = windows.len();
        if self.def(x)?.shape.rank() != rank + 2 {
            let wanted = format!("but needs the batch, {rank} axes of places and the channels");
            return Err(self.misfit(x, wanted));
        }
        for (axis, &window) in (1..rank + 1).zip(windows).rev() {
            x = self.unfold(x, axis, window, filler)?;
        }
        let (results, taps) = ((1..=rank).map(|axis| 2 * axis - 1), (1..=rank).map(|it| 2 * it));
        let order = [0].into_iter().chain(results).chain(taps).chain([2 * rank + 1]);
        let size = windows.iter().map(|window| window.size).product::<usize>();
        let x = self.permute(x, &Vec::from_iter(order))?;
        self.regroup(x, rank + 1..2 * rank + 1, &[size.into()])
    }

    /// Makes two axes of `axis`: the windows, and the places in each.
    fn unfold(&mut self, mut x: Var, axis: usize, window: Window, filler: f32) -> Built {
        let len = self.fixed_len(x, axis)?;
        let is_few = |results: &usize| results.saturating_mul(window.size) <= MAX_INDEXED;
        let fit = window.results(len).filter(is_few).zip(window.padding_for(len));
        let unfit = || self.misfit(x, format_args!("and axis {axis} does not fit {window:?}"));
        let (results, (before, after)) = fit.ok_or_else(unfit)?;
        if before + after > 0 {
            x = self.pad_with(x, axis, [before, after], filler)?;
        }
        let starts = (0..results).map(|result| result * window.stride);
        let taps = |start| (0..window.size).map(move |tap| start + tap * window.dilation);
        let places = Vec::from_iter(starts.flat_map(taps));
        if !places.iter().copied().eq(0..before + len + after) {
            x = self.gather(x, axis, &places)?;
        }
        self.regroup(x, axis..axis + 1, &[results.into(), window.size.into()])
    }

    fn pad_with(&mut self, x: Var, axis: usize, lens: [usize; 2], filler: f32) -> Built {
        if filler == 0.0 {
            return self.pad(x, axis, lens[0], lens[1]);
        }
        let (mut parts, filler) = (vec![x], self.constant(filler)?);
        for (at, len) in [(1, lens[1]), (0, lens[0])].into_iter().filter(|&(_, len)| len > 0) {
            let edge = self.def(x)?.shape.splice(axis..axis + 1, &[len.into()]);
            parts.insert(at, self.broadcast_to(filler, edge.axes())?);
        }
        self.concat(&parts, axis)
    }
}
