//! The first lines of a file, from which its layout is worked out.

use std::path::PathBuf;

use super::breaks::Joined;
use crate::files::{Text, Texts};
use crate::lines::Lines;
use crate::text::MAX_LINE_BYTES;
use crate::{DataError, parquet};

const DELIMITERS: [u8; 4] = *b",;\t|";
const HEAD_LINES: usize = 50;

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

/// A given delimiter has been checked to be ASCII.
fn candidates(given: Option<char>) -> Vec<u8> {
    given.map_or(DELIMITERS.to_vec(), |delimiter| vec![delimiter as u8])
}
