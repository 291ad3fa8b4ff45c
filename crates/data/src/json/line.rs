//! Writes a row's JSON values as a line of a data file. No value can reach beyond its own column.

use crate::features::Schema;
use crate::json_value::{category, expected, for_each_item, text};
use crate::lines::split_at_colon;
use crate::parquet::DELIMITER;
use crate::text::{LIST_SEPARATOR, quote_from};
use crate::{Dialect, InputKind, Slot, SlotKind, Task, criteo, number};

/// What a line is made of, in order.
pub(super) struct LineForm {
    columns: Vec<ColumnForm>,
    /// What follows the last column.
    end: Vec<u8>,
}

struct ColumnForm {
    name: String,
    /// A delimiter, or whatever stands for the labels and ignored slots before it.
    before: Vec<u8>,
    kind: Kind,
}

enum Kind {
    /// Written as a Parquet row's cell is.
    Cell {
        is_number: bool,
    },
    Criteo,
    /// A count, and then that many values. With a width they are numbers, and otherwise ids.
    Counted {
        width: Option<usize>,
    },
    /// Each value between these two.
    Tokens {
        width: Option<usize>,
        prefix: String,
        suffix: String,
    },
    /// `index:value` pairs, each after the prefix. In libsvm with fields, a field has exactly one.
    Pairs {
        prefix: String,
        is_single: bool,
    },
    /// A namespace's `feature` or `feature:value`.
    Words,
}

impl LineForm {
    pub fn new(schema: &Schema) -> Self {
        let mut form = Self { columns: Vec::new(), end: Vec::new() };
        match schema {
            Schema::Csv(schema) => {
                for (name, is_number) in schema.feature_names() {
                    form.end.extend(form.columns.first().map(|_| DELIMITER));
                    form.add(name, Kind::Cell { is_number });
                }
            }
            Schema::Criteo => {
                for name in &criteo::column_names()[1..] {
                    form.end.push(b'\t');
                    form.add(name, Kind::Criteo);
                }
            }
            Schema::MultiSlot { slots } => {
                for Slot { name, kind } in slots {
                    match *kind {
                        SlotKind::Sparse => form.add(name, Kind::Counted { width: None }),
                        SlotKind::Dense { width } => {
                            form.add(name, Kind::Counted { width: Some(width) })
                        }
                        SlotKind::Label => form.end.extend(b"1 0 "),
                        SlotKind::Ignore { width } => {
                            let width = width.unwrap_or(0).min(crate::text::MAX_LINE_BYTES);
                            form.end.extend(format!("{width} {}", "0 ".repeat(width)).bytes());
                        }
                    }
                }
            }
            Schema::Slot { reversed, .. } => {
                for input in schema.inputs(&Task::Binary) {
                    let (name, width) = (&input.name, input.kind.width());
                    let (prefix, suffix) = match reversed {
                        true => (String::new(), format!(":{name} ")),
                        false => (format!("{name}:"), " ".into()),
                    };
                    if input.kind != InputKind::Label {
                        form.add(name, Kind::Tokens { width, prefix, suffix });
                    }
                }
            }
            Schema::Vw(schema) => {
                for name in &schema.namespaces {
                    form.end.extend(format!("|{name}").bytes());
                    form.add(name, Kind::Words);
                }
            }
            &Schema::Libsvm { dialect, fields } => {
                form.end.push(b'0');
                for (field, input) in schema.inputs(&Task::Binary)[1..].iter().enumerate() {
                    let (prefix, is_single) = match dialect {
                        Dialect::Libsvm => (" ".into(), fields > 1),
                        Dialect::Libffm => (format!(" {field}:"), false),
                    };
                    form.add(&input.name, Kind::Pairs { prefix, is_single });
                }
            }
        }
        form
    }

    pub fn names(&self) -> Vec<String> {
        self.columns.iter().map(|column| column.name.clone()).collect()
    }

    /// `cells` has each column's JSON, if it was given.
    pub fn write(&self, cells: &[Option<&str>], line: &mut Vec<u8>) -> Result<(), String> {
        for (ColumnForm { name, before, kind }, cell) in self.columns.iter().zip(cells) {
            line.extend(before);
            let json = cell.or(kind.may_be_left_out().then_some("null")).ok_or_else(|| {
                format!("column `{name}` is in neither the row nor `context`; give null if it has no value")
            })?;
            kind.write(json, line).map_err(|problem| format!("column `{name}`: {problem}"))?;
        }
        line.extend(&self.end);
        Ok(())
    }

    fn add(&mut self, name: &str, kind: Kind) {
        let before = std::mem::take(&mut self.end);
        self.columns.push(ColumnForm { name: name.into(), before, kind });
    }
}

impl Kind {
    /// Only where a file may leave it out too. Elsewhere it is more likely misspelled.
    fn may_be_left_out(&self) -> bool {
        matches!(
            self,
            Self::Tokens { width: None, .. } | Self::Pairs { is_single: false, .. } | Self::Words
        )
    }

    fn write(&self, json: &str, line: &mut Vec<u8>) -> Result<(), String> {
        let start = line.len();
        match self {
            Self::Cell { is_number } => {
                write_cell(json, *is_number, line)?;
                quote_from(line, start, DELIMITER, false);
            }
            Self::Criteo if json == "null" => {}
            Self::Criteo => {
                let text = category(json).ok().filter(|text| !text.contains('\t'));
                line.extend(text.ok_or_else(|| expected("one value, with no tab", json))?.bytes());
            }
            Self::Counted { width } => {
                // Nearly always one value, whose count is then already right.
                line.extend(b"1 ");
                let count = write_values(json, *width, ("", " "), line)?;
                if count != 1 {
                    line.splice(start..start + 1, itoa::Buffer::new().format(count).bytes());
                }
            }
            Self::Tokens { width, prefix, suffix } => {
                write_values(json, *width, (prefix, suffix), line)?;
            }
            Self::Words => for_each_item(json, |item| {
                let word = category(item)?;
                if word.contains(|letter: char| letter == '|' || letter.is_ascii_whitespace()) {
                    return Err(expected("a feature with no space or `|`", item));
                }
                line.extend([b' '].iter().chain(word.as_bytes()));
                Ok(())
            })?,
            Self::Pairs { prefix, is_single } => {
                if write_pairs(json, prefix, line)? != 1 && *is_single {
                    return Err(expected("one id or \"id:value\"", json));
                }
            }
        }
        Ok(())
    }
}

/// A table's cell, before any quoting.
#[inline]
pub(super) fn write_cell(json: &str, is_number: bool, line: &mut Vec<u8>) -> Result<(), String> {
    let start = line.len();
    for_each_item(json, |item| {
        line.extend((line.len() > start).then_some(LIST_SEPARATOR));
        line.extend(if is_number { text(item) } else { category(item) }?.as_bytes());
        Ok(())
    })
}

/// Returns how many it wrote.
#[inline]
fn write_values(
    json: &str,
    width: Option<usize>,
    (prefix, suffix): (&str, &str),
    line: &mut Vec<u8>,
) -> Result<usize, String> {
    let mut count = 0;
    for_each_item(json, |item| {
        let text = text(item)?;
        let value = text.as_bytes().trim_ascii();
        match width {
            None if number::signed_id(value).is_none() => {
                return Err(expected(number::AN_ID, item));
            }
            Some(_) if number::float(value).is_none() => {
                return Err(expected("a finite number", item));
            }
            _ => count += 1,
        }
        [prefix.as_bytes(), value, suffix.as_bytes()].iter().for_each(|part| line.extend(*part));
        Ok(())
    })?;
    match width {
        Some(1) if count != 1 => Err(expected("one number", json)),
        Some(width) if width != count => Err(expected(&format!("a list of {width} numbers"), json)),
        _ => Ok(count),
    }
}

/// Returns how many it wrote.
fn write_pairs(json: &str, prefix: &str, line: &mut Vec<u8>) -> Result<usize, String> {
    let mut count = 0;
    for_each_item(json, |item| {
        let text = text(item)?;
        let pair = text.as_bytes().trim_ascii();
        let (index, value) = split_at_colon(pair).unwrap_or((pair, b"1"));
        if number::signed_id(index).is_none() || number::float(value).is_none() {
            return Err(expected("an id or \"id:value\"", item));
        }
        [prefix.as_bytes(), index, b":", value].iter().for_each(|part| line.extend(*part));
        count += 1;
        Ok(())
    })?;
    Ok(count)
}
