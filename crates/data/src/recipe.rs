//! What a job asks of its data.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::cross::Cross;
use crate::csv::{CsvOptions, CsvSchema};
use crate::features::Schema;
use crate::{DataError, Holdout, Input, InputKind, Slot, Task};

#[derive(Clone, Debug)]
pub enum Format {
    MultiSlot(Vec<Slot>),
    Csv(CsvOptions),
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
    /// Servers may not see the data, so `patterns` is used only for a csv that gives neither
    /// `columns` nor `sparse`, and then only the head of the first file is read.
    pub fn inputs(&self, patterns: &[PathBuf]) -> Result<Vec<Input>, DataError> {
        self.holdout.iter().try_for_each(Holdout::check)?;
        let schema = match &self.format {
            Format::MultiSlot(slots) => Schema::MultiSlot { slots: slots.clone() },
            Format::Csv(options) => {
                Schema::Csv(CsvSchema::peek(options, &self.not_features(), patterns)?)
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
