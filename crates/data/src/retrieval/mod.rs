//! Retrieval, whose label is the item to find among all that the training data names.

mod candidates;
mod catalogue;
mod survey;

use serde::{Deserialize, Serialize};

pub(crate) use self::candidates::Candidates;
pub use self::catalogue::Catalogue;
use crate::names::fold;
use crate::{Batch, Column, DataError, Input, InputKind};

/// Saved with the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retrieval {
    /// The column that lists each row's earlier items, oldest first.
    pub history: Option<String>,
    /// Columns that describe the label's item, such as its brand.
    pub item_columns: Vec<String>,
    /// Whether an item may come again. If not, scores rank only those outside the history.
    pub repeats: bool,
    /// Whether training also asks for each item of a history, from those before it.
    pub learns_history: bool,
    /// How many items a recommendation has, for recall and NDCG.
    pub top: u32,
    /// Empty until it is fitted.
    #[serde(default, skip_serializing_if = "Catalogue::is_empty")]
    pub catalogue: Catalogue,
}

impl Retrieval {
    /// The inputs that follow all others: the label's item, a sampled one, and their chances.
    pub(crate) fn inputs(&self, own: &[Input]) -> Result<[Input; 3], DataError> {
        let labels = Vec::from_iter(own.iter().filter(|input| input.kind.is_label()));
        let [Input { name, .. }] = labels[..] else {
            return Err(DataError::setting("label", "must be one column of items for retrieval"));
        };
        let is_feature = |name: &&String| own.iter().any(|input| fold(&input.name) == fold(name));
        if let Some(name) = self.item_columns.iter().find(is_feature) {
            let problem = format!(
                "names `{name}`, which is also a feature, and would give the item away; list it once"
            );
            return Err(DataError::setting("item_columns", problem));
        }
        if let (Some(name), None) = (&self.history, self.history_in(own)) {
            let problem = format!("is `{name}`, which is not one of the sparse columns");
            return Err(DataError::setting("history", problem));
        }
        Ok([
            Input::new(format!("positive({name})"), InputKind::Candidate),
            Input::new(format!("negative({name})"), InputKind::Candidate),
            Input::new(format!("sampling({name})"), InputKind::Sampling),
        ])
    }

    /// The history's place among these inputs.
    pub fn history_in(&self, inputs: &[Input]) -> Option<usize> {
        let name = fold(self.history.as_ref()?);
        inputs.iter().position(|it| it.kind == InputKind::Sparse && fold(&it.name) == name)
    }

    /// For each row, the places in the catalogue of the items in this column of the batch.
    pub fn places_in(&self, batch: &Batch, column: usize) -> Vec<Vec<u32>> {
        let Column::Ids { offsets, keys, .. } = &batch.columns[column] else { return Vec::new() };
        let rows = offsets.windows(2).map(|ends| &keys[ends[0] as usize..ends[1] as usize]);
        rows.map(|keys| keys.iter().filter_map(|&key| self.catalogue.place(key)).collect())
            .collect()
    }
}
