//! Writes a table's rows as a request, in the JSON that `serve` takes.

use std::io::{Result, Write};
use std::ops::Range;

use super::{Items, Table, span};

pub fn write_request(table: &Table, rows: Range<usize>, json: &mut Vec<u8>) -> Result<()> {
    json.extend(br#"{"rows":["#);
    for row in rows {
        json.push(b'{');
        for field in &table.fields {
            serde_json::to_writer(&mut *json, field.name)?;
            json.push(b':');
            if field.lists.is_some() {
                json.push(b'[');
                for at in field.items_of(row) {
                    write_item(field.items, at, json)?;
                    json.push(b',');
                }
                close(json, b"]");
            } else if let Some(at) = field.items_of(row).next() {
                write_item(field.items, at, json)?;
            } else {
                json.extend(b"null");
            }
            json.push(b',');
        }
        close(json, b"},");
    }
    close(json, b"]}");
    Ok(())
}

fn write_item(items: Items, at: usize, json: &mut Vec<u8>) -> Result<()> {
    match items {
        Items::Flags(flags) => write!(json, "{}", flags[at]),
        Items::Text(bytes, offsets) => {
            Ok(serde_json::to_writer(json, &String::from_utf8_lossy(&bytes[span(offsets, at)]))?)
        }
        Items::Signed(all) | Items::Micros(all) | Items::Nanos(all) => write!(json, "{}", all[at]),
        Items::Unsigned(all) => write!(json, "{}", all[at].cast_unsigned()),
        Items::Single(all) if all[at].is_finite() => write!(json, "{}", all[at]),
        Items::Double(all) if all[at].is_finite() => write!(json, "{}", all[at]),
        // JSON has no such numbers, and the reader names them in its error.
        Items::Single(all) => write!(json, "\"{}\"", all[at]),
        Items::Double(all) => write!(json, "\"{}\"", all[at]),
    }
}

/// In the place of the last comma.
fn close(json: &mut Vec<u8>, end: &[u8]) {
    json.pop_if(|last| *last == b',');
    json.extend(end);
}
