//! Turns a row of any format into inputs: the format's own, and then those that any can have.

use std::ops::Range;

use crate::cell::{Decimal, read_time, unexpected};
use crate::criteo::CriteoParser;
use crate::cross::Cross;
use crate::csv::{Cells, CsvParser};
use crate::features::Schema;
use crate::files::{Form, Text};
use crate::keys::{ColumnKeys, KeyRule};
use crate::libsvm::{self, LibsvmParser};
use crate::multislot::MultiSlotParser;
use crate::slot_tokens::SlotTokenParser;
use crate::vw::VwParser;
use crate::window::{Row, Window};
use crate::{Batch, Column, DataError, Features, Files, Labels};

pub(crate) struct Parser {
    pub format: FormatParser,
    /// How many inputs the format itself fills.
    own_inputs: usize,
    crosses: Vec<Cross>,
    key_rule: KeyRule,
    /// The inner value is absent at prediction, when the column need not exist.
    weight: Option<Option<Named>>,
    group: Option<Option<(Named, ColumnKeys)>>,
    time: Option<Named>,
    ids: Vec<Named>,
}

pub(crate) enum FormatParser {
    MultiSlot(MultiSlotParser),
    Slot(SlotTokenParser),
    Libsvm(LibsvmParser),
    Csv(CsvParser),
    Criteo(CriteoParser),
    Vw(VwParser),
}

/// What a data set is read for.
#[derive(Clone, Copy)]
pub(crate) struct Purpose<'a> {
    pub labels: Labels,
    pub time: Option<&'a str>,
    pub ids: &'a [String],
}

/// A column whose text is wanted, and its place in the list that the format's parser was given.
struct Named {
    name: String,
    index: usize,
}

/// Buffers that are reused from row to row.
#[derive(Default)]
pub(crate) struct Scratch {
    cells: Cells,
}

impl Parser {
    /// Also makes each file's rows begin below its title and header.
    pub fn new(
        features: &Features,
        files: &mut Files,
        purpose: Purpose,
    ) -> Result<Parser, DataError> {
        let (schema, extras, labels) =
            (&features.saved.schema, &features.saved.extras, purpose.labels);
        let mut names = Vec::new();
        let mut named = |name: &str| {
            names.push(name.to_owned());
            Named { name: name.to_owned(), index: names.len() - 1 }
        };
        let is_labelled = labels == Labels::Required;
        let weight = extras.weight.as_ref().map(|name| is_labelled.then(|| named(name)));
        let group = (extras.group.as_ref())
            .map(|name| is_labelled.then(|| (named(name), ColumnKeys::new(name))));
        let time = purpose.time.map(&mut named);
        let ids = purpose.ids.iter().map(|id| named(id)).collect();

        if !matches!(schema, Schema::Csv(_))
            && let Some(table) = files.sources.iter().find(|source| source.form == Form::Parquet)
        {
            return Err(DataError::not_a_table(&table.path));
        }
        let task = &extras.task;
        let format = match schema {
            Schema::MultiSlot { slots } => {
                FormatParser::MultiSlot(MultiSlotParser::new(slots, task, labels, &names)?)
            }
            Schema::Slot { slots, reversed } => {
                FormatParser::Slot(SlotTokenParser::new(slots, *reversed, task, labels, &names)?)
            }
            &Schema::Libsvm { dialect, fields } => {
                FormatParser::Libsvm(LibsvmParser::new(dialect, fields, extras, labels, &names)?)
            }
            Schema::Csv(schema) => {
                FormatParser::Csv(CsvParser::new(schema, task, files, labels, &names)?)
            }
            Schema::Vw(schema) => FormatParser::Vw(VwParser::new(schema, extras, labels, &names)?),
            Schema::Criteo => FormatParser::Criteo(CriteoParser::new(task, labels, &names)?),
        };
        let own = schema.inputs(task);
        let crosses = extras.crosses.iter().map(|names| Cross::new(names, &own));
        let crosses = crosses.collect::<Result<_, _>>()?;
        Ok(Parser {
            format,
            own_inputs: own.len(),
            crosses,
            key_rule: schema.key_rule(),
            weight,
            group,
            time,
            ids,
        })
    }

    pub fn of_tables(&self) -> Option<&CsvParser> {
        let FormatParser::Csv(parser) = &self.format else { return None };
        Some(parser)
    }

    /// For a streamed file: the same text with each row on one line, and where its rows begin.
    pub fn open_stream(
        &self,
        file: usize,
        text: Text<'static>,
    ) -> Result<(Text<'static>, u64), DataError> {
        match self.of_tables() {
            Some(parser) => parser.open_stream(file, text),
            None => Ok((text.refuse_parquet()?, 0)),
        }
    }

    /// Appends `row` to `batch`, or says what is wrong with it and leaves a part of it there.
    #[inline]
    pub fn parse(&self, row: Row, scratch: &mut Scratch, batch: &mut Batch) -> Result<(), String> {
        let (own, added) = batch.columns.split_at_mut(self.own_inputs);
        match &self.format {
            FormatParser::MultiSlot(parser) => parser.parse(row.text, own),
            FormatParser::Slot(parser) => parser.parse(row.text, batch.rows, own),
            FormatParser::Libsvm(parser) => parser.parse(row.text, own),
            FormatParser::Csv(parser) => parser.parse(row, &mut scratch.cells, own),
            FormatParser::Criteo(parser) => parser.parse(row.text, own),
            FormatParser::Vw(parser) => parser.parse(row.text, own),
        }?;
        if !added.is_empty() {
            self.push_added(row, scratch, own, added)?;
        }
        if let Some(time) = &self.time {
            self.read(time, row, scratch, read_time)?;
        }
        if !self.ids.is_empty() {
            let text = |id| String::from_utf8_lossy(self.text(id, row, scratch)).into_owned();
            batch.ids.push(Vec::from_iter(self.ids.iter().map(text)).join("\t"));
        }
        Ok(())
    }

    /// Completes a row that is read without labels, and whose format's own inputs are in the batch.
    #[inline]
    pub fn push_unlabelled(&self, batch: &mut Batch) -> Result<(), String> {
        match batch.columns.split_at_mut(self.own_inputs) {
            (_, []) => Ok(()),
            (own, added) => self.push_added(Row::of(b""), &mut Scratch::default(), own, added),
        }
    }

    /// Whether the batch has any inputs beside the format's own.
    pub fn adds_to(&self, batch: &Batch) -> bool {
        batch.columns.len() > self.own_inputs
    }

    /// Appends some of the window's `rows` from the first on, if those are encoded, sound, and need
    /// nothing added. Gives how many.
    #[inline]
    pub fn gather(&self, window: &Window, rows: Range<usize>, batch: &mut Batch) -> usize {
        let adds = self.adds_to(batch) || !self.ids.is_empty();
        let Some(parser) = self.of_tables().filter(|_| !adds && self.time.is_none()) else {
            return 0;
        };
        window.encoded_run(rows).map_or(0, |(encoded, run)| {
            encoded.push_rows(run.clone(), parser.by_kind(&mut batch.columns));
            run.len()
        })
    }

    /// Takes out the lines that the format does not count as rows.
    pub fn drop_non_rows(&self, window: &mut Window) {
        match &self.format {
            FormatParser::Libsvm(_) => window.retain(|row| !libsvm::is_comment(row.text)),
            FormatParser::Csv(parser) => window.retain(|row| !parser.is_empty_row(row)),
            _ => {}
        }
    }

    /// Reads only the row's time.
    pub fn time(&self, row: Row, scratch: &mut Scratch) -> Result<f64, String> {
        self.split(row, scratch)?;
        self.read(self.time.as_ref().ok_or("no column holds the time")?, row, scratch, read_time)
    }

    /// Reads only the key of the row's group.
    pub fn group(&self, row: Row, scratch: &mut Scratch) -> Option<u64> {
        let (named, keys) = self.group.as_ref()?.as_ref()?;
        self.split(row, scratch).ok()?;
        Some(self.key_rule.key(*keys, self.text(named, row, scratch)))
    }

    /// Reads only the text of the id columns.
    pub fn copy_ids(
        &self,
        row: Row,
        scratch: &mut Scratch,
        cells: &mut [Vec<u8>],
    ) -> Result<(), String> {
        self.split(row, scratch)?;
        self.ids
            .iter()
            .zip(cells)
            .for_each(|(id, cell)| self.text(id, row, scratch).clone_into(cell));
        Ok(())
    }

    fn split(&self, row: Row, scratch: &mut Scratch) -> Result<(), String> {
        self.of_tables().map_or(Ok(()), |parser| parser.split(row, &mut scratch.cells))
    }

    fn push_added(
        &self,
        row: Row,
        scratch: &mut Scratch,
        own: &[Column],
        added: &mut [Column],
    ) -> Result<(), String> {
        let mut added = added.iter_mut();
        for (cross, column) in self.crosses.iter().zip(&mut added) {
            cross.push(own, column)?;
        }
        for (weight, column) in self.weight.iter().zip(&mut added) {
            let read = |named| self.read(named, row, scratch, read_weight);
            column.floats_mut().push(weight.as_ref().map_or(Ok(1.0), read)? as f32);
        }
        for (group, column) in self.group.iter().zip(&mut added) {
            column.push_key(group.as_ref().map_or(0, |(named, keys)| {
                self.key_rule.key(*keys, self.text(named, row, scratch))
            }));
        }
        Ok(())
    }

    fn read(
        &self,
        named: &Named,
        row: Row,
        scratch: &mut Scratch,
        read: fn(&[u8], Decimal) -> Result<f64, &'static str>,
    ) -> Result<f64, String> {
        let decimal = match &self.format {
            FormatParser::Csv(parser) => parser.decimal(row),
            _ => Decimal::Point,
        };
        let text = self.text(named, row, scratch);
        read(text, decimal).map_err(|expected| unexpected(&named.name, expected, text))
    }

    /// Empty if the row lacks the column. A csv row must have been split.
    fn text<'a>(&self, named: &Named, row: Row<'a>, scratch: &'a mut Scratch) -> &'a [u8] {
        match &self.format {
            FormatParser::MultiSlot(parser) => parser.text(row.text, named.index),
            FormatParser::Slot(parser) => parser.text(row.text, named.index),
            FormatParser::Libsvm(parser) => parser.text(row.text, named.index),
            FormatParser::Csv(parser) => parser.text(row, &scratch.cells, named.index),
            FormatParser::Criteo(parser) => parser.text(row.text, named.index),
            FormatParser::Vw(parser) => parser.text(row.text, named.index),
        }
    }
}

fn read_weight(text: &[u8], decimal: Decimal) -> Result<f64, &'static str> {
    let weight = decimal.read(text).ok().filter(|&weight| weight >= 0.0);
    weight.ok_or("a weight (a finite number, 0 or more)")
}
