//! Fits a schema on a sample of the training rows.

use std::collections::BTreeSet;

use super::cells::is_missing;
use super::head::Head;
use super::label::LabelRule;
use super::layout::Layout;
use super::numeric::{Numeric, read_number};
use super::schema::{FeatureKind, Roles, first_with_text};
use super::{Cells, CsvOptions, CsvParser, CsvSchema};
use crate::chunks::Chunks;
use crate::error::listing;
use crate::window::Window;
use crate::{DataError, Files, Labels};

/// The sample grows by whole windows until it meets either limit.
const SAMPLE_WINDOWS: u64 = 8;
const SAMPLE_ROWS: usize = 200_000;
/// Enough label values to show the user what the column holds.
const LABEL_VALUES_KEPT: usize = 32;

impl CsvSchema {
    pub fn fit(options: &CsvOptions, files: &Files, seed: u64) -> Result<CsvSchema, DataError> {
        let first_head = || first_with_text(files.sources.iter().map(Head::of_source));
        let mut schema = CsvSchema::unfitted(options, first_head)?;
        // The inputs were decided without the header, which must still hold every listed name.
        if options.columns.is_none()
            && options.sparse.is_some()
            && let Some(head) = first_head()?
        {
            Roles::new(options)?.header_names(&head)?;
        }
        if options.dense.is_empty() && options.positive.is_empty() {
            return Ok(schema);
        }

        let sample = Sample::draw(&schema, files, seed)?;
        for (name, label) in schema.labels.iter().zip(sample.labels) {
            if !schema.positive.is_empty() && !label.any_positive && !label.values.is_empty() {
                let (positive, seen) = (listing(&schema.positive), listing(&label.values));
                let problem = format!(
                    "({positive}) matches none of the {} sampled rows; column `{name}` holds {seen}",
                    sample.rows
                );
                return Err(DataError::setting("positive", problem));
            }
        }
        for (feature, values) in schema.features.iter_mut().zip(sample.numbers) {
            if let FeatureKind::Number(numeric) = &mut feature.kind {
                *numeric = Numeric::fit(values);
            }
        }
        Ok(schema)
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
    fn draw(schema: &CsvSchema, files: &Files, seed: u64) -> Result<Sample, DataError> {
        let parser = CsvParser::new(schema, files, Labels::Required)?;
        let mut sample = Sample {
            rows: 0,
            labels: vec![LabelSample::default(); schema.labels.len()],
            numbers: vec![Vec::new(); schema.features.len()],
        };
        let (mut window, mut cells) = (Window::default(), Cells::default());
        let chunks = Chunks::new(files);
        for spans in (0..SAMPLE_WINDOWS).map_while(|index| chunks.sample(seed).window(index)) {
            window.load(files, &spans)?;
            for row in (0..window.len()).map(|index| window.row(index)) {
                let layout = parser.layout(row.file);
                if row.offset >= layout.rows_start && layout.split(row.text, &mut cells).is_ok() {
                    sample.add(schema, &parser.label_rule, layout, &cells);
                }
            }
            if sample.rows >= SAMPLE_ROWS {
                break;
            }
        }
        Ok(sample)
    }

    fn add(&mut self, schema: &CsvSchema, rule: &LabelRule, layout: &Layout, cells: &Cells) {
        self.rows += 1;
        for (label, &cell) in self.labels.iter_mut().zip(&layout.label_cells) {
            let text = cells.get(cell);
            if !label.any_positive && !is_missing(text) {
                label.any_positive = rule.read(text) == Ok(true);
                if label.values.len() < LABEL_VALUES_KEPT {
                    label.values.insert(text.to_vec());
                }
            }
        }
        for (index, feature) in schema.features.iter().enumerate() {
            if let FeatureKind::Number(_) = feature.kind {
                let text = cells.get(layout.feature_cells[index]);
                self.numbers[index].extend(read_number(text, layout.delimiter).ok());
            }
        }
    }
}
