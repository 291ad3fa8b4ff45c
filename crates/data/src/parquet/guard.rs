//! Keeps a damaged file from making the `parquet` crate panic, hang or allocate without bound.

use std::cell::Cell;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::sync::Once;

use parquet::basic::Encoding;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use prost::encoding::decode_varint;

use crate::DataError;

/// One row of a list may hold all of a page's values, and a few bytes can claim billions.
const MAX_LIST_VALUES_PER_PAGE: u32 = 1 << 26;

thread_local! {
    static IS_GUARDED: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic in `work` into an error, and keeps it off the terminal.
pub(super) fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_GUARDED.get() {
                report(panic);
            }
        }));
    });
    IS_GUARDED.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_GUARDED.set(false);
    result.unwrap_or_else(|_| Err(inconsistent("its contents contradict each other")))
}

pub(super) fn inconsistent(problem: &str) -> ParquetError {
    ParquetError::General(problem.to_owned())
}

/// Refuses a page that claims more values than it could hold.
pub(super) struct CheckedPages<R> {
    pub pages: R,
    /// Of a repetition level, which only a list has.
    pub level_bits: u32,
    /// Of those that the footer gives the column.
    pub values_left: u64,
}

impl<R> CheckedPages<R> {
    fn check(&mut self, page: Option<Page>) -> Result<Option<Page>> {
        let is_plausible = match &page {
            Some(Page::DictionaryPage { buf, num_values, .. }) => {
                *num_values as usize <= buf.len() + 2
            }
            Some(page) if self.level_bits > 0 => {
                let left = self.values_left.checked_sub(page.num_values().into());
                self.values_left = left.unwrap_or_default();
                left.is_some()
                    && page.num_values() <= MAX_LIST_VALUES_PER_PAGE
                    && has_all_levels(page, self.level_bits.into()).is_some()
            }
            _ => true,
        };
        if is_plausible { Ok(page) } else { Err(inconsistent("a page claims too many values")) }
    }
}

/// Whether the runs of a list's repetition levels cover its values. The `parquet` crate checks that
/// when it reads rows, but when it skips them it looks for the missing levels for ever.
fn has_all_levels(page: &Page, bits: u64) -> Option<()> {
    let mut runs = match page {
        Page::DataPage { buf, rep_level_encoding: Encoding::RLE, .. } => {
            let (&len, rest) = buf.split_first_chunk()?;
            rest.get(..u32::from_le_bytes(len) as usize)?
        }
        Page::DataPageV2 { buf, rep_levels_byte_len, .. } => {
            buf.get(..*rep_levels_byte_len as usize)?
        }
        _ => return Some(()),
    };
    let mut missing = u64::from(page.num_values());
    while missing > 0 {
        let header = decode_varint(&mut runs).ok().filter(|&header| header > 0)?;
        let (count, held) = (u64::from(u32::try_from(header / 2).ok()?), runs.len() as u64);
        let (levels, bytes) = match header % 2 {
            0 => (count, bits.div_ceil(8)),
            // Some writers leave out the padding of the last eight.
            _ => ((8 * count).min(8 * held / bits), (count * bits).min(held)),
        };
        (runs, missing) = (runs.get(bytes as usize..)?, missing.saturating_sub(levels));
    }
    Some(())
}

impl<R: PageReader> PageReader for CheckedPages<R> {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        self.check(page)
    }

    /// A column of many values has a large dictionary, which only its first pages use.
    fn supports_deferred_dictionary(&self) -> bool {
        self.pages.supports_deferred_dictionary()
    }

    fn take_deferred_dictionary(&mut self) -> Result<Option<Page>> {
        let page = self.pages.take_deferred_dictionary()?;
        self.check(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl<R: PageReader> Iterator for CheckedPages<R> {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Result<Page>> {
        self.get_next_page().transpose()
    }
}

/// Blames the file, unless it could not be read at all.
pub(super) fn damaged(path: &Path) -> impl Fn(ParquetError) -> DataError {
    |error| {
        let damage = DataError::Parquet { path: path.to_owned(), cause: error.to_string() };
        let ParquetError::External(cause) = error else { return damage };
        let cause = cause.downcast().map_or_else(io::Error::other, |cause| *cause);
        cause.downcast().unwrap_or(damage)
    }
}

#[test]
fn a_list_page_must_have_a_level_for_each_of_its_values() {
    let covers = |runs: &[u8], bits, num_values| {
        let first = Page::DataPage {
            buf: [&(runs.len() as u32).to_le_bytes(), runs, &[0xff; 9]].concat().into(),
            num_values,
            encoding: Encoding::PLAIN,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let second = Page::DataPageV2 {
            buf: [runs, &[0xff; 9]].concat().into(),
            num_values,
            encoding: Encoding::PLAIN,
            num_nulls: 0,
            num_rows: 1,
            def_levels_byte_len: 0,
            rep_levels_byte_len: runs.len() as u32,
            is_compressed: false,
            statistics: None,
        };
        [first, second].map(|page| has_all_levels(&page, bits).is_some())
    };
    let cases: [(&[u8], u64, u32); 7] = [
        (&[], 1, 0),
        (&[10, 0], 1, 5),
        (&[10], 1, 0),
        (&[10, 0, 3, 0b110, 0x90, 1, 1], 1, 5 + 8 + 72),
        // Zeros are padding, and nothing follows them.
        (&[10, 0, 0, 10, 0], 1, 5),
        (&[3, 0, 0], 2, 8),
        (&[5, 0, 0, 0], 2, 12),
    ];
    for (runs, bits, levels) in cases {
        assert_eq!(covers(runs, bits, levels), [true; 2], "{runs:?}");
        assert_eq!(covers(runs, bits, levels + 1), [false; 2], "{runs:?}");
    }
}
