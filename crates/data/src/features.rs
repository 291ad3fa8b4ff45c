//! A recipe as it is saved once fitted.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::csv::CsvSchema;
use crate::files::Form;
use crate::parser::FormatParser;
use crate::split::Split;
use crate::{
    DataError, Dataset, Dialect, Extras, Files, Format, Input, LabelScale, Part, Recipe, Slot,
    Task, criteo, label_survey, libsvm, slot_tokens, slots,
};

/// A recipe with its scaling, buckets and split fitted. Saved with every model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Saved", into = "Saved")]
pub struct Features {
    pub(crate) saved: Saved,
    inputs: Vec<Input>,
}

/// The saved form: names and meanings here never change. New fields need defaults, and are left
/// out while they have them, because checkpoints hold a hash of this JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Saved {
    #[serde(flatten)]
    pub schema: Schema,
    #[serde(flatten)]
    pub extras: Extras,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<Split>,
    /// One for each label of a regression.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    label_scales: Vec<LabelScale>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
pub(crate) enum Schema {
    MultiSlot { slots: Vec<Slot> },
    Slot { slots: Vec<Slot>, reversed: bool },
    Libsvm { dialect: Dialect, fields: usize },
    Csv(CsvSchema),
    Criteo,
}

impl Features {
    /// [`Recipe::fit`] for a format with no other settings.
    pub fn fit(format: &Format, files: &Files, seed: u64) -> Result<Features, DataError> {
        Recipe::from(format.clone()).fit(files, seed)
    }

    /// The same as [`Recipe::inputs`].
    pub fn inputs(&self) -> Vec<Input> {
        self.inputs.clone()
    }

    pub fn task(&self) -> &Task {
        &self.saved.extras.task
    }

    /// For a regression, one for each label, in the order of the inputs. Otherwise empty.
    pub fn label_scales(&self) -> &[LabelScale] {
        &self.saved.label_scales
    }

    /// Whether the format is csv or Parquet, and so reads both.
    pub fn reads_tables(&self) -> bool {
        matches!(self.saved.schema, Schema::Csv(_))
    }

    /// Whether any scaling or buckets were fitted to the data.
    pub fn is_fitted(&self) -> bool {
        matches!(&self.saved.schema, Schema::Csv(schema) if schema.needs_fit())
            || !self.saved.label_scales.is_empty()
    }

    /// Takes over the scaling and buckets of the columns and labels that `earlier` has too.
    pub fn adopt(&mut self, earlier: &Features) {
        if let (Schema::Csv(schema), Schema::Csv(earlier)) =
            (&mut self.saved.schema, &earlier.saved.schema)
        {
            schema.adopt(earlier);
        }
        let labels = |features: &Features| {
            features.inputs().into_iter().filter(|input| input.kind.is_label())
        };
        for (label, scale) in labels(self).zip(&mut self.saved.label_scales) {
            let same =
                labels(earlier).zip(earlier.label_scales()).find(|(other, _)| *other == label);
            *scale = same.map_or(*scale, |(_, earlier)| *earlier);
        }
    }

    /// Whether [`Part::Validation`] has rows of its own.
    pub fn has_split(&self) -> bool {
        self.saved.split.is_some()
    }
}

impl Recipe {
    /// `None` for a format that has anything to learn from its files.
    pub fn without_files(&self) -> Result<Option<Features>, DataError> {
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, reversed } => {
                Schema::Slot { slots: slots.clone(), reversed: reversed.unwrap_or(false) }
            }
            &Format::Libsvm { dialect, fields: Some(fields) } => Schema::Libsvm { dialect, fields },
            Format::Criteo => Schema::Criteo,
            _ => return Ok(None),
        };
        let extras = self.extras.clone();
        Features::try_from(Saved { schema, extras, split: None, label_scales: Vec::new() })
            .map(Some)
    }

    /// Fits on a bounded sample drawn from across the training rows of `files`. The result depends
    /// only on the arguments, so every process of a job may fit for itself.
    pub fn fit(&self, files: &Files, seed: u64) -> Result<Features, DataError> {
        if let Format::Parquet(_) = self.format
            && let Some(other) =
                files.sources.iter().find(|source| source.len > 0 && source.form != Form::Parquet)
        {
            let problem = "is not a Parquet file; for text, set `data.format = \"csv\"`";
            return Err(DataError::unreadable(&other.path, problem));
        }
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, reversed } => {
                let detect = || slot_tokens::is_reversed(slots, files.texts());
                Schema::Slot { slots: slots.clone(), reversed: reversed.map_or_else(detect, Ok)? }
            }
            &Format::Libsvm { dialect, fields } => {
                let count = || dialect.count_fields(files.texts());
                Schema::Libsvm { dialect, fields: fields.map_or_else(count, Ok)? }
            }
            Format::Csv(options) | Format::Parquet(options) => {
                Schema::Csv(CsvSchema::of_files(options, &self.not_features(), files)?)
            }
            Format::Criteo => Schema::Criteo,
        };
        let extras = self.extras.clone();
        let mut features =
            Features::try_from(Saved { schema, extras, split: None, label_scales: Vec::new() })?;
        if let Some(holdout) = &self.holdout {
            features.saved.split = Some(holdout.fit(files, &features, seed)?);
        }
        let is_regression = self.extras.task == Task::Regression;
        if is_regression || features.saved.schema.needs_sample() {
            let training = Arc::new(Dataset::part(files.clone(), &features, Part::Training)?);
            if let Schema::Csv(schema) = &mut features.saved.schema {
                schema.fit(&training, seed)?;
            }
            if let FormatParser::Slot(parser) = &training.parser.format {
                parser.warn_of_mismatches(&training)?;
            }
            if is_regression {
                features.saved.label_scales = label_survey::scales(training, seed)?;
            }
        }
        Ok(features)
    }
}

impl Schema {
    fn needs_sample(&self) -> bool {
        match self {
            Schema::Csv(schema) => schema.needs_fit(),
            other => matches!(other, Schema::Slot { .. }),
        }
    }

    pub fn inputs(&self, task: &Task) -> Vec<Input> {
        match self {
            Schema::MultiSlot { slots } | Schema::Slot { slots, .. } => slots::inputs(slots, task),
            Schema::Libsvm { fields, .. } => libsvm::inputs(*fields, task),
            Schema::Csv(schema) => schema.inputs(task),
            Schema::Criteo => criteo::inputs(task),
        }
    }

    pub fn check(&self, task: &Task) -> Result<(), DataError> {
        task.check()?;
        match self {
            Schema::MultiSlot { slots } => slots::check(slots),
            Schema::Slot { slots, .. } => slot_tokens::check(slots),
            Schema::Libsvm { fields, .. } => libsvm::check(*fields),
            Schema::Csv(schema) => schema.check(task),
            Schema::Criteo => Ok(()),
        }
    }
}

impl TryFrom<Saved> for Features {
    type Error = DataError;

    fn try_from(saved: Saved) -> Result<Features, DataError> {
        let task = &saved.extras.task;
        saved.schema.check(task)?;
        Ok(Features { inputs: saved.extras.extend(saved.schema.inputs(task))?, saved })
    }
}

impl From<Features> for Saved {
    fn from(features: Features) -> Saved {
        features.saved
    }
}
