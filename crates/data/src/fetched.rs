//! The remote text of a window, asked for all at once.

use std::ops::Range;

use bytes::Bytes;

use crate::DataError;
use crate::chunks::Span;
use crate::files::{Files, Form};
use crate::stored::gather;

/// Reading through a gap this small takes less time than another request.
const MAX_GAP_BYTES: u64 = 64 << 10;
const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// A span's last line ends beyond it. Only a longer line costs another request.
const OVERHANG_BYTES: u64 = 8 << 10;

pub(crate) struct Fetched {
    /// In order of file and offset.
    blocks: Vec<(Span, Bytes)>,
}

impl Fetched {
    /// `spans` are in file order.
    pub fn new(files: &Files, spans: &[Span]) -> Result<Fetched, DataError> {
        let mut requests: Vec<Span> = Vec::new();
        for &Span { file, bytes: Range { start, end } } in spans {
            let source = &files.sources[file];
            if !source.is_remote() || source.form == Form::Parquet {
                continue;
            }
            let (start, end) = (start.saturating_sub(1), source.len.min(end + OVERHANG_BYTES));
            match requests.last_mut().filter(|last| last.file == file) {
                Some(Span { bytes, .. })
                    if start <= bytes.end + MAX_GAP_BYTES
                        && end - bytes.start <= MAX_REQUEST_BYTES =>
                {
                    bytes.end = end;
                }
                _ => requests.push(Span { file, bytes: start..end }),
            }
        }
        let answers = gather(requests.len(), true, |index| {
            let Span { file, bytes } = &requests[index];
            let mut text = vec![0; (bytes.end - bytes.start) as usize];
            files.sources[*file].open()?.read_at(bytes.start, &mut text).map(|()| text.into())
        })?;
        Ok(Fetched { blocks: requests.into_iter().zip(answers).collect() })
    }

    /// The `count` bytes at `offset`, if one request brought them all.
    pub fn get(&self, file: usize, offset: u64, count: usize) -> Option<&[u8]> {
        let is_before = |(span, _): &(Span, _)| (span.file, span.bytes.start) <= (file, offset);
        let (span, text) = self.blocks[..self.blocks.partition_point(is_before)].last()?;
        let start = offset.checked_sub(span.bytes.start).filter(|_| span.file == file)?;
        text.get(start as usize..)?.get(..count)
    }
}
