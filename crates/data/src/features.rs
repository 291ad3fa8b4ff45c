//! A recipe as it is saved once fitted.

use serde::{Deserialize, Serialize};

use crate::csv::CsvSchema;
use crate::keys::{ColumnKeys, KeyRule};
use crate::split::Split;
use crate::vw::VwSchema;
use crate::{
    DataError, Dialect, Encoding, Extras, Input, LabelScale, Profile, Slot, Task, criteo, libsvm,
    slot_tokens, slots,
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
    pub label_scales: Vec<LabelScale>,
    /// Left out of the hash.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub profiles: Vec<Profile>,
    /// Of the training files, if the job named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
pub(crate) enum Schema {
    MultiSlot { slots: Vec<Slot> },
    Slot { slots: Vec<Slot>, reversed: bool },
    Libsvm { dialect: Dialect, fields: usize },
    Csv(CsvSchema),
    Criteo,
    Vw(VwSchema),
}

impl Features {
    /// The same as [`Recipe::inputs`](crate::Recipe::inputs).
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

    /// Whether the format is one of tables, and so reads all of those.
    pub fn reads_tables(&self) -> bool {
        matches!(self.saved.schema, Schema::Csv(_))
    }

    /// Whether any scaling or buckets were fitted to the data.
    pub fn is_fitted(&self) -> bool {
        matches!(&self.saved.schema, Schema::Csv(schema) if schema.needs_fit())
            || !self.saved.label_scales.is_empty()
    }

    pub fn encoding(&self) -> Option<&str> {
        self.saved.encoding.as_deref()
    }

    pub fn set_encoding(&mut self, encoding: Option<Encoding>) {
        self.saved.encoding = encoding.map(|encoding| encoding.name().to_owned());
    }

    /// The key that a row without a value has in this sparse input, if it has any.
    pub fn missing_key(&self, input: &str) -> Option<u64> {
        match &self.saved.schema {
            Schema::Csv(schema) => schema.missing_key(input),
            Schema::Criteo => Some(ColumnKeys::new(input).missing()),
            _ => None,
        }
    }

    /// Makes cells one category only if their text is the same, as in a run that began so.
    pub fn key_by_text(&mut self) {
        if let Schema::Csv(schema) = &mut self.saved.schema {
            schema.key_rule = KeyRule::Text;
        }
    }

    /// Says whether numbers outside the fitted buckets get a second key, which tells them apart.
    pub fn set_open_buckets(&mut self, is_open: bool) {
        if let Schema::Csv(schema) = &mut self.saved.schema {
            schema.set_open_buckets(is_open);
        }
    }

    /// Takes over the scaling and buckets of the columns and labels that `earlier` has too. Gives
    /// whether that is all of them.
    pub fn adopt(&mut self, earlier: &Features) -> bool {
        let mut has_all = match (&mut self.saved.schema, &earlier.saved.schema) {
            (Schema::Csv(schema), Schema::Csv(earlier)) => schema.adopt(earlier),
            (own, _) => !matches!(own, Schema::Csv(_)),
        };
        let labels = |features: &Features| {
            features.inputs().into_iter().filter(|input| input.kind.is_label())
        };
        for (label, scale) in labels(self).zip(&mut self.saved.label_scales) {
            let same =
                labels(earlier).zip(earlier.label_scales()).find(|(other, _)| *other == label);
            has_all &= same.is_some();
            *scale = same.map_or(*scale, |(_, earlier)| *earlier);
        }
        has_all
    }

    /// Whether [`Part::Validation`](crate::Part::Validation) has rows of its own.
    pub fn has_split(&self) -> bool {
        self.saved.split.is_some()
    }

    /// `None` if the model was saved without one.
    pub fn profile(&self, input: &str) -> Option<&Profile> {
        self.saved.profiles.iter().find(|profile| profile.name == input)
    }

    /// All that decides how rows are read.
    pub fn without_profiles(&self) -> Features {
        let mut features = self.without_catalogue();
        features.saved.profiles.clear();
        features
    }

    /// A catalogue is large, and the files tell it again.
    pub fn without_catalogue(&self) -> Features {
        let mut features = self.clone();
        if let Task::Retrieval(task) = &mut features.saved.extras.task {
            task.catalogue = Default::default();
        }
        features
    }

    /// What stands between the items of this column's lists, if it is a feature that has lists.
    pub fn separator(&self, column: &str) -> Option<u8> {
        let Schema::Csv(schema) = &self.saved.schema else { return None };
        schema.separator(column)
    }
}

impl Schema {
    pub fn key_rule(&self) -> KeyRule {
        let Schema::Csv(schema) = self else { return KeyRule::Text };
        schema.key_rule
    }

    pub fn inputs(&self, task: &Task) -> Vec<Input> {
        match self {
            Schema::MultiSlot { slots } | Schema::Slot { slots, .. } => slots::inputs(slots, task),
            Schema::Libsvm { fields, .. } => libsvm::inputs(*fields, task),
            Schema::Csv(schema) => schema.inputs(task),
            Schema::Criteo => criteo::inputs(task),
            Schema::Vw(schema) => schema.inputs(task),
        }
    }

    pub fn check(&self, task: &Task) -> Result<(), DataError> {
        task.check()?;
        if task.retrieval().is_some() && !matches!(self, Schema::Csv(_)) {
            let problem = "is retrieval, which needs named columns; use csv, parquet or jsonl";
            return Err(DataError::setting("task", problem));
        }
        match self {
            Schema::MultiSlot { slots } => slots::check(slots),
            Schema::Slot { slots, .. } => slot_tokens::check(slots),
            Schema::Libsvm { fields, .. } => libsvm::check(*fields),
            Schema::Csv(schema) => schema.check(task),
            Schema::Criteo => Ok(()),
            Schema::Vw(schema) => schema.check(),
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
