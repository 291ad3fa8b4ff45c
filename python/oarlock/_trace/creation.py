"""Inputs and constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock._trace.layout import concat, gathered, reshape
from oarlock._trace.program import default_main_program
from oarlock._trace.refuse import one_of, whole
from oarlock._trace.variable import Variable, apply, dtype_of, tensor, trace
from oarlock.errors import UsageError

# Each distinct value of a constant array becomes an op.
_MOST_DISTINCT = 1024


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    """An input, whose first axis is the batch.

    An integer input holds ids if the program looks it up, and otherwise numbers. With
    `lod_level=1`, an example has any number of ids.
    """
    one_of("data", "lod_level", lod_level, 0, 1)
    sizes = [-1 if size is None or size == -1 else whole("shape", size) for size in shape]
    if not sizes:
        raise UsageError(f"input `{name}` has no axis; its first is the batch, as in [None, 1]")
    result = Variable(
        "data", (), sizes, name=name, dtype=dtype_of(dtype or "float32"), batched=True
    )
    result.lod_level, result.stop_gradient = lod_level, True
    earlier = default_main_program().vars.setdefault(name, result)
    if (earlier._op, earlier.shape, earlier.dtype) != ("data", result.shape, result.dtype):
        raise UsageError(f"the program already has {earlier!r}; give the input another name")
    return earlier


def constant(value: float, dtype: str = "float32") -> Variable:
    return trace("constant", (), (), apply("constant", _finite(value)), dtype=dtype, detail=value)


def operand(function: str, value: Any) -> Variable:
    """A variable, or a number or an array as a constant."""
    if isinstance(value, int | float | np.number | np.ndarray):
        return to_tensor(value)
    return tensor(function, value)


def to_tensor(data: Any, dtype: Any = None) -> Variable:
    """A constant of the program."""
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise UsageError(f"`to_tensor` takes numbers, not a {type(data).__name__}")
    kind = dtype_of(dtype or {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int64"))
    values, indices = np.unique(array.astype(kind).ravel(), return_inverse=True)
    if not 1 <= len(values) <= _MOST_DISTINCT:
        raise UsageError(
            f"a constant holds 1 to {_MOST_DISTINCT} distinct values, not {len(values)}; use"
            " `create_parameter` with the initializer `Assign` and `trainable=False`"
        )
    if array.ndim == 0:
        return constant(float(values[0]), kind)
    distinct = concat([reshape(constant(float(value), kind), [1]) for value in values])
    return reshape(gathered(distinct, 0, indices.tolist()), array.shape)


def assign(x: Any) -> Variable:
    """A copy of a variable, or an array as a constant."""
    return reshape(x, [0] * x.ndim) if isinstance(x, Variable) else to_tensor(x)


def full(
    shape: Sequence[int], fill_value: float, dtype: Any = None, name: str | None = None
) -> Variable:
    if not all(hasattr(size, "__index__") and size > 0 for size in shape):
        raise UsageError(
            f"`full` needs known sizes, not {list(shape)}; use `full_like` for a batch"
        )
    one = reshape(to_tensor(fill_value, dtype or "float32"), [1])
    return reshape(gathered(one, 0, [0] * math.prod(shape)), shape)


def zeros(shape: Sequence[int], dtype: Any = None, name: str | None = None) -> Variable:
    return full(shape, 0, dtype)


def ones(shape: Sequence[int], dtype: Any = None, name: str | None = None) -> Variable:
    return full(shape, 1, dtype)


def full_like(
    x: Variable, fill_value: float, dtype: Any = None, name: str | None = None
) -> Variable:
    # Nothing is greater than itself, and a comparison passes no gradient.
    nothing = trace("greater_than", [tensor("full_like", x), x], x.shape, apply("greater"))
    kind = dtype_of(dtype or x.dtype)
    emit = apply("scale", 1.0, float(np.array(_finite(fill_value)).astype(kind)))
    return trace("scale", [nothing], x.shape, emit, dtype=kind)


def zeros_like(x: Variable, dtype: Any = None, name: str | None = None) -> Variable:
    return full_like(x, 0, dtype)


def ones_like(x: Variable, dtype: Any = None, name: str | None = None) -> Variable:
    return full_like(x, 1, dtype)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise UsageError(f"a constant is {value}; it must be finite, so mask with -1e9")
    return value
