//! The builder's computing ops. Axis 0 of a batched variable is the batch.

use std::ops::Range;

use super::{Builder, Lookup, Table, Var};
use crate::{Activation, Binary, DType, GraphError, Initializer, Loss, OpKind, Shape};

type Built = Result<Var, GraphError>;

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

    /// `activation(x W + b)` over the last axis, with new parameters `NAME.w` (uniform in
    /// ±√(6 / (inputs + size))) and `NAME.b` (zero).
    pub fn fc(&mut self, name: &str, x: Var, size: usize, activation: Activation) -> Built {
        let inputs = self.def(x)?.shape.last().unwrap_or(1);
        let limit = (6.0 / (inputs as f32 + size as f32)).sqrt();
        let weight =
            self.parameter(&format!("{name}.w"), &[inputs, size], Initializer::uniform(limit))?;
        let bias = self.parameter(&format!("{name}.b"), &[size], Initializer::constant(0.0))?;
        self.linear(x, weight, bias, activation)
    }

    /// `activation(x weight + bias)` with parameters of your own.
    pub fn linear(&mut self, x: Var, weight: Var, bias: Var, activation: Activation) -> Built {
        self.emit(OpKind::Fc { activation }, &[x, weight, bias])
    }

    /// The product of `a`, over its last axis, with the matrix `b`.
    pub fn matmul(&mut self, a: Var, b: Var) -> Built {
        self.emit(OpKind::Matmul { transpose_a: false, transpose_b: false }, &[a, b])
    }

    /// `a + b`. Like `sub`, `mul` and `div`, it broadcasts as NumPy does.
    pub fn add(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Add, a, b)
    }

    /// `a - b`
    pub fn sub(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Sub, a, b)
    }

    /// `a * b`
    pub fn mul(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Mul, a, b)
    }

    /// `a / b`
    pub fn div(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Div, a, b)
    }

    /// `x * scale + bias`
    pub fn scale(&mut self, x: Var, scale: f32, bias: f32) -> Built {
        if !(scale.is_finite() && bias.is_finite()) {
            return Err(GraphError::variable(
                self.name(x)?,
                "is scaled or shifted by a number that is not finite",
            ));
        }
        self.emit(OpKind::Scale { scale, bias }, &[x])
    }

    /// Joins `parts` along `axis`.
    pub fn concat(&mut self, parts: &[Var], axis: usize) -> Built {
        match parts {
            [only] if axis < self.def(*only)?.shape.rank() => Ok(*only),
            _ => self.emit(OpKind::Concat { axis }, parts),
        }
    }

    /// The part of `x` at `range` along `axis`.
    pub fn slice(&mut self, x: Var, axis: usize, range: Range<usize>) -> Built {
        self.emit(OpKind::Slice { axis, range }, &[x])
    }

    /// The same values with other axes. `dims` leaves out the batch, which stays as it is.
    pub fn reshape(&mut self, x: Var, dims: &[usize]) -> Built {
        let shape =
            if self.def(x)?.shape.is_batched() { Shape::batched(dims) } else { Shape::fixed(dims) };
        self.emit(OpKind::Reshape { shape }, &[x])
    }

    /// Converts between floats and whole numbers, rounding towards zero.
    pub fn cast(&mut self, x: Var, dtype: DType) -> Built {
        self.emit(OpKind::Cast { dtype }, &[x])
    }

    /// Sums over `axis` and drops it.
    pub fn reduce_sum(&mut self, x: Var, axis: usize) -> Built {
        self.emit(OpKind::Reduce { axes: axis..axis.saturating_add(1), mean: false }, &[x])
    }

    /// Averages over `axis` and drops it.
    pub fn reduce_mean(&mut self, x: Var, axis: usize) -> Built {
        self.emit(OpKind::Reduce { axes: axis..axis.saturating_add(1), mean: true }, &[x])
    }

    /// The sum of all values in the batch.
    pub fn sum(&mut self, x: Var) -> Built {
        self.emit(OpKind::Reduce { axes: 0..self.def(x)?.shape.rank(), mean: false }, &[x])
    }

    /// The mean of all values in the batch.
    pub fn mean(&mut self, x: Var) -> Built {
        self.emit(OpKind::Reduce { axes: 0..self.def(x)?.shape.rank(), mean: true }, &[x])
    }

    /// `max(x, 0)`
    pub fn relu(&mut self, x: Var) -> Built {
        self.emit(OpKind::Activate { activation: Activation::Relu }, &[x])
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

    fn binary(&mut self, function: Binary, a: Var, b: Var) -> Built {
        let (mut a, mut b) = (a, b);
        // Shapes that do not broadcast go to the op as they are, and its error shows both.
        if let Some(shape) = broadcast(&self.def(a)?.shape, &self.def(b)?.shape) {
            (a, b) = (self.expand(a, &shape)?, self.expand(b, &shape)?);
        }
        self.emit(OpKind::Binary { function }, &[a, b])
    }

    /// Repeats `x` to `target` by explicit ops, so that no kernel needs to know of broadcasting.
    fn expand(&mut self, mut x: Var, target: &Shape) -> Built {
        let own = self.def(x)?.shape.clone();
        if own == *target {
            return Ok(x);
        }
        let missing = target.rank() - own.rank();
        let is_new =
            |axis: usize| axis < missing || own.axes()[axis - missing] != target.axes()[axis];
        let kept = (0..target.rank()).filter(|&axis| !is_new(axis)).map(|axis| target.axes()[axis]);
        let mut shape = Shape::from_axes(kept.collect());
        if shape != own {
            x = self.emit(OpKind::Reshape { shape: shape.clone() }, &[x])?;
        }
        for axis in (0..target.rank()).filter(|&axis| is_new(axis)) {
            shape = shape.splice(axis..axis, &[target.axes()[axis]]);
            x = self.emit(
                OpKind::Expand { axes: axis..axis + 1, mean: false, shape: shape.clone() },
                &[x],
            )?;
        }
        Ok(x)
    }
}

fn broadcast(a: &Shape, b: &Shape) -> Option<Shape> {
    let rank = a.rank().max(b.rank());
    let padded =
        |shape: &Shape| [vec![Some(1); rank - shape.rank()], shape.axes().to_vec()].concat();
    let axes = padded(a).into_iter().zip(padded(b)).map(|pair| match pair {
        (Some(1), other) | (other, Some(1)) => Some(other),
        (a, b) => (a == b).then_some(a),
    });
    Some(Shape::from_axes(axes.collect::<Option<_>>()?)).filter(|shape| shape.check().is_ok())
}
