//! Fits a schema on a sample of the training rows.

use std::collections::BTreeSet;

use super::feature::FeatureKind;
use super::layout::Layout;
use super::numeric::Numeric;
use super::{Cells, CsvParser, CsvSchema};
use crate::DataError;
use crate::cell::is_missing;
use crate::error::listing;
use crate::label::LabelRule;
use crate::window::Sampler;

/// Enough label values to show the user what the column holds.
const LABEL_VALUES_KEPT: usize = 32;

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
        for (feature, values) in self.features.iter_mut().zip(sample.numbers) {
            if let FeatureKind::Number(numeric) = &mut feature.kind {
                *numeric = Numeric::fit(values);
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
            if feature.is_number() {
                let text = cells.get(layout.feature_cells[index]);
                self.numbers[index].extend(layout.decimal().read(text).ok());
            }
        }
    }
}
