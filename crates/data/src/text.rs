//! What the text of a row may hold, in any format.

pub(crate) const MAX_LINE_BYTES: usize = 4 << 20;
/// ASCII's record separator stands in for a line break inside a quoted cell.
pub(crate) const LINE_BREAK: u8 = 0x1e;
/// ASCII's unit separator stands between the items of a list.
pub(crate) const LIST_SEPARATOR: u8 = 0x1f;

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
