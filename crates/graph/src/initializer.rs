use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The starting values of a parameter or of a table's rows.
///
/// Random values depend only on the seed, the variable's name and the position.
#[derive(Debug, Clone, PartialEq)]
pub struct Initializer(pub(crate) Distribution);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    Constant(f32),
    Uniform(f32),
    Values(#[serde(with = "shared_values")] Arc<[f32]>),
    Between { low: f32, high: f32 },
    Normal { mean: f32, std: f32, truncated: bool },
}

impl Initializer {
    /// Every value is `value`.
    pub fn constant(value: f32) -> Self {
        Self(Distribution::Constant(value))
    }

    /// Uniform between `-limit` and `limit`.
    pub fn uniform(limit: f32) -> Self {
        Self(Distribution::Uniform(limit))
    }

    /// Uniform between `low` and `high`.
    pub fn between(low: f32, high: f32) -> Self {
        if low == -high { Self::uniform(high) } else { Self(Distribution::Between { low, high }) }
    }

    /// Normal, with this mean and standard deviation.
    pub fn normal(mean: f32, std: f32) -> Self {
        Self(Distribution::Normal { mean, std, truncated: false })
    }

    /// The part of [`normal`](Self::normal) that lies within two `std` of the mean.
    pub fn truncated_normal(mean: f32, std: f32) -> Self {
        Self(Distribution::Normal { mean, std, truncated: true })
    }

    /// These values, row by row. In a table, row `k` belongs to key `k`; other keys start at zero.
    pub fn values(values: Vec<f32>) -> Self {
        Self(Distribution::Values(values.into()))
    }
}

impl Distribution {
    pub(crate) fn is_finite(&self) -> bool {
        match self {
            Self::Constant(value) | Self::Uniform(value) => value.is_finite(),
            Self::Values(values) => values.iter().all(|value| value.is_finite()),
            Self::Between { low, high } => (high - low).is_finite(),
            // No draw lies further out.
            Self::Normal { mean, std, .. } => (mean.abs() + 6.0 * std.abs()).is_finite(),
        }
    }
}

pub(crate) mod shared_values {
    use super::{Arc, Deserialize, Serialize};

    pub fn serialize<S: serde::Serializer>(values: &[f32], to: S) -> Result<S::Ok, S::Error> {
        values.serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Arc<[f32]>, D::Error> {
        Vec::deserialize(from).map(Arc::from)
    }
}
