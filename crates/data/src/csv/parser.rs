//! Turns a csv row into inputs.

use std::sync::Arc;

use super::feature::{Feature, FeatureKind};
use super::layout::Layout;
use super::numeric::Numeric;
use super::{Cells, CsvSchema};
use crate::cell::{Decimal, is_missing, unexpected};
use crate::error::listing;
use crate::files::Remark;
use crate::keys::ColumnKeys;
use crate::label::LabelRule;
use crate::parquet::DELIMITER;
use crate::text::LIST_SEPARATOR;
use crate::window::Row;
use crate::{Column, DataError, Files, Labels, Task};

pub(crate) struct CsvParser {
    /// One per file. Neighbours that are alike share theirs.
    layouts: Vec<Arc<Layout>>,
    /// One per label.
    pub(super) label_rules: Vec<LabelRule>,
    encoders: Vec<Encoder>,
}

struct Encoder {
    keys: ColumnKeys,
    /// What stands between the items of a list, besides Parquet's own.
    separator: Option<u8>,
    /// For a column of numbers: its fit, and the key of each bucket.
    number: Option<(Numeric, Vec<u64>)>,
}

impl CsvParser {
    /// Reads the head of every file, so that a missing column is found before any row is used.
    /// Makes each file's rows begin below its title and header.
    pub fn new(
        schema: &CsvSchema,
        task: &Task,
        files: &mut Files,
        labels: Labels,
        named: &[String],
    ) -> Result<CsvParser, DataError> {
        let mut layouts: Vec<Arc<Layout>> = Vec::new();
        for file in 0..files.sources.len() {
            files.spool.lock().check_interruption()?;
            let layout = Layout::detect(files, file, schema, labels, named)?;
            let source = &files.sources[file];
            if !layout.notes.is_empty() && source.is_first_mention(Remark::Title) {
                let (path, notes) = (source.path.display(), listing(&layout.notes));
                tracing::info!("{path}: passing over {notes} above the data");
            }
            let shared = layouts.last().filter(|last| ***last == layout).cloned();
            layouts.push(shared.unwrap_or_else(|| Arc::new(layout)));
        }
        Ok(CsvParser {
            layouts,
            label_rules: schema
                .positives()
                .map(|positive| LabelRule::new(task, positive))
                .collect(),
            encoders: schema.features.iter().map(Encoder::new).collect(),
        })
    }

    /// From now on, rows hold just the features, in order, and are written as Parquet's are.
    pub fn expect_only(&mut self, names: Vec<String>) {
        let (delimiter, feature_cells) = (DELIMITER, (0..names.len()).collect());
        let layout =
            Layout { delimiter, is_parquet: true, names, feature_cells, ..Layout::default() };
        self.layouts = vec![layout.into()];
    }

    pub fn split(&self, row: Row, cells: &mut Cells) -> Result<(), String> {
        self.layout(row.file).split(row.text, cells)
    }

    pub fn is_empty_row(&self, row: Row) -> bool {
        let layout = self.layout(row.file);
        !layout.label_cells.is_empty() && layout.is_empty_row(row.text)
    }

    /// The text of one of the `named` columns, in the row that was split last.
    pub fn text<'a>(&self, row: Row, cells: &'a Cells, named: usize) -> &'a [u8] {
        cells.get(self.layout(row.file).named_cells[named])
    }

    pub fn decimal(&self, row: Row) -> Decimal {
        self.layout(row.file).decimal()
    }

    pub fn parse(&self, row: Row, cells: &mut Cells, columns: &mut [Column]) -> Result<(), String> {
        let layout = self.layout(row.file);
        layout.split(row.text, cells)?;
        let decimal = layout.decimal();
        let has_lists = layout.is_parquet && memchr::memchr(LIST_SEPARATOR, row.text).is_some();
        let refuse = |cell: usize, expected: &str| {
            unexpected(&layout.names[cell], expected, cells.get(cell))
        };
        let (labels, rest) = columns.split_at_mut(self.label_rules.len());
        let (dense, sparse) = rest.split_at_mut(rest.len() - self.encoders.len());

        for (index, (column, rule)) in labels.iter_mut().zip(&self.label_rules).enumerate() {
            let read = |&cell| rule.read(cells.get(cell), decimal).map_err(|why| refuse(cell, why));
            let label = layout.label_cells.get(index).map_or(Ok(0.0), read)?;
            column.floats_mut().push(label);
        }
        for ((encoder, &cell), column) in
            self.encoders.iter().zip(&layout.feature_cells).zip(sparse)
        {
            let text = cells.get(cell);
            if encoder.number.is_none() && (has_lists || encoder.separator.is_some()) {
                encoder.push_list(text, column);
                continue;
            }
            column.push_key(match (&encoder.number, is_missing(text)) {
                (None, false) => encoder.keys.category(text),
                (None, true) => encoder.keys.missing(),
                (Some((numeric, bucket_keys)), false) => {
                    let value = decimal.read(text).map_err(|why| refuse(cell, why))?;
                    dense[0].floats_mut().push(numeric.scaled(value));
                    bucket_keys[numeric.bucket(value)]
                }
                (Some(_), true) => {
                    dense[0].floats_mut().push(0.0);
                    encoder.keys.missing()
                }
            });
        }
        Ok(())
    }

    pub(super) fn layout(&self, file: usize) -> &Layout {
        &self.layouts[file]
    }
}

impl Encoder {
    fn new(feature: &Feature) -> Encoder {
        let keys = ColumnKeys::new(feature.keys_of.as_ref().unwrap_or(&feature.name));
        let number = match &feature.kind {
            FeatureKind::Category => None,
            FeatureKind::Number(numeric) => {
                Some((numeric.clone(), (0..numeric.buckets()).map(|i| keys.bucket(i)).collect()))
            }
        };
        Encoder { keys, separator: feature.separator.map(|separator| separator as u8), number }
    }

    /// Missing items are left out, and a list of none is a missing value.
    fn push_list(&self, text: &[u8], column: &mut Column) {
        let (offsets, keys) = column.ids_mut();
        let before = keys.len();
        if !is_missing(text) {
            let items = text.split(|&byte| byte == LIST_SEPARATOR || Some(byte) == self.separator);
            let items = items.map(<[u8]>::trim_ascii).filter(|item| !is_missing(item));
            keys.extend(items.map(|item| self.keys.category(item)));
        }
        if keys.len() == before {
            keys.push(self.keys.missing());
        }
        offsets.push(keys.len() as u32);
    }
}
