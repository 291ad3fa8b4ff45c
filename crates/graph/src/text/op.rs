//! Each op's name and settings.

use super::join;
use crate::{Activation, Binary, Distribution, Loss, OpKind, Rule, Slot, Unary};

impl OpKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Embedding { .. } => "embedding",
            Self::Sequence { .. } => "sequence",
            Self::SequenceMask { .. } => "sequence_mask",
            Self::BatchMatmul { .. } => "batch_matmul",
            Self::Fc { .. } => "fc",
            Self::Matmul { .. } => "matmul",
            Self::Binary { function: Binary::Add } => "add",
            Self::Binary { function: Binary::Sub } => "sub",
            Self::Binary { function: Binary::Mul } => "mul",
            Self::Binary { function: Binary::Div } => "div",
            Self::Binary { function: Binary::Greater } => "greater",
            Self::Binary { function: Binary::Equal } => "equal",
            Self::Unary { function: Unary::Exp } => "exp",
            Self::Unary { function: Unary::Log } => "log",
            Self::Unary { function: Unary::Sqrt } => "sqrt",
            Self::Unary { function: Unary::Pow { .. } } => "pow",
            Self::Unary { function: Unary::Clip { .. } } => "clip",
            Self::Constant { .. } => "constant",
            Self::Values { .. } => "values",
            Self::Iota { .. } => "iota",
            Self::Uniform { .. } => "uniform",
            Self::Take { .. } => "take",
            Self::TakeGrad { .. } => "take_grad",
            Self::TopK { .. } => "top_k",
            Self::Nonzero { .. } => "nonzero",
            Self::L1Decay { .. } => "l1_decay",
            Self::Where => "where",
            Self::Transpose { .. } => "transpose",
            Self::Gather { .. } => "gather",
            Self::Scale { .. } => "scale",
            Self::Concat { .. } => "concat",
            Self::Slice { .. } => "slice",
            Self::Pad { .. } => "pad",
            Self::Reshape { .. } => "reshape",
            Self::Cast { .. } => "cast",
            Self::Reduce { mean: false, .. } => "reduce_sum",
            Self::Reduce { mean: true, .. } => "reduce_mean",
            Self::Expand { .. } => "expand",
            Self::Activate { activation } => activation_name(*activation),
            Self::Softmax => "softmax",
            Self::MaskedSoftmax => "masked_softmax",
            Self::Prelu => "prelu",
            Self::LayerNorm { .. } => "layer_norm",
            Self::Normalize { .. } => "normalize",
            Self::Affine => "affine",
            Self::StopGradient => "stop_gradient",
            Self::BatchHash => "batch_hash",
            Self::Dropout { .. } => "dropout",
            Self::SampleNegatives { .. } => "sample_negatives",
            Self::Moments => "moments",
            Self::BatchNorm { .. } => "batch_norm",
            Self::DataSummary { .. } => "data_summary",
            Self::Running { .. } => "running",
            Self::Loss { loss } => loss_name(*loss),
            Self::Standardize { undo: false, .. } => "standardize",
            Self::Standardize { undo: true, .. } => "unstandardize",
            Self::One => "one",
            Self::ActivateGrad { .. } => "activation_grad",
            Self::SoftmaxGrad => "softmax_grad",
            Self::LossGrad { .. } => "loss_grad",
            Self::EmbeddingGrad { .. } => "embedding_grad",
            Self::SequenceGrad { .. } => "sequence_grad",
            Self::Grad { .. } => "grad",
            Self::NoGrad => "no_grad",
            Self::Norm => "norm",
            Self::ClipByNorm { .. } => "clip_by_norm",
            Self::ClipByValue { .. } => "clip_by_value",
            Self::LearningRate { .. } => "learning_rate",
            Self::HeterSend { .. } => "heter_send",
            Self::HeterRecv { .. } => "heter_recv",
            Self::Init { .. } => "init",
            Self::InitState { .. } => "init_state",
            Self::FakeInit => "fake_init",
            Self::Update { rule } => rule.name(),
            Self::Recv { .. } => "recv",
            Self::PullSparse { .. } => "pull_sparse",
            Self::PushSparse => "push_sparse",
            Self::Send { .. } => "send",
            Self::SendBarrier => "send_barrier",
            Self::SendDelta { .. } => "send_delta",
            Self::ListenAndServ { .. } => "listen_and_serv",
            Self::MergeLanes => "merge_lanes",
            Self::AddDelta { .. } => "add_delta",
        }
    }

    pub(super) fn settings(&self) -> String {
        match self {
            Self::Embedding { slots } => {
                join(slots.chunk_by(Slot::eq).map(|run| format!("{} x {}", run.len(), run[0])))
            }
            Self::Fc { activation } | Self::ActivateGrad { activation } => {
                activation_name(*activation).into()
            }
            Self::Sequence { places } | Self::SequenceMask { places } => {
                let padding = places.padding_id.map(|id| format!(" without id {id}"));
                format!("{} places{}", places.max_len, padding.unwrap_or_default())
            }
            &(Self::Matmul { transpose_a, transpose_b }
            | Self::BatchMatmul { transpose_a, transpose_b }) => {
                let sides =
                    [transpose_a.then_some("transpose a"), transpose_b.then_some("transpose b")];
                join(sides.into_iter().flatten())
            }
            Self::Unary { function: Unary::Pow { exponent } } => format!("exponent {exponent}"),
            Self::Unary { function: Unary::Clip { min, max } } => format!("from {min} to {max}"),
            Self::Constant { value } | Self::L1Decay { factor: value } => value.to_string(),
            Self::Values { values } => Distribution::Values(values.clone()).to_string(),
            Self::Transpose { first, second } => format!("axes {first} and {second}"),
            Self::Gather { axis, indices } => format!("axis {axis}, {indices:?}"),
            Self::LayerNorm { epsilon }
            | Self::Normalize { epsilon }
            | Self::BatchNorm { epsilon }
            | Self::DataSummary { epsilon } => format!("epsilon {epsilon}"),
            Self::Dropout { rate, stream } => format!("rate {rate}, stream {stream:016x}"),
            Self::SampleNegatives { stream, .. } | Self::Uniform { stream, .. } => {
                format!("stream {stream:016x}")
            }
            Self::Grad { of, input } => format!("of {} for input {input}", of.name()),
            Self::Scale { scale, bias } => format!("scale {scale}, bias {bias}"),
            Self::Standardize { target, .. } => format!("as {target}"),
            Self::Concat { axis } | Self::Take { axis } | Self::TakeGrad { axis } => {
                format!("axis {axis}")
            }
            Self::Slice { axis, range } => format!("axis {axis}, {}..{}", range.start, range.end),
            Self::Pad { axis, start, .. } => format!("axis {axis}, at {start}"),
            Self::Reduce { axes, .. } | Self::Expand { axes, mean: false, .. } => {
                format!("axes {axes:?}")
            }
            Self::Expand { axes, .. } => format!("axes {axes:?}, mean"),
            Self::LossGrad { loss } => loss_name(*loss).into(),
            Self::ClipByNorm { limit } | Self::ClipByValue { limit } => format!("limit {limit}"),
            Self::LearningRate { is_sparse, schedule } => {
                format!("{}: {schedule}", if *is_sparse { "sparse" } else { "dense" })
            }
            Self::HeterSend { stage: 0 } | Self::HeterRecv { stage: 0 } => "trainer".into(),
            Self::HeterSend { stage } | Self::HeterRecv { stage } => format!("stage {stage}"),
            Self::Init { distribution, seed } => format!("{distribution}, seed {seed}"),
            Self::Update { rule } | Self::Running { rule } => rule_settings(*rule),
            Self::Recv { slices } => format!("{} slices", slices.len()),
            Self::Send { max_staleness } => format!("max_staleness {max_staleness}"),
            Self::SendDelta { k_steps, max_staleness } => {
                format!("k_steps {k_steps}, max_staleness {max_staleness}")
            }
            Self::ListenAndServ { server, servers, trainers, mode, threads, blocks } => {
                let threads = if *threads == 0 { "all".into() } else { threads.to_string() };
                format!(
                    "server {server} of {servers}, trainers {trainers}, {}, threads {threads}, blocks {blocks:?}",
                    mode.name()
                )
            }
            _ => String::new(),
        }
    }
}

fn activation_name(activation: Activation) -> &'static str {
    match activation {
        Activation::Identity => "identity",
        Activation::Relu => "relu",
        Activation::Sigmoid => "sigmoid",
        Activation::Tanh => "tanh",
    }
}

fn loss_name(loss: Loss) -> &'static str {
    match loss {
        Loss::Log => "log_loss",
        Loss::Logit => "logit_loss",
        Loss::SoftmaxCrossEntropy => "softmax_cross_entropy",
        Loss::SquaredError => "squared_error",
    }
}

fn rule_settings(rule: Rule) -> String {
    join(rule.settings().into_iter().map(|(name, value)| format!("{name} {value}")))
}
