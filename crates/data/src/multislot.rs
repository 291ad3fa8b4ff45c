//! Paddle's MultiSlot text: for each slot in turn, a count and then that many values.

use crate::cell::Decimal;
use crate::error::excerpt;
use crate::label::LabelRule;
use crate::{Column, DataError, Labels, Slot, SlotKind, Task, number, slots};

pub(crate) struct MultiSlotParser {
    slots: Vec<Slot>,
    /// Absent if labels are unused.
    label_rule: Option<LabelRule>,
    /// The slot of each column whose text is wanted.
    named: Vec<usize>,
}

/// What is wrong with a slot. Put into words off the hot path.
enum Fault {
    /// The token at this position is not what was expected.
    Token(usize, &'static str),
    /// The label at this position does not fit the task.
    Label(usize),
    Count {
        found: u64,
        width: usize,
    },
}

impl MultiSlotParser {
    pub fn new(
        slots: &[Slot],
        task: &Task,
        labels: Labels,
        named: &[String],
    ) -> Result<MultiSlotParser, DataError> {
        Ok(MultiSlotParser {
            slots: slots.to_vec(),
            label_rule: (labels == Labels::Required).then(|| LabelRule::new(task, &[])),
            named: slots::find_all(slots, named)?,
        })
    }

    /// The values of one of the `named` slots.
    pub fn text<'a>(&self, line: &'a [u8], named: usize) -> &'a [u8] {
        let mut scanner = Scanner { line, at: 0 };
        let mut values = || {
            (0..self.named[named]).try_for_each(|_| scanner.ignore(None)).ok()?;
            let start = token_at(line, scanner.at).1;
            scanner.ignore(None).ok()?;
            line.get(start..scanner.at - 1)
        };
        values().unwrap_or_default().trim_ascii()
    }

    pub fn parse(&self, line: &[u8], columns: &mut [Column]) -> Result<(), String> {
        let mut scanner = Scanner { line, at: 0 };
        let mut columns = columns.iter_mut();
        let mut next_column = || columns.next().expect("a column for each input");
        for slot in &self.slots {
            let read = match slot.kind {
                SlotKind::Sparse => scanner.sparse(next_column()),
                SlotKind::Dense { width } => scanner.dense(width, next_column()),
                SlotKind::Label => scanner.label(self.label_rule.as_ref(), next_column()),
                SlotKind::Ignore { width } => scanner.ignore(width),
            };
            if let Err(fault) = read {
                return Err(fault.describe(slot, self.label_rule.as_ref(), line));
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
            let quick = number::leading_integer(self.line, self.at);
            keys.push(self.value(quick, number::signed_id, number::AN_ID)?);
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
    fn label(&mut self, rule: Option<&LabelRule>, column: &mut Column) -> Result<(), Fault> {
        let Some(rule) = rule else {
            column.floats_mut().push(0.0);
            return self.ignore(Some(1));
        };
        self.count(Some(1))?;
        // One test of the digit, because a branch on the label itself could not be predicted.
        if let (LabelRule::Truth, Some(&[digit, b' ', ..] | &[digit])) =
            (rule, self.line.get(self.at..))
            && digit & !1 == b'0'
        {
            self.at += 2;
            column.floats_mut().push((digit & 1).into());
            return Ok(());
        }
        let (token, end) = token_at(self.line, self.at);
        let label = rule.read(token, Decimal::Point).map_err(|_| Fault::Label(self.at))?;
        self.at = end + 1;
        column.floats_mut().push(label);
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
    fn describe(self, slot: &Slot, rule: Option<&LabelRule>, line: &[u8]) -> String {
        let found_at = |at| match token_at(line, at).0 {
            [] => "the end of the line".to_owned(),
            token => excerpt(token),
        };
        let (expected, found) = match self {
            Fault::Count { found, width } => (format!("a count of {width}"), format!("`{found}`")),
            Fault::Token(at, expected) => (expected.to_owned(), found_at(at)),
            Fault::Label(at) => {
                let read = rule.map(|rule| rule.read(token_at(line, at).0, Decimal::Point));
                (read.and_then(Result::err).unwrap_or("a label").to_owned(), found_at(at))
            }
        };
        format!("slot `{}`: expected {expected}, found {found}", slot.name)
    }
}
