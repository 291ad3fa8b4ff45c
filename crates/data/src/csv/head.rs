//! The first lines of a file, from which its layout is worked out.

use std::io::Read;
use std::path::PathBuf;

use super::breaks::Joined;
use super::layout::{Layout, candidates};
use crate::files::{Form, Text, Texts};
use crate::lines::Lines;
use crate::window::MAX_LINE_BYTES;
use crate::{DataError, Files, parquet};

const HEAD_LINES: usize = 50;
/// How far to look for line breaks in cells: an equal share for each file, but at least the second.
const SEARCHED_BYTES: u64 = 256 << 20;
const SEARCHED_BYTES_PER_FILE: u64 = 1 << 20;

pub(crate) struct Head {
    pub path: PathBuf,
    /// Those that are not blank. Of a Parquet file, only the names.
    pub lines: Vec<HeadLine>,
    /// Those that the file may use.
    pub delimiters: Vec<u8>,
    pub is_parquet: bool,
}

pub(crate) struct HeadLine {
    pub text: Vec<u8>,
    /// The offset of the line that follows.
    pub next: u64,
}

impl Head {
    /// Reads `text` as it is, or first `joins` the lines of quoted cells.
    pub fn read(text: Text, delimiter: Option<char>, joins: bool) -> Result<Head, DataError> {
        let Text { path, mut reader, is_parquet } = text;
        let (delimiters, most) = match is_parquet {
            true => (vec![parquet::DELIMITER], 1),
            false => (candidates(delimiter), HEAD_LINES),
        };
        if joins && !is_parquet {
            reader = Box::new(Joined::new(reader, delimiters.clone()));
        }
        let (mut reader, mut lines, mut held_bytes) = (Lines::new(&path, reader), Vec::new(), 0);
        while lines.len() < most && held_bytes < MAX_LINE_BYTES {
            let Some(text) = reader.next()?.map(<[u8]>::to_vec) else { break };
            held_bytes += text.len();
            lines.push(HeadLine { text, next: reader.offset });
        }
        Ok(Head { path, lines, delimiters, is_parquet })
    }

    /// The head of the first file that has any text.
    pub fn first(texts: Texts, delimiter: Option<char>) -> Result<Option<Head>, DataError> {
        let mut heads = texts.map(|text| Head::read(text?, delimiter, true));
        heads.find(|head| !head.as_ref().is_ok_and(|head| head.lines.is_empty())).transpose()
    }
}

/// Puts each row of one file on one line, if it is not. Gives its head then, and the layout that
/// `guess` makes of it.
pub(super) fn join_lines(
    files: &mut Files,
    file: usize,
    delimiter: Option<char>,
    multiline: Option<bool>,
    guess: impl Fn(&Head) -> Layout,
) -> Result<(Head, Layout), DataError> {
    let searched = (SEARCHED_BYTES / files.sources.len() as u64).max(SEARCHED_BYTES_PER_FILE);
    let source = &mut files.sources[file];
    if source.form == Form::Lines && multiline != Some(false) {
        if source.joined.get().is_none() {
            let delimiters = vec![guess(&Head::read(source.text()?, delimiter, true)?).delimiter];
            let searched = if multiline == Some(true) { u64::MAX } else { searched };
            let search = Joined::new(source.text()?.reader.take(searched), delimiters.clone());
            let mut joined = None;
            if search.finds_a_break().map_err(DataError::io(&source.path))? {
                tracing::info!("{}: quoted cells hold line breaks", source.path.display());
                let text = Joined::new(source.text()?.reader, delimiters);
                joined = Some(source.with_joined_lines(text, &mut files.spool.lock())?);
            }
            source.joined.get_or_init(|| joined);
        }
        if let Some(joined) = source.joined.get().cloned().flatten() {
            *source = joined;
        }
    }
    let head = Head::read(source.text()?, delimiter, false)?;
    let layout = guess(&head);
    Ok((head, layout))
}
