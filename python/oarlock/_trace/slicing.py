"""Ops that take parts of a variable."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

from oarlock._trace.creation import to_tensor
from oarlock._trace.elementwise import cast, where
from oarlock._trace.layout import expand_as, flatten, listed, squeeze, unsqueeze
from oarlock._trace.sizes import Len, Size, agreed, axes_of, known
from oarlock._trace.variable import Variable, arrange, axis_of, tensor, trace
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Builder, Var

END = 2**62
# Scripts write "to the end" as 1e9 or as the largest int32, and no axis is as long.
_BEYOND = 2**29


def cut(x: Variable, axis: int, start: Any, end: Any) -> Variable:
    """Python's `start:end` along an axis."""
    axis, bounds = axis_of("slice", x, axis), (start, end)
    are_plain = not any(isinstance(bound, Size) for bound in bounds)
    if not all(isinstance(bound, Size) or hasattr(bound, "__index__") for bound in bounds):
        raise UsageError(f"`slice` takes whole numbers or entries of `shape`, not {bounds}")
    is_single = are_plain and (end - start == 1 and end != 0 or start == -1 and end >= _BEYOND)
    nothing = UsageError(f"`slice` from {start} to {end} leaves nothing of axis {axis} of {x!r}")
    if are_plain and start == 0 and end >= _BEYOND:
        return x

    def emit(net: Builder, value: Var, lens: list[Len]) -> Var:
        size, (first, last) = net.shape(value)[axis], lens
        if all(isinstance(each, int) for each in (size, first, last)):
            if not (kept := range(size)[first:last]):
                raise nothing
            first, last = kept.start, kept.stop
        if isinstance(last, int) and last >= 0 and not isinstance(size, int):
            is_whole = last >= _BEYOND or last >= x.shape[axis] > 1
            last = size if is_whole else last if is_single else size.at_most(last)
        first, last = (size - -it if isinstance(it, int) and it < 0 else it for it in (first, last))
        is_all = first == 0 and last == size
        return value if is_all else net.arrange("slice", [value], [axis, first, last])

    shape = list(x.shape)
    if shape[axis] != -1 and all(known(it) != -1 or not isinstance(it, Size) for it in bounds):
        shape[axis] = len(range(shape[axis])[known(start) : known(end)])
        if not shape[axis]:
            raise nothing
    else:
        shape[axis] = 1 if is_single else -1
    detail = (axis, builtins.slice(start, end)) if are_plain else None
    again = lambda wider: cut(wider, axis, start, end)  # noqa: E731
    return trace("slice", [x], shape, emit, dtype=x.dtype, sizes=bounds, again=again, detail=detail)


def strided(x: Variable, axis: int, part: builtins.slice) -> Variable:
    """Python's `start:end:step` along an axis that is not the batch."""

    def emit(net: Builder, value: Var) -> Var:
        if not isinstance(size := net.shape(value)[axis], int) or not range(size)[part]:
            raise UsageError(f"axis {axis} of {x!r} is the batch, or {part} leaves nothing of it")
        return net.arrange("gather", [value], [axis, *range(size)[part]])

    shape = list(x.shape)
    shape[axis] = len(range(shape[axis])[part]) if shape[axis] != -1 else -1
    again = lambda wider: strided(wider, axis, part)  # noqa: E731
    return trace("strided_slice", [x], shape, emit, dtype=x.dtype, again=again, detail=(axis, part))


def slice(
    input: Variable, axes: Sequence[int], starts: Sequence[Any], ends: Sequence[Any]
) -> Variable:
    if not len(axes) == len(starts) == len(ends):
        raise UsageError("`slice` needs as many `starts` and `ends` as `axes`")
    for axis, start, end in zip(axes, starts, ends, strict=True):
        input = cut(tensor("slice", input), axis, start, end)
    return input


def flip(x: Variable, axis: int | Sequence[int], name: str | None = None) -> Variable:
    for each in listed(axis):
        x = strided(x, axis_of("flip", tensor("flip", x), each), builtins.slice(None, None, -1))
    return x


def split(
    x: Variable, num_or_sections: int | Sequence[int], axis: int = 0, name: str | None = None
) -> list[Variable]:
    axis = axis_of("split", tensor("split", x), axis)
    size: Any = x.shape[axis] if x.shape[axis] != -1 else axes_of(x)[axis]
    if isinstance(num_or_sections, Sequence):
        named = [each for each in num_or_sections if each != -1]
        sizes = [size - sum(named) if each == -1 else each for each in num_or_sections]
    else:
        sizes = [size // max(num_or_sections, 1)] * num_or_sections
    plain = [each for each in sizes if not isinstance(each, Size)]
    if not sizes or min(plain, default=1) < 1 or (isinstance(size, int) and sum(sizes) != size):
        raise UsageError(f"`split` cannot cut axis {axis} of {x!r} into {num_or_sections}")
    parts = [cut(x, axis, *bounds) for bounds in pairwise(accumulate(sizes, initial=0))]
    for part, each in zip(parts, sizes, strict=True):
        part.shape = (*part.shape[:axis], known(each), *part.shape[axis + 1 :])
    return parts


def chunk(x: Variable, chunks: int, axis: int = 0, name: str | None = None) -> list[Variable]:
    return split(x, chunks, axis)


def unbind(input: Variable, axis: int = 0) -> list[Variable]:
    count = tensor("unbind", input).shape[axis_of("unbind", input, axis)]
    if count == -1:
        raise UsageError(f"`unbind` needs a fixed size for axis {axis} of {input!r}")
    return [squeeze(part, axis) for part in split(input, count, axis)]


def unstack(x: Variable, axis: int = 0) -> list[Variable]:
    return unbind(x, axis)


def taken(x: Variable, axis: int, index: Variable) -> Variable:
    """The axes of `index` take the place of `axis`."""
    shape = [*x.shape[:axis], *_index(index).shape, *x.shape[axis + 1 :]]
    return trace("gather", [x, index], shape, arrange("take", axis), dtype=x.dtype)


def gather(
    x: Variable, index: Variable, axis: int | None = None, name: str | None = None
) -> Variable:
    """`index` is a vector, or a column."""
    if _index(index).ndim > 1:
        if index.ndim > 2 or index.shape[1] != 1:
            raise UsageError(f"`gather` takes a vector or a column of indices, not {index!r}")
        index = squeeze(index, 1)
    return taken(x, axis_of("gather", tensor("gather", x), axis or 0), index)


def index_select(x: Variable, index: Variable, axis: int = 0, name: str | None = None) -> Variable:
    return gather(x, index, axis)


def take_along_axis(arr: Variable, indices: Variable, axis: int) -> Variable:
    axis = axis_of("take_along_axis", tensor("take_along_axis", arr), axis)
    if _index(indices).ndim != arr.ndim:
        raise UsageError(f"`take_along_axis` needs as many axes in {indices!r} as in {arr!r}")

    def emit(net: Builder, *values: Var) -> Var:
        x, places = agreed(net, values, [axis - arr.ndim])
        axes = net.shape(x)
        axes[axis] = net.shape(places)[axis]
        return net.arrange("take_along", [x, net.arrange("expand", [places], axes)], [axis])

    shape = [*arr.shape[:axis], indices.shape[axis], *arr.shape[axis + 1 :]]
    return trace("take_along_axis", [arr, indices], shape, emit, dtype=arr.dtype)


def index_sample(x: Variable, index: Variable) -> Variable:
    return take_along_axis(x, index, 1)


def masked_select(x: Variable, mask: Variable, name: str | None = None) -> Variable:
    """Can be reshaped to known sizes, or go through functions of single values to a sum, a mean or
    a fetch."""
    mask = cast(mask, "bool")
    mask = mask if mask.shape == tensor("masked_select", x).shape else expand_as(mask, x)
    values, truths = flatten(x), flatten(mask)
    # The others are given a value that counts, so that they are within any function's range.
    first = trace("argmax", [truths], [1], arrange("top_k", 0, 1), dtype="int64")
    result = where(truths, values, taken(values, 0, first).detach())
    result.shape, result.dtype, result._selection = (-1,), x.dtype, mask
    return result


def subscript(x: Variable, index: Any) -> Variable:
    items = list(index) if isinstance(index, tuple) else [index]
    if isinstance(index, Variable) and index.dtype == "bool" and index.ndim == x.ndim:
        return masked_select(x, index)
    named = sum(item is not None and item is not ... for item in items)
    axis, rank = 0, x.ndim
    arrays = sum(isinstance(item, list) or type(item) is Variable for item in items)
    if named > rank or arrays > 1:
        raise UsageError(f"{x!r} got {named} indices; give one for an axis, and one array at most")
    for item in items:
        if item is ...:
            axis += rank - named
        elif item is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(item, builtins.slice) and item.step in (None, 1):
            start = 0 if item.start is None else item.start
            x, axis = cut(x, axis, start, END if item.stop is None else item.stop), axis + 1
        elif isinstance(item, builtins.slice):
            x, axis = strided(x, axis, item), axis + 1
        elif isinstance(item, list | Variable):
            places = to_tensor(item) if isinstance(item, list) else item
            x, axis = taken(x, axis, places), axis + places.ndim
        elif hasattr(item, "__index__"):
            x = squeeze(cut(x, axis, item, item + 1 or END), axis)
        else:
            raise UsageError(
                f"{x!r} takes numbers, `a:b:c`, None, `...` and arrays as indices, not {item!r}"
            )
    return x


def _index(index: Any) -> Variable:
    if not isinstance(index, Variable) or not index.dtype.startswith("int"):
        raise UsageError(f"{index!r} cannot be indices; give a variable of integers")
    return index
