"""Ops that reshape, join, cut and turn. The batch stays the first axis throughout."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock._trace.variable import Variable, arrange, axis_of, inner_axis, tensor, trace
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Builder, Var

# From a shape to the new one. It is applied when tracing, and again once all sizes are known.
Resize = Callable[[list[int]], list[int]]

Axes = int | Sequence[int] | None

_END = 2**62


def resized(x: Variable, resize: Resize) -> Variable:
    batch = list(x.shape[: x._batched])

    def emit(net: Builder, value: Var) -> Var:
        return net.arrange("reshape", [value], resize(batch + net.dims(value))[len(batch) :])

    return trace("reshape", [x], resize(list(x.shape)), emit, dtype=x.dtype, detail=resize)


def reshape(x: Variable, shape: Sequence[int], name: str | None = None) -> Variable:
    """0 copies an axis, and -1 takes what is left. No example's values may move to another."""
    if not isinstance(shape, Iterable):
        raise UsageError(f"`reshape` takes a list of sizes, not {shape!r}")
    skip, shape = int(tensor("reshape", x)._batched), list(shape)
    problem = UsageError(
        f"`reshape` cannot turn {x!r} into {shape}"
        + ("; the first axis must stay the batch" if skip else "")
    )
    is_valid = all(hasattr(size, "__index__") and size >= -1 for size in shape)
    if not is_valid or shape.count(-1) > 1 or 0 in shape[x.ndim :]:
        raise problem
    if skip and (not shape or shape[0] not in (-1, 0, x.shape[0])):
        raise problem

    def resize(old: list[int]) -> list[int]:
        new = [old[at] if size == 0 else int(size) for at, size in enumerate(shape)][skip:]
        if -1 not in old[skip:]:
            width = math.prod(old[skip:])
            new = [width // -math.prod(new) if size == -1 else size for size in new]
            if math.prod(new) != width:
                raise problem
        return old[:skip] + new

    return resized(x, resize)


def unsqueeze(x: Variable, axis: int | Sequence[int], name: str | None = None) -> Variable:
    if isinstance(axis, Sequence):
        for each in axis:
            x = unsqueeze(x, each)
        return x
    at = inner_axis("unsqueeze", tensor("unsqueeze", x), axis, x.ndim + 1)
    return resized(x, lambda old: [*old[:at], 1, *old[at:]])


def squeeze(
    x: Variable, axis: int | Sequence[int] | None = None, name: str | None = None
) -> Variable:
    """Drops those of these axes, or of all, whose size is 1. The batch always stays."""
    named = range(tensor("squeeze", x).ndim) if axis is None else listed(axis)
    axes = {axis_of("squeeze", x, each) for each in named}
    gone = {at for at in axes if x.shape[at] == 1 and at >= x._batched}
    return resized(x, lambda old: [size for at, size in enumerate(old) if at not in gone])


def flatten(
    x: Variable, start_axis: int = 0, stop_axis: int = -1, name: str | None = None
) -> Variable:
    start = axis_of("flatten", tensor("flatten", x), start_axis)
    stop = axis_of("flatten", x, stop_axis) + 1
    if start >= stop:
        raise UsageError(f"`flatten` cannot run from axis {start_axis} of {x!r} to {stop_axis}")
    if start == 0 and x._batched:
        return reshape(x, [-1, *x.shape[stop:]])

    def resize(old: list[int]) -> list[int]:
        merged = -1 if -1 in old[start:stop] else math.prod(old[start:stop])
        return [*old[:start], merged, *old[stop:]]

    return resized(x, resize)


def concat(x: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    if not isinstance(x, Sequence) or not x:
        raise UsageError("`concat` takes a list of one or more variables")
    parts = [tensor("concat", part) for part in x]
    axis, first = inner_axis("concat", parts[0], axis), parts[0]
    shape = list(first.shape)
    for part in parts[1:]:
        fits = (part.ndim, part._batched) == (first.ndim, first._batched) and all(
            at == axis or a == b or -1 in (a, b)
            for at, (a, b) in enumerate(zip(shape, part.shape, strict=True))
        )
        if not fits:
            raise UsageError(f"`concat` cannot join {first!r} and {part!r} along axis {axis}")
        shape = [max(pair) for pair in zip(shape, part.shape, strict=True)]
    sizes = [part.shape[axis] for part in parts]
    shape[axis] = -1 if -1 in sizes else sum(sizes)
    dtype = first.dtype if all(part.dtype == first.dtype for part in parts) else "float32"
    return trace("concat", parts, shape, arrange("concat", axis), dtype=dtype, detail=axis)


def stack(x: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    return concat([unsqueeze(part, axis) for part in x], axis)


def cut(x: Variable, axis: int, start: int, end: int) -> Variable:
    """Python's `start:end` along an axis."""
    if start == 0 and end >= 2**31 - 1:
        return x
    axis = inner_axis("slice", x, axis)

    def kept(size: int) -> range:
        if not range(size)[start:end]:
            raise UsageError(
                f"`slice` from {start} to {end} leaves nothing of axis {axis} of {x!r}"
            )
        return range(size)[start:end]

    def emit(net: Builder, value: Var) -> Var:
        part = kept(net.dims(value)[axis - x._batched])
        return net.arrange("slice", [value], [axis, part.start, part.stop])

    shape = list(x.shape)
    if shape[axis] != -1:
        shape[axis] = len(kept(shape[axis]))
    elif end - start == 1 or (start, end) == (-1, _END):
        shape[axis] = 1
    return trace("slice", [x], shape, emit, dtype=x.dtype, detail=(axis, start, end))


def slice(
    input: Variable, axes: Sequence[int], starts: Sequence[int], ends: Sequence[int]
) -> Variable:
    if not len(axes) == len(starts) == len(ends):
        raise UsageError("`slice` needs as many `starts` and `ends` as `axes`")
    for axis, start, end in zip(axes, starts, ends, strict=True):
        input = cut(tensor("slice", input), axis, start, end)
    return input


def split(
    x: Variable, num_or_sections: int | Sequence[int], axis: int = 0, name: str | None = None
) -> list[Variable]:
    size = tensor("split", x).shape[inner_axis("split", x, axis)]
    if isinstance(num_or_sections, Sequence):
        rest = size - sum(num_or_sections) - 1
        sizes = [rest if each == -1 else each for each in num_or_sections]
    else:
        sizes = [size // max(num_or_sections, 1)] * num_or_sections
    if sum(sizes) != size or min(sizes, default=0) < 1:
        raise UsageError(f"`split` cannot cut axis {axis} of {x!r} into {num_or_sections}")
    return [cut(x, axis, sum(sizes[:at]), sum(sizes[: at + 1])) for at in range(len(sizes))]


def unbind(input: Variable, axis: int = 0) -> list[Variable]:
    count = tensor("unbind", input).shape[inner_axis("unbind", input, axis)]
    return [squeeze(part, axis) for part in split(input, count, axis)]


def gathered(x: Variable, axis: int, indices: Sequence[int]) -> Variable:
    shape = [*x.shape[:axis], len(indices), *x.shape[axis + 1 :]]
    return trace("gather", [x], shape, arrange("gather", axis, *indices), dtype=x.dtype)


def tile(x: Variable, repeat_times: Sequence[int], name: str | None = None) -> Variable:
    while tensor("tile", x).ndim < len(repeat_times):
        x = unsqueeze(x, 0)
    for axis, times in enumerate(repeat_times, x.ndim - len(repeat_times)):
        if not hasattr(times, "__index__") or times < 1:
            raise UsageError(f"`tile` cannot repeat {x!r} {times!r} times; broadcast instead")
        if times > 1:
            x = concat([x] * times, inner_axis("tile", x, axis))
    return x


def expand(x: Variable, shape: Sequence[int], name: str | None = None) -> Variable:
    """Repeats the axes of size 1. -1 keeps an axis."""
    while tensor("expand", x).ndim < len(shape):
        x = unsqueeze(x, 0)
    pairs = list(zip(x.shape, shape, strict=False))
    if len(shape) != x.ndim or any(new not in (-1, old) and old != 1 for old, new in pairs):
        raise UsageError(f"`expand` cannot turn {x!r} into {list(shape)}")
    return tile(x, [1 if new in (-1, old) else new for old, new in pairs])


def swapped(x: Variable, axis: int, other: int) -> Variable:
    axis, other = inner_axis("transpose", x, axis), inner_axis("transpose", x, other)
    if axis == other:
        return x
    shape = list(x.shape)
    shape[axis], shape[other] = shape[other], shape[axis]
    return trace("transpose", [x], shape, arrange("transpose", axis, other), dtype=x.dtype)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    wanted = [axis_of("transpose", tensor("transpose", x), axis) for axis in perm]
    order = list(range(x.ndim))
    if sorted(wanted) != order:
        raise UsageError(f"`transpose` needs each axis of {x!r} once, not {list(perm)}")
    for axis, source in enumerate(wanted):
        at = order.index(source)
        if at != axis:
            x = swapped(x, axis, at)
            order[axis], order[at] = order[at], order[axis]
    return x


def subscript(x: Variable, index: Any) -> Variable:
    items = list(index) if isinstance(index, tuple) else [index]
    named = sum(item is not None and item is not ... for item in items)
    axis, rank = 0, x.ndim
    if named > rank:
        raise UsageError(f"{x!r} got {named} indices")
    for item in items:
        if item is ...:
            axis += rank - named
        elif item is None:
            x, axis = unsqueeze(x, axis), axis + 1
        elif isinstance(item, builtins.slice) and item.step in (None, 1):
            x = cut(x, axis, item.start or 0, _END if item.stop is None else item.stop)
            axis += 1
        elif hasattr(item, "__index__"):
            x = squeeze(cut(x, axis, item, item + 1 or _END), axis)
        else:
            raise UsageError(f"{x!r} takes numbers, `a:b`, None and `...` as indices, not {item!r}")
    return x


def listed(axis: int | Sequence[int]) -> list[int]:
    return list(axis) if isinstance(axis, Sequence) else [axis]
