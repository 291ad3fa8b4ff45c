"""Arithmetic and comparisons, with NumPy's broadcasting. All values are computed as float32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from oarlock._trace.creation import operand
from oarlock._trace.refuse import number, only
from oarlock._trace.sizes import aligned
from oarlock._trace.variable import Variable, apply, dtype_of, tensor, trace
from oarlock.errors import UsageError

Operand = Variable | float


def broadcast(op: str, method: str, operands: Sequence[Any], dtype: str = "") -> Variable:
    inputs = [operand(op, each) for each in operands]
    rank = max(each.ndim for each in inputs)
    problem = UsageError(f"`{op}` cannot broadcast {' with '.join(map(repr, inputs))}")
    shape = []
    for sizes in zip(*((1,) * (rank - each.ndim) + each.shape for each in inputs), strict=True):
        known = set(sizes) - {1, -1}
        if len(known) > 1:
            raise problem
        shape.append(known.pop() if known else min(sizes))
    dtype = dtype or _common_dtype(inputs)
    return trace(op, inputs, shape, aligned(method), elementwise=True, dtype=dtype)


def _common_dtype(inputs: Sequence[Variable]) -> str:
    return "float32" if any(each.dtype == "float32" for each in inputs) else "int64"


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | np.number)


def _scaled(x: Any, factor: Any, bias: Any) -> Variable:
    is_whole = isinstance(factor, int) and isinstance(bias, int)
    dtype = _common_dtype([tensor("scale", x)]) if is_whole else "float32"
    return trace("scale", [x], x.shape, apply("scale", factor, bias), elementwise=True, dtype=dtype)


def scale(
    x: Variable,
    scale: float = 1.0,
    bias: float = 0.0,
    bias_after_scale: bool = True,
    act: None = None,
    name: str | None = None,
) -> Variable:
    only("scale", act=(act, None))
    if isinstance(scale, Variable):
        return x * scale + bias if bias_after_scale else (x + bias) * scale
    return _scaled(x, scale, bias if bias_after_scale else bias * scale)


def add(x: Operand, y: Operand, name: str | None = None) -> Variable:
    if _is_number(x) or _is_number(y):
        return _scaled(y, 1, x) if _is_number(x) else _scaled(x, 1, y)
    return broadcast("add", "add", [x, y])


def subtract(x: Operand, y: Operand, name: str | None = None) -> Variable:
    if _is_number(x) or _is_number(y):
        return _scaled(y, -1, x) if _is_number(x) else _scaled(x, 1, -y)
    return broadcast("subtract", "sub", [x, y])


def multiply(x: Operand, y: Operand, name: str | None = None) -> Variable:
    if _is_number(x) or _is_number(y):
        return _scaled(y, x, 0) if _is_number(x) else _scaled(x, y, 0)
    return broadcast("multiply", "mul", [x, y])


def divide(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return broadcast("divide", "div", [x, y], "float32")


def add_n(inputs: Variable | Sequence[Variable], name: str | None = None) -> Variable:
    return inputs if isinstance(inputs, Variable) else reduce(add, inputs)


def unary(op: str, x: Variable, *numbers: float) -> Variable:
    return trace(op, [tensor(op, x)], x.shape, apply(op, *numbers), elementwise=op != "softmax")


def exp(x: Variable, name: str | None = None) -> Variable:
    return unary("exp", x)


def log(x: Variable, name: str | None = None) -> Variable:
    return unary("log", x)


def log1p(x: Variable, name: str | None = None) -> Variable:
    return unary("log1p", x)


def log2(x: Variable, name: str | None = None) -> Variable:
    return log(x) * (1 / math.log(2))


def log10(x: Variable, name: str | None = None) -> Variable:
    return log(x) * (1 / math.log(10))


def reciprocal(x: Variable, name: str | None = None) -> Variable:
    return unary("pow", x, -1)


def floor(x: Variable, name: str | None = None) -> Variable:
    whole = cast(x, "int64")
    return cast(whole - (x < whole), x.dtype)


def ceil(x: Variable, name: str | None = None) -> Variable:
    return -floor(-x)


def floor_divide(x: Variable, y: Operand, name: str | None = None) -> Variable:
    return cast(floor(divide(x, y)), x.dtype)


def remainder(x: Variable, y: Operand, name: str | None = None) -> Variable:
    return x - floor_divide(x, y) * y


mod = remainder


def masked_fill(x: Variable, mask: Variable, value: Operand, name: str | None = None) -> Variable:
    return where(mask, value, x)


def sqrt(x: Variable, name: str | None = None) -> Variable:
    return unary("sqrt", x)


def rsqrt(x: Variable, name: str | None = None) -> Variable:
    return unary("pow", x, -0.5)


def tanh(x: Variable, name: str | None = None) -> Variable:
    return unary("tanh", x)


def square(x: Variable, name: str | None = None) -> Variable:
    return multiply(tensor("square", x), x)


def pow(x: Operand, y: Operand, name: str | None = None) -> Variable:
    """An exponent that is a variable needs `x` above 0."""
    if isinstance(y, Variable) and y._op == "constant":
        y = y._detail
    if not isinstance(y, Variable):
        return unary("pow", operand("pow", x), y)
    power = exp(y * (log(x) if isinstance(x, Variable) else math.log(x)))
    is_whole = y.dtype != "float32" and operand("pow", x).dtype != "float32"
    return cast(power + 0.5, y.dtype) if is_whole else power


def sign(x: Variable, name: str | None = None) -> Variable:
    return cast((x > 0) - (x < 0), x.dtype)


def abs(x: Variable, name: str | None = None) -> Variable:
    return x * sign(tensor("abs", x))


def clip(
    x: Variable, min: float | None = None, max: float | None = None, name: str | None = None
) -> Variable:
    low = -math.inf if min is None else number("min", min)
    return unary("clip", x, low, math.inf if max is None else number("max", max))


def cast(x: Variable, dtype: Any) -> Variable:
    if tensor("cast", x)._op == "metric":
        recast: Variable = x._detail.recast(np.dtype(dtype).name)
        return recast
    dtype = dtype_of(dtype)
    if dtype == "bool" and x.dtype != "bool":
        return not_equal(x, 0)
    rounds = x.dtype == "float32" and dtype != "float32"

    def emit(net: Any, value: Any) -> Any:
        return net.apply("to_float", [net.apply("to_int", [value])]) if rounds else value

    return trace("cast", [x], x.shape, emit, elementwise=True, dtype=dtype)


def detach(x: Variable) -> Variable:
    result = cast(x, x.dtype)
    result.stop_gradient = True
    return result


def greater_than(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return broadcast("greater_than", "greater", [x, y], "bool")


def less_than(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return greater_than(y, x)


def equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return broadcast("equal", "equal", [x, y], "bool")


def logical_not(x: Variable, name: str | None = None) -> Variable:
    return equal(x, 0)


def not_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return logical_not(equal(x, y))


def greater_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return logical_not(less_than(x, y))


def less_equal(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return logical_not(greater_than(x, y))


def logical_and(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return broadcast("logical_and", "mul", [cast(x, "bool"), cast(y, "bool")], "bool")


def logical_or(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return logical_not(logical_and(logical_not(x), logical_not(y)))


def logical_xor(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return not_equal(cast(x, "bool"), cast(y, "bool"))


def bitwise_and(x: Variable, y: Variable, name: str | None = None) -> Variable:
    """Of truths, or of integers from 0 to 2^24."""
    if tensor("bitwise_and", x).dtype == "bool":
        return logical_and(x, y)
    bits = operand("bitwise_and", 2 ** np.arange(24))
    both = [remainder(floor_divide(each.unsqueeze(-1), bits), 2) for each in (x, y)]
    return cast((both[0] * both[1] * bits).sum(-1), x.dtype)


def where(condition: Variable, x: Operand, y: Operand, name: str | None = None) -> Variable:
    choices = [operand("where", x), operand("where", y)]
    return broadcast("where", "select", [condition, *choices], _common_dtype(choices))


def maximum(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return where(greater_than(x, y), x, y)


def minimum(x: Operand, y: Operand, name: str | None = None) -> Variable:
    return where(less_than(x, y), x, y)
