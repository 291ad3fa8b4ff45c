//! The functions of one value that ops apply, with their gradients. A NaN stays one, for the
//! executor to find.

use oarlock_graph::{Activation, Binary, Loss, Unary};

use super::trace::value::Float;

pub(super) fn activate(activation: Activation, x: Float) -> Float {
    match activation {
        Activation::Relu => x.lt(0.0).select(0.0, x),
        Activation::Sigmoid => sigmoid(x),
        // Some Vulkan drivers divide two exponentials, which overflow.
        Activation::Tanh => x.is_finite().select(clip(x, -10.0, 10.0).tanh(), clip(x, -1.0, 1.0)),
        _ => x,
    }
}

pub(super) fn activate_grad(activation: Activation, y: Float, dy: Float) -> Float {
    match activation {
        Activation::Relu => y.gt(0.0).then(dy),
        Activation::Sigmoid => dy * y * (-y + 1.0),
        Activation::Tanh => dy * (-y.square() + 1.0),
        _ => dy,
    }
}

pub(super) fn binary(function: Binary, a: Float, b: Float) -> Float {
    match function {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Div => a / b,
        Binary::Greater => a.gt(b).then(1.0),
        Binary::Equal => a.eq(b).then(1.0),
    }
}

pub(super) fn unary(function: Unary, x: Float) -> Float {
    match function {
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Sqrt => x.sqrt(),
        Unary::Pow { exponent } => power(x, exponent),
        Unary::Clip { min, max } => clip(x, min, max),
    }
}

pub(super) fn unary_grad(function: Unary, x: Float, y: Float, dy: Float) -> Float {
    match function {
        Unary::Exp => dy * y,
        Unary::Log => dy / x,
        Unary::Sqrt => dy * 0.5 / y,
        Unary::Pow { exponent: 0.0 } => 0.0.into(),
        Unary::Pow { exponent } => power(x, exponent - 1.0) * (dy * exponent),
        Unary::Clip { min, max } => (x.ge(min) & x.le(max)).then(dy),
    }
}

/// Of a loss that takes one prediction for each label.
pub(super) fn loss_and_grad(loss: Loss, x: Float, label: Float) -> (Float, Float) {
    match loss {
        Loss::Log => {
            let (hit, miss) = (x + Loss::LOG_EPSILON, -x + 1.0 + Loss::LOG_EPSILON);
            let other = -label + 1.0;
            (-label * hit.ln() - other * miss.ln(), other / miss - label / hit)
        }
        Loss::Logit => (x.max(0.0) - x * label + (-x.abs()).exp().ln_1p(), sigmoid(x) - label),
        Loss::SquaredError | Loss::SoftmaxCrossEntropy => ((x - label).square(), (x - label) * 2.0),
    }
}

pub(super) fn clip(x: Float, min: f32, max: f32) -> Float {
    x.lt(min).select(min, x.gt(max).select::<Float>(max, x))
}

/// PReLU's factor.
pub(super) fn slope(x: Float, below_zero: Float) -> Float {
    x.gt(0.0).select(1.0, below_zero)
}

/// What a norm multiplies by.
pub(super) fn scale(variance: Float, epsilon: f32) -> Float {
    (variance + epsilon).sqrt().recip()
}

fn sigmoid(x: Float) -> Float {
    ((-x).exp() + 1.0).recip()
}

fn power(x: Float, exponent: f32) -> Float {
    match exponent {
        0.0 => 1.0.into(),
        1.0 => x,
        2.0 => x.square(),
        3.0 => x.square() * x,
        // Vulkan leaves a negative base undefined.
        _ if exponent.fract() != 0.0 => x.lt(0.0).select(f32::NAN, x.abs().powf(exponent)),
        _ if exponent % 2.0 == 0.0 => x.abs().powf(exponent),
        _ => x.abs().powf(exponent) * x.lt(0.0).select::<Float>(-1.0, 1.0),
    }
}
