//! Fits a schema on a sample of the training rows.

use std::collections::BTreeSet;

use super::encoder::vector;
use super::feature::FeatureKind;
use super::layout::Layout;
use super::numeric::Numeric;
use super::{Cells, CsvParser, CsvSchema};
use crate::DataError;
use crate::cell::{Decimal, is_missing};
use crate::error::{excerpt, listing};
use crate::label::LabelRule;
use crate::window::Sampler;

/// Enough label values to show the user what the column holds.
const LABEL_VALUES_KEPT: usize = 32;
const VECTOR_VALUES_KEPT: usize = 4 << 20;

impl CsvSchema {
    pub fn needs_fit(&self) -> bool {
        self.positives().any(|values| !values.is_empty())
            || self.features.iter().any(|feature| feature.is_number())
    }

    /// `parser` was made from this schema as it was before the fit.
    pub fn fit(&mut self, parser: &CsvParser, rows: Sampler) -> Result<(), DataError> {
        let sample = Sample::draw(self, parser, rows)?;
        for ((name, positive), label) in self.labels.iter().zip(self.positives()).zip(sample.labels)
        {
            if !positive.is_empty() && !label.any_positive && !label.values.is_empty() {
                let (positive, seen) = (listing(positive), listing(&label.values));
                let problem = format!(
                    "({positive}) matches none of the {} sampled rows; column `{name}` holds {seen}",
                    sample.rows
                );
                return Err(DataError::setting("positive", problem));
            }
        }
        for (feature, marks) in self.features.iter().zip(&sample.marks) {
            marks.check(&feature.name)?;
        }
        for (feature, values) in self.features.iter_mut().zip(sample.numbers) {
            match &mut feature.kind {
                FeatureKind::Category | FeatureKind::Time => {}
                FeatureKind::Number(numeric) => *numeric = Numeric::fit_with(values, self.buckets),
                FeatureKind::Vector { items } => {
                    let width = items.len();
                    for (at, item) in items.iter_mut().enumerate() {
                        let own = values.iter().skip(at).step_by(width).filter(|it| !it.is_nan());
                        *item = Numeric::fit(own.copied().collect()).without_buckets();
                    }
                }
            }
        }
        Ok(())
    }
}

struct Sample {
    rows: usize,
    labels: Vec<LabelSample>,
    /// One list per feature, empty for a category.
    numbers: Vec<Vec<f64>>,
    marks: Vec<Marks>,
}

/// How a column's numbers use points and commas.
#[derive(Clone, Default)]
struct Marks {
    /// One such as `1.234`, whose mark is read as a decimal one but could part thousands.
    doubtful: [Option<Vec<u8>>; 2],
    /// One that shows the same mark to part thousands. Both are for a point, and then a comma.
    telling: [Option<Vec<u8>>; 2],
}

impl Marks {
    fn add(&mut self, text: &[u8], decimal: Decimal) {
        if decimal == Decimal::Point {
            return;
        }
        for (at, (mark, other)) in [(b'.', b','), (b',', b'.')].into_iter().enumerate() {
            let Some(first) = text.iter().position(|&byte| byte == mark) else { continue };
            let rest = &text[first + 1..];
            if rest.contains(&mark) || rest.contains(&other) {
                self.telling[at].get_or_insert_with(|| text.to_vec());
            } else if rest.len() == 3 && !text.contains(&other) {
                self.doubtful[at].get_or_insert_with(|| text.to_vec());
            }
        }
    }

    fn check(&self, name: &str) -> Result<(), DataError> {
        let mut pairs = self.doubtful.iter().zip(&self.telling);
        let Some((doubtful, telling)) = pairs.find_map(|(a, b)| a.as_ref().zip(b.as_ref())) else {
            return Ok(());
        };
        let (doubtful, telling) = (excerpt(doubtful), excerpt(telling));
        let problem = format!(
            "names `{name}`, which holds {telling} and also {doubtful}, whose mark may part thousands \
             or decimals; save its numbers without thousands separators"
        );
        Err(DataError::setting("dense", problem))
    }
}

#[derive(Clone, Default)]
struct LabelSample {
    any_positive: bool,
    values: BTreeSet<Vec<u8>>,
}

impl Sample {
    /// Bad rows and cells are passed over here: the lanes report and count them.
    fn draw(schema: &CsvSchema, parser: &CsvParser, rows: Sampler) -> Result<Sample, DataError> {
        let mut sample = Sample {
            rows: 0,
            labels: vec![LabelSample::default(); schema.labels.len()],
            numbers: vec![Vec::new(); schema.features.len()],
            marks: vec![Marks::default(); schema.features.len()],
        };
        let mut cells = Cells::default();
        rows(&mut |row| {
            let is_split = parser.split(row, &mut cells).is_ok();
            if is_split {
                sample.add(schema, &parser.label_rules, parser.layout(row.file), &cells);
            }
            is_split
        })?;
        Ok(sample)
    }

    fn add(&mut self, schema: &CsvSchema, rules: &[LabelRule], layout: &Layout, cells: &Cells) {
        self.rows += 1;
        for ((label, rule), &cell) in self.labels.iter_mut().zip(rules).zip(&layout.label_cells) {
            let text = cells.get(cell);
            if !label.any_positive && !is_missing(text) {
                label.any_positive = rule.read(text, layout.decimal()) == Ok(1.0);
                if label.values.len() < LABEL_VALUES_KEPT {
                    label.values.insert(text.to_vec());
                }
            }
        }
        for (index, feature) in schema.features.iter().enumerate() {
            let (numbers, decimal) = (&mut self.numbers[index], layout.decimal());
            let text = cells.get(layout.feature_cells[index]);
            match &feature.kind {
                FeatureKind::Number(_) => {
                    let number = decimal.read(text).ok();
                    numbers.extend(number.inspect(|_| self.marks[index].add(text, decimal)));
                }
                FeatureKind::Vector { items } if numbers.len() < VECTOR_VALUES_KEPT => {
                    let separator = feature.separator.map(|separator| separator as u8);
                    numbers
                        .extend(vector(text, separator, items.len(), decimal).unwrap_or_default());
                }
                _ => {}
            }
        }
    }
}
