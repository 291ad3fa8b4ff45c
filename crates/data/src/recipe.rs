//! What a job asks of its data.

use std::path::PathBuf;

use crate::csv::{CsvOptions, CsvSchema};
use crate::features::Schema;
use crate::vw::VwSchema;
use crate::{Access, Breaks, DataError, Dialect, Extras, Holdout, Input, Slot, files};

#[derive(Clone, Debug)]
pub enum Format {
    MultiSlot(Vec<Slot>),
    /// `slot:value` tokens, or `value:slot` if reversed. By default, the data shows which.
    Slot {
        slots: Vec<Slot>,
        reversed: Option<bool>,
    },
    /// By default, the first rows give the number of fields.
    Libsvm {
        dialect: Dialect,
        fields: Option<usize>,
    },
    Csv(CsvOptions),
    /// Fitted to the same features as a csv, so a model of either reads both.
    Parquet(CsvOptions),
    /// JSON lines, or TFRecord, which is read as those. Fitted as a csv is, too.
    Objects(CsvOptions),
    Criteo,
    /// By default, the first rows give the namespaces.
    Vw {
        namespaces: Option<Vec<String>>,
        ignore: Vec<String>,
    },
}

/// A format, and the settings that apply to any format.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub format: Format,
    pub extras: Extras,
    pub holdout: Option<Holdout>,
}

impl Format {
    pub fn breaks_in_messages(&self) -> Breaks {
        match self {
            Format::Objects(_) => Breaks::Spaces,
            Format::Csv(_) => Breaks::InCells,
            _ => Breaks::Mistakes,
        }
    }
}

impl From<Format> for Recipe {
    fn from(format: Format) -> Recipe {
        Recipe { format, extras: Extras::default(), holdout: None }
    }
}

impl Recipe {
    /// What batches will hold.
    ///
    /// Servers may not see the data, so the files' beginning is read only for a table that gives
    /// neither `columns` nor `sparse`, for libsvm or libffm without `fields`, and for vw without
    /// `namespaces`.
    pub fn inputs(&self, patterns: &[PathBuf], access: &Access) -> Result<Vec<Input>, DataError> {
        self.holdout.iter().try_for_each(Holdout::check)?;
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, .. } => Schema::Slot { slots: slots.clone(), reversed: false },
            &Format::Libsvm { dialect, fields } => {
                let texts = || files::peek(patterns, access, "set `data.fields`");
                let count = || dialect.count_fields(texts()?, &self.extras);
                Schema::Libsvm { dialect, fields: fields.map_or_else(count, Ok)? }
            }
            Format::Csv(options) | Format::Parquet(options) | Format::Objects(options) => {
                let texts = || files::peek(patterns, access, "set `data.sparse` or `data.columns`");
                Schema::Csv(CsvSchema::peek(options, &self.not_features(), texts)?)
            }
            Format::Criteo => Schema::Criteo,
            Format::Vw { namespaces, ignore } => {
                let texts = || files::peek(patterns, access, "set `data.namespaces`");
                Schema::Vw(VwSchema::new(namespaces.as_deref(), ignore, texts)?)
            }
        };
        schema.check(&self.extras.task)?;
        self.extras.extend(schema.inputs(&self.extras.task))
    }

    /// Fails unless each of a topic's messages can be read by itself as a row.
    pub fn check_for_messages(&self) -> Result<(), DataError> {
        let (key, problem) = match &self.format {
            Format::Parquet(_) => ("format", "is parquet, and a message is one row; use jsonl"),
            Format::Csv(CsvOptions { columns: None, .. }) => {
                ("columns", "must name a message's cells, as a topic has no header")
            }
            Format::Objects(CsvOptions { sparse: None, .. }) => {
                ("sparse", "must list the columns to learn from, as a topic has no header")
            }
            _ => return Ok(()),
        };
        Err(DataError::setting(key, problem))
    }

    /// Whether a sample from the beginnings of streamed files would not do.
    pub fn needs_every_time(&self) -> bool {
        self.holdout.as_ref().is_some_and(|holdout| holdout.time.is_some())
    }

    /// Columns that become features only if the job lists them as such.
    pub(crate) fn not_features(&self) -> Vec<&str> {
        let time = self.holdout.as_ref().and_then(|holdout| holdout.time.as_deref());
        let of_items = self.extras.task.retrieval().into_iter().flat_map(|task| &task.item_columns);
        let others = self.extras.weight.iter().chain(of_items);
        others.map(String::as_str).chain(time).collect()
    }
}
