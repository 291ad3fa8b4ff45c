//! Paddle's MultiSlot text: for each slot in turn, a count and then that many values.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::error::excerpt;
use crate::window::MAX_LINE_BYTES;
use crate::{Column, DataError, Input, InputKind, Labels, number};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub name: String,
    pub kind: SlotKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotKind {
    Label,
    Dense {
        width: usize,
    },
    Sparse,
    /// Gives no input. With a width, the count must equal it.
    Ignore {
        width: Option<usize>,
    },
}

pub(crate) struct MultiSlotParser {
    slots: Vec<Slot>,
    labels: Labels,
}

/// What is wrong with a slot. Put into words off the hot path.
enum Fault {
    /// The token at this position is not what was expected.
    Token(usize, &'static str),
    Count {
        found: u64,
        width: usize,
    },
}

impl MultiSlotParser {
    pub fn new(slots: &[Slot], labels: Labels) -> MultiSlotParser {
        MultiSlotParser { slots: slots.to_vec(), labels }
    }

    pub fn parse(&self, line: &[u8], columns: &mut [Column]) -> Result<(), String> {
        let mut scanner = Scanner { line, at: 0 };
        let mut columns = columns.iter_mut();
        let mut next_column = || columns.next().expect("a column for each input");
        for slot in &self.slots {
            let read = match slot.kind {
                SlotKind::Sparse => scanner.sparse(next_column()),
                SlotKind::Dense { width } => scanner.dense(width, next_column()),
                SlotKind::Label => scanner.label(self.labels, next_column()),
                SlotKind::Ignore { width } => scanner.ignore(width),
            };
            if let Err(fault) = read {
                return Err(fault.describe(slot, line));
            }
        }
        match line.get(scanner.at..).unwrap_or_default().trim_ascii() {
            [] => Ok(()),
            rest => Err(format!(
                "found {} after the last slot, `{}`; does `data.slots` list them all?",
                excerpt(rest),
                self.slots.last().map_or("", |slot| &slot.name),
            )),
        }
    }
}

/// Every method is inlined, so that `at` stays in a register for the whole line.
struct Scanner<'a> {
    line: &'a [u8],
    /// Just past a separator, so up to one past the end of the line.
    at: usize,
}

impl Scanner<'_> {
    #[inline(always)]
    fn sparse(&mut self, column: &mut Column) -> Result<(), Fault> {
        let (offsets, keys) = column.ids_mut();
        for _ in 0..self.count(None)? {
            keys.push(self.integer("an id (a whole number from 0 to 2^64 - 1)")?);
        }
        offsets.push(keys.len() as u32);
        Ok(())
    }

    #[inline(always)]
    fn dense(&mut self, width: usize, column: &mut Column) -> Result<(), Fault> {
        let values = column.floats_mut();
        for _ in 0..self.count(Some(width))? {
            values.push(self.float("a finite number")?);
        }
        Ok(())
    }

    #[inline(always)]
    fn label(&mut self, labels: Labels, column: &mut Column) -> Result<(), Fault> {
        const EXPECTED: &str = "a label of 0 or 1 (declare other targets as dense slots)";
        if labels == Labels::Unused {
            column.floats_mut().push(0.0);
            return self.ignore(Some(1));
        }
        self.count(Some(1))?;
        let start = self.at;
        let label = self.float(EXPECTED)?;
        // One test, because a branch on the label itself could not be predicted.
        if label * (label - 1.0) != 0.0 {
            return Err(Fault::Token(start, EXPECTED));
        }
        column.floats_mut().push(label.abs());
        Ok(())
    }

    #[inline(always)]
    fn ignore(&mut self, width: Option<usize>) -> Result<(), Fault> {
        for _ in 0..self.count(width)? {
            self.value(None, |token| (!token.is_empty()).then_some(()), "a value")?;
        }
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, width: Option<usize>) -> Result<u64, Fault> {
        let found = if self.line.get(self.at..self.at + 2) == Some(b"1 ") {
            self.at += 2;
            1
        } else {
            self.integer("a count of values")?
        };
        match width {
            Some(width) if found != width as u64 => Err(Fault::Count { found, width }),
            _ => Ok(found),
        }
    }

    #[inline(always)]
    fn integer(&mut self, expected: &'static str) -> Result<u64, Fault> {
        self.value(number::leading_integer(self.line, self.at), number::parse, expected)
    }

    #[inline(always)]
    fn float(&mut self, expected: &'static str) -> Result<f32, Fault> {
        self.value(number::leading_decimal(self.line, self.at), number::finite_f32, expected)
    }

    /// Takes the `quick` reading if it covers the whole token, and otherwise asks `careful`.
    #[inline(always)]
    fn value<T>(
        &mut self,
        quick: Option<(T, usize)>,
        careful: fn(&[u8]) -> Option<T>,
        expected: &'static str,
    ) -> Result<T, Fault> {
        if let Some((value, end)) = quick
            && self.line.get(end).is_none_or(|&byte| byte == b' ')
        {
            self.at = end + 1;
            return Ok(value);
        }
        let (token, end) = token_at(self.line, self.at);
        let value = careful(token).ok_or(Fault::Token(self.at, expected))?;
        self.at = end + 1;
        Ok(value)
    }
}

/// The next token, empty at the end of the line, and where it ends.
#[cold]
fn token_at(line: &[u8], at: usize) -> (&[u8], usize) {
    let rest = line.get(at..).unwrap_or_default().trim_ascii_start();
    let length = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
    (&rest[..length], line.len() - rest.len() + length)
}

impl Fault {
    #[cold]
    fn describe(self, slot: &Slot, line: &[u8]) -> String {
        let (expected, found) = match self {
            Fault::Count { found, width } => (format!("a count of {width}"), format!("`{found}`")),
            Fault::Token(at, expected) => match token_at(line, at).0 {
                [] => (expected.to_owned(), "the end of the line".to_owned()),
                token => (expected.to_owned(), excerpt(token)),
            },
        };
        format!("slot `{}`: expected {expected}, found {found}", slot.name)
    }
}

pub(crate) fn inputs(slots: &[Slot]) -> Vec<Input> {
    let input = |slot: &Slot| {
        let kind = match slot.kind {
            SlotKind::Label => InputKind::Label,
            SlotKind::Dense { width } => InputKind::Dense { width },
            SlotKind::Sparse => InputKind::Sparse,
            SlotKind::Ignore { .. } => return None,
        };
        Some(Input::new(&slot.name, kind))
    };
    slots.iter().filter_map(input).collect()
}

pub(crate) fn check(slots: &[Slot]) -> Result<(), DataError> {
    const MAX_WIDTH: usize = MAX_LINE_BYTES / 2;
    let refuse = |problem: String| Err(DataError::setting("slots", problem));
    let mut names = HashSet::new();
    for Input { name, kind } in inputs(slots) {
        if let InputKind::Dense { width } = kind
            && !(1..=MAX_WIDTH).contains(&width)
        {
            return refuse(format!("gives `{name}` a width of {width}; use 1 to {MAX_WIDTH}"));
        }
        if let Some(name) = names.replace(name) {
            return refuse(format!("has two slots named `{name}`; rename one"));
        }
    }
    if names.is_empty() {
        return refuse("has no slot to read; list the inputs in line order".to_owned());
    }
    Ok(())
}
