use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::{DType, Distribution, Mode, Place, Rule, Schedule, Shape, Slice};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Op {
    #[serde(flatten)]
    pub kind: OpKind,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// Changes no result, so it is in neither the text nor the saved form.
    #[serde(skip)]
    pub place: Place,
}

impl Op {
    pub(crate) fn new(
        kind: OpKind,
        inputs: impl IntoIterator<Item = impl ToString>,
        outputs: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        Self {
            kind,
            place: Place::Bound,
            inputs: inputs.into_iter().map(|name| name.to_string()).collect(),
            outputs: outputs.into_iter().map(|name| name.to_string()).collect(),
        }
    }
}

/// No inputs, or no outputs.
pub(crate) const NONE: [&str; 0] = [];

/// What an op does. Each comment lists the inputs in order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum OpKind {
    /// Takes the batch's column of the same name as its output.
    Data,
    /// Table (or its pulled rows), then one ids variable a slot. Gives the pooled rows side by side.
    Embedding {
        slots: Vec<Slot>,
    },
    /// x, weight, bias.
    Fc {
        activation: Activation,
    },
    /// a, b. All axes of `a` but the last count as rows; likewise of `b` when `a` is transposed.
    Matmul {
        transpose_a: bool,
        transpose_b: bool,
    },
    /// a, b, of one shape.
    Binary {
        function: Binary,
    },
    Scale {
        scale: f32,
        bias: f32,
    },
    Concat {
        axis: usize,
    },
    Slice {
        axis: usize,
        range: Range<usize>,
    },
    /// Undoes a slice: puts x at `start` along an axis of `len` zeros.
    Pad {
        axis: usize,
        start: usize,
        len: usize,
    },
    Reshape {
        shape: Shape,
    },
    Cast {
        dtype: DType,
    },
    /// Sums or averages over adjacent axes and drops them.
    Reduce {
        axes: Range<usize>,
        mean: bool,
    },
    /// Undoes a reduction: repeats x along the new `axes` of `shape`, divided by the count if `mean`.
    Expand {
        axes: Range<usize>,
        mean: bool,
        shape: Shape,
    },
    Activate {
        activation: Activation,
    },
    /// Over the last axis.
    Softmax,
    /// prediction, label.
    Loss {
        loss: Loss,
    },

    /// x. Becomes a `Scale` once the mean and spread of the input `target` are known.
    #[serde(skip)]
    Standardize {
        target: String,
        undo: bool,
    },

    /// A scalar one, where the backward ops start.
    #[serde(skip)]
    One,
    /// The activation's output, its gradient.
    #[serde(skip)]
    ActivateGrad {
        activation: Activation,
    },
    /// The softmax's output, its gradient.
    #[serde(skip)]
    SoftmaxGrad,
    /// prediction, label, the loss's gradient.
    #[serde(skip)]
    LossGrad {
        loss: Loss,
    },
    /// The inputs of `Embedding`, then its gradient.
    #[serde(skip)]
    EmbeddingGrad {
        slots: Vec<Slot>,
    },

    /// A parameter or table that is not trained. Gives zeros for its gradient.
    #[serde(skip)]
    NoGrad,
    /// Any number of gradients. Gives the Euclidean norm of all their values.
    #[serde(skip)]
    Norm,
    /// gradient, norm.
    #[serde(skip)]
    ClipByNorm {
        limit: f32,
    },
    /// gradient.
    #[serde(skip)]
    ClipByValue {
        limit: f32,
    },

    /// Scales the rate of the tables' updates, or else of the dense parameters'. Runs on servers.
    #[serde(skip)]
    LearningRate {
        is_sparse: bool,
        schedule: Schedule,
    },
    /// Sets the starting values of its output.
    #[serde(skip)]
    Init {
        distribution: Distribution,
        seed: u64,
    },
    /// Sets the starting optimizer state.
    #[serde(skip)]
    InitState {
        rule: Rule,
    },
    /// Gives a table a shape but no memory.
    #[serde(skip)]
    FakeInit,
    /// parameter, gradient, and the state unless the parameter holds it.
    #[serde(skip)]
    Update {
        rule: Rule,
    },

    /// Takes its outputs, the dense parameters, from the servers.
    Recv {
        slices: Vec<Slice>,
    },
    /// Table, then ids variables with these padding ids. Gives the rows of their distinct keys.
    PullSparse {
        padding: Vec<Option<u64>>,
    },
    /// Table, the gradient of its pulled rows, and the click input if there is one.
    #[serde(skip)]
    PushSparse,
    /// The dense gradients, in the order of `Recv`. Ends the batch's push.
    #[serde(skip)]
    Send {
        max_staleness: u32,
    },
    /// Holds the lane's next pull until the whole step has been applied.
    #[serde(skip)]
    SendBarrier,
    /// Every parameter and table. Trades their changes with the servers every `k_steps` batches.
    #[serde(skip)]
    SendDelta {
        k_steps: u32,
        max_staleness: u32,
    },

    /// Hands its inputs to a process of that stage, where 0 is the trainer.
    #[serde(skip)]
    HeterSend {
        stage: usize,
    },
    /// Takes its outputs from there.
    #[serde(skip)]
    HeterRecv {
        stage: usize,
    },

    /// Serves pulls, and runs the optimize `blocks` on pushes, on `threads` (0: all cores).
    #[serde(skip)]
    ListenAndServ {
        server: usize,
        servers: usize,
        trainers: usize,
        mode: Mode,
        threads: usize,
        blocks: Vec<usize>,
    },
    /// The example-weighted mean of a step's gradients, summed in lane order.
    #[serde(skip)]
    MergeLanes,
    /// parameter, delta. Rows also add the summable part of `rule`'s state.
    #[serde(skip)]
    AddDelta {
        rule: Rule,
    },
}

/// How one ids variable is looked up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub pooling: Pooling,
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Loss {
    Log,
    Logit,
    SoftmaxCrossEntropy,
    SquaredError,
}
