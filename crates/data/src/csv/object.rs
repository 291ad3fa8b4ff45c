//! A line that is a JSON object, as cells. An inner object's fields have dotted names.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::Cells;
use crate::error::excerpt;
use crate::json_value::category;
use crate::names::fold;
use crate::text::LIST_SEPARATOR;

const MAX_DEPTH: usize = 16;
const MAX_NAMES: usize = 10_000;

/// In their order.
struct Fields<'a>(Vec<(Key<'a>, &'a RawValue)>);

#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

/// Is given a name, and its value or one item of its list. A null is empty.
type Visit<'a> = &'a mut dyn FnMut(&str, &str);

pub(super) fn is_object(line: &[u8]) -> bool {
    let rest = line.trim_ascii().strip_prefix(b"{").map(<[u8]>::trim_ascii_start);
    matches!(rest, Some([b'"' | b'\'', ..] | b"}"))
}

/// The names in any of the lines, in the order that they first come.
pub(super) fn names_in<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
    let (mut names, mut seen) = (Vec::new(), HashSet::new());
    for line in lines {
        // The lanes report a bad line.
        let _ = visit_line(line, &mut |name, _| {
            if names.len() < MAX_NAMES && seen.insert(fold(name)) {
                names.push(name.to_owned());
            }
        });
    }
    names
}

/// Gives `width` cells. `places` has each one's under its folded name.
pub(super) fn split(
    line: &[u8],
    places: &HashMap<String, usize>,
    width: usize,
    cells: &mut Cells,
) -> Result<(), String> {
    let (mut found, mut folded) = (std::mem::take(&mut cells.unordered), String::new());
    found.resize_with(width, Vec::new);
    found.iter_mut().for_each(Vec::clear);
    let visited = visit_line(line, &mut |name, value| {
        folded.clear();
        folded.push_str(name.trim_ascii());
        folded.make_ascii_lowercase();
        if let Some(&place) = places.get(&folded) {
            found[place].extend(value.bytes().chain([LIST_SEPARATOR]));
        }
    });
    cells.clear();
    found.iter().for_each(|cell| cells.push(&cell[..cell.len().saturating_sub(1)]));
    cells.unordered = found;
    visited
}

fn visit_line(line: &[u8], visit: Visit) -> Result<(), String> {
    let refuse = |why: &dyn fmt::Display| {
        format!("expected a JSON object on one line, found {} ({why})", excerpt(line))
    };
    let text = str::from_utf8(line).map_err(|_| refuse(&"it is not UTF-8; set `data.encoding`"))?;
    let mended;
    let fields = match serde_json::from_str(text) {
        Err(_) if text.contains("NaN") => {
            mended = nans_as_nulls(text);
            serde_json::from_str(&mended)
        }
        fields => fields,
    };
    visit_fields(fields.map_err(|error| refuse(&error))?, &mut String::new(), 0, visit)
}

fn visit_fields(
    fields: Fields,
    name: &mut String,
    depth: usize,
    visit: Visit,
) -> Result<(), String> {
    let outer = name.len();
    for (Key(key), value) in fields.0 {
        name.extend((depth > 0).then_some('.'));
        name.push_str(&key);
        visit_value(value.get(), name, depth + 1, visit)?;
        name.truncate(outer);
    }
    Ok(())
}

fn visit_value(json: &str, name: &mut String, depth: usize, visit: Visit) -> Result<(), String> {
    let blame = |problem: String| format!("column {}: {problem}", excerpt(name.as_bytes()));
    match json.as_bytes() {
        [b'{' | b'[', ..] if depth > MAX_DEPTH => {
            return Err(blame(format!("it is nested more than {MAX_DEPTH} deep")));
        }
        [b'{', ..] => {
            let fields = serde_json::from_str(json).map_err(|error| blame(error.to_string()))?;
            visit_fields(fields, name, depth, visit)?;
        }
        [b'[', ..] => {
            let items: Vec<&RawValue> =
                serde_json::from_str(json).map_err(|error| blame(error.to_string()))?;
            if items.is_empty() {
                visit(name, "");
            }
            items.iter().try_for_each(|item| visit_value(item.get(), name, depth + 1, visit))?;
        }
        b"null" => visit(name, ""),
        _ => visit(name, &category(json).map_err(blame)?),
    }
    Ok(())
}

/// Python writes a missing number as `NaN`, which JSON lacks.
#[cold]
fn nans_as_nulls(text: &str) -> String {
    let mut is_in_string = false;
    let parts = text.split_inclusive('"').map(|part| {
        let mended = if is_in_string { part.into() } else { part.replace("NaN", "null") };
        let escapes = part.bytes().rev().skip(1).take_while(|&byte| byte == b'\\').count();
        is_in_string ^= escapes % 2 == 0;
        mended
    });
    parts.collect()
}

impl<'a> Deserialize<'a> for Fields<'a> {
    fn deserialize<D: Deserializer<'a>>(json: D) -> Result<Self, D::Error> {
        json.deserialize_map(Fields(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Fields<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
