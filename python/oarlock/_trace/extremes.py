"""The largest and smallest values along an axis, and their places."""

from typing import Any

from oarlock._trace.elementwise import cast, detach, equal
from oarlock._trace.layout import Axes, flatten, listed, reshape, squeeze
from oarlock._trace.products import mean, sum
from oarlock._trace.refuse import only, whole
from oarlock._trace.slicing import take_along_axis
from oarlock._trace.variable import Variable, arrange, axis_of, tensor, trace
from oarlock.errors import UsageError


def topk(
    x: Variable,
    k: int,
    axis: int | None = None,
    largest: bool = True,
    sorted: bool = True,
    name: str | None = None,
) -> tuple[Variable, Variable]:
    """The values and their places. Of equal values, the first comes first."""
    axis = axis_of("topk", tensor("topk", x), -1 if axis is None else axis)
    places = _places(x if largest else -x, axis, whole("k", k))
    return take_along_axis(x, places, axis), places


def argsort(
    x: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> Variable:
    axis = axis_of("argsort", tensor("argsort", x), axis)
    if x.shape[axis] == -1:
        raise UsageError(f"`argsort` needs a fixed size for axis {axis} of {x!r}")
    return _places(x if descending else -x, axis, x.shape[axis])


def sort(
    x: Variable, axis: int = -1, descending: bool = False, name: str | None = None
) -> Variable:
    return take_along_axis(x, argsort(x, axis, descending), axis)


def max(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    """As in Paddle, each of several equal values gets the whole gradient."""
    named = range(tensor("max", x).ndim) if axis is None else listed(axis)
    axes = [axis_of("max", x, each) for each in named]
    largest = steady = detach(x)
    for at in axes:
        largest = topk(largest, 1, at)[0]
    if x.dtype == "float32":
        largest = largest + sum(equal(x, largest) * (x - steady), axes, keepdim=True)
    return largest if keepdim else squeeze(largest, axes)


def min(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    return -max(-tensor("min", x), axis, keepdim)


def argmax(
    x: Variable,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: str = "int64",
    name: str | None = None,
) -> Variable:
    """Of equal values, the first. With no `axis`, among all."""
    at = 0 if axis is None else axis_of("argmax", tensor("argmax", x), axis)
    places = cast(_places(flatten(x) if axis is None else x, at, 1), dtype)
    if axis is None and keepdim:
        return reshape(places, [1] * x.ndim)
    return places if keepdim else squeeze(places, at)


def argmin(
    x: Variable,
    axis: int | None = None,
    keepdim: bool = False,
    dtype: str = "int64",
    name: str | None = None,
) -> Variable:
    return argmax(-tensor("argmin", x), axis, keepdim, dtype)


def logsumexp(
    x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    largest = detach(max(x, axis, keepdim=True))
    result: Variable = sum((x - largest).exp(), axis, keepdim=True).log() + largest
    return result if keepdim else squeeze(result, axis)


def multinomial(
    x: Variable, num_samples: int = 1, replacement: bool = False, name: str | None = None
) -> Variable:
    """Places along the last axis, with chances in proportion to `x`."""
    count = whole("num_samples", num_samples)
    shape, emit = (
        [*tensor("multinomial", x).shape[:-1], count],
        arrange("multinomial", count, replacement),
    )
    return trace("multinomial", [x], shape, emit, dtype="int64")


def accuracy(
    input: Variable, label: Variable, k: int = 1, correct: Any = None, total: Any = None
) -> Variable:
    """The share of the batch's rows whose label is among their `k` highest scores."""
    only("accuracy", correct=(correct, None), total=(total, None))
    return mean(sum(equal(topk(input, k)[1], reshape(label, [-1, 1])), 1))


def _places(x: Variable, axis: int, count: int) -> Variable:
    if -1 < x.shape[axis] < count:
        raise UsageError(f"axis {axis} of {x!r} has no {count} values to choose")
    shape = [*x.shape[:axis], count, *x.shape[axis + 1 :]]
    return trace("top_k", [x], shape, arrange("top_k", axis, count), dtype="int64")
