"""Inputs and constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oarlock._trace.layout import expand, resized
from oarlock._trace.program import default_main_program
from oarlock._trace.refuse import one_of, whole
from oarlock._trace.sizes import Size, axes_of, known, sizes_of
from oarlock._trace.variable import Variable, apply, dtype_of, tensor, trace
from oarlock.errors import UsageError


def data(name: str, shape: Sequence[int | None], dtype: Any = None, lod_level: int = 0) -> Variable:
    """An input, whose first axis is the batch.

    An integer input holds ids if the program looks it up, and otherwise numbers. With
    `lod_level=1`, an example has any number of ids.
    """
    one_of("data", "lod_level", lod_level, 0, 1)
    sizes = [-1 if size is None or size == -1 else whole("shape", size) for size in shape]
    if not sizes:
        raise UsageError(f"input `{name}` has no axis; its first is the batch, as in [None, 1]")
    result = Variable("data", (), sizes, name=name, dtype=dtype_of(dtype or "float32"))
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
    if isinstance(data, Variable):
        return data if dtype is None else data.astype(dtype)
    array = np.asarray(data)
    if array.dtype.kind not in "biuf" or not array.size:
        raise UsageError(f"`to_tensor` takes one or more numbers, not this {type(data).__name__}")
    kind = dtype_of(dtype or {"b": "bool", "f": "float32"}.get(array.dtype.kind, "int64"))
    values = array.astype(kind).astype(np.float32).ravel()
    _finite(values[np.argmin(np.isfinite(values))])
    if array.ndim == 0:
        return constant(float(values[0]), kind)
    return trace("assign", (), array.shape, lambda net: net.values(array.shape, values), dtype=kind)


def assign(x: Any) -> Variable:
    """A copy of a variable, or an array as a constant."""
    return resized(x, x.shape, lambda old, _: old) if isinstance(x, Variable) else to_tensor(x)


def full(
    shape: Sequence[Any], fill_value: Any, dtype: Any = None, name: str | None = None
) -> Variable:
    """A size that the feed decides comes from `shape`."""
    value = to_tensor(fill_value, dtype or "float32")
    return expand(value, sizes_of("full", [shape] if isinstance(shape, int) else shape, least=1))


def arange(
    start: Any = 0, end: Any = None, step: float = 1, dtype: Any = None, name: str | None = None
) -> Variable:
    """`end` may come from `shape`, if the others are whole numbers."""
    start, end = (0, start) if end is None else (start, end)
    kind = "float32" if any(isinstance(it, float) for it in (start, end, step)) else "int64"
    if isinstance(end, Size) and kind == "int64" and step > 0:
        count = (end - start + (step - 1)) // step
    elif any(isinstance(it, Variable) for it in (start, end, step)) or step * (end - start) <= 0:
        raise UsageError(f"`arange` cannot count from {start!r} to {end!r} by {step!r}")
    else:
        count = math.ceil((end - start) / step)

    def emit(net: Any, sizes: list[Any]) -> Any:
        return net.apply("scale", [net.arrange("arange", [], sizes)], [step, start])

    return trace("range", (), [known(count)], emit, dtype=dtype_of(dtype or kind), sizes=[count])


def eye(
    num_rows: Any, num_columns: Any = None, dtype: Any = None, name: str | None = None
) -> Variable:
    columns = arange(num_rows if num_columns is None else num_columns)
    result: Variable = (arange(num_rows).unsqueeze(1) == columns).astype(dtype or "float32")
    return result


def zeros(shape: Sequence[Any], dtype: Any = None, name: str | None = None) -> Variable:
    return full(shape, 0, dtype)


def ones(shape: Sequence[Any], dtype: Any = None, name: str | None = None) -> Variable:
    return full(shape, 1, dtype)


def full_like(
    x: Variable, fill_value: float, dtype: Any = None, name: str | None = None
) -> Variable:
    result = full(axes_of(tensor("full_like", x)), fill_value, dtype or x.dtype)
    result._selection = x._selection
    return result


def zeros_like(x: Variable, dtype: Any = None, name: str | None = None) -> Variable:
    return full_like(x, 0, dtype)


def ones_like(x: Variable, dtype: Any = None, name: str | None = None) -> Variable:
    return full_like(x, 1, dtype)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise UsageError(f"a constant is {value}; it must be finite, so mask with -1e9")
    return value
