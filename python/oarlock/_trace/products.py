"""Sums over axes, and matrix products."""

from __future__ import annotations

from typing import Any

from oarlock._trace.elementwise import cast
from oarlock._trace.layout import Axes, listed, squeeze, swapped, unsqueeze
from oarlock._trace.variable import Variable, arrange, axis_of, tensor, trace
from oarlock.errors import UsageError


def _reduced(op: str, x: Variable, axis: Axes, keepdim: bool) -> Variable:
    rank = tensor(op, x).ndim
    named = [] if axis is None else listed(axis)
    axes = sorted({axis_of(op, x, each) for each in named} or range(rank))
    dtype = "float32" if op == "mean" or x.dtype == "float32" else "int64"
    if rank == 0:
        return cast(x, dtype)
    if len(axes) == rank:
        x = trace(op, [x], (), dtype=dtype, batched=False)
    else:
        for at in reversed(axes):
            method, shape = f"reduce_{op}", x.shape[:at] + x.shape[at + 1 :]
            batched = x._batched and at > 0
            x = trace(
                method, [x], shape, arrange(method, at), dtype=dtype, batched=batched, detail=at
            )
    return unsqueeze(x, axes) if keepdim else x


def sum(
    x: Variable,
    axis: Axes = None,
    dtype: Any = None,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    return _reduced("sum", x if dtype is None else cast(x, dtype), axis, keepdim)


def mean(
    x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    return _reduced("mean", x, axis, keepdim)


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return sum(x * y, -1)


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """Multiplies by a matrix or vector of weights, or one matrix of each example by another."""
    if transpose_x and tensor("matmul", x).ndim > 1:
        x = swapped(x, -2, -1)
    if transpose_y and tensor("matmul", y).ndim > 1:
        y = swapped(y, -2, -1)
    if tensor("matmul", y).ndim == 1 and not y._batched:
        return squeeze(matmul(x, unsqueeze(y, 1)), -1)
    if tensor("matmul", x).ndim == 2 and not x._batched and y.ndim > 2:
        return swapped(matmul(y, x, True, True), -2, -1)
    if y.ndim == 2:
        fits = not y._batched and x.ndim > x._batched
    else:
        leading = zip(x.shape[:-2], y.shape[:-2], strict=False)
        fits = y.ndim > 2 and (x.ndim, x._batched) == (y.ndim, y._batched)
        fits = fits and all(_agree(a, b) for a, b in leading)
    if not fits or not _agree(x.shape[-1], y.shape[-2]):
        raise UsageError(f"`matmul` cannot multiply {x!r} by {y!r}")
    return trace("matmul", [x, y], [*x.shape[:-1], y.shape[-1]])


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return matmul(x, y)


def _agree(size: int, other: int) -> bool:
    return size == other or -1 in (size, other)
