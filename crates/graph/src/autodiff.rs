//! Reverse-mode differentiation. Gradients are ordinary ops appended to the program.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use crate::program::grad_name;
use crate::{Activation, Binary, DType, Dim, GraphError, Loss, Op, OpKind, Place, Program};

/// Appends the ops that compute the gradient of `loss` for each of `trainable`, and gives their names.
pub(crate) fn append_backward(
    program: &mut Program,
    loss: &str,
    trainable: &[String],
) -> Result<Vec<String>, GraphError> {
    let forward = program.ops().to_vec();
    let mut varying: BTreeSet<String> = trainable.iter().cloned().collect();
    for op in &forward {
        if varying_inputs(op, &varying).next().is_some()
            && program.var(&op.outputs[0])?.dtype == DType::F32
        {
            varying.insert(op.outputs[0].clone());
        }
    }

    let mut tape = Tape {
        program,
        varying,
        gradients: BTreeMap::new(),
        parts: BTreeMap::new(),
        place: Place::Bound,
    };
    for op in forward.iter().rev() {
        tape.place = op.place;
        if op.outputs[0] == loss {
            let one = tape.emit(OpKind::One, &[])?;
            tape.gradients.insert(loss.to_owned(), one);
        }
        if let Some(gradient) = tape.gradient(&op.outputs[0])? {
            tape.differentiate(op, &gradient)?;
        }
    }
    let untrained = |name| {
        GraphError::variable(name, "feeds an output but not the loss, so it would never be trained")
    };
    trainable.iter().map(|name| tape.gradient(name)?.ok_or_else(|| untrained(name))).collect()
}

/// The inputs of `op` that change with a parameter and take a gradient from it.
fn varying_inputs(op: &Op, varying: &BTreeSet<String>) -> impl Iterator<Item = usize> {
    let differentiable = match op.kind {
        OpKind::StopGradient
        | OpKind::SequenceMask { .. }
        | OpKind::Binary { function: Binary::Greater | Binary::Equal }
        | OpKind::TopK { .. }
        | OpKind::Nonzero { .. }
        | OpKind::Moments
        | OpKind::DataSummary { .. } => 0..0,
        OpKind::MaskedSoftmax | OpKind::Take { .. } => 0..1,
        OpKind::Where => 1..3,
        _ => 0..op.inputs.len(),
    };
    differentiable.filter(|&at| varying.contains(&op.inputs[at]))
}

/// Gives each variable's gradient the name that later passes look for.
pub(crate) fn name_gradients(
    program: &mut Program,
    names: &[String],
    gradients: &[String],
) -> Result<(), GraphError> {
    for (at, (name, gradient)) in names.iter().zip(gradients).enumerate() {
        let wanted = grad_name(name);
        if gradients[at + 1..].contains(gradient) {
            program.emit(OpKind::Scale { scale: 1.0, bias: 0.0 }, &[gradient], wanted)?;
            continue;
        }
        let def = program.var(gradient)?.clone();
        program.vars.remove(gradient);
        let uses =
            program.ops_mut().iter_mut().flat_map(|op| op.inputs.iter_mut().chain(&mut op.outputs));
        uses.filter(|used| *used == gradient).for_each(|used| used.clone_from(&wanted));
        program.declare(&wanted, def)?;
    }
    Ok(())
}

struct Tape<'a> {
    program: &'a mut Program,
    /// Variables that change with a parameter; no other gets a gradient.
    varying: BTreeSet<String>,
    gradients: BTreeMap<String, String>,
    /// By variable, the ops that read a part of it, each with its result's gradient. One op joins
    /// these, where each would otherwise fill a tensor of the variable's size.
    parts: BTreeMap<String, Vec<(Op, String)>>,
    place: Place,
}

type Emitted = Result<String, GraphError>;

impl Tape<'_> {
    fn differentiate(&mut self, op: &Op, gradient: &str) -> Result<(), GraphError> {
        let wanted: Vec<usize> = varying_inputs(op, &self.varying).collect();
        let gradient = match op.kind {
            OpKind::Fc { activation } | OpKind::Activate { activation }
                if activation != Activation::Identity && !wanted.is_empty() =>
            {
                self.emit(OpKind::ActivateGrad { activation }, &[&op.outputs[0], gradient])?
            }
            _ => gradient.to_owned(),
        };
        for at in wanted {
            if matches!(op.kind, OpKind::Slice { .. } | OpKind::Take { .. }) {
                let parts = self.parts.entry(op.inputs[at].clone()).or_default();
                parts.push((op.clone(), gradient.clone()));
            } else {
                let part = self.input_gradient(op, at, &gradient)?;
                self.accumulate(&op.inputs[at], part)?;
            }
        }
        Ok(())
    }

    fn accumulate(&mut self, name: &str, mut part: String) -> Result<(), GraphError> {
        if let Some(earlier) = self.gradients.remove(name) {
            part = self.binary(Binary::Add, &earlier, &part)?;
        }
        self.gradients.insert(name.to_owned(), part);
        Ok(())
    }

    /// The whole gradient of a variable whose readers have all been differentiated.
    fn gradient(&mut self, name: &str) -> Result<Option<String>, GraphError> {
        let (parts, place) = (self.parts.remove(name).unwrap_or_default(), self.place);
        let kind_of = |(op, _): &(Op, String)| match op.kind {
            OpKind::Take { axis } => (axis, true, op.place),
            OpKind::Slice { axis, .. } => (axis, false, op.place),
            _ => unreachable!("`differentiate` keeps no other op"),
        };
        let mut waiting = Vec::from_iter(&parts);
        while let Some((axis, is_take, place)) = waiting.first().map(|part| kind_of(part)) {
            let is_alike = |part: &mut &(Op, String)| match (kind_of(part), place) {
                ((own, takes, Place::Layer(_)), Place::Layer(_)) => (own, takes) == (axis, is_take),
                (own, _) => own == (axis, is_take, place),
            };
            let alike = Vec::from_iter(waiting.extract_if(.., is_alike));
            self.place = alike[alike.len() - 1].0.place;
            if is_take {
                let pairs = alike.iter().flat_map(|(op, dy)| [op.inputs[1].as_str(), dy]);
                let inputs = Vec::from_iter([name].into_iter().chain(pairs));
                let part = self.emit(OpKind::TakeGrad { axis }, &inputs)?;
                self.accumulate(name, part)?;
            } else {
                self.join_slices(name, axis, alike)?;
            }
        }
        self.place = place;
        Ok(self.gradients.get(name).cloned())
    }

    /// Adds the gradients of slices along one axis, joining those that lie end to end.
    fn join_slices(
        &mut self,
        name: &str,
        axis: usize,
        slices: Vec<&(Op, String)>,
    ) -> Result<(), GraphError> {
        let len = self.program.var(name)?.shape.axes()[axis];
        let mut runs: Vec<(Range<Dim>, VecDeque<&str>)> = Vec::new();
        for (op, dy) in slices {
            let OpKind::Slice { range, .. } = &op.kind else { continue };
            let is_fixed = range.start.fixed().and(range.end.fixed()).is_some();
            match runs.last_mut().filter(|_| is_fixed) {
                Some((run, parts)) if run.start == range.end && run.end.fixed().is_some() => {
                    run.start = range.start;
                    parts.push_front(dy);
                }
                Some((run, parts)) if run.end == range.start && run.start.fixed().is_some() => {
                    run.end = range.end;
                    parts.push_back(dy);
                }
                _ => runs.push((range.clone(), [dy.as_str()].into())),
            }
        }
        for (Range { start, end }, mut parts) in runs {
            let mut part = match parts.make_contiguous() {
                [only] => (*only).to_owned(),
                parts => self.emit(OpKind::Concat { axis }, parts)?,
            };
            if (start, end) != (0.into(), len) {
                part = self.emit(OpKind::Pad { axis, start, len }, &[&part])?;
            }
            self.accumulate(name, part)?;
        }
        Ok(())
    }

    /// The gradient of input `at`, given that of the op's result before any activation.
    fn input_gradient(&mut self, op: &Op, at: usize, dy: &str) -> Emitted {
        let x: Vec<&str> = op.inputs.iter().map(String::as_str).collect();
        let y = op.outputs[0].as_str();
        let shape = self.program.var(x[at])?.shape.clone();
        match (&op.kind, at) {
            (OpKind::Embedding { slots }, 0) => {
                self.emit(OpKind::EmbeddingGrad { slots: slots.clone() }, &[&x[..], &[dy]].concat())
            }
            (&OpKind::Sequence { places }, 0) => {
                self.emit(OpKind::SequenceGrad { places }, &[x[0], x[1], dy])
            }
            (&OpKind::BatchMatmul { transpose_a, transpose_b }, _) => {
                let (inputs, transpose_a, transpose_b) = match at {
                    0 if transpose_a => ([x[1], dy], transpose_b, true),
                    0 => ([dy, x[1]], false, !transpose_b),
                    _ if transpose_b => ([dy, x[0]], true, transpose_a),
                    _ => ([x[0], dy], !transpose_a, false),
                };
                self.emit(OpKind::BatchMatmul { transpose_a, transpose_b }, &inputs)
            }
            (OpKind::Fc { .. } | OpKind::Matmul { .. }, 0) => {
                self.emit(OpKind::Matmul { transpose_a: false, transpose_b: true }, &[dy, x[1]])
            }
            (OpKind::Fc { .. } | OpKind::Matmul { .. }, 1) => {
                self.emit(OpKind::Matmul { transpose_a: true, transpose_b: false }, &[x[0], dy])
            }
            (OpKind::Fc { .. } | OpKind::Affine, 2) => {
                let axes = 0..self.program.var(y)?.shape.rank() - 1;
                self.emit(OpKind::Reduce { axes, mean: false }, &[dy])
            }
            (OpKind::Binary { function: Binary::Add }, _)
            | (OpKind::Binary { function: Binary::Sub }, 0)
            | (OpKind::Activate { .. } | OpKind::Cast { .. }, _) => Ok(dy.to_owned()),
            (OpKind::Binary { function: Binary::Sub }, _) => self.scale(dy, -1.0),
            (OpKind::Binary { function: Binary::Mul }, _) => {
                self.binary(Binary::Mul, dy, x[1 - at])
            }
            (OpKind::Binary { function: Binary::Div }, 0) => self.binary(Binary::Div, dy, x[1]),
            (OpKind::Binary { function: Binary::Div }, _) => {
                let quotient = self.binary(Binary::Div, y, x[1])?;
                let product = self.binary(Binary::Mul, dy, &quotient)?;
                self.scale(&product, -1.0)
            }
            (OpKind::Scale { scale, .. }, _) => self.scale(dy, *scale),
            (&OpKind::Concat { axis }, _) => {
                let len = |name: &&str| self.program.vars[*name].shape.axes()[axis];
                let [start, end] = [at, at + 1].map(|parts| {
                    let total = x[..parts].iter().map(len).try_fold(Dim::from(0), Dim::plus);
                    total.expect("the op's own rule has added them")
                });
                self.emit(OpKind::Slice { axis, range: start..end }, &[dy])
            }
            (&OpKind::Pad { axis, start, .. }, _)
                if let Some(end) = start.plus(shape.axes()[axis]) =>
            {
                self.emit(OpKind::Slice { axis, range: start..end }, &[dy])
            }
            (OpKind::Reshape { .. }, _) => self.emit(OpKind::Reshape { shape }, &[dy]),
            (OpKind::Reduce { axes, mean }, _) => {
                self.emit(OpKind::Expand { axes: axes.clone(), mean: *mean, shape }, &[dy])
            }
            (OpKind::Expand { axes, mean, .. }, _) => {
                self.emit(OpKind::Reduce { axes: axes.clone(), mean: *mean }, &[dy])
            }
            // These two are their own adjoints.
            (OpKind::Transpose { .. } | OpKind::Dropout { .. }, 0) => {
                self.emit(op.kind.clone(), &[&[dy], &x[1..]].concat())
            }
            (
                OpKind::Unary { .. }
                | OpKind::Where
                | OpKind::Gather { .. }
                | OpKind::Prelu
                | OpKind::Affine
                | OpKind::LayerNorm { .. },
                _,
            )
            | (
                OpKind::Normalize { .. }
                | OpKind::BatchNorm { .. }
                | OpKind::SampleNegatives { .. },
                0,
            ) => {
                let kind = OpKind::Grad { of: Box::new(op.kind.clone()), input: at };
                self.emit(kind, &[&x[..], &[y, dy]].concat())
            }
            (OpKind::Softmax | OpKind::MaskedSoftmax, _) => {
                self.emit(OpKind::SoftmaxGrad, &[y, dy])
            }
            (&OpKind::Loss { loss }, 0) => self.emit(OpKind::LossGrad { loss }, &[x[0], x[1], dy]),
            (&OpKind::Loss { loss: loss @ Loss::SquaredError }, _) => {
                let of_prediction = self.emit(OpKind::LossGrad { loss }, &[x[0], x[1], dy])?;
                self.scale(&of_prediction, -1.0)
            }
            (kind, _) => {
                let problem = format!(
                    "depends on a parameter, but `{}` has no gradient for that input",
                    kind.name()
                );
                Err(GraphError::variable(x[at], problem))
            }
        }
    }

    fn binary(&mut self, function: Binary, a: &str, b: &str) -> Emitted {
        self.emit(OpKind::Binary { function }, &[a, b])
    }

    fn scale(&mut self, x: &str, scale: f32) -> Emitted {
        self.emit(OpKind::Scale { scale, bias: 0.0 }, &[x])
    }

    fn emit(&mut self, kind: OpKind, inputs: &[&str]) -> Emitted {
        let output = self.program.emit_backward(kind, inputs)?;
        self.program.ops_mut().last_mut().into_iter().for_each(|op| op.place = self.place);
        Ok(output)
    }
}
