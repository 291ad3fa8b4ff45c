//! Finds the values of the usual request, several times as fast as a reader of all JSON does.
//!
//! It knows only flat values and lists of them, with no escapes. For anything else, and for every
//! mistake, it gives `None`, and serde reads the body.

use super::{Cell, JsonRequest, MAX_REQUEST_ROWS, Names};
use crate::number;

struct Scanner<'a> {
    text: &'a str,
    at: usize,
}

pub(in crate::json) fn scan<'a>(text: &'a str, names: &Names) -> Option<JsonRequest<'a>> {
    let (mut scanner, mut request) = (Scanner { text, at: 0 }, JsonRequest::default());
    let (mut has_rows, mut has_context) = (false, false);
    // A cell takes about so many bytes.
    request.cells.reserve(text.len() / 16);
    scanner.items(*b"{}", |scanner| match scanner.key()? {
        "rows" if !std::mem::replace(&mut has_rows, true) => scanner.items(*b"[]", |scanner| {
            scanner.object(names, &mut request.cells)?;
            request.ends.push(request.cells.len());
            (request.ends.len() <= MAX_REQUEST_ROWS).then_some(())
        }),
        "context" if !std::mem::replace(&mut has_context, true) => {
            scanner.object(names, &mut request.context)
        }
        _ => None,
    })?;
    (has_rows && scanner.peek().is_none()).then_some(request)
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
    fn object(&mut self, names: &Names, cells: &mut Vec<Cell<'a>>) -> Option<()> {
        let mut expected = 0;
        self.items(*b"{}", |scanner| {
            let column = names.find(scanner.key()?, expected);
            let start = scanner.peek().map(|_| scanner.at)?;
            match scanner.peek()? {
                b'[' => scanner.items(*b"[]", Self::scalar),
                _ => scanner.scalar(),
            }?;
            if let Some(column) = column {
                cells.push((column, scanner.text.get(start..scanner.at)?));
                expected = column + 1;
            }
            Some(())
        })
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

    #[inline(always)]
    fn scalar(&mut self) -> Option<()> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            b'-' | b'0'..=b'9' => self.number(),
            _ => {
                let rest = &self.text.as_bytes()[self.at..];
                let word = ["null", "true", "false"]
                    .into_iter()
                    .find(|it| rest.starts_with(it.as_bytes()));
                word.map(|word| self.at += word.len())
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Option<()> {
        let bytes = self.text.as_bytes();
        let digits = |at| number::leading_integer(bytes, at).map(|(_, end)| end);
        let start = self.at + usize::from(bytes[self.at] == b'-');
        self.at = digits(start).filter(|&end| bytes[start] != b'0' || end == start + 1)?;
        if bytes.get(self.at) == Some(&b'.') {
            self.at = digits(self.at + 1)?;
        }
        if let Some(b'e' | b'E') = bytes.get(self.at) {
            self.at =
                digits(self.at + 1 + usize::from(matches!(bytes.get(self.at + 1)?, b'+' | b'-')))?;
        }
        Some(())
    }
}
