//! Turns a table's row into inputs.

use std::sync::{Arc, OnceLock};

use super::detect::Wanted;
use super::encoder::{Encoder, Spelling};
use super::layout::Layout;
use super::{Cells, CsvSchema};
use crate::cell::{Decimal, unexpected};
use crate::error::listing;
use crate::files::{Remark, Text};
use crate::label::LabelRule;
use crate::text::LIST_SEPARATOR;
use crate::window::Row;
use crate::{Column, DataError, Files, Labels, Task};

pub(crate) struct CsvParser {
    wanted: Wanted,
    /// One per file, known once it has been opened. Those that are alike may share theirs.
    layouts: Vec<OnceLock<Arc<Layout>>>,
    /// One per label.
    pub(super) label_rules: Vec<LabelRule>,
    pub(super) encoders: Vec<Encoder>,
}

impl CsvParser {
    /// Reads the head of every file that is not streamed, so that a missing column is found before
    /// any row is used. Makes each one's rows begin below its title and header.
    pub fn new(
        schema: &CsvSchema,
        task: &Task,
        files: &mut Files,
        labels: Labels,
        named: &[String],
    ) -> Result<CsvParser, DataError> {
        let encoder = |feature| Encoder::new(feature, schema.key_rule);
        let parser = CsvParser {
            wanted: Wanted::new(schema, labels, named),
            layouts: vec![OnceLock::new(); files.len()],
            label_rules: schema.positives().map(|values| LabelRule::new(task, values)).collect(),
            encoders: schema.features.iter().map(encoder).collect(),
        };
        for file in 0..files.sources.len() {
            files.spool.lock().check_interruption()?;
            let layout = parser.wanted.find_in(files, file)?;
            let source = &files.sources[file];
            if !layout.notes.is_empty() && source.is_first_mention(Remark::Title) {
                let (path, notes) = (source.path.display(), listing(&layout.notes));
                tracing::info!("{path}: passing over {notes} above the data");
            }
            parser.keep(file, layout);
        }
        Ok(parser)
    }

    /// The same text with each row on one line, and where its rows begin.
    pub fn open_stream(
        &self,
        file: usize,
        text: Text<'static>,
    ) -> Result<(Text<'static>, u64), DataError> {
        let (text, layout) = self.wanted.find_in_stream(text)?;
        let rows_start = layout.rows_start;
        self.keep(file, layout);
        Ok((text, rows_start))
    }

    /// From now on, rows hold just the features, in order, and are written as Parquet's are.
    pub fn expect_only(&mut self, names: Vec<String>) {
        self.layouts = vec![Arc::new(Layout::of_features(names)).into()];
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
        let (labels, dense, sparse) = self.by_kind(columns);
        let layout = self.layout(row.file);
        if let Some((encoded, index)) = row.encoded {
            if !layout.named_cells.is_empty() {
                layout.split(row.text, cells)?;
            }
            encoded.problem(index..index + 1).map_or(Ok(()), |(_, why)| Err(why.clone()))?;
            encoded.push_rows(index..index + 1, (labels, dense, sparse));
            return Ok(());
        }
        layout.split(row.text, cells)?;
        let decimal = layout.decimal();
        let refuse = |cell: usize, expected: &str| {
            unexpected(&layout.names[cell], expected, cells.get(cell))
        };
        for (index, (column, rule)) in labels.iter_mut().zip(&self.label_rules).enumerate() {
            let read = |&cell| rule.read(cells.get(cell), decimal).map_err(|why| refuse(cell, why));
            let label = layout.label_cells.get(index).map_or(Ok(0.0), read)?;
            column.floats_mut().push(label);
        }
        let has_lists = !layout.is_delimited() && cells.holds(LIST_SEPARATOR);
        let (spelling, mut no_floats) = (Spelling { decimal, has_lists }, Vec::new());
        let floats = dense.first_mut().map_or(&mut no_floats, Column::floats_mut);
        for ((encoder, &cell), column) in
            self.encoders.iter().zip(&layout.feature_cells).zip(sparse)
        {
            let (offsets, keys) = column.ids_mut();
            encoder
                .push(cells.get(cell), spelling, floats, keys)
                .map_err(|why| refuse(cell, why))?;
            offsets.push(keys.len() as u32);
        }
        Ok(())
    }

    pub fn is_number(&self, feature: usize) -> bool {
        self.encoders[feature].kind.width() > 0
    }

    /// Reads one feature's cell, which is spelled as Parquet's are.
    #[inline]
    pub fn push_cell(
        &self,
        feature: usize,
        cell: &[u8],
        floats: &mut Vec<f32>,
        keys: &mut Vec<u64>,
    ) -> Option<()> {
        let (decimal, has_lists) = (self.layout(0).decimal(), cell.contains(&LIST_SEPARATOR));
        self.encoders[feature].push(cell, Spelling { decimal, has_lists }, floats, keys).ok()
    }

    /// The labels, the dense input if there is one, and the features.
    #[inline]
    pub fn by_kind<'a>(
        &self,
        columns: &'a mut [Column],
    ) -> (&'a mut [Column], &'a mut [Column], &'a mut [Column]) {
        let (labels, rest) = columns.split_at_mut(self.label_rules.len());
        let (dense, sparse) = rest.split_at_mut(rest.len() - self.encoders.len());
        (labels, dense, sparse)
    }

    pub(super) fn layout(&self, file: usize) -> &Layout {
        self.layouts[file].get().expect("a row's file has been opened")
    }

    fn keep(&self, file: usize, layout: Layout) {
        let others = [file.saturating_sub(1), 0].map(|other| self.layouts[other].get());
        let shared = others.into_iter().flatten().find(|other| ***other == layout).cloned();
        self.layouts[file].get_or_init(|| shared.unwrap_or_else(|| Arc::new(layout)));
    }
}
