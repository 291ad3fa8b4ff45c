//! Element-wise arithmetic, with NumPy's broadcasting.

use super::{Builder, Built, Var};
use crate::{Binary, DType, Dim, GraphError, OpKind, Shape, Unary};

impl Builder {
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

    /// Converts between floats and whole numbers, rounding towards zero.
    pub fn cast(&mut self, x: Var, dtype: DType) -> Built {
        self.emit(OpKind::Cast { dtype }, &[x])
    }

    /// `exp(x)`
    pub fn exp(&mut self, x: Var) -> Built {
        self.unary(Unary::Exp, x)
    }

    /// The natural logarithm.
    pub fn log(&mut self, x: Var) -> Built {
        self.unary(Unary::Log, x)
    }

    /// `ln(1 + x)`, which keeps its precision near 0.
    pub fn log1p(&mut self, x: Var) -> Built {
        // What rounding took from `1 + x` is put back through the logarithm's slope.
        let sum = self.scale(x, 1.0, 1.0)?;
        let lost = self.scale(sum, 1.0, -1.0).and_then(|kept| self.sub(x, kept))?;
        let (rough, correction) = (self.log(sum)?, self.div(lost, sum)?);
        self.stop_gradient(correction).and_then(|correction| self.add(rough, correction))
    }

    /// The square root, whose gradient at 0 is infinite.
    pub fn sqrt(&mut self, x: Var) -> Built {
        self.unary(Unary::Sqrt, x)
    }

    /// `x` to the power `exponent`.
    pub fn pow(&mut self, x: Var, exponent: f32) -> Built {
        if !exponent.is_finite() {
            return Err(GraphError::setting(
                "exponent",
                format!("is {exponent}; it must be finite"),
            ));
        }
        self.unary(Unary::Pow { exponent }, x)
    }

    /// Keeps each value from `min` to `max`, either of which may be infinite. Values beyond them get
    /// no gradient.
    pub fn clip(&mut self, x: Var, min: f32, max: f32) -> Built {
        if min > max || min.is_nan() || max.is_nan() {
            let problem = format!("is from {min} to {max}; the lower bound comes first");
            return Err(GraphError::setting("clip", problem));
        }
        // A saved program is JSON, which has no infinity.
        let [min, max] = [min, max].map(|bound| bound.clamp(f32::MIN, f32::MAX));
        self.unary(Unary::Clip { min, max }, x)
    }

    /// 1 where `a > b`, else 0. It broadcasts, and has no gradient.
    pub fn greater(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Greater, a, b)
    }

    /// 1 where `a == b`, else 0. It broadcasts, and has no gradient.
    pub fn equal(&mut self, a: Var, b: Var) -> Built {
        self.binary(Binary::Equal, a, b)
    }

    /// NumPy's `where`: `a` where `condition` is not 0, else `b`. All three broadcast.
    #[doc(alias = "where")]
    pub fn select(&mut self, condition: Var, a: Var, b: Var) -> Built {
        self.emit_broadcast(OpKind::Where, [condition, a, b])
    }

    /// Repeats `x` to these axes, as broadcasting would.
    pub fn broadcast_to(&mut self, x: Var, axes: &[Dim]) -> Built {
        let target = Shape::from_axes(axes);
        if broadcast(&self.def(x)?.shape, &target).as_ref() != Some(&target) {
            return Err(self.misfit(x, format_args!("which does not repeat to {target}")));
        }
        self.expand(x, &target)
    }

    /// The values of `x`, through which no gradient flows back.
    pub fn stop_gradient(&mut self, x: Var) -> Built {
        self.emit(OpKind::StopGradient, &[x])
    }

    fn unary(&mut self, function: Unary, x: Var) -> Built {
        self.emit(OpKind::Unary { function }, &[x])
    }

    fn binary(&mut self, function: Binary, a: Var, b: Var) -> Built {
        self.emit_broadcast(OpKind::Binary { function }, [a, b])
    }

    pub(super) fn emit_broadcast<const N: usize>(
        &mut self,
        kind: OpKind,
        mut inputs: [Var; N],
    ) -> Built {
        let mut common = Some(Shape::scalar());
        for input in inputs {
            let shape = &self.def(input)?.shape;
            common = common.and_then(|common| broadcast(&common, shape));
        }
        // Shapes that do not broadcast go to the op as they are, and its error shows them.
        if let Some(shape) = common {
            for input in &mut inputs {
                *input = self.expand(*input, &shape)?;
            }
        }
        self.emit(kind, &inputs)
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
        let mut shape = Shape::from_axes(Vec::from_iter(kept));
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

pub(super) fn broadcast(a: &Shape, b: &Shape) -> Option<Shape> {
    let rank = a.rank().max(b.rank());
    let padded =
        |shape: &Shape| [vec![Dim::from(1); rank - shape.rank()], shape.axes().to_vec()].concat();
    let axes = padded(a).into_iter().zip(padded(b)).map(|(a, b)| match (a.fixed(), b.fixed()) {
        (Some(1), _) => Some(b),
        (_, Some(1)) => Some(a),
        _ => (a == b).then_some(a),
    });
    Some(Shape::from_axes(axes.collect::<Option<Vec<_>>>()?)).filter(|shape| shape.check().is_ok())
}
