//! A column that the model reads.

use serde::{Deserialize, Serialize};

use super::numeric::Numeric;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Feature {
    pub name: String,
    #[serde(flatten)]
    pub kind: FeatureKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub separator: Option<char>,
    /// The column whose name its keys are made with, if not its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys_of: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(super) enum FeatureKind {
    Category,
    Number(Numeric),
}

impl Feature {
    pub fn is_number(&self) -> bool {
        matches!(self.kind, FeatureKind::Number(_))
    }
}
