//! One partition's rows of one stage, with what checkpoints and the memory limit must know of each.

use std::collections::HashMap;

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::Counts;
use super::slabs::{Slabs, prefetch};
use crate::record::{Head, Stage};

/// A plain row starts with its key (two words), and the low words of its show and click counts.
const PLAIN_HEADER: usize = 4;
const MANAGED_HEADER: usize = size_of::<Head>() / 4;
/// In a row's byte of `uses`: the disk tier holds it as it was before any change.
const ON_DISK: u8 = 0x80;
/// The most that old shows count for, so that a key that was once common can still cool.
const RESTORED_USES: f64 = 16.0;
pub(super) const HOTTEST: u8 = 0x7f;

/// A row is a header, its weights and its optimizer state.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub stage: Stage,
    pub is_managed: bool,
    pub is_half: bool,
    pub weights: usize,
    pub state: usize,
}

impl Shape {
    pub fn floats(&self) -> usize {
        self.weights + self.state
    }

    pub fn words(&self) -> usize {
        self.header() + self.weight_words() + self.state
    }

    fn header(&self) -> usize {
        if self.is_managed { MANAGED_HEADER } else { PLAIN_HEADER }
    }

    fn weight_words(&self) -> usize {
        if self.is_half { self.weights.div_ceil(2) } else { self.weights }
    }
}

pub(super) struct Rows {
    pub slabs: Slabs,
    /// One bit a row: changed since the last checkpoint began, or since it was written to disk.
    changed: Vec<u64>,
    /// One bit for each of a managed table's first rows. With `changed`, it covers all that have
    /// changed since the last publication, so that a delta looks at no others.
    unpublished: Vec<u64>,
    /// One bit a row: part of the running checkpoint, and not yet copied out.
    owed: Vec<u64>,
    /// Under a limit, a byte for each row: its recent uses, and `ON_DISK`.
    uses: Option<Vec<u8>>,
    pub shape: Shape,
    /// The high words of the few plain counters that have passed 2^32, by key.
    carries: HashMap<u64, [u32; 2]>,
    /// Records that the checkpoint has copied out and its reader has not taken.
    pub copied: Vec<u8>,
}

impl Rows {
    pub fn new(shape: Shape, slabs: Slabs, is_limited: bool) -> Self {
        Self {
            slabs,
            changed: Vec::new(),
            unpublished: Vec::new(),
            owed: Vec::new(),
            uses: is_limited.then(Vec::new),
            shape,
            carries: HashMap::new(),
            copied: Vec::new(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.slabs.bytes()
            + 16 * self.changed.capacity()
            + 8 * self.unpublished.capacity()
            + self.uses.as_ref().map_or(0, Vec::capacity)
    }

    /// As [`Slabs::guess`], and starts fetching what an update marks too.
    #[inline(always)]
    pub fn guess(&self, hash: u64) -> Option<u32> {
        self.slabs.guess(hash).inspect(|&row| self.prefetch_marks(row))
    }

    /// Likewise for a row number that may be out of date. Gives whether there is such a row.
    #[inline(always)]
    pub fn prefetch(&self, row: u32) -> bool {
        if row < self.slabs.len() {
            self.slabs.prefetch_row(row);
            self.prefetch_marks(row);
        }
        row < self.slabs.len()
    }

    #[inline(always)]
    fn prefetch_marks(&self, row: u32) {
        prefetch(&self.changed[row as usize / 64]);
        self.uses.iter().for_each(|uses| prefetch(&uses[row as usize]));
    }

    /// Adds a row for a key that has none, with plain counters of zero.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, hash: u64) -> u32 {
        let row = self.slabs.insert(key, hash);
        if row.is_multiple_of(64) {
            self.changed.push(0);
        }
        self.uses.iter_mut().for_each(|uses| uses.push(2));
        self.slabs.row_mut(row)[2..PLAIN_HEADER].fill(0);
        row
    }

    /// The last row takes the removed one's number.
    pub fn remove(&mut self, row: u32) {
        self.let_go(row);
        self.slabs.remove(row);
        self.renumber(self.slabs.len(), row);
    }

    /// Like [`remove`](Self::remove) for all but the rows that it `keeps`, by their numbers before.
    /// Once many go, one new index costs less than their changes to the old.
    pub fn retain(&mut self, keeps: impl Fn(u32) -> bool) {
        let mut len = self.slabs.len();
        // Backwards, as the last row fills each gap.
        for row in (0..len).rev().filter(|&row| !keeps(row)) {
            self.let_go(row);
            len -= 1;
            self.slabs.copy_row(len, row);
            self.renumber(len, row);
        }
        if len < self.slabs.len() {
            self.slabs.truncate(len);
        }
    }

    #[inline(always)]
    fn let_go(&mut self, row: u32) {
        self.preserve(row);
        if !self.carries.is_empty() {
            self.carries.remove(&self.slabs.key(row));
        }
    }

    /// Gives what is known of the last row to its new number.
    #[inline(always)]
    fn renumber(&mut self, last: u32, row: u32) {
        for bits in [&mut self.changed, &mut self.unpublished, &mut self.owed] {
            let moved = take_bit(bits, last) && row != last;
            take_bit(bits, row);
            if moved {
                bits[row as usize / 64] |= 1 << (row % 64);
            }
        }
        self.changed.truncate(last.div_ceil(64) as usize);
        self.uses.iter_mut().for_each(|uses| _ = uses.swap_remove(row as usize));
    }

    /// Of a plain row.
    #[inline(always)]
    pub fn floats(&self, row: u32) -> &[f32] {
        bytemuck::cast_slice(&self.slabs.row(row)[PLAIN_HEADER..])
    }

    /// Only after [`count`](Self::count).
    #[inline(always)]
    pub fn floats_mut(&mut self, row: u32) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.slabs.row_mut(row)[PLAIN_HEADER..])
    }

    /// A managed row's weights and state, unless they are 16-bit.
    #[inline(always)]
    pub fn managed_floats(&self, row: u32) -> &[f32] {
        bytemuck::cast_slice(&self.slabs.row(row)[MANAGED_HEADER..])
    }

    /// Its head's bytes too. Only after [`change`](Self::change).
    #[inline(always)]
    pub fn managed_mut(&mut self, row: u32) -> (&mut [u8], &mut [f32]) {
        let (head, floats) = self.slabs.row_mut(row).split_at_mut(MANAGED_HEADER);
        (bytemuck::cast_slice_mut(head), bytemuck::cast_slice_mut(floats))
    }

    /// Comes before any change to a row, so that a running checkpoint gets its old values.
    #[inline(always)]
    pub fn change(&mut self, row: u32) {
        self.preserve(row);
        self.changed[row as usize / 64] |= 1 << (row % 64);
    }

    /// Changes a plain row's counters.
    #[inline(always)]
    pub fn count(&mut self, row: u32, counts: Counts) {
        self.change(row);
        let words = self.slabs.row_mut(row);
        let ((show, show_carry), (click, click_carry)) =
            (words[2].overflowing_add(counts.show), words[3].overflowing_add(counts.click));
        (words[2], words[3]) = (show, click);
        if show_carry || click_carry {
            let [show, click] = self.carries.entry(self.slabs.key(row)).or_default();
            (*show, *click) = (*show + u32::from(show_carry), *click + u32::from(click_carry));
        }
    }

    #[inline(always)]
    pub fn head(&self, row: u32) -> Head {
        let words = self.slabs.row(row);
        if self.shape.is_managed {
            return bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..MANAGED_HEADER]));
        }
        let [key, show, click] = self.plain_head(row);
        Head::counted(key, show, click)
    }

    #[inline(always)]
    pub fn set_head(&mut self, row: u32, head: Head) {
        let words = self.slabs.row_mut(row);
        if self.shape.is_managed {
            return words[..MANAGED_HEADER]
                .copy_from_slice(&bytemuck::cast::<_, [u32; MANAGED_HEADER]>(head));
        }
        self.set_counts(row, head.key, head.show.round() as u64, head.click.round() as u64);
    }

    #[inline(always)]
    fn set_counts(&mut self, row: u32, key: u64, show: u64, click: u64) {
        let words = self.slabs.row_mut(row);
        (words[2], words[3]) = (show as u32, click as u32);
        if (show | click) >> 32 != 0 {
            self.carries.insert(key, [(show >> 32) as u32, (click >> 32) as u32]);
        }
    }

    /// Copies out as many of the weights and of the state as there is room for.
    #[inline(always)]
    pub fn get(&self, row: u32, weights: &mut [f32], state: &mut [f32]) {
        let words = &self.slabs.row(row)[self.shape.header()..];
        let (of_weights, of_state) = words.split_at(self.shape.weight_words());
        if self.shape.is_half {
            bytemuck::cast_slice::<_, f16>(of_weights)[..weights.len()]
                .convert_to_f32_slice(weights);
        } else {
            weights.copy_from_slice(bytemuck::cast_slice(&of_weights[..weights.len()]));
        }
        state.copy_from_slice(bytemuck::cast_slice(&of_state[..state.len()]));
    }

    #[inline(always)]
    pub fn set(&mut self, row: u32, head: Head, weights: &[f32], state: &[f32]) {
        self.set_head(row, head);
        let words = &mut self.slabs.row_mut(row)[self.shape.header()..];
        let (of_weights, of_state) = words.split_at_mut(self.shape.weight_words());
        if self.shape.is_half {
            bytemuck::cast_slice_mut::<_, f16>(of_weights)[..weights.len()]
                .convert_from_f32_slice(weights);
        } else {
            of_weights.copy_from_slice(bytemuck::cast_slice(weights));
        }
        of_state.copy_from_slice(bytemuck::cast_slice(state));
    }

    /// [`set`](Self::set), from a record's floats.
    pub fn put(&mut self, row: u32, head: Head, floats: &[f32]) {
        let (weights, state) = floats.split_at(self.shape.weights);
        self.set(row, head, weights, state);
        self.note_unpublished(row as usize / 64, 1 << (row % 64));
    }

    /// [`write_record`](Self::write_record) for a plain row with its state. With a constant `dim`,
    /// it makes no call.
    #[inline(always)]
    pub fn write_plain(&self, dim: usize, row: u32, out: &mut Vec<u8>) {
        out.extend_from_slice(bytemuck::bytes_of(&self.plain_head(row)));
        let (weights, state) = self.floats(row).split_at(dim);
        out.extend_from_slice(bytemuck::cast_slice(weights));
        match state {
            [only] => out.extend_from_slice(bytemuck::bytes_of(only)),
            _ => out.extend_from_slice(bytemuck::cast_slice(state)),
        }
    }

    /// Its inverse.
    #[inline(always)]
    pub fn put_plain(&mut self, dim: usize, row: u32, record: &[f32]) {
        let (head, floats) = record.split_at(size_of::<[u64; 3]>() / 4);
        let [key, show, click]: [u64; 3] = bytemuck::pod_read_unaligned(bytemuck::cast_slice(head));
        self.set_counts(row, key, show, click);
        let (weights, state) = self.floats_mut(row).split_at_mut(dim);
        weights.copy_from_slice(&floats[..dim]);
        match state {
            [only] => *only = floats[dim],
            _ => state.copy_from_slice(&floats[dim..]),
        }
        self.restored(row, show as f64);
    }

    /// Appends the row as a record of the saved format.
    #[inline]
    pub fn write_record(&self, row: u32, with_state: bool, out: &mut Vec<u8>) {
        let (shape, words) = (self.shape, self.slabs.row(row));
        if shape.is_managed {
            out.extend_from_slice(bytemuck::cast_slice(&words[..MANAGED_HEADER]));
        } else {
            out.extend_from_slice(bytemuck::bytes_of(&self.plain_head(row)));
        }
        let (weights, state) = words[shape.header()..].split_at(shape.weight_words());
        if with_state && !shape.is_half {
            return out.extend_from_slice(bytemuck::cast_slice(&words[shape.header()..]));
        }
        if shape.is_half {
            let halves = &bytemuck::cast_slice::<_, f16>(weights)[..shape.weights];
            out.extend(halves.iter().flat_map(|half| half.to_f32().to_le_bytes()));
        } else {
            out.extend_from_slice(bytemuck::cast_slice(weights));
        }
        if with_state {
            out.extend_from_slice(bytemuck::cast_slice(state));
        }
    }

    #[inline(always)]
    fn plain_head(&self, row: u32) -> [u64; 3] {
        let (key, words) = (self.slabs.key(row), self.slabs.row(row));
        let carries = if self.carries.is_empty() { None } else { self.carries.get(&key) };
        let [show, click] = carries.copied().unwrap_or_default().map(|high| u64::from(high) << 32);
        [key, show | u64::from(words[2]), click | u64::from(words[3])]
    }
}

/// Copy-on-write checkpoints.
impl Rows {
    pub fn begin_checkpoint(&mut self, only_changed: bool) {
        self.owed.clone_from(&self.changed);
        if !only_changed {
            self.owed.fill(u64::MAX);
            if let (Some(last), used @ 1..) = (self.owed.last_mut(), self.slabs.len() % 64) {
                *last = (1 << used) - 1;
            }
        }
        for word in (0..self.changed.len()).rev() {
            let bits = std::mem::take(&mut self.changed[word]);
            self.note_unpublished(word, bits);
        }
    }

    pub fn abandon_checkpoint(&mut self) {
        (self.owed, self.copied) = Default::default();
    }

    /// Copies owed rows to `out` until it holds `bytes`.
    pub fn copy_owed(&mut self, bytes: usize, out: &mut Vec<u8>) {
        while out.len() < bytes
            && let Some(mut word) = self.owed.pop()
        {
            while word != 0 {
                self.write_record(self.owed.len() as u32 * 64 + word.trailing_zeros(), true, out);
                word &= word - 1;
            }
        }
    }

    #[inline(always)]
    fn preserve(&mut self, row: u32) {
        if take_bit(&mut self.owed, row) {
            self.copy_out(row);
        }
    }

    #[inline(never)]
    fn copy_out(&mut self, row: u32) {
        let mut copied = std::mem::take(&mut self.copied);
        self.write_record(row, true, &mut copied);
        self.copied = copied;
    }
}

/// Deltas.
impl Rows {
    /// Every row that has changed since [`forget_unpublished`](Self::forget_unpublished), and a few more.
    pub fn unpublished(&self) -> impl Iterator<Item = u32> {
        (0..).zip(&self.changed).flat_map(|(word, changed)| {
            let bits = changed | self.unpublished.get(word as usize).unwrap_or(&0);
            let rest = |&bits: &u64| Some(bits & (bits - 1)).filter(|&rest| rest != 0);
            std::iter::successors((bits != 0).then_some(bits), rest)
                .map(move |bits| word * 64 + bits.trailing_zeros())
        })
    }

    pub fn forget_unpublished(&mut self) {
        self.unpublished.fill(0);
    }

    #[inline(always)]
    fn note_unpublished(&mut self, word: usize, bits: u64) {
        if self.shape.is_managed {
            self.unpublished.resize(self.unpublished.len().max(word + 1), 0);
            self.unpublished[word] |= bits;
        }
    }
}

/// Under a limit.
impl Rows {
    pub fn heat(&self, row: u32) -> u8 {
        self.uses(row) & HOTTEST
    }

    #[inline(always)]
    pub fn warm(&mut self, row: u32) {
        self.edit_uses(row, |uses| uses + u8::from(uses & HOTTEST < HOTTEST));
    }

    /// Halves every row's uses, so that old ones count for less.
    pub fn cool(&mut self) {
        self.uses
            .iter_mut()
            .flatten()
            .for_each(|uses| *uses = *uses & ON_DISK | (*uses & HOTTEST) >> 1);
    }

    /// A saved row's recent uses are unknown, so its shows stand in for them. A pull and its
    /// update are a use each.
    #[inline(always)]
    pub fn restored(&mut self, row: u32, show: f64) {
        self.edit_uses(row, |_| (2.0 * show).min(RESTORED_USES) as u8);
    }

    pub fn is_changed(&self, row: u32) -> bool {
        self.changed[row as usize / 64] & 1 << (row % 64) != 0
    }

    pub fn is_on_disk(&self, row: u32) -> bool {
        self.uses(row) & ON_DISK != 0 && !self.is_changed(row)
    }

    pub fn set_on_disk(&mut self, row: u32) {
        take_bit(&mut self.changed, row);
        self.note_unpublished(row as usize / 64, 1 << (row % 64));
        self.edit_uses(row, |uses| uses | ON_DISK);
    }

    fn uses(&self, row: u32) -> u8 {
        self.uses.as_ref().map_or(0, |uses| uses[row as usize])
    }

    #[inline(always)]
    fn edit_uses(&mut self, row: u32, edit: impl FnOnce(u8) -> u8) {
        if let Some(uses) = &mut self.uses {
            uses[row as usize] = edit(uses[row as usize]);
        }
    }
}

/// Clears a bit, and tells whether it was set. Bits beyond the end are clear.
#[inline(always)]
fn take_bit(bits: &mut [u64], at: u32) -> bool {
    let bit = 1 << (at % 64);
    let word = bits.get_mut(at as usize / 64).filter(|word| **word & bit != 0);
    word.map(|word| *word &= !bit).is_some()
}
