//! The items of a cell that holds a list.

use crate::text::LIST_SEPARATOR;

/// What is between the brackets of `[1, 2]`, if the cell is written so.
#[inline]
pub(crate) fn in_brackets(cell: &[u8]) -> Option<&[u8]> {
    let [b'[', inside @ .., b']'] = cell else { return None };
    let is_quoted = matches!(inside.trim_ascii_start(), [b'\'' | b'"', ..]);
    (is_quoted || !inside.contains(&b']')).then_some(inside)
}

/// Parts `cell` at `separator`, and where Parquet and JSON have parted it. Items are trimmed.
#[inline]
pub(crate) fn items(cell: &[u8], separator: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let parts = move |&byte: &u8| byte == LIST_SEPARATOR || Some(byte) == separator;
    cell.split(parts).map(<[u8]>::trim_ascii)
}

/// Like [`items`], and also reads a list as Python, NumPy, Spark and PostgreSQL print it: in
/// brackets, with commas or spaces between items that may be quoted.
pub(crate) fn visit_items<'a>(cell: &'a [u8], separator: Option<u8>, visit: impl FnMut(&'a [u8])) {
    let enclosed = match cell {
        [b'{', inside @ .., b'}'] | [b'(', inside @ .., b')'] if separator.is_some() => {
            Some(inside)
        }
        _ => in_brackets(cell),
    };
    let Some(mut rest) = enclosed.map(<[u8]>::trim_ascii) else {
        return items(cell, separator).for_each(visit);
    };
    let is_quoted = matches!(rest, [b'\'' | b'"', ..]);
    let given = separator.filter(|separator| *separator != b' ' && rest.contains(separator));
    let separator = given.or(rest.contains(&b',').then_some(b','));
    let is_end = |byte: &u8| match separator {
        Some(separator) if !is_quoted => *byte == separator,
        _ => Some(*byte) == separator || byte.is_ascii_whitespace(),
    };
    let items = std::iter::from_fn(|| {
        let (item, end) = match rest {
            [] => return None,
            [quote @ (b'\'' | b'"'), inside @ ..] if inside.contains(quote) => {
                let len = (0..inside.len())
                    .find(|&at| inside[at] == *quote && !inside[..at].ends_with(b"\\"));
                let len = len.unwrap_or(inside.len() - 1);
                (&inside[..len], len + 2)
            }
            _ => rest.iter().position(is_end).map_or((rest, rest.len()), |len| (&rest[..len], len)),
        };
        rest = &rest[end..];
        rest = rest.strip_prefix(separator.as_slice()).unwrap_or(rest).trim_ascii_start();
        Some(item.trim_ascii())
    });
    items.for_each(visit);
}

/// The numbers of a vector, whatever stands between them.
pub(crate) fn numbers(cell: &[u8], separator: Option<u8>) -> impl Iterator<Item = &[u8]> {
    let cell = in_brackets(cell).unwrap_or(cell).trim_ascii();
    let separators = [LIST_SEPARATOR, b'|', b'^', b';', b','].into_iter();
    let separator = separator.into_iter().chain(separators).find(|byte| cell.contains(byte));
    let separator = separator.filter(|&separator| separator != b' ');
    let parts = move |byte: &u8| separator.map_or(byte.is_ascii_whitespace(), |it| it == *byte);
    let items = cell.split(parts).map(<[u8]>::trim_ascii);
    items.filter(move |item| separator.is_some() || !item.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_however_it_is_printed() {
        for (cell, separator, expected) in [
            ("[1, 2, 3]", None, &["1", "2", "3"][..]),
            ("[ 1 22\n 3]", None, &["1", "22", "3"]),
            ("[New York, Rio]", None, &["New York", "Rio"]),
            ("['a, b', \"it's\", None]", None, &["a, b", "it's", "None"]),
            ("['a, b' 'c]']", None, &["a, b", "c]"]),
            ("{1,2}", Some(b','), &["1", "2"]),
            ("[1|2]", Some(b'|'), &["1", "2"]),
            ("[Live] song [HD]", None, &["[Live] song [HD]"]),
            ("[]", None, &[]),
        ] {
            let mut found = Vec::new();
            visit_items(cell.as_bytes(), separator, |item| {
                found.push(str::from_utf8(item).unwrap())
            });
            assert_eq!(found, expected);
        }
    }
}
