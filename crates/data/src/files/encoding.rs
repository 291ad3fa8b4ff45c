//! Tells from a file's first bytes how to get text out of it.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::MultiGzDecoder;

use crate::DataError;

const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";
const SNIFFED_BYTES: u64 = 1024;

/// A file's text from its start: unpacked, and without a byte-order mark.
pub(crate) struct TextStream {
    pub reader: Box<dyn Read>,
    pub compressed: bool,
    pub bom_bytes: u64,
}

pub(crate) fn stream_text(path: &Path) -> Result<TextStream, DataError> {
    let reader = Box::new(File::open(path).map_err(DataError::io(path))?);
    let mut stream = TextStream { reader, compressed: false, bom_bytes: 0 };
    let mut start = stream.read_start(path)?;
    if start.starts_with(GZIP_MAGIC) {
        stream.reader = Box::new(MultiGzDecoder::new(Cursor::new(start).chain(stream.reader)));
        stream.compressed = true;
        start = stream.read_start(path)?;
    }
    if let Some(problem) = why_not_text(&start) {
        return Err(DataError::unreadable(path, problem));
    }
    if start.starts_with(UTF8_BOM) {
        start.drain(..UTF8_BOM.len());
        stream.bom_bytes = UTF8_BOM.len() as u64;
    }
    stream.reader = Box::new(Cursor::new(start).chain(stream.reader));
    Ok(stream)
}

impl TextStream {
    /// Explains a failure of `reader`. An error that the system did not raise is the decoder's.
    pub fn error(&self, path: &Path, cause: io::Error) -> DataError {
        if self.compressed && cause.raw_os_error().is_none() {
            DataError::Archive { path: path.to_owned(), cause }
        } else {
            DataError::io(path)(cause)
        }
    }

    fn read_start(&mut self, path: &Path) -> Result<Vec<u8>, DataError> {
        let mut start = Vec::with_capacity(SNIFFED_BYTES as usize);
        let read = self.reader.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start);
        read.map(|_| start).map_err(|cause| self.error(path, cause))
    }
}

fn why_not_text(start: &[u8]) -> Option<&'static str> {
    Some(match start {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [0, 1..=0x7f, 0, ..] | [1..=0x7f, 0, _, 0, ..] => {
            "is UTF-16 text; convert it with `iconv -f UTF-16 -t UTF-8`"
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] => "is compressed with zstd; unpack it, or use gzip",
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "is compressed with xz; unpack it, or use gzip",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "is compressed with bzip2; unpack it, or use gzip"
        }
        [b'P', b'K', 3, 4, ..] => "is a zip archive or a spreadsheet; unpack it, or save it as csv",
        [b'P', b'A', b'R', b'1', ..0x20, ..] => "is a Parquet file; convert it to csv",
        _ if start.starts_with(GZIP_MAGIC) => "is compressed twice; unpack it once",
        _ if start.get(257..262) == Some(b"ustar") && start.contains(&0) => {
            "is a tar archive; unpack it"
        }
        _ if !start.contains(&b'\n') && start.trim_ascii_end().contains(&b'\r') => {
            "ends its lines with a bare carriage return; convert it with `tr '\\r' '\\n'`"
        }
        _ => return None,
    })
}
