//! The text of JSON values. Keys are made from it, so no spelling here may change.

use std::borrow::Cow;

use serde_json::value::RawValue;

use crate::error::excerpt;

/// Visits the items of a list, or a value that is none. Nulls are left out.
#[inline]
pub(crate) fn for_each_item<'a>(
    json: &'a str,
    mut visit: impl FnMut(&'a str) -> Result<(), String>,
) -> Result<(), String> {
    let mut visit_unless_null = |item| if item == "null" { Ok(()) } else { visit(item) };
    if !json.starts_with('[') {
        return visit_unless_null(json);
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    items.into_iter().try_for_each(|item| visit_unless_null(item.get()))
}

/// A string's contents, or a number or truth value as it was written. No digit is lost.
#[inline]
pub(crate) fn text(json: &str) -> Result<Cow<'_, str>, String> {
    match json.as_bytes() {
        [b'"', contents @ .., _] if !contents.contains(&b'\\') => {
            Ok(json[1..json.len() - 1].into())
        }
        [b'"', ..] => serde_json::from_str::<String>(json)
            .map(Cow::Owned)
            .map_err(|_| expected("a string of whole characters", json)),
        [b'[' | b'{', ..] => Err(expected("a string, a number or a list of them", json)),
        _ => Ok(json.into()),
    }
}

/// Like [`text`], but a number with a point or an exponent is spelled as a Parquet double is, so
/// that `17.0` is the category `17`.
#[inline]
pub(crate) fn category(json: &str) -> Result<Cow<'_, str>, String> {
    let is_float = json.starts_with(|first: char| first == '-' || first.is_ascii_digit())
        && json.contains(['.', 'e', 'E']);
    match is_float.then(|| json.parse::<f64>()) {
        Some(Ok(number)) if number.is_finite() => Ok(number.to_string().into()),
        Some(_) => Err(expected("a finite number", json)),
        None => text(json),
    }
}

#[cold]
pub(crate) fn expected(what: &str, json: &str) -> String {
    format!("expected {what}, found {}", excerpt(json.as_bytes()))
}
