//! A format as the job states it, and as it is saved once fitted.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::csv::{CsvOptions, CsvSchema};
use crate::{DataError, Files, Input, Slot, criteo, multislot};

#[derive(Clone, Debug)]
pub enum Format {
    MultiSlot(Vec<Slot>),
    Csv(CsvOptions),
    Criteo,
}

impl Format {
    /// What batches will hold.
    ///
    /// Servers may not see the data, so `patterns` is used only for a csv that gives neither
    /// `columns` nor `sparse`, and then only the head of the first file is read.
    pub fn inputs(&self, patterns: &[PathBuf]) -> Result<Vec<Input>, DataError> {
        match self {
            Format::MultiSlot(slots) => multislot::check(slots).map(|()| multislot::inputs(slots)),
            Format::Csv(options) => Ok(CsvSchema::peek(options, patterns)?.inputs()),
            Format::Criteo => Ok(criteo::inputs()),
        }
    }
}

/// A format with its scaling and buckets fitted. Saved with every model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Schema")]
pub struct Features(pub(crate) Schema);

/// The saved form: names and meanings here never change, and new fields need defaults.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
pub(crate) enum Schema {
    MultiSlot { slots: Vec<Slot> },
    Csv(CsvSchema),
    Criteo,
}

impl Features {
    /// Fits on a bounded sample drawn from across `files`. The result depends only on the
    /// arguments, so every process of a job may fit for itself.
    pub fn fit(format: &Format, files: &Files, seed: u64) -> Result<Features, DataError> {
        Features::try_from(match format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Csv(options) => Schema::Csv(CsvSchema::fit(options, files, seed)?),
            Format::Criteo => Schema::Criteo,
        })
    }

    /// The same as [`Format::inputs`].
    pub fn inputs(&self) -> Vec<Input> {
        match &self.0 {
            Schema::MultiSlot { slots } => multislot::inputs(slots),
            Schema::Csv(schema) => schema.inputs(),
            Schema::Criteo => criteo::inputs(),
        }
    }
}

impl TryFrom<Schema> for Features {
    type Error = DataError;

    fn try_from(schema: Schema) -> Result<Features, DataError> {
        match &schema {
            Schema::MultiSlot { slots } => multislot::check(slots)?,
            Schema::Csv(schema) => schema.check()?,
            Schema::Criteo => {}
        }
        Ok(Features(schema))
    }
}
