//! The lines of a table's file, packed or not.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use oarlock_wire::Failure;

use crate::draft::cannot;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Several times the widest row.
const MAX_LINE_BYTES: u64 = 4 << 20;

/// Visits the lines that are not blank, with their numbers.
pub(super) fn for_each_line(
    path: &Path,
    mut visit: impl FnMut(u64, &str) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut file = BufReader::new(File::open(path).map_err(cannot("read", path))?);
    let is_packed = file.fill_buf().map_err(cannot("read", path))?.starts_with(&GZIP_MAGIC);
    let mut text: Box<dyn BufRead> = if is_packed {
        Box::new(BufReader::new(MultiGzDecoder::new(file)))
    } else {
        Box::new(file)
    };
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let read = text.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        let len = read.map_err(cannot(if is_packed { "unpack" } else { "read" }, path))?;
        if len == 0 {
            break;
        }
        let is_ended = line.ends_with(b"\n");
        let row = str::from_utf8(&line).ok().filter(|_| is_ended || (len as u64) < MAX_LINE_BYTES);
        // Lines that end in a bare carriage return would be read as one.
        let row = row.filter(|row| !row.trim_ascii().contains('\r')).ok_or_else(|| {
            Failure::other(format!(
                "{}:{number}: this is not a line of ASCII text as Paddle saves it",
                path.display()
            ))
        })?;
        let row = row.trim_start_matches('\u{feff}').trim_ascii();
        if !row.is_empty() {
            visit(number, row)?;
            if !is_ended {
                tracing::warn!(
                    "{} does not end with a line break, so it may have been cut short",
                    path.display()
                );
            }
        }
    }
    Ok(())
}
