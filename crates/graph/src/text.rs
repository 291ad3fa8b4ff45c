//! The one text form of the IR, used by `explain`, by errors and to compare programs.

use std::fmt::{self, Display, Formatter};

use crate::{
    Activation, Binary, DType, Distribution, Loss, Mode, Op, OpKind, Program, Programs, Rule,
    Shape, Slot, VarKind,
};

impl Display for Programs {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "start-up program\n{}main program\n{}", self.startup, self.main)
    }
}

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, def) in &self.vars {
            let kind = match def.kind {
                VarKind::Tensor | VarKind::Rows { .. } | VarKind::Received => continue,
                VarKind::Parameter => "parameter",
                VarKind::Table => "table",
                VarKind::State => "state",
                VarKind::Slice { .. } => "slice",
                VarKind::HashTable { .. } => "hash_table",
            };
            writeln!(f, "  {kind} {name}: {}{}", def.dtype, def.shape)?;
            self.policies.get(name).iter().try_for_each(|policy| writeln!(f, "    {policy}"))?;
        }
        for (index, block) in self.blocks.iter().enumerate() {
            writeln!(f, "  block {index}")?;
            block.ops.iter().try_for_each(|op| writeln!(f, "    {}", self.describe(op)))?;
        }
        for output in &self.outputs {
            let label =
                output.label.as_ref().map(|label| format!(", against {label}")).unwrap_or_default();
            writeln!(f, "  output {}: {}{label}", output.name, output.var)?;
        }
        self.loss.iter().try_for_each(|loss| writeln!(f, "  loss: {loss}"))?;
        self.weight.iter().try_for_each(|weight| writeln!(f, "  scores weighed by: {weight}"))?;
        self.group.iter().try_for_each(|group| writeln!(f, "  scores grouped by: {group}"))?;
        self.click.iter().try_for_each(|click| writeln!(f, "  click counter: {click}"))
    }
}

impl Program {
    /// One op as a line: `results = name(inputs) {settings}`.
    pub fn describe(&self, op: &Op) -> String {
        let results = op.outputs.iter().map(|name| match self.vars.get(name) {
            Some(def) if def.kind == VarKind::Tensor => {
                format!("{name}: {}{}", def.dtype, def.shape)
            }
            _ => name.clone(),
        });
        let results =
            if op.outputs.is_empty() { String::new() } else { format!("{} = ", join(results)) };
        let settings = op.kind.settings();
        let settings = if settings.is_empty() { settings } else { format!(" {{{settings}}}") };
        format!("{results}{}({}){settings}", op.kind.name(), join(&op.inputs))
    }
}

impl OpKind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Data => "data",
            Self::Embedding { .. } => "embedding",
            Self::Fc { .. } => "fc",
            Self::Matmul { .. } => "matmul",
            Self::Binary { function: Binary::Add } => "add",
            Self::Binary { function: Binary::Sub } => "sub",
            Self::Binary { function: Binary::Mul } => "mul",
            Self::Binary { function: Binary::Div } => "div",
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
            Self::Loss { loss } => loss_name(*loss),
            Self::Standardize { undo: false, .. } => "standardize",
            Self::Standardize { undo: true, .. } => "unstandardize",
            Self::One => "one",
            Self::ActivateGrad { .. } => "activation_grad",
            Self::SoftmaxGrad => "softmax_grad",
            Self::LossGrad { .. } => "loss_grad",
            Self::EmbeddingGrad { .. } => "embedding_grad",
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

    fn settings(&self) -> String {
        match self {
            Self::Embedding { slots } => {
                join(slots.chunk_by(Slot::eq).map(|run| format!("{} x {}", run.len(), run[0])))
            }
            Self::Fc { activation } | Self::ActivateGrad { activation } => {
                activation_name(*activation).into()
            }
            Self::Matmul { transpose_a: true, .. } => "transpose a".into(),
            Self::Matmul { transpose_b: true, .. } => "transpose b".into(),
            Self::Scale { scale, bias } => format!("scale {scale}, bias {bias}"),
            Self::Standardize { target, .. } => format!("as {target}"),
            Self::Concat { axis } => format!("axis {axis}"),
            Self::Slice { axis, range } => format!("axis {axis}, {range:?}"),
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
            Self::Update { rule } => rule_settings(*rule),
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

fn join(items: impl IntoIterator<Item = impl Display>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

impl Display for Mode {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "mode {}", self.name())?;
        match self {
            Self::Sync | Self::HalfAsync => Ok(()),
            Self::Async { max_staleness } => write!(f, ", max_staleness {max_staleness}"),
            Self::Geo { k_steps, max_staleness } => {
                write!(f, ", k_steps {k_steps}, max_staleness {max_staleness}")
            }
        }
    }
}

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let axes =
            self.axes().iter().map(|axis| axis.map_or("batch".into(), |len| len.to_string()));
        write!(f, "[{}]", join(axes))
    }
}

impl Display for DType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Int => "int",
            Self::Ids => "ids",
        })
    }
}

impl Display for Slot {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(if self.pooling == crate::Pooling::Sum { "sum" } else { "mean" })?;
        self.padding_id.iter().try_for_each(|id| write!(f, " without id {id}"))
    }
}

impl Display for Distribution {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(value) => write!(f, "constant {value}"),
            Self::Uniform(limit) => write!(f, "uniform within {limit}"),
            Self::Values(values) => {
                let bytes: Vec<u8> = values.iter().flat_map(|value| value.to_le_bytes()).collect();
                write!(
                    f,
                    "{} values with hash {:016x}",
                    values.len(),
                    xxhash_rust::xxh3::xxh3_64(&bytes)
                )
            }
        }
    }
}
