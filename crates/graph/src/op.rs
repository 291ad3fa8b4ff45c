use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{
    Activation, Binary, DType, Dim, Distribution, Loss, Mode, Place, Places, Rule, Schedule, Shape,
    Slot, Unary,
};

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

/// The run of a flattened parameter that one server holds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    pub parameter: String,
    pub offset: usize,
    pub len: usize,
    pub server: usize,
}

impl Slice {
    pub fn name(&self) -> String {
        format!("{}@{}", self.parameter, self.offset)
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
    /// Table (or its pulled rows), ids. Gives `[batch, max_len, dim]`, zero where there is no id.
    Sequence {
        places: Places,
    },
    /// The inputs of `Sequence`. Gives `[batch, max_len]`: 1 where there is an id, else 0.
    SequenceMask {
        places: Places,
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
    /// a, b, with the same leading axes. Multiplies the matrices in their last two.
    BatchMatmul {
        transpose_a: bool,
        transpose_b: bool,
    },
    /// a, b, of one shape.
    Binary {
        function: Binary,
    },
    Unary {
        function: Unary,
    },
    /// Gives a scalar.
    Constant {
        value: f32,
    },
    /// Gives these values along one axis.
    Values {
        #[serde(with = "crate::initializer::shared_values")]
        values: Arc<[f32]>,
    },
    /// Gives 0, 1, 2 and so on.
    Iota {
        len: Dim,
    },
    /// A hash of the batch's lane, epoch and cursor, as four whole numbers below 2^16. It is a
    /// tensor so that it can travel to heter workers.
    BatchHash,
    /// The batch's hash. Gives draws from between 0 and 1.
    Uniform {
        shape: Shape,
        stream: u64,
    },
    /// x, indices, whose first `axis` axes are those of x. Replaces each index by that entry along
    /// `axis` of its part of x.
    Take {
        axis: usize,
    },
    /// The places of the largest values along the last axis, largest first, and earliest of equals.
    TopK {
        count: usize,
    },
    /// The places along the last axis of the values that are not 0, of which there must be `count`.
    Nonzero {
        count: Dim,
    },
    /// condition, a, b, of one shape. Gives a where the condition is not 0, else b.
    Where,
    /// Swaps two axes, of which `first` is the lower.
    Transpose {
        first: usize,
        second: usize,
    },
    /// Takes these entries along an axis.
    Gather {
        axis: usize,
        indices: Vec<usize>,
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
        range: Range<Dim>,
    },
    /// Undoes a slice: puts x at `start` along an axis of `len` zeros.
    Pad {
        axis: usize,
        start: Dim,
        len: Dim,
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
    /// x, mask, of one shape. Over the last axis where the mask is not 0; the rest gives 0.
    MaskedSoftmax,
    /// x, and one slope for each entry of its last axis.
    Prelu,
    /// `(x - mean) / sqrt(variance + epsilon)`, with the mean and variance of each run of the last axis.
    LayerNorm {
        epsilon: f32,
    },
    /// x, mean, variance. The same formula, with one mean and variance for each entry of the last axis.
    Normalize {
        epsilon: f32,
    },
    /// x, gain, bias. `x * gain + bias`, with one gain and bias for each entry of the last axis.
    Affine,
    /// prediction, label.
    Loss {
        loss: Loss,
    },

    // Inference replaces or drops the ops of this group: see `training_only`.
    /// Gives x, and passes no gradient back.
    #[serde(skip)]
    StopGradient,
    /// x, the batch's hash. Zeroes this share of the values, and scales the rest to keep the mean.
    #[serde(skip)]
    Dropout {
        rate: f32,
        stream: u64,
    },
    /// x, the batch's hash. Gives each example `count` other examples' values.
    #[serde(skip)]
    SampleNegatives {
        count: usize,
        stream: u64,
    },
    /// x. Three rows over its last axis: the batch's mean, variance and unbiased variance.
    #[serde(skip)]
    Moments,
    /// x, its moments, running mean, running variance. `Normalize` by the moments.
    #[serde(skip)]
    BatchNorm {
        epsilon: f32,
    },
    /// x, mean. Three rows over its last axis: the count, the sum and the sum of
    /// `(x - mean)² + epsilon`.
    #[serde(skip)]
    DataSummary {
        epsilon: f32,
    },
    /// statistic, observation. Gives the statistic, a parameter that `rule` moves by the observation
    /// in place of a gradient.
    #[serde(skip)]
    Running {
        rule: Rule,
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
    /// The inputs of `Sequence`, then its gradient.
    #[serde(skip)]
    SequenceGrad {
        places: Places,
    },
    /// x, and then the indices and the gradient of each `Take` from it.
    #[serde(skip)]
    TakeGrad {
        axis: usize,
    },
    /// The inputs of the op `of`, its output and that output's gradient. Gives one input's gradient.
    #[serde(skip)]
    Grad {
        of: Box<OpKind>,
        input: usize,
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
    /// A parameter or table, its gradient. Adds this much of each weight's sign.
    #[serde(skip)]
    L1Decay {
        factor: f32,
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
    /// The example-weighted mean of the gradients that make one update. Sync sums them in lane order.
    #[serde(skip)]
    MergeLanes,
    /// parameter, delta. Rows also add the summable part of `rule`'s state.
    #[serde(skip)]
    AddDelta {
        rule: Rule,
    },
}

impl OpKind {
    /// For an op that reads a table, the padding id of each of its ids variables.
    pub fn paddings(&self) -> Option<Vec<Option<u64>>> {
        match self {
            Self::Embedding { slots } | Self::EmbeddingGrad { slots } => {
                Some(slots.iter().map(|slot| slot.padding_id).collect())
            }
            Self::Sequence { places }
            | Self::SequenceMask { places }
            | Self::SequenceGrad { places } => Some(vec![places.padding_id]),
            _ => None,
        }
    }
}
