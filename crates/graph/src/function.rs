//! The settings of ops: how ids are looked up, and which function an op applies.

use serde::{Deserialize, Serialize};

/// How one ids variable is looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub pooling: Pooling,
    pub padding_id: Option<u64>,
}

/// How one ids variable is looked up in order. An example's ids fill the places from the first.
/// If there are too many, padding at the end goes first, and then the earliest ids.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Places {
    pub max_len: usize,
    pub padding_id: Option<u64>,
}

/// How the rows of an example's ids become one row. With no ids it is zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Pooling {
    /// Their sum; repeats count.
    Sum,
    /// Their mean; padding does not count.
    Mean,
}

/// An element-wise function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Activation {
    /// `x`
    Identity,
    /// `max(x, 0)`
    Relu,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
    /// `tanh(x)`
    Tanh,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    /// These two give 1 or 0.
    Greater,
    Equal,
}

/// An element-wise function whose gradient needs its input.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unary {
    Exp,
    Log,
    Sqrt,
    Pow { exponent: f32 },
    Clip { min: f32, max: f32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Log,
    Logit,
    SoftmaxCrossEntropy,
    SquaredError,
}

impl Loss {
    /// Paddle's, which keeps `Log` finite at 0 and 1.
    pub const LOG_EPSILON: f32 = 1e-4;
}
