//! Rows that come as JSON objects. Each is written as a line of the model's own format and given
//! to that format's parser, so a value means exactly what it means in a file. `direct` is a shorter
//! way to the same batch.

mod direct;
mod line;
mod request;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;

use self::direct::Direct;
use self::line::LineForm;
pub use self::request::JsonRequest;
use self::request::Names;
use crate::features::Schema;
use crate::parser::{FormatParser, Scratch};
use crate::window::Row;
use crate::{Batch, Column, DataError, Dataset, Features, Files, Labels};

/// `context` and crosses multiply what a body holds, so the result has a limit of its own.
const MAX_REQUEST_VALUES: usize = 1 << 22;
const MAX_REQUEST_TEXT_BYTES: usize = 256 << 20;

pub struct JsonReader {
    dataset: Arc<Dataset>,
    form: LineForm,
    direct: Option<Direct>,
    names: Names,
}

impl JsonReader {
    pub fn new(features: &Features) -> Result<Self, DataError> {
        let mut dataset = Dataset::new(Files::none(), features, Labels::Unused)?;
        let schema = &features.saved.schema;
        let (form, direct) = (LineForm::new(schema), Direct::new(schema, features.task()));
        if let (Schema::Csv(_), FormatParser::Csv(parser)) = (schema, &mut dataset.parser.format) {
            parser.expect_only(form.names());
        }
        Ok(Self { dataset: dataset.into(), names: Names::new(form.names()), form, direct })
    }

    /// Has the inputs of this reader's batches, and no rows.
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.dataset
    }

    /// The columns or slots that a row gives values for.
    pub fn columns(&self) -> Vec<String> {
        self.form.names()
    }

    /// Finds the rows of `{"rows": [...], "context": {...}}`. Errors are for whoever sent it.
    pub fn parse<'a>(&self, body: &'a [u8]) -> Result<JsonRequest<'a>, String> {
        JsonRequest::parse(body, &self.names)
    }

    /// Replaces the batch's rows with these of the request.
    pub fn read(
        &self,
        request: &mut JsonRequest,
        rows: Range<usize>,
        batch: &mut Batch,
    ) -> Result<(), String> {
        batch.reset(self.dataset.inputs());
        let (mut cells, mut line, mut scratch) = (Vec::new(), Vec::new(), Scratch::default());
        let (parser, mut text_bytes) = (&self.dataset.parser, request.text_bytes);
        let direct = self.direct.as_ref().map(|it| (it, it.read_context(parser, &request.context)));
        let mut step =
            direct.as_ref().map_or(1, |(it, context)| it.rows_at_once(parser, context, batch));
        let values =
            |batch: &Batch| request.values + batch.columns.iter().map(values_in).sum::<usize>();
        while batch.rows < rows.len() {
            let (row, count) = (rows.start + batch.rows, step.min(rows.len() - batch.rows));
            let blame = |problem| format!("row {row}: {problem}");
            let found = request.cells(row..row + count, &self.names, &mut cells);
            let direct = direct.as_ref().filter(|_| found.is_ok());
            let pushed =
                direct.and_then(|(it, context)| it.push(parser, (count, &cells), context, batch));
            if count > 1 && (pushed.is_none() || values(batch) > MAX_REQUEST_VALUES) {
                // Row by row from here, to find the one to blame.
                batch.discard_partial_row(self.dataset.inputs());
                step = 1;
                continue;
            }
            if pushed.is_none() {
                found.map_err(blame)?;
                batch.discard_partial_row(self.dataset.inputs());
                let mut all = Vec::from_iter(cells.iter().map(|cell| cell.map(|it| it.json)));
                request.context.iter().for_each(|it| _ = all[it.column].get_or_insert(it.json));
                line.clear();
                (self.form.write(&all, &mut line))
                    .and_then(|()| parser.parse(Row::of(&line), &mut scratch, batch))
                    .map_err(blame)?;
                text_bytes += line.len();
            }
            batch.rows += count;
            if values(batch) > MAX_REQUEST_VALUES || text_bytes > MAX_REQUEST_TEXT_BYTES {
                return Err(blame(format!(
                    "with `context` and crosses, the rows so far pass the limit of {MAX_REQUEST_VALUES} values or {} MiB; send fewer rows at a time",
                    MAX_REQUEST_TEXT_BYTES >> 20
                )));
            }
        }
        (request.values, request.text_bytes) = (values(batch), text_bytes);
        Ok(())
    }
}

fn values_in(column: &Column) -> usize {
    match column {
        Column::Floats(values) => values.len(),
        Column::Ids { keys, .. } => keys.len(),
    }
}
