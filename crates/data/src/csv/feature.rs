//! A column that the model reads.

use serde::{Deserialize, Serialize};

use super::numeric::Numeric;
use crate::keys::ColumnKeys;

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
    /// It has a key for its hour, and one for its day of the week.
    Time,
    /// Each of its numbers is scaled. It has one bucket, which tells it from a missing one.
    Vector {
        items: Vec<Numeric>,
    },
}

impl FeatureKind {
    pub fn is_like(&self, other: &FeatureKind) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            && self.width() == other.width()
    }

    /// Its share of the dense input.
    #[inline]
    pub fn width(&self) -> usize {
        self.fits().len()
    }

    #[inline]
    pub fn fits(&self) -> &[Numeric] {
        match self {
            FeatureKind::Category | FeatureKind::Time => &[],
            FeatureKind::Number(numeric) => std::slice::from_ref(numeric),
            FeatureKind::Vector { items } => items,
        }
    }
}

impl Feature {
    pub fn is_number(&self) -> bool {
        self.kind.width() > 0
    }

    pub fn keys(&self) -> ColumnKeys {
        ColumnKeys::new(self.keys_of.as_ref().unwrap_or(&self.name))
    }
}
