//! The raw Criteo log: a label, 13 counts and 26 categories, separated by tabs.

use memchr::memchr_iter;

use crate::error::excerpt;
use crate::keys::ColumnKeys;
use crate::{Column, Input, InputKind, Labels, number};

const COUNTS: usize = 13;
const CATEGORIES: usize = 26;
const FIELDS: usize = 1 + COUNTS + CATEGORIES;

pub(crate) struct CriteoParser {
    labels: Labels,
    keys: [ColumnKeys; CATEGORIES],
}

impl CriteoParser {
    pub fn new(labels: Labels) -> CriteoParser {
        let keys = std::array::from_fn(|index| ColumnKeys::new(&category_name(index)));
        CriteoParser { labels, keys }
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
                read_number(text).filter(|&label| label == 0.0 || label == 1.0).ok_or_else(
                    || format!("column `label`: expected 0 or 1, found {}", excerpt(text)),
                )?
            }
            _ => 0.0,
        });
        for (index, text) in (1..=COUNTS).zip(&mut fields) {
            let count = if text.is_empty() { Some(0.0) } else { read_number(text) };
            let count = count.ok_or_else(|| {
                format!("column `I{index}`: expected a finite number, found {}", excerpt(text))
            })?;
            dense.floats_mut().push((count.abs() + 1.0).ln().copysign(count));
        }
        for ((column, keys), text) in categories.iter_mut().zip(self.keys).zip(fields) {
            column.push_key(keys.category(text));
        }
        Ok(())
    }
}

pub(crate) fn inputs() -> Vec<Input> {
    let label = Input::new("label", InputKind::Label);
    let dense = Input::new("dense", InputKind::Dense { width: COUNTS });
    let sparse = (0..CATEGORIES).map(|index| Input::new(category_name(index), InputKind::Sparse));
    [label, dense].into_iter().chain(sparse).collect()
}

fn category_name(index: usize) -> String {
    format!("C{}", index + 1)
}

fn read_number(text: &[u8]) -> Option<f32> {
    match number::leading_decimal(text, 0) {
        Some((value, end)) if end == text.len() => Some(value),
        _ => number::finite_f32(text),
    }
}
