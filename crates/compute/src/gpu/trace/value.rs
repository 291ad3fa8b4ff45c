//! The numbers inside a kernel. Arithmetic on them computes nothing: it adds an instruction to the
//! kernel that is being [traced](super).

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Rem, Shl, Shr, Sub};

use cubecl::ir::{
    Arithmetic, BinaryOperator, Bitwise, Comparison, ConstantValue, ElemType, FloatKind,
    FmaOperator, Operation, Operator, Select, Type, UIntKind, UnaryOperator, Variable,
};

use super::{Scalar, emit, scalar};
use crate::gpu::count::Count;

#[derive(Clone, Copy)]
pub(in crate::gpu) struct Float(Variable);

/// A position, or 32 bits. Its arithmetic wraps.
#[derive(Clone, Copy)]
pub(in crate::gpu) struct Uint(Variable);

#[derive(Clone, Copy)]
pub(in crate::gpu) struct Bool(Variable);

pub(in crate::gpu) trait Value: Copy {
    const ELEMENT: ElemType;

    fn wrap(variable: Variable) -> Self;
    fn variable(self) -> Variable;

    fn ty() -> Type {
        Type::scalar(Self::ELEMENT)
    }
}

macro_rules! values {
    ($($name:ident: $element:expr),*) => {$(
        impl Value for $name {
            const ELEMENT: ElemType = $element;

            fn wrap(variable: Variable) -> Self {
                Self(variable)
            }

            fn variable(self) -> Variable {
                self.0
            }
        }
    )*};
}
values!(Float: ElemType::Float(FloatKind::F32), Uint: ElemType::UInt(UIntKind::U32), Bool: ElemType::Bool);

fn unary<T: Value, O: Into<Operation>>(op: fn(UnaryOperator) -> O, input: Variable) -> T {
    emit(op(UnaryOperator { input }))
}

fn binary<T: Value, O: Into<Operation>>(
    op: fn(BinaryOperator) -> O,
    lhs: Variable,
    rhs: Variable,
) -> T {
    emit(op(BinaryOperator { lhs, rhs }))
}

macro_rules! operators {
    ($name:ident: $($trait:ident $method:ident $op:path),*) => {$(
        impl<T: Into<$name>> $trait<T> for $name {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                binary($op, self.0, other.into().0)
            }
        }
    )*};
}
operators!(Float: Add add Arithmetic::Add, Sub sub Arithmetic::Sub, Mul mul Arithmetic::Mul,
    Div div Arithmetic::Div);
operators!(Uint: Add add Arithmetic::Add, Sub sub Arithmetic::Sub, Mul mul Arithmetic::Mul,
    Div div Arithmetic::Div, Rem rem Arithmetic::Modulo, Shl shl Bitwise::ShiftLeft,
    Shr shr Bitwise::ShiftRight, BitAnd bitand Bitwise::BitwiseAnd, BitOr bitor Bitwise::BitwiseOr,
    BitXor bitxor Bitwise::BitwiseXor);
operators!(Bool: BitAnd bitand Operator::And);

macro_rules! methods {
    ($name:ident -> $result:ident: $($method:ident $op:path),*) => {
        impl $name {$(
            pub fn $method(self, other: impl Into<Self>) -> $result {
                binary($op, self.0, other.into().0)
            }
        )*}
    };
    ($name:ident: $($method:ident $op:path),*) => {
        impl $name {$(
            pub fn $method(self) -> Self {
                unary($op, self.0)
            }
        )*}
    };
}
methods!(Float -> Float: max Arithmetic::Max, powf Arithmetic::Powf);
methods!(Float -> Bool: lt Comparison::Lower, le Comparison::LowerEqual, gt Comparison::Greater,
    ge Comparison::GreaterEqual, eq Comparison::Equal, ne Comparison::NotEqual);
methods!(Float: abs Arithmetic::Abs, exp Arithmetic::Exp, ln Arithmetic::Log,
    ln_1p Arithmetic::Log1p, sqrt Arithmetic::Sqrt, tanh Arithmetic::Tanh, trunc Arithmetic::Trunc);
methods!(Uint -> Uint: min Arithmetic::Min);
methods!(Uint -> Bool: lt Comparison::Lower, ge Comparison::GreaterEqual, eq Comparison::Equal);

impl Neg for Float {
    type Output = Self;

    fn neg(self) -> Self {
        unary(Arithmetic::Neg, self.0)
    }
}

impl Float {
    /// `self * factor + addend`.
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        emit(Arithmetic::Fma(FmaOperator { a: self.0, b: factor.0, c: addend.0 }))
    }

    pub fn recip(self) -> Self {
        Self::from(1.0) / self
    }

    pub fn square(self) -> Self {
        self * self
    }

    /// Drops the fraction.
    pub fn uint(self) -> Uint {
        unary(Operator::Cast, self.0)
    }

    pub fn bits(self) -> Uint {
        unary(Operator::Reinterpret, self.0)
    }

    pub fn is_finite(self) -> Bool {
        (self.bits() & 0x7fff_ffff).lt(0x7f80_0000)
    }

    /// The 16 bits of the nearest bf16, with ties to even.
    pub fn bf16_bits(self) -> Uint {
        let bits = self.bits();
        let rounded = bits + 0x7fff + ((bits >> 16) & 1);
        // Rounding could carry a NaN's bits round to zero.
        self.is_finite().select::<Uint>(rounded, bits | 0x40_0000) >> 16
    }
}

impl Uint {
    pub fn float(self) -> Float {
        unary(Operator::Cast, self.0)
    }

    pub fn as_float_bits(self) -> Float {
        unary(Operator::Reinterpret, self.0)
    }

    pub fn div_ceil(self, divisor: usize) -> Self {
        (self + (divisor - 1)) / divisor
    }
}

impl Bool {
    /// Both sides are computed, so neither may read out of bounds.
    pub fn select<T: Value>(self, then: impl Into<T>, or_else: impl Into<T>) -> T {
        let (then, or_else) = (then.into().variable(), or_else.into().variable());
        emit(Operator::Select(Select { cond: self.0, then, or_else }))
    }

    /// `value` where true, else 0.
    pub fn then(self, value: impl Into<Float>) -> Float {
        self.select(value, 0.0)
    }
}

/// An argument rather than a literal: WGSL has no infinite literals, compilers rewrite `x < 0` in
/// ways that lose a NaN, and kernels that differ only in constants are compiled once.
impl From<f32> for Float {
    fn from(value: f32) -> Self {
        scalar(Scalar::Bits(value.to_bits())).as_float_bits()
    }
}

impl From<usize> for Uint {
    fn from(value: usize) -> Self {
        // Through a variable, as WGSL refuses constant expressions that wrap.
        let constant = Variable::constant(ConstantValue::UInt(value as u32 as u64), Self::ty());
        emit(Operation::Copy(constant))
    }
}

impl From<Count> for Uint {
    fn from(count: Count) -> Self {
        count.fixed().map_or_else(|| scalar(Scalar::Count(count)), Self::from)
    }
}
