//! libsvm's `label index:value ...` and libffm's `label field:index:value ...`.

use serde::{Deserialize, Serialize};

use crate::cell::{Decimal, unexpected};
use crate::error::excerpt;
use crate::files::Texts;
use crate::label::LabelRule;
use crate::lines::{self, split_at_colon, tokens};
use crate::names::{ColumnIndex, fold};
use crate::{Column, DataError, Extras, Input, InputKind, Labels, Task, number};

pub const MAX_FIELDS: usize = 10_000;
/// Rows with more features than this are vectors of numbers rather than one value a field.
const MAX_POSITIONS: usize = 256;
pub(crate) const SURVEYED_BYTES: usize = 32 << 20;
/// The columns besides the fields.
const QUERY: usize = 0;
const COMMENT: usize = 1;
const WEIGHT: usize = 2;
const FIRST_FIELD: usize = 3;
pub(crate) const UNUSED_WEIGHT: &str =
    "the label has a weight; set `data.weight = \"weight\"` to train with it";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// With one field, it takes all of a row's features. With more, each takes one position.
    Libsvm,
    Libffm,
}

pub(crate) struct LibsvmParser {
    dialect: Dialect,
    fields: usize,
    /// Absent if labels are unused.
    label_rule: Option<LabelRule>,
    is_weighted: bool,
    named: Vec<usize>,
}

/// A line's parts, of which any may be absent.
pub(crate) struct Parts<'a> {
    pub label: Option<&'a [u8]>,
    weight: &'a [u8],
    query: &'a [u8],
    features: &'a [u8],
    comment: &'a [u8],
}

struct Feature {
    /// In libsvm, the position.
    field: usize,
    index: u64,
    value: f32,
}

impl LibsvmParser {
    pub fn new(
        dialect: Dialect,
        fields: usize,
        extras: &Extras,
        labels: Labels,
        named: &[String],
    ) -> Result<LibsvmParser, DataError> {
        let columns: Vec<String> = ["qid".into(), "comment".into(), "weight".into()]
            .into_iter()
            .chain((0..fields).map(field_name))
            .collect();
        Ok(LibsvmParser {
            dialect,
            fields,
            label_rule: (labels == Labels::Required).then(|| LabelRule::new(&extras.task, &[])),
            is_weighted: is_weighted(extras),
            named: ColumnIndex::in_list(&columns, "this format").find_all(named)?,
        })
    }

    pub fn parse(&self, line: &[u8], columns: &mut [Column]) -> Result<(), String> {
        let [label, fields @ ..] = columns else { unreachable!("see `inputs`") };
        let parts = Parts::of(line, self.is_weighted);
        label.floats_mut().push(match (&self.label_rule, parts.label) {
            (None, _) => 0.0,
            (Some(rule), Some(text)) => {
                rule.read(text, Decimal::Point).map_err(|why| unexpected("label", why, text))?
            }
            (Some(_), None) => {
                let expected = "a label first (for `label:weight`, set `data.weight = \"weight\"`)";
                return Err(unexpected("label", expected, line));
            }
        });
        let mut count = 0;
        for token in tokens(parts.features) {
            let Feature { field, index, value } = self.dialect.feature(token, count)?;
            count += 1;
            match fields.get_mut(if self.is_one_bag() { 0 } else { field }) {
                Some(column) => column.push_weighted(index, value),
                None if self.dialect == Dialect::Libsvm => {}
                None => {
                    return Err(format!(
                        "feature {count}: expected a field below {}, found {}; to train with more \
                         fields, set `data.fields`",
                        self.fields,
                        excerpt(token)
                    ));
                }
            }
        }
        if self.dialect == Dialect::Libsvm && !self.is_one_bag() && count != self.fields {
            return Err(format!(
                "expected {} features, one for each field, found {count} in {}; for rows of any \
                 length, train with `data.fields = 1`",
                self.fields,
                excerpt(line)
            ));
        }
        fields.iter_mut().for_each(Column::end_row);
        Ok(())
    }

    /// The text of one of the `named` columns. A field's is its first index.
    pub fn text<'a>(&self, line: &'a [u8], named: usize) -> &'a [u8] {
        let parts = Parts::of(line, self.is_weighted);
        let mut features = tokens(parts.features).filter_map(split_at_colon);
        let text = match (self.named[named], self.dialect) {
            (QUERY, _) => Some(parts.query),
            (WEIGHT, _) => Some(parts.weight),
            (COMMENT, _) => Some(parts.comment.trim_ascii()),
            (column, Dialect::Libsvm) => features.nth(column - FIRST_FIELD).map(|(index, _)| index),
            (column, Dialect::Libffm) => features
                .find(|(field, _)| number::id(field) == Some((column - FIRST_FIELD) as u64))
                .and_then(|(_, rest)| Some(split_at_colon(rest)?.0)),
        };
        text.unwrap_or_default()
    }

    fn is_one_bag(&self) -> bool {
        self.dialect == Dialect::Libsvm && self.fields == 1
    }
}

impl<'a> Parts<'a> {
    /// If rows may be `weighted`, as `label:weight`, they always begin with a label.
    #[inline]
    pub fn of(line: &'a [u8], weighted: bool) -> Parts<'a> {
        let (row, comment) = line.split_at(memchr::memchr(b'#', line).unwrap_or(line.len()));
        let mut features = row.trim_ascii_start();
        let mut take = |is_wanted: &dyn Fn(&[u8]) -> bool| {
            let token = tokens(features).next().filter(|token| is_wanted(token))?;
            features = features[token.len()..].trim_ascii_start();
            Some(token)
        };
        let first = take(&|token| weighted || !token.contains(&b':'));
        let (label, weight) = first.and_then(split_at_colon).unzip();
        let (label, weight) = (label.or(first), weight.unwrap_or(b"1"));
        let query = take(&|token| token.starts_with(b"qid:")).map_or(&[][..], |token| &token[4..]);
        Parts { label, weight, query, features, comment: comment.get(1..).unwrap_or_default() }
    }
}

impl Dialect {
    #[inline]
    fn feature(self, token: &[u8], position: usize) -> Result<Feature, String> {
        let read = || {
            let (field, rest) = match self {
                Dialect::Libsvm => (position, token),
                Dialect::Libffm => {
                    let (field, rest) = split_at_colon(token)?;
                    (number::id(field)?.try_into().ok()?, rest)
                }
            };
            let (index, value) = split_at_colon(rest)?;
            let value = if value == b"1" { 1.0 } else { number::float(value)? };
            Some(Feature { field, index: number::signed_id(index)?, value })
        };
        read().ok_or_else(|| {
            let shape = match self {
                Dialect::Libsvm => "`index:value` (a whole number and a finite number)",
                Dialect::Libffm => "`field:index:value` (two whole numbers and a finite number)",
            };
            format!("feature {}: expected {shape}, found {}", position + 1, excerpt(token))
        })
    }

    /// How many features a sound row has, and the number of fields that it needs in libffm.
    pub(crate) fn measure(self, line: &[u8], weighted: bool) -> Option<(usize, usize)> {
        let parts = Parts::of(line, weighted);
        parts.label.and(number::float(parts.weight))?;
        tokens(parts.features).try_fold((0, 0), |(count, fields), token| {
            let field = self.feature(token, count).ok()?.field;
            Some((count + 1, field.saturating_add(1).max(fields)))
        })
    }

    /// The values of a row's features, as far as they are sound.
    pub(crate) fn values(self, parts: Parts) -> impl Iterator<Item = f32> {
        tokens(parts.features).map_while(move |token| Some(self.feature(token, 0).ok()?.value))
    }

    /// The number of fields, going by the first rows. Bad ones are left for the lanes to report.
    pub(crate) fn count_fields(self, texts: Texts, extras: &Extras) -> Result<usize, DataError> {
        let mut fields = None;
        lines::visit_first(texts, SURVEYED_BYTES, |line| {
            match (self, self.measure(line, is_weighted(extras))) {
                (Dialect::Libsvm, Some((count, _))) => {
                    let is_fixed = *fields.get_or_insert(count) == count && count <= MAX_POSITIONS;
                    fields = fields.filter(|_| is_fixed);
                    is_fixed
                }
                (Dialect::Libffm, Some((_, needed @ ..=MAX_FIELDS))) => {
                    fields = fields.max(Some(needed));
                    true
                }
                _ => true,
            }
        })?;
        Ok(fields.unwrap_or(1).max(1))
    }
}

fn is_weighted(extras: &Extras) -> bool {
    extras.weight.as_ref().is_some_and(|column| fold(column) == "weight")
}

pub(crate) fn is_comment(line: &[u8]) -> bool {
    line.trim_ascii_start().starts_with(b"#")
}

pub(crate) fn inputs(fields: usize, task: &Task) -> Vec<Input> {
    let fields = (0..fields).map(|field| Input::new(field_name(field), InputKind::Sparse));
    [Input::new("label", task.input_kind())].into_iter().chain(fields).collect()
}

pub(crate) fn check(fields: usize) -> Result<(), DataError> {
    if (1..=MAX_FIELDS).contains(&fields) {
        return Ok(());
    }
    Err(DataError::setting("fields", format!("is {fields}; use 1 to {MAX_FIELDS}")))
}

fn field_name(field: usize) -> String {
    format!("field{field}")
}
