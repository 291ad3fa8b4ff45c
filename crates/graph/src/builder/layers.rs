//! Lookups, matrix products, activations and losses. Axis 0 of a batched variable is the batch.

use super::math::broadcast;
use super::{Builder, Built, Lookup, Table, Var};
use crate::{Activation, GraphError, Initializer, Loss, OpKind, Places, Pooling, Shape};

impl Builder {
    /// Looks each slot up in `table` and pools it, giving `[batch, slots * dim]`.
    pub fn embedding(
        &mut self,
        table: Table,
        slots: impl IntoIterator<Item = impl Into<Lookup>>,
    ) -> Built {
        let lookups: Vec<Lookup> = slots.into_iter().map(Into::into).collect();
        let inputs: Vec<Var> =
            [table.0].into_iter().chain(lookups.iter().map(|lookup| lookup.ids)).collect();
        self.emit(
            OpKind::Embedding { slots: lookups.iter().map(|lookup| lookup.slot).collect() },
            &inputs,
        )
    }

    /// Looks a slot up in order, with no pooling. Gives its rows, `[batch, max_len, dim]`, and a
    /// mask, `[batch, max_len]`. Both are zero at the padding id and beyond an example's last id.
    ///
    /// An example with more than `max_len` ids loses the padding at its end, and then its earliest.
    pub fn sequence(
        &mut self,
        table: Table,
        slot: impl Into<Lookup>,
        max_len: usize,
    ) -> Result<(Var, Var), GraphError> {
        let Lookup { ids, slot } = slot.into();
        if slot.pooling != Pooling::Sum {
            let problem = "is looked up as a sequence, which is not pooled; leave `pooling` out";
            return Err(GraphError::variable(self.name(ids)?, problem));
        }
        let (places, inputs) = (Places { max_len, padding_id: slot.padding_id }, [table.0, ids]);
        let rows = self.emit(OpKind::Sequence { places }, &inputs)?;
        Ok((rows, self.emit(OpKind::SequenceMask { places }, &inputs)?))
    }

    /// `activation(x W + b)` over the last axis, with new parameters `NAME.w` (uniform in
    /// ±√(6 / (inputs + size))) and `NAME.b` (zero).
    pub fn fc(&mut self, name: &str, x: Var, size: usize, activation: Activation) -> Built {
        let inputs = self.def(x)?.shape.last().unwrap_or(1);
        let (weight, bias) = self.fc_weights(name, inputs, size)?;
        self.linear(x, weight, bias, activation)
    }

    /// `activation(x weight + bias)` with parameters of your own.
    pub fn linear(&mut self, x: Var, weight: Var, bias: Var, activation: Activation) -> Built {
        self.emit(OpKind::Fc { activation }, &[x, weight, bias])
    }

    /// The product of `a`, over its last axis, with the matrix `b`. If `b` has more axes, both hold
    /// matrices, whose leading axes broadcast: `[batch, m, k]` and `[batch, k, n]` give `[batch, m, n]`.
    pub fn matmul(&mut self, a: Var, b: Var) -> Built {
        if self.def(b)?.shape.rank() <= 2 {
            return self.emit(OpKind::Matmul { transpose_a: false, transpose_b: false }, &[a, b]);
        }
        let ((a, transpose_a), (b, transpose_b)) = (self.untransposed(a)?, self.untransposed(b)?);
        let (mut sides, shapes) =
            ([a, b], [self.def(a)?.shape.clone(), self.def(b)?.shape.clone()]);
        let matrix = |shape: &Shape| shape.rank().saturating_sub(2);
        let [of_a, of_b] = shapes.each_ref().map(|it| Shape::from_axes(&it.axes()[..matrix(it)]));
        if let Some(leading) = broadcast(&of_a, &of_b) {
            for (side, shape) in sides.iter_mut().zip(shapes) {
                let whole = shape.splice(0..matrix(&shape), leading.axes());
                *side = self.broadcast_to(*side, whole.axes())?;
            }
        }
        self.emit(OpKind::BatchMatmul { transpose_a, transpose_b }, &sides)
    }

    /// `max(x, 0)`
    pub fn relu(&mut self, x: Var) -> Built {
        self.emit(OpKind::Activate { activation: Activation::Relu }, &[x])
    }

    /// `x` where it is above 0, else `slope * x`. The new parameter `NAME.slope` (0.25) has one
    /// value for each entry of the last axis.
    pub fn prelu(&mut self, name: &str, x: Var) -> Built {
        let slope = self.vector_for(x, &format!("{name}.slope"), 0.25)?;
        self.emit(OpKind::Prelu, &[x, slope])
    }

    /// `1 / (1 + exp(-x))`
    pub fn sigmoid(&mut self, x: Var) -> Built {
        self.emit(OpKind::Activate { activation: Activation::Sigmoid }, &[x])
    }

    /// `tanh(x)`
    pub fn tanh(&mut self, x: Var) -> Built {
        self.emit(OpKind::Activate { activation: Activation::Tanh }, &[x])
    }

    /// Softmax over the last axis.
    pub fn softmax(&mut self, x: Var) -> Built {
        self.emit(OpKind::Softmax, &[x])
    }

    /// Softmax over the entries of the last axis where `mask`, which broadcasts, is not 0. The
    /// others give 0, also if there is no other kind.
    pub fn masked_softmax(&mut self, x: Var, mask: Var) -> Built {
        self.emit_broadcast(OpKind::MaskedSoftmax, [x, mask])
    }

    /// Paddle's `-y ln(p + 1e-4) - (1 - y) ln(1 - p + 1e-4)` for each value.
    pub fn log_loss(&mut self, probability: Var, label: Var) -> Built {
        self.emit(OpKind::Loss { loss: Loss::Log }, &[probability, label])
    }

    /// The log loss of `sigmoid(logit)` for each value, which stays finite for any logit.
    pub fn logit_loss(&mut self, logit: Var, label: Var) -> Built {
        self.emit(OpKind::Loss { loss: Loss::Logit }, &[logit, label])
    }

    /// `-ln softmax(logits)[class]`, where `class` counts from 0 along the last axis.
    pub fn softmax_cross_entropy(&mut self, logits: Var, class: Var) -> Built {
        self.emit(OpKind::Loss { loss: Loss::SoftmaxCrossEntropy }, &[logits, class])
    }

    /// `(prediction - target)²` for each value.
    pub fn squared_error(&mut self, prediction: Var, target: Var) -> Built {
        self.emit(OpKind::Loss { loss: Loss::SquaredError }, &[prediction, target])
    }

    pub(super) fn fc_weights(
        &mut self,
        name: &str,
        inputs: usize,
        size: usize,
    ) -> Result<(Var, Var), GraphError> {
        let limit = (6.0 / (inputs as f32 + size as f32)).sqrt();
        let weight =
            self.parameter(&format!("{name}.w"), &[inputs, size], Initializer::uniform(limit))?;
        Ok((weight, self.parameter(&format!("{name}.b"), &[size], Initializer::constant(0.0))?))
    }

    /// A new parameter with one `value` for each entry of the last axis of `x`.
    pub(super) fn vector_for(&mut self, x: Var, name: &str, value: f32) -> Built {
        let len = self.def(x)?.shape.last().unwrap_or(1);
        self.parameter(name, &[len], Initializer::constant(value))
    }

    /// What `x` was before its last two axes were swapped, if they were: the product's kernel
    /// reads either form.
    fn untransposed(&mut self, x: Var) -> Result<(Var, bool), GraphError> {
        let (name, rank) = (self.name(x)?, self.def(x)?.shape.rank());
        let swap = OpKind::Transpose { first: rank.wrapping_sub(2), second: rank.wrapping_sub(1) };
        match self.main().ops().iter().find(|op| op.outputs == [name] && op.kind == swap) {
            Some(op) => Ok((self.handle(op.inputs[0].clone()), true)),
            None => Ok((x, false)),
        }
    }
}
