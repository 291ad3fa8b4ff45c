//! Finds each row's values in a request's body, without copying or converting them.

pub(super) mod scan;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::error::excerpt;
use crate::names::fold;
use crate::number;

pub(super) const MAX_REQUEST_ROWS: usize = 10_000;

#[derive(Debug, PartialEq)]
pub(super) struct Cell<'a> {
    pub column: usize,
    pub json: &'a str,
    /// What it spells, if it is only digits. Finding their end has cost as much as reading them.
    pub integer: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct JsonRequest<'a> {
    pub(super) context: Vec<Cell<'a>>,
    pub(super) cells: Vec<Cell<'a>>,
    /// Where each row's cells end.
    pub(super) ends: Vec<usize>,
    /// How much the rows that have been read came to.
    pub(super) values: usize,
    pub(super) text_bytes: usize,
}

/// The columns that a model reads.
pub(super) struct Names {
    list: Vec<String>,
    /// As they are spelled, and folded.
    places: HashMap<String, usize>,
}

impl Names {
    pub fn new(list: Vec<String>) -> Self {
        let folded = list.iter().map(|name| fold(name)).zip(0..);
        Self { places: folded.chain(list.iter().cloned().zip(0..)).collect(), list }
    }

    /// Columns mostly come in the model's order, which spares a hash.
    #[inline(always)]
    pub fn find(&self, name: &str, expected: usize) -> Option<usize> {
        // Names are short, and a call to compare them would take longer.
        let is_it = |next: &String| {
            next.len() == name.len() && next.bytes().zip(name.bytes()).all(|(a, b)| a == b)
        };
        if self.list.get(expected).is_some_and(is_it) { Some(expected) } else { self.look_up(name) }
    }

    #[inline(never)]
    fn look_up(&self, name: &str) -> Option<usize> {
        self.places.get(name).or_else(|| self.places.get(&fold(name))).copied()
    }
}

impl<'a> JsonRequest<'a> {
    pub(super) fn parse(body: &'a [u8], names: &Names) -> Result<Self, String> {
        let text =
            str::from_utf8(body).map_err(|error| format!("the body is not UTF-8: {error}"))?;
        let text = text.trim_start_matches('\u{feff}');
        let mut request = scan::scan(text, names).map_or_else(|| Self::read(text, names), Ok)?;
        request.context.sort_by_key(|cell| cell.column);
        match request.context.windows(2).find(|pair| pair[0].column == pair[1].column) {
            Some(twice) => {
                Err(format!("`context` gives column `{}` twice", names.list[twice[0].column]))
            }
            None => Ok(request),
        }
    }

    pub(super) fn read(text: &'a str, names: &Names) -> Result<Self, String> {
        let mut json = serde_json::Deserializer::from_str(text);
        let request = json.deserialize_map(Body(names));
        request.and_then(|request| json.end().map(|()| request)).map_err(|error| {
            // It may quote a string of any length.
            format!("cannot read the body: {:.400}", error.to_string())
        })
    }

    pub fn rows(&self) -> usize {
        self.ends.len()
    }

    /// Sets `cells` to those that the rows themselves give, with a place for each row and column.
    pub(super) fn cells<'r>(
        &'r self,
        rows: Range<usize>,
        names: &Names,
        cells: &mut Vec<Option<&'r Cell<'a>>>,
    ) -> Result<(), String> {
        cells.clear();
        cells.resize(rows.len() * names.list.len(), None);
        for (row, cells) in rows.zip(cells.chunks_mut(names.list.len().max(1))) {
            let start = row.checked_sub(1).map_or(0, |before| self.ends[before]);
            for cell in &self.cells[start..self.ends[row]] {
                if cells[cell.column].replace(cell).is_some() {
                    return Err(format!("column `{}` is given twice", names.list[cell.column]));
                }
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Body<'n>(&'n Names);

impl<'a> Visitor<'a> for Body<'_> {
    type Value = JsonRequest<'a>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"{"rows": [{column: value}, ...]}"#)
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let (mut request, mut has_rows, mut has_context) = (JsonRequest::default(), false, false);
        while let Some(Key(key)) = map.next_key()? {
            match &*key {
                "rows" if !std::mem::replace(&mut has_rows, true) => {
                    map.next_value_seed(Rows(self.0, &mut request))?
                }
                "context" if !std::mem::replace(&mut has_context, true) => {
                    let cells = &mut request.context;
                    map.next_value_seed(Object { names: self.0, cells, row: None })?
                }
                _ => {
                    return Err(de::Error::custom(format!(
                        "expected `rows` and perhaps `context`, once each, but found {}",
                        excerpt(key.as_bytes())
                    )));
                }
            }
        }
        if has_rows { Ok(request) } else { Err(de::Error::missing_field("rows")) }
    }
}

struct Rows<'r, 'a>(&'r Names, &'r mut JsonRequest<'a>);

impl<'a> DeserializeSeed<'a> for Rows<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'a> Visitor<'a> for Rows<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`rows` to be a list of objects")
    }

    fn visit_seq<S: SeqAccess<'a>>(self, mut rows: S) -> Result<(), S::Error> {
        let Self(names, JsonRequest { cells, ends, .. }) = self;
        while rows.next_element_seed(Object { names, cells, row: Some(ends.len()) })?.is_some() {
            if ends.len() == MAX_REQUEST_ROWS {
                return Err(de::Error::custom(format!(
                    "it has more than the limit of {MAX_REQUEST_ROWS} rows; send fewer at a time"
                )));
            }
            ends.push(cells.len());
        }
        Ok(())
    }
}

/// A row, or the context. As in a file, columns that the model does not read are passed over.
struct Object<'r, 'a> {
    names: &'r Names,
    cells: &'r mut Vec<Cell<'a>>,
    row: Option<usize>,
}

impl<'a> DeserializeSeed<'a> for Object<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Object<'_, 'a> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.row {
            Some(row) => write!(f, "row {row} to be an object of columns"),
            None => f.write_str("`context` to be an object of columns"),
        }
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.row.map_or(Ok(()), |_| Err(E::invalid_type(de::Unexpected::Unit, &self)))
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let mut expected = 0;
        while let Some(Key(name)) = map.next_key()? {
            let value: &RawValue = map.next_value().map_err(|error: M::Error| {
                let place = self.row.map_or("`context`".into(), |row| format!("row {row}"));
                de::Error::custom(format!("{place}: column {}: {error}", excerpt(name.as_bytes())))
            })?;
            if let Some(column) = self.names.find(&name, expected) {
                let json = value.get();
                self.cells.push(Cell { column, json, integer: number::id(json.as_bytes()) });
                expected = column + 1;
            }
        }
        Ok(())
    }
}
