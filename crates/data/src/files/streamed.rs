//! Files that are read from start to end when a lane comes to them, with no copy.

use std::io::{self, Cursor, Read};

use super::patterns::Listed;
use super::source::Source;
use super::stream::TextStream;
use super::{Access, Text};
use crate::DataError;
use crate::stored::{Stored, gather};
use crate::text::MAX_LINE_BYTES;

/// The sample is the beginnings of this many files, so its cost does not grow with their number.
const SAMPLED_FILES: usize = 16;
const SAMPLE_BYTES: usize = 8 << 20;
/// No larger than an empty archive.
const EMPTY_BYTES: u64 = 64;
const MEASURED_BYTES: u64 = 256 << 10;

pub(crate) struct Streamed {
    pub files: Vec<Listed>,
    pub access: Access,
    /// The beginnings of some files, from across the list.
    pub sample: Vec<Source>,
    /// About how many times more text there is than in the sample.
    pub scale: f64,
}

impl Streamed {
    pub(super) fn new(files: Vec<Listed>, access: &Access) -> Result<Streamed, DataError> {
        let is_filled = |file: &&Listed| file.size.is_none_or(|size| size > EMPTY_BYTES);
        let mut chosen = Vec::from_iter(files.iter().filter(is_filled));
        if chosen.is_empty() {
            chosen.extend(&files);
        }
        let count = chosen.len().min(SAMPLED_FILES);
        let chosen = Vec::from_iter((0..count).map(|at| chosen[at * chosen.len() / count]));
        let starts = gather(count, true, |at| beginning(chosen[at], SAMPLE_BYTES / count, access))?;

        let size = |file: &Listed| file.size.unwrap_or(1) as f64;
        let all: f64 = files.iter().map(size).sum();
        let mut scale = all / chosen.iter().map(|file| size(file)).sum::<f64>().max(1.0);
        if let Some(cut) = starts.iter().position(|(_, is_whole)| !is_whole) {
            let sampled: u64 = starts.iter().map(|(source, _)| source.len).sum();
            scale = scale.max(all * expansion(chosen[cut], access)? / sampled.max(1) as f64);
        }
        let sample = starts.into_iter().map(|(source, _)| source).collect();
        // A lane that is asked to stop first hands its batches over, which an error would prevent.
        let access = Access { is_interrupted: || false, ..access.clone() };
        Ok(Streamed { files, access, sample, scale })
    }

    pub fn text(&self, file: usize) -> Result<Text<'static>, DataError> {
        self.files[file].text(&self.access)
    }
}

impl Listed {
    pub(super) fn text(&self, access: &Access) -> Result<Text<'static>, DataError> {
        let TextStream { reader, is_parquet, size, .. } = TextStream::open(&self.path, access)?;
        match (self.size, size) {
            (Some(was), Some(now)) if was != now => {
                Err(DataError::Changed { path: self.path.clone(), was, now })
            }
            _ => Ok(Text { path: self.path.clone(), reader, is_parquet }),
        }
    }
}

/// About `bytes` of whole rows, and whether they are all of the file.
fn beginning(file: &Listed, bytes: usize, access: &Access) -> Result<(Source, bool), DataError> {
    let (Text { path, mut reader, is_parquet }, mut text) = (file.text(access)?, Vec::new());
    let mut is_whole = false;
    while !is_whole && text.len() <= 2 * MAX_LINE_BYTES && end_of_rows(&text) < bytes / 2 {
        let read = reader.by_ref().take(bytes as u64).read_to_end(&mut text);
        is_whole = read.map_err(DataError::io(&path))? < bytes;
    }
    if !is_whole && end_of_rows(&text) > 0 {
        text.truncate(end_of_rows(&text));
    }
    Ok((Source::whole(Stored::in_memory(&path, text.into()), is_parquet)?, is_whole))
}

/// After the last line or, if one is near, the last that ends outside quotes.
fn end_of_rows(text: &[u8]) -> usize {
    let (mut is_quoted, mut any, mut unquoted) = (false, 0, 0);
    for at in memchr::memchr2_iter(b'"', b'\n', text) {
        is_quoted ^= text[at] == b'"';
        if text[at] == b'\n' {
            (any, unquoted) = (at + 1, if is_quoted { unquoted } else { at + 1 });
        }
    }
    if 2 * unquoted > any { unquoted } else { any }
}

/// How much unpacking enlarges the file's first bytes. Every trainer must get the same answer, so
/// it does not depend on how far a decoder has read ahead.
fn expansion(file: &Listed, access: &Access) -> Result<f64, DataError> {
    let (reader, mut start) = (access.read(&file.path)?.0, Vec::new());
    reader.take(MEASURED_BYTES).read_to_end(&mut start).map_err(DataError::io(&file.path))?;
    let stored = start.len().max(1);
    let unpacked = TextStream::converted(Box::new(Cursor::new(start))).unpacked(&file.path)?;
    let mut unpacked = unpacked.reader.take(MEASURED_BYTES << 10);
    // The archive is cut short, so an error is how it ends.
    let _ = io::copy(&mut unpacked, &mut io::sink());
    Ok(((MEASURED_BYTES << 10) - unpacked.limit()) as f64 / stored as f64)
}

impl std::fmt::Debug for Streamed {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_list().entries(&self.files).finish()
    }
}
