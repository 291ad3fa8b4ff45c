//! Finds the values of the usual request, several times as fast as a reader of all JSON does.
//!
//! It knows only flat values and lists of them, with no escapes. For anything else, and for every
//! mistake, it gives `None`, and serde reads the body.

use super::{Cell, JsonRequest, MAX_REQUEST_ROWS, Names};
use crate::number;

#[derive(Clone, Copy)]
struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

/// A key of the row before. Rows are nearly always written alike, so the next one is compared
/// with it, in place of being read.
struct Key<'a> {
    /// From the end of the value before to the start of its own.
    text: &'a [u8],
    /// The first sixteen bytes from there, and which of their bits are of `text`.
    head: (u128, u128),
    column: Option<usize>,
}

impl<'a> Key<'a> {
    fn new(rest: &'a [u8], len: usize, column: Option<usize>) -> Self {
        let bits = rest.first_chunk().map_or(0, |&bytes| u128::from_le_bytes(bytes));
        let mask = u128::MAX >> (8 * 16_usize.saturating_sub(len));
        Self { text: &rest[..len], head: (bits, mask), column }
    }

    #[inline(always)]
    fn begins(&self, rest: &[u8]) -> bool {
        let (bits, mask) = self.head;
        rest.first_chunk().is_some_and(|&bytes| (u128::from_le_bytes(bytes) ^ bits) & mask == 0)
            && (self.text.len() <= 16 || rest.starts_with(self.text))
    }
}

pub(in crate::json) fn scan<'a>(text: &'a str, names: &Names) -> Option<JsonRequest<'a>> {
    let (mut scanner, mut request) = (Scanner { text, at: 0 }, JsonRequest::default());
    let (mut has_rows, mut has_context, mut keys) = (false, false, Vec::new());
    // A cell takes about so many bytes.
    request.cells.reserve(text.len() / 16);
    scanner.items(*b"{}", |scanner| match scanner.key()? {
        "rows" if !std::mem::replace(&mut has_rows, true) => scanner.items(*b"[]", |scanner| {
            scanner.at = object(*scanner, names, &mut keys, &mut request.cells)?;
            request.ends.push(request.cells.len());
            (request.ends.len() <= MAX_REQUEST_ROWS).then_some(())
        }),
        "context" if !std::mem::replace(&mut has_context, true) => {
            object(*scanner, names, &mut keys, &mut request.context).map(|end| scanner.at = end)
        }
        _ => None,
    })?;
    (has_rows && scanner.peek().is_none()).then_some(request)
}

/// Gives where it ends.
#[inline(never)]
fn object<'a>(
    mut scanner: Scanner<'a>,
    names: &Names,
    keys: &mut Vec<Key<'a>>,
    cells: &mut Vec<Cell<'a>>,
) -> Option<usize> {
    scanner.skip(b'{')?;
    let (mut place, mut expected) = (0, 0);
    loop {
        let (from, rest) = (scanner.at, &scanner.text.as_bytes()[scanner.at..]);
        let key = match keys.get(place).filter(|key| key.begins(rest)) {
            Some(key) => key,
            None if scanner.skip(b'}').is_some() => return Some(scanner.at),
            None => {
                (place == 0 || scanner.skip(b',').is_some()).then_some(())?;
                let column = names.find(scanner.key()?, expected);
                scanner.peek()?;
                keys.truncate(place);
                keys.push(Key::new(rest, scanner.at - from, column));
                &keys[place]
            }
        };
        scanner.at = from + key.text.len();
        let mut start = scanner.at;
        let integer = if let Some(id) = scanner.id() {
            Some(id)
        } else {
            let first = scanner.peek()?;
            start = scanner.at;
            match first {
                b'[' => list(scanner).map(|end| scanner.at = end).and(Some(None)),
                _ => scanner.scalar(),
            }?
        };
        if let Some(column) = key.column {
            cells.push(Cell { column, json: scanner.text.get(start..scanner.at)?, integer });
            expected = column + 1;
        }
        place += 1;
    }
}

/// Gives where it ends.
#[inline(never)]
fn list(mut scanner: Scanner) -> Option<usize> {
    scanner.items(*b"[]", |scanner| scanner.scalar().map(drop)).map(|()| scanner.at)
}

/// Every method is inlined, so that `at` stays in a register.
impl<'a> Scanner<'a> {
    /// The next byte that is no space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn skip(&mut self, byte: u8) -> Option<()> {
        (self.peek()? == byte).then(|| self.at += 1)
    }

    /// Of a list or an object.
    #[inline(always)]
    fn items(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Option<()>,
    ) -> Option<()> {
        self.skip(open)?;
        if self.skip(close).is_some() {
            return Some(());
        }
        loop {
            item(self)?;
            if self.skip(b',').is_none() {
                return self.skip(close);
            }
        }
    }

    #[inline(always)]
    fn key(&mut self) -> Option<&'a str> {
        self.string().filter(|_| self.skip(b':').is_some())
    }

    #[inline(always)]
    fn string(&mut self) -> Option<&'a str> {
        self.skip(b'"')?;
        let (start, rest) = (self.at, &self.text.as_bytes()[self.at..]);
        let len = rest.iter().position(|&byte| matches!(byte, b'"' | b'\\' | ..b' '))?;
        self.at += len + 1;
        self.text.get(start..start + len).filter(|_| rest[len] == b'"')
    }

    /// The usual value, which is a whole number with a comma behind it. Otherwise it stays.
    #[inline(always)]
    fn id(&mut self) -> Option<u64> {
        let bytes = self.text.as_bytes();
        matches!(bytes.get(self.at)?, b'1'..=b'9').then_some(())?;
        let (id, end) = number::leading_integer(bytes, self.at)?;
        (bytes.get(end) == Some(&b',')).then(|| self.at = end).and(Some(id))
    }

    /// Gives its value if it is only digits.
    #[inline(always)]
    fn scalar(&mut self) -> Option<Option<u64>> {
        match self.peek()? {
            b'"' => self.string().and(Some(None)),
            b'-' | b'0'..=b'9' => self.number(),
            _ => {
                let rest = &self.text.as_bytes()[self.at..];
                let word = ["null", "true", "false"]
                    .into_iter()
                    .find(|it| rest.starts_with(it.as_bytes()));
                word.map(|word| self.at += word.len()).and(Some(None))
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Option<Option<u64>> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let first = start + usize::from(bytes[start] == b'-');
        self.at = first;
        let whole = self.digits().filter(|_| bytes[first] != b'0' || self.at == first + 1)?;
        let end = self.at;
        if bytes.get(self.at) == Some(&b'.') {
            self.at += 1;
            self.digits()?;
        }
        if let Some(b'e' | b'E') = bytes.get(self.at) {
            self.at += 1 + usize::from(matches!(bytes.get(self.at + 1)?, b'+' | b'-'));
            self.digits()?;
        }
        Some((start == first && self.at == end).then_some(whole))
    }

    #[inline(always)]
    fn digits(&mut self) -> Option<u64> {
        let value;
        (value, self.at) = number::leading_integer(self.text.as_bytes(), self.at)?;
        Some(value)
    }
}
