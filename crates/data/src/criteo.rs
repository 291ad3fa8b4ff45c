//! The raw Criteo log: a label, 13 counts and 26 categories, separated by tabs.

use memchr::memchr_iter;

use crate::cell::{Decimal, unexpected};
use crate::error::excerpt;
use crate::keys::ColumnKeys;
use crate::label::LabelRule;
use crate::names::ColumnIndex;
use crate::{Column, DataError, Input, InputKind, Labels, Task, number};

const COUNTS: usize = 13;
const CATEGORIES: usize = 26;
const FIELDS: usize = 1 + COUNTS + CATEGORIES;

pub(crate) struct CriteoParser {
    labels: Labels,
    label_rule: LabelRule,
    keys: [ColumnKeys; CATEGORIES],
    /// The field of each column whose text is wanted.
    named: Vec<usize>,
}

impl CriteoParser {
    pub fn new(task: &Task, labels: Labels, named: &[String]) -> Result<CriteoParser, DataError> {
        Ok(CriteoParser {
            labels,
            label_rule: LabelRule::new(task, &[]),
            keys: std::array::from_fn(|index| ColumnKeys::new(&category_name(index))),
            named: ColumnIndex::in_list(&column_names(), "the criteo format").find_all(named)?,
        })
    }

    /// Counts from the end, because the label may be absent.
    pub fn text<'a>(&self, line: &'a [u8], named: usize) -> &'a [u8] {
        let mut fields = line.rsplit(|&byte| byte == b'\t');
        fields.nth(FIELDS - 1 - self.named[named]).unwrap_or_default().trim_ascii()
    }

    pub fn parse(&self, line: &[u8], columns: &mut [Column]) -> Result<(), String> {
        let [label, dense, categories @ ..] = columns else { unreachable!("see `inputs`") };
        let found = memchr_iter(b'\t', line).count() + 1;
        if found != FIELDS && (found != FIELDS - 1 || self.labels == Labels::Required) {
            return Err(format!(
                "expected {FIELDS} tab-separated fields (a label, {COUNTS} integers and \
                 {CATEGORIES} categories), found {found} in {}",
                excerpt(line)
            ));
        }
        let mut fields = line.split(|&byte| byte == b'\t').map(<[u8]>::trim_ascii);

        let text = if found == FIELDS { fields.next() } else { None };
        label.floats_mut().push(match text {
            Some(text) if self.labels == Labels::Required => {
                let label = self.label_rule.read(text, Decimal::Point);
                label.map_err(|expected| unexpected("label", expected, text))?
            }
            _ => 0.0,
        });
        for (index, text) in (1..=COUNTS).zip(&mut fields) {
            let count = if text.is_empty() { Some(0.0) } else { number::float(text) };
            let count = count.ok_or_else(|| {
                format!("column `I{index}`: expected a finite number, found {}", excerpt(text))
            })?;
            dense.floats_mut().push(libm::logf(count.abs() + 1.0).copysign(count));
        }
        for ((column, keys), text) in categories.iter_mut().zip(self.keys).zip(fields) {
            column.push_key(keys.category(text));
        }
        Ok(())
    }
}

pub(crate) fn inputs(task: &Task) -> Vec<Input> {
    let label = Input::new("label", task.input_kind());
    let dense = Input::new("dense", InputKind::Dense { width: COUNTS });
    let sparse = (0..CATEGORIES).map(|index| Input::new(category_name(index), InputKind::Sparse));
    [label, dense].into_iter().chain(sparse).collect()
}

pub(crate) fn column_names() -> Vec<String> {
    let counts = (1..=COUNTS).map(|index| format!("I{index}"));
    ["label".into()].into_iter().chain(counts).chain((0..CATEGORIES).map(category_name)).collect()
}

fn category_name(index: usize) -> String {
    format!("C{}", index + 1)
}

/// Whether `line` has the log's shape, down to its hex categories.
pub(crate) fn looks_like_a_row(line: &[u8]) -> bool {
    let fields: Vec<&[u8]> = line.split(|&byte| byte == b'\t').collect();
    let is_hex =
        |field: &&[u8]| matches!(field.len(), 0 | 8) && field.iter().all(u8::is_ascii_hexdigit);
    fields.len() == FIELDS && fields[1 + COUNTS..].iter().all(is_hex)
}
