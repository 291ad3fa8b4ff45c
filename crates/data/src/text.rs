//! What the text of a row may hold, in any format.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

/// Further ones would only repeat the warning.
const MOST_FILES_WARNED_OF: usize = 5;

pub(crate) const MAX_LINE_BYTES: usize = 4 << 20;
/// ASCII's record separator stands in for a line break inside a quoted cell.
pub(crate) const LINE_BREAK: u8 = 0x1e;
/// ASCII's unit separator stands between the items of a list.
pub(crate) const LIST_SEPARATOR: u8 = 0x1f;

/// The files that one kind of warning has been given for.
pub(crate) struct Warned(Mutex<Vec<PathBuf>>);

impl Warned {
    pub const fn new() -> Warned {
        Warned(Mutex::new(Vec::new()))
    }

    pub fn is_first_for(&self, path: &Path) -> bool {
        let mut paths = self.0.lock();
        let is_first =
            paths.len() < MOST_FILES_WARNED_OF && paths.iter().all(|other| other != path);
        paths.extend(is_first.then(|| path.into()));
        is_first
    }
}

pub fn is_topic(path: &Path) -> bool {
    path.to_str().is_some_and(|path| path.starts_with("kafka:/"))
}

/// What stands between a path and a line's number, which in a topic is an offset.
pub(crate) fn before_line(path: &Path) -> &'static str {
    if is_topic(path) { ", offset " } else { ":" }
}

/// Says, once for a file, that its `line` is not UTF-8.
pub(crate) fn warn_of_encoding<E>(
    path: &Path,
    line: impl FnOnce() -> Result<u64, E>,
) -> Result<(), E> {
    static WARNED: Warned = Warned::new();
    if WARNED.is_first_for(path) {
        tracing::warn!(
            "{}{}{}: the line is not UTF-8, so it is read as Windows-1252; if the file is in another \
             encoding, such as gbk, name that in `data.encoding` or with --encoding",
            path.display(),
            before_line(path),
            line()?
        );
    }
    Ok(())
}

/// Makes one cell of `text[start..]`, quoting it if it needs that or `always`.
pub(crate) fn quote_from(text: &mut Vec<u8>, start: usize, delimiter: u8, always: bool) {
    let is_special = |&byte: &u8| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r');
    if !always && !text[start..].iter().any(is_special) {
        return;
    }
    let cell = text.split_off(start);
    text.push(b'"');
    for byte in cell {
        match byte {
            b'"' => text.extend(b"\"\""),
            b'\n' => text.push(LINE_BREAK),
            _ => text.push(byte),
        }
    }
    text.push(b'"');
}

/// Puts the line breaks back in `cell`, each as a bare newline. Returns its new length.
#[cold]
pub(crate) fn restore_breaks(cell: &mut [u8]) -> usize {
    let mut len = 0;
    for at in 0..cell.len() {
        if cell[at] != b'\r' || cell.get(at + 1) != Some(&LINE_BREAK) {
            cell[len] = if cell[at] == LINE_BREAK { b'\n' } else { cell[at] };
            len += 1;
        }
    }
    len
}
