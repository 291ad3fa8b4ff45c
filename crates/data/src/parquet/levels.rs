//! Counts the rows in a version 1 page of lists, whose header does not say.
//!
//! The `parquet` crate keeps its decoder of levels to itself.

use parquet::basic::Encoding;
use parquet::column::page::Page;

pub(super) struct PageRows {
    /// Those that begin in the page. Old writers let a row run on into the next.
    pub rows: u64,
    pub begins_with_a_row: bool,
}

/// A row begins at each repetition level of 0. `None` unless the levels are sound runs.
pub(super) fn rows_in_page(page: &Page, max_repetition: i16) -> Option<PageRows> {
    let Page::DataPage { buf, num_values, rep_level_encoding: Encoding::RLE, .. } = page else {
        return None;
    };
    let (len, rest) = buf.split_first_chunk()?;
    let mut runs = rest.get(..u32::from_le_bytes(*len) as usize)?;
    let width = (i16::BITS - max_repetition.leading_zeros()) as usize;
    let (mut left, mut rows, mut first) = (*num_values as usize, 0, None);
    while left > 0 {
        let header = take_varint(&mut runs)?;
        let is_packed = header & 1 == 1;
        let count = left.min(if is_packed { (header >> 1) * 8 } else { header >> 1 });
        // A run holds one level for all its values, or else each of them.
        let (levels, repeats) = if is_packed { (count, 1) } else { (1, count) };
        let bits = runs.split_off(..(levels * width).div_ceil(8))?;
        for level in (0..levels).filter(|_| repeats > 0) {
            let mut places = level * width..(level + 1) * width;
            let is_zero = places.all(|bit| bits[bit / 8] >> (bit % 8) & 1 == 0);
            first.get_or_insert(is_zero);
            rows += if is_zero { repeats as u64 } else { 0 };
        }
        left -= count;
    }
    Some(PageRows { rows, begins_with_a_row: first == Some(true) })
}

fn take_varint(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let digits = bytes.split_off(..=last)?.iter().rev();
    Some(digits.fold(0, |value, byte| value << 7 | usize::from(byte & 0x7f)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(runs: &[u8], num_values: u32, max_repetition: i16) -> Option<(u64, bool)> {
        let page = Page::DataPage {
            buf: [&(runs.len() as u32).to_le_bytes(), runs].concat().into(),
            num_values,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        rows_in_page(&page, max_repetition).map(|found| (found.rows, found.begins_with_a_row))
    }

    #[test]
    fn rows_are_counted_in_both_kinds_of_run() {
        assert_eq!(count(&[0x90, 0x03, 0, 3, 0b0000_0110], 204, 1), Some((202, true)));
        assert_eq!(count(&[3, 0b1000_0001, 0b0000_0010], 6, 2), Some((3, false)));
        assert_eq!(count(&[4, 0], 3, 1), None);
    }
}
