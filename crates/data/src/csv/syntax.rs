//! How a line of delimited text is written.

use memchr::memmem;
use serde::{Deserialize, Serialize};

use crate::DataError;

const COMMON: [&str; 4] = [",", ";", "\t", "|"];
/// Hive's, MovieLens's and a space. They are taken only if no common one does as well.
const RARE: [&str; 3] = ["\x01", "::", " "];
const MAX_DELIMITER_BYTES: usize = 16;

/// How a cell holds a quote or a delimiter.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Quoting {
    /// In quotes, with each of its own written twice.
    Double,
    /// After a backslash, in quotes or not.
    Backslash,
    /// It cannot, and a quote is an ordinary character.
    None,
}

/// What a job says of its files' text. The rest is detected in each.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Syntax {
    pub delimiter: Option<String>,
    pub quoting: Option<Quoting>,
    pub multiline: Option<bool>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Delimiter {
    text: Vec<u8>,
    /// Whether several in a row count as one, as in aligned columns.
    is_run: bool,
}

impl Syntax {
    pub fn check(&self) -> Result<(), DataError> {
        let is_sound = |text: &str| {
            (1..=MAX_DELIMITER_BYTES).contains(&text.len()) && !text.contains(['"', '\n', '\r'])
        };
        if let Some(bad) = self.delimiter.as_deref().filter(|text| !is_sound(text)) {
            let problem = format!(
                "is {bad:.40?}; use 1 to {MAX_DELIMITER_BYTES} bytes, with no quote or line ending"
            );
            return Err(DataError::setting("delimiter", problem));
        }
        if (self.quoting, self.multiline) == (Some(Quoting::None), Some(true)) {
            let problem = "needs quotes, and `data.quoting` is \"none\"; remove one of the two";
            return Err(DataError::setting("multiline", problem));
        }
        Ok(())
    }

    /// Those that a file may use, the likeliest first.
    pub fn delimiters(&self) -> Vec<Delimiter> {
        let given = self.delimiter.as_deref();
        let texts = given.map_or([&COMMON[..], &RARE].concat(), |given| vec![given]);
        let runs = texts.contains(&" ").then(|| Delimiter { text: b" ".into(), is_run: true });
        texts.into_iter().map(Delimiter::new).chain(runs).collect()
    }

    pub fn may_break_lines(&self) -> bool {
        self.multiline != Some(false) && self.quoting != Some(Quoting::None)
    }
}

impl Delimiter {
    pub fn new(text: &str) -> Delimiter {
        Delimiter { text: text.into(), is_run: false }
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn is_rare(&self) -> bool {
        RARE.iter().any(|rare| rare.as_bytes() == self.text)
    }

    /// Any text has spaces, so they say the least.
    pub fn is_space(&self) -> bool {
        self.text == b" "
    }

    /// Files with a tab or the like are often written with no quoting at all.
    pub fn implies_quoting(&self) -> bool {
        matches!(self.text(), b"," | b";" | b" ")
    }

    /// Without what pads it.
    #[inline]
    pub fn trimmed<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        if self.is_run { line.trim_ascii() } else { line }
    }

    /// Where the next one begins, or else the end of the line.
    #[inline]
    pub fn find(&self, line: &[u8], from: usize) -> usize {
        let found = match self.text[..] {
            [delimiter] => line[from..].iter().position(|&byte| byte == delimiter),
            _ => memmem::find(&line[from..], &self.text),
        };
        found.map_or(line.len(), |gap| from + gap)
    }

    /// Where the cell begins that follows the one ending at `end`.
    #[inline]
    pub fn skip(&self, line: &[u8], end: usize) -> usize {
        match self.is_run {
            true => end + line[end..].iter().take_while(|&&byte| byte == b' ').count().max(1),
            false => end + self.text.len(),
        }
    }

    /// How many cells the line has if its quotes are ordinary characters.
    pub fn count_cells(&self, line: &[u8]) -> usize {
        let line = self.trimmed(line);
        let next = |&start: &usize| Some(self.skip(line, self.find(line, start)));
        std::iter::successors(Some(0), |start| next(start).filter(|&at| at <= line.len())).count()
    }
}

impl Default for Delimiter {
    fn default() -> Delimiter {
        Delimiter::new(COMMON[0])
    }
}
