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

use self::direct::{Direct, Memory};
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
        let (earlier_values, mut memory) = (request.values, Memory::default());
        for row in rows {
            line.clear();
            let (parser, blame) = (&self.dataset.parser, |problem| format!("row {row}: {problem}"));
            request.cells(row, &self.names, &mut cells).map_err(blame)?;
            let push = |direct: &Direct| direct.push(parser, &cells, &mut memory, batch);
            if self.direct.as_ref().and_then(push).is_none() {
                batch.discard_partial_row(self.dataset.inputs());
                let mut all = cells.clone();
                request.context.iter().for_each(|&(column, it)| _ = all[column].get_or_insert(it));
                (self.form.write(&all, &mut line))
                    .and_then(|()| parser.parse(Row::of(&line), &mut scratch, batch))
                    .map_err(blame)?;
                self.direct.iter().for_each(|direct| direct.remember(&cells, &mut memory, batch));
            }
            batch.rows += 1;
            request.values = earlier_values + batch.columns.iter().map(values_in).sum::<usize>();
            request.text_bytes += line.len();
            if request.values > MAX_REQUEST_VALUES || request.text_bytes > MAX_REQUEST_TEXT_BYTES {
                return Err(format!(
                    "row {row}: with `context` and crosses, the rows so far pass the limit of {MAX_REQUEST_VALUES} values or {} MiB; send fewer rows at a time",
                    MAX_REQUEST_TEXT_BYTES >> 20
                ));
            }
        }
        Ok(())
    }
}

fn values_in(column: &Column) -> usize {
    match column {
        Column::Floats(values) => values.len(),
        Column::Ids { keys, .. } => keys.len(),
    }
}
