"""The largest and smallest values along an axis, and their places."""

from collections.abc import Callable

import numpy as np

from oarlock._trace.creation import assign
from oarlock._trace.elementwise import cast, equal, maximum, minimum, where
from oarlock._trace.layout import Axes, cut, listed, squeeze
from oarlock._trace.variable import Variable, inner_axis, tensor
from oarlock.errors import UsageError

Choice = Callable[[Variable, Variable], Variable]


def max(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """Of equal values, only one gets the gradient."""
    return _chosen("max", maximum, x, axis, keepdim)


def min(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    return _chosen("min", minimum, x, axis, keepdim)


def argmax(
    x: Variable,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: str = "int64",
    name: str | None = None,
) -> Variable:
    """Of equal values, the first."""
    return cast(_place("argmax", maximum, x, axis, keepdim), dtype)


def argmin(
    x: Variable,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: str = "int64",
    name: str | None = None,
) -> Variable:
    return cast(_place("argmin", minimum, x, axis, keepdim), dtype)


def _chosen(op: str, choose: Choice, x: Variable, axis: Axes, keepdim: bool) -> Variable:
    named = range(tensor(op, x).ndim) if axis is None else listed(axis)
    axes = [inner_axis(op, tensor(op, x), each) for each in named]
    for at in axes:
        if x.shape[at] == -1:
            raise UsageError(f"`{op}` needs a fixed size for axis {at} of {x!r}")
        # By halves, which share the middle of an odd length.
        while (size := x.shape[at]) > 1:
            half = (size + 1) // 2
            x = choose(cut(x, at, 0, half), cut(x, at, size - half, size))
    return x if keepdim else squeeze(x, axes)


def _place(op: str, choose: Choice, x: Variable, axis: int | None, keepdim: bool) -> Variable:
    if not isinstance(axis, int):
        raise UsageError(f"`{op}` needs one `axis`, not {axis!r}")
    is_chosen, at = equal(x, _chosen(op, choose, x, axis, True)), inner_axis(op, x, axis)
    places = np.arange(x.shape[at], dtype="float32").reshape([-1] + [1] * (x.ndim - at - 1))
    return _chosen(op, minimum, where(is_chosen, assign(places), x.shape[at]), at, keepdim)
