//! The settings that apply to any format, and the inputs that they add.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::cross::Cross;
use crate::{DataError, Input, InputKind, Task};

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

impl Extras {
    /// A format's own inputs, followed by the crosses, the weight, the group and a retrieval's.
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
        if let Some(retrieval) = self.task.retrieval() {
            added.extend(retrieval.inputs(&own)?.map(|input| ("label", input)));
        }
        let mut names: HashSet<_> = own.iter().map(|input| &input.name).collect();
        if let Some((key, input)) = added.iter().find(|(_, input)| !names.insert(&input.name)) {
            let problem = format!("makes a second input named `{}`; remove one", input.name);
            return Err(DataError::setting(key, problem));
        }
        Ok(own.into_iter().chain(added.into_iter().map(|(_, input)| input)).collect())
    }
}
