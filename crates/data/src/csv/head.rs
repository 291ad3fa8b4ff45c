//! The first lines of a file, from which its layout is worked out.

use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::PathBuf;

use super::Cells;
use super::breaks::Joined;
use super::object::is_object;
use super::syntax::{Delimiter, Quoting, Syntax};
use crate::DataError;
use crate::files::{Text, Texts};
use crate::lines::Lines;
use crate::text::{MAX_LINE_BYTES, warn_of_encoding};

const HEAD_LINES: usize = 50;
/// An object may leave out a field, so more of them are needed to show all.
const HEAD_OBJECTS: usize = 2000;

pub(crate) struct Head {
    pub path: PathBuf,
    /// Those that are not blank. Of a Parquet file, only the names.
    pub lines: Vec<HeadLine>,
    pub kind: RowKind,
    /// Those that the file may use.
    pub delimiters: Vec<Delimiter>,
    pub quoting: Option<Quoting>,
}

pub(crate) struct HeadLine {
    pub text: Vec<u8>,
    /// The offset of the line that follows.
    pub next: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum RowKind {
    #[default]
    Delimited,
    /// Written as csv, in a way that is known.
    Parquet,
    Object,
}

impl Head {
    /// Reads `text` as it is, or first `joins` the lines of quoted cells.
    pub fn read(text: Text, syntax: &Syntax, joins: bool) -> Result<Head, DataError> {
        let Text { path, mut reader, is_parquet } = text;
        let (kind, delimiters, quoting) = match is_parquet {
            true => (RowKind::Parquet, vec![Delimiter::default()], Some(Quoting::Double)),
            false => (RowKind::Delimited, syntax.delimiters(), syntax.quoting),
        };
        if joins && !is_parquet && syntax.may_break_lines() {
            reader = Box::new(Joined::with_any(reader, &delimiters));
        }
        let mut head = Head { path, lines: Vec::new(), kind, delimiters, quoting };
        let (mut reader, mut held_bytes) = (Lines::new(&head.path, reader), 0);
        while head.lines.len() < head.most_lines() && held_bytes < MAX_LINE_BYTES {
            let Some(text) = reader.next()?.map(<[u8]>::to_vec) else { break };
            if head.lines.is_empty() && !is_parquet {
                head.kind = head.kind_of(&text)?;
            }
            if head.kind == RowKind::Delimited && str::from_utf8(&text).is_err() {
                warn_of_encoding(&head.path, || Ok(reader.number))?;
            }
            held_bytes += text.len();
            head.lines.push(HeadLine { text, next: reader.offset });
        }
        Ok(head)
    }

    /// The head of the first file that has any text.
    pub fn first(texts: Texts, syntax: &Syntax) -> Result<Option<Head>, DataError> {
        let mut heads = texts.map(|text| Head::read(text?, syntax, true));
        heads.find(|head| !head.as_ref().is_ok_and(|head| head.lines.is_empty())).transpose()
    }

    /// Parts text that can be read only once into enough for a head, and all of it.
    pub fn fork(text: Text<'static>) -> Result<(Text<'static>, Text<'static>), DataError> {
        let Text { path, reader, is_parquet } = text;
        let (mut reader, mut start) = (BufReader::new(reader), Vec::new());
        let mut limited = reader.by_ref().take(2 * MAX_LINE_BYTES as u64);
        for _ in 0..HEAD_OBJECTS {
            limited.read_until(b'\n', &mut start).map_err(DataError::io(&path))?;
        }
        let head =
            Text { path: path.clone(), reader: Box::new(Cursor::new(start.clone())), is_parquet };
        Ok((head, Text { path, reader: Box::new(Cursor::new(start).chain(reader)), is_parquet }))
    }

    /// Gives the number of cells, or 0 if the line's quotes fit no way of writing them.
    pub fn split(&self, line: &[u8], delimiter: &Delimiter, cells: &mut Cells) -> usize {
        let ways = self
            .quoting
            .as_ref()
            .map_or(&[Quoting::Double, Quoting::Backslash][..], std::slice::from_ref);
        if ways.iter().any(|&quoting| cells.split(line, delimiter, quoting).is_ok()) {
            cells.len()
        } else {
            0
        }
    }

    fn most_lines(&self) -> usize {
        match self.kind {
            RowKind::Delimited => HEAD_LINES,
            RowKind::Parquet => 1,
            RowKind::Object => HEAD_OBJECTS,
        }
    }

    fn kind_of(&self, first: &[u8]) -> Result<RowKind, DataError> {
        let item = first.trim_ascii().strip_prefix(b"[");
        if item.is_some_and(|item| item.is_empty() || is_object(item)) || first.trim_ascii() == b"{"
        {
            let problem = "is one JSON document; write each row as an object on a line of its \
                           own, or set `data.pipe_command = \"jq -c .[]\"`";
            return Err(DataError::unreadable(&self.path, problem));
        }
        Ok(if is_object(first) { RowKind::Object } else { RowKind::Delimited })
    }
}
