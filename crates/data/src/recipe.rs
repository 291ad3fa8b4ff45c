//! What a job asks of its data.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cross::Cross;
use crate::csv::{CsvOptions, CsvSchema};
use crate::features::Schema;
use crate::{Access, DataError, Dialect, Holdout, Input, InputKind, Slot, Task, files};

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
    Criteo,
}

/// A format, and the settings that apply to any format.
#[derive(Clone, Debug)]
pub struct Recipe {
    pub format: Format,
    pub extras: Extras,
    pub holdout: Option<Holdout>,
}

/// Saved with the model. Defaults are left out, so that older fingerprints still hold.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extras {
    #[serde(skip_serializing_if = "Task::is_binary")]
    pub task: Task,
    /// The column that weighs each row.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<String>,
    /// The column that groups rows for scoring.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// Lists of sparse inputs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crosses: Vec<Vec<String>>,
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
    /// neither `columns` nor `sparse`, and for libsvm or libffm without `fields`.
    pub fn inputs(&self, patterns: &[PathBuf], access: &Access) -> Result<Vec<Input>, DataError> {
        self.holdout.iter().try_for_each(Holdout::check)?;
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Slot { slots, .. } => Schema::Slot { slots: slots.clone(), reversed: false },
            &Format::Libsvm { dialect, fields } => {
                let count =
                    || dialect.count_fields(files::peek(patterns, access, "set `data.fields`")?);
                Schema::Libsvm { dialect, fields: fields.map_or_else(count, Ok)? }
            }
            Format::Csv(options) | Format::Parquet(options) => {
                let texts = || files::peek(patterns, access, "set `data.sparse` or `data.columns`");
                Schema::Csv(CsvSchema::peek(options, &self.not_features(), texts)?)
            }
            Format::Criteo => Schema::Criteo,
        };
        schema.check(&self.extras.task)?;
        self.extras.extend(schema.inputs(&self.extras.task))
    }

    /// Columns that become features only if the job lists them as such.
    pub(crate) fn not_features(&self) -> Vec<&str> {
        let time = self.holdout.as_ref().and_then(|holdout| holdout.time.as_deref());
        self.extras.weight.as_deref().into_iter().chain(time).collect()
    }
}

impl Extras {
    /// A format's own inputs, followed by the crosses, the weight and the group.
    pub(crate) fn extend(&self, own: Vec<Input>) -> Result<Vec<Input>, DataError> {
        let mut added = Vec::new();
        for names in &self.crosses {
            added.push(("crosses", Input::new(Cross::new(names, &own)?.name, InputKind::Sparse)));
        }
        for (key, column, kind) in
            [("weight", &self.weight, InputKind::Weight), ("group", &self.group, InputKind::Group)]
        {
            added.extend(
                column.iter().map(|name| (key, Input::new(format!("{key}({name})"), kind))),
            );
        }
        let mut names: HashSet<_> = own.iter().map(|input| &input.name).collect();
        if let Some((key, input)) = added.iter().find(|(_, input)| !names.insert(&input.name)) {
            let problem = format!("makes a second input named `{}`; remove one", input.name);
            return Err(DataError::setting(key, problem));
        }
        Ok(own.into_iter().chain(added.into_iter().map(|(_, input)| input)).collect())
    }
}
