//! Files joined with the parser for their rows.

use crate::chunks::Chunks;
use crate::criteo::CriteoParser;
use crate::csv::{Cells, CsvParser};
use crate::format::Schema;
use crate::multislot::MultiSlotParser;
use crate::window::{Row, Window};
use crate::{Column, DataError, Features, Files, Input};

/// Data that is ready to be read, shared by all the lanes of a process.
pub struct Dataset {
    pub(crate) files: Files,
    pub(crate) chunks: Chunks,
    parser: Parser,
    inputs: Vec<Input>,
    estimated_rows: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labels {
    Required,
    /// For prediction: labels may hold anything, or be absent where the format can tell. The
    /// batch's label columns are zeros.
    Unused,
}

enum Parser {
    MultiSlot(MultiSlotParser),
    Csv(CsvParser),
    Criteo(CriteoParser),
}

impl Dataset {
    pub fn new(mut files: Files, features: &Features, labels: Labels) -> Result<Self, DataError> {
        let parser = match &features.0 {
            Schema::MultiSlot { slots } => Parser::MultiSlot(MultiSlotParser::new(slots, labels)),
            Schema::Csv(schema) => {
                let parser = CsvParser::new(schema, &files, labels)?;
                parser.pass_over_preambles(&mut files);
                Parser::Csv(parser)
            }
            Schema::Criteo => Parser::Criteo(CriteoParser::new(labels)),
        };
        let chunks = Chunks::new(&files);
        let estimated_rows = estimate_rows(&files, &chunks)?;
        Ok(Dataset { files, chunks, parser, inputs: features.inputs(), estimated_rows })
    }

    pub fn inputs(&self) -> &[Input] {
        &self.inputs
    }

    /// A hash of each file's size and of its two ends, in order. Paths and times play no part.
    pub fn fingerprint(&self) -> u64 {
        self.files.fingerprint()
    }

    /// Exact for data that fits one window (4 MiB), and scaled up from one window otherwise.
    pub fn estimated_rows(&self) -> u64 {
        self.estimated_rows
    }

    /// Appends `row` to `columns`, or says what is wrong with it and leaves a part of it there.
    #[inline]
    pub(crate) fn parse(
        &self,
        row: Row<'_>,
        scratch: &mut Cells,
        columns: &mut [Column],
    ) -> Result<(), String> {
        match &self.parser {
            Parser::MultiSlot(parser) => parser.parse(row.text, columns),
            Parser::Csv(parser) => parser.parse(row, scratch, columns),
            Parser::Criteo(parser) => parser.parse(row.text, columns),
        }
    }
}

fn estimate_rows(files: &Files, chunks: &Chunks) -> Result<u64, DataError> {
    let Some(spans) = chunks.sample(0).window(0) else { return Ok(0) };
    let mut window = Window::default();
    window.load(files, &spans)?;
    let sampled_bytes: u64 = spans.iter().map(|span| span.bytes.end - span.bytes.start).sum();
    Ok((window.len() as u128 * u128::from(files.total_bytes()) / u128::from(sampled_bytes)) as u64)
}
