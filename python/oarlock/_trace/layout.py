"""Ops that reshape, join, repeat and turn."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock._trace.sizes import Len, Size, agreed, axes_of, known, sizes_of
from oarlock._trace.variable import Variable, arrange, axis_of, tensor, trace
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Builder, Var

# From the axes in the builder, and the op's sizes there, to the new axes.
Resize = Callable[[list[Len], list[Len]], list[Len]]

Axes = int | Sequence[int] | None


def resized(
    x: Variable, shape: Sequence[int], resize: Resize, sizes: Sequence[Any] = (), op: str = "resize"
) -> Variable:
    def emit(net: Builder, value: Var, sizes: list[Len]) -> Var:
        return net.arrange("reshape", [value], resize(net.shape(value), sizes))

    def again(wider: Variable) -> Variable:
        behind = wider.shape[x.ndim :]
        widely: Resize = lambda old, sizes: [*resize(old[: x.ndim], sizes), *behind]  # noqa: E731
        return resized(wider, [*shape, *behind], widely, sizes)

    return trace(op, [x], shape, emit, dtype=x.dtype, sizes=sizes, again=again, detail=resize)


def is_reshaping(x: Variable) -> bool:
    return x._op in ("reshape", "resize")


def reshape(x: Variable, shape: Sequence[Any], name: str | None = None) -> Variable:
    """0 copies an axis, and -1 takes what is left."""
    sizes = sizes_of("reshape", shape)
    plain = [None if isinstance(size, Size) else size for size in sizes]
    problem = UsageError(f"`reshape` cannot turn {tensor('reshape', x)!r} into {list(shape)}")
    if plain.count(-1) > 1 or 0 in plain[x.ndim :]:
        raise problem
    if x._selection is not None:
        return reshape(_selected(x, sizes), sizes)
    # An input that is declared with a fixed first axis takes any batch all the same.
    if plain and x.ndim and plain[0] == x.shape[0] > 1:
        plain[0] = 0

    def resize(old: list[Len], sizes: list[Len]) -> list[Len]:
        new = [old[at] if plain[at] == 0 else size for at, size in enumerate(sizes)]
        if -1 in plain:
            rest, others = list(old), []
            for size in (size for size, own in zip(new, plain, strict=True) if own != -1):
                rest.remove(size) if size in rest else others.append(size)
            new[plain.index(-1)] = math.prod(rest) // math.prod(others)
        return new

    new = [x.shape[at] if plain[at] == 0 else known(size) for at, size in enumerate(sizes)]
    copied = {at for at, size in enumerate(plain) if size == 0}
    copied |= {0} if sizes and isinstance(sizes[0], Size) and sizes[0]._is_first else set()
    copied -= set() if x.shape[:1] == (-1,) or plain[:1] == [0] else {0}
    rest = [size for at, size in enumerate(x.shape) if at not in copied]
    others = [size for at, size in enumerate(new) if at not in copied and plain[at] != -1]
    if -1 not in rest + others:
        left, remainder = divmod(math.prod(rest), math.prod(others))
        if remainder or (left != 1 and -1 not in plain):
            raise problem
        new = [left if own == -1 else size for size, own in zip(new, plain, strict=True)]
    return resized(x, new, resize, sizes, "reshape")


def _selected(x: Variable, sizes: list[Any]) -> Variable:
    """The values that count after `masked_select`, if each example has as many as `sizes` say."""
    assert x._selection is not None
    mask, count = x._selection, math.prod(sizes[1:])
    if min(map(known, sizes[1:]), default=-1) < 0:
        count = math.prod(sizes)
        if any(not isinstance(size, Size) and size < 1 for size in sizes):
            raise UsageError(f"`reshape` needs all but the first of the sizes of {x!r}")

    def emit(net: Builder, values: Var, truths: Var, lens: list[Len]) -> Var:
        total, first = net.shape(values)[0], net.shape(truths)[0]
        is_by_example = not isinstance(first, int) and len(sizes) > 1 and known(count) > 0
        rows = first if is_by_example else 1
        both = [net.arrange("reshape", [it], [rows, total // rows]) for it in (values, truths)]
        return net.arrange("masked_select", both, [lens[0] * (1 if is_by_example else lens[1])])

    first = sizes[0] if known(count) > 0 and len(sizes) > 1 else 1
    result = trace(
        "selected", [x, mask], [-1, -1], emit, elementwise=True, dtype=x.dtype, sizes=[count, first]
    )
    result._selection = None
    return result


def unsqueeze(x: Variable, axis: int | Sequence[int], name: str | None = None) -> Variable:
    if isinstance(axis, Sequence):
        for each in axis:
            x = unsqueeze(x, each)
        return x
    at = axis_of("unsqueeze", tensor("unsqueeze", x), axis, x.ndim + 1)
    return resized(x, [*x.shape[:at], 1, *x.shape[at:]], lambda old, _: [*old[:at], 1, *old[at:]])


def squeeze(
    x: Variable, axis: int | Sequence[int] | None = None, name: str | None = None
) -> Variable:
    """Drops those of these axes, or of all, whose size is 1."""
    named = range(tensor("squeeze", x).ndim) if axis is None else listed(axis)
    gone = {at for at in (axis_of("squeeze", x, each) for each in named) if x.shape[at] == 1}

    def resize(old: Sequence[Len], _: Any) -> list[Len]:
        return [size for at, size in enumerate(old) if at not in gone]

    return resized(x, resize(x.shape, ()), resize)


def flatten(
    x: Variable, start_axis: int = 0, stop_axis: int = -1, name: str | None = None
) -> Variable:
    if tensor("flatten", x).ndim == 0:
        return unsqueeze(x, 0)
    start, stop = axis_of("flatten", x, start_axis), axis_of("flatten", x, stop_axis) + 1
    if start >= stop:
        raise UsageError(f"`flatten` cannot run from axis {start_axis} of {x!r} to {stop_axis}")
    merged = -1 if -1 in x.shape[start:stop] else math.prod(x.shape[start:stop])
    shape = [*x.shape[:start], merged, *x.shape[stop:]]
    return resized(x, shape, lambda old, _: [*old[:start], math.prod(old[start:stop]), *old[stop:]])


def concat(x: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    return joined("concat", x, axis)


def stack(x: Sequence[Variable], axis: int = 0, name: str | None = None) -> Variable:
    return joined("stack", [unsqueeze(part, axis) for part in x], axis)


def joined(op: str, x: Sequence[Variable], axis: int) -> Variable:
    if not isinstance(x, Sequence) or not x:
        raise UsageError(f"`{op}` takes a list of one or more variables")
    parts = [tensor(op, part) for part in x]
    axis, first = axis_of(op, parts[0], axis), parts[0]
    shape = list(first.shape)
    for part in parts[1:]:
        fits = part.ndim == first.ndim and all(
            at == axis or a == b or -1 in (a, b)
            for at, (a, b) in enumerate(zip(shape, part.shape, strict=True))
        )
        if not fits:
            raise UsageError(f"`{op}` cannot join {first!r} and {part!r} along axis {axis}")
        shape = [max(pair) for pair in zip(shape, part.shape, strict=True)]
    sizes = [part.shape[axis] for part in parts]
    shape[axis] = -1 if -1 in sizes else sum(sizes)
    dtype = first.dtype if all(part.dtype == first.dtype for part in parts) else "float32"

    def emit(net: Builder, *values: Var) -> Var:
        return net.arrange("concat", agreed(net, values, [axis - first.ndim]), [axis])

    return trace(op, parts, shape, emit, dtype=dtype, again=lambda *wider: joined(op, wider, axis))


def expand(x: Variable, shape: Sequence[Any], name: str | None = None) -> Variable:
    """Repeats the axes of size 1. -1 keeps an axis."""
    sizes = sizes_of("expand", shape)
    old = [1] * (len(sizes) - tensor("expand", x).ndim) + list(x.shape)
    pairs = list(zip(old, map(known, sizes), strict=False))
    if len(sizes) != len(old) or any(
        -1 not in pair and pair[0] not in (1, pair[1]) for pair in pairs
    ):
        raise UsageError(f"`expand` cannot turn {x!r} into {list(shape)}")

    def emit(net: Builder, value: Var, lens: list[Len]) -> Var:
        own = [1] * (len(lens) - x.ndim) + net.shape(value)
        wanted = zip(own, lens, strict=True)
        return net.arrange("expand", [value], [b if a == 1 and b != -1 else a for a, b in wanted])

    def again(wider: Variable) -> Variable:
        return expand(wider, [*sizes, *[-1] * (wider.ndim - x.ndim)])

    is_kept = [not isinstance(size, Size) and size == -1 for size in sizes]
    new = [a if kept or a != 1 else b for (a, b), kept in zip(pairs, is_kept, strict=True)]
    return trace("expand", [x], new, emit, dtype=x.dtype, sizes=sizes, again=again)


broadcast_to = expand


def expand_as(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return expand(x, axes_of(tensor("expand_as", y)))


def tile(x: Variable, repeat_times: Sequence[Any], name: str | None = None) -> Variable:
    repeats = sizes_of("tile", repeat_times, least=1)
    while tensor("tile", x).ndim < len(repeats):
        x = unsqueeze(x, 0)
    for axis, times in enumerate(repeats, x.ndim - len(repeats)):
        if known(times) != 1:
            sizes = [*[-1] * axis, times, *[-1] * (x.ndim - axis)]
            x = flatten(expand(unsqueeze(x, axis), sizes), axis, axis + 1)
    return x


def swapped(x: Variable, axis: int, other: int) -> Variable:
    axis, other = axis_of("transpose", x, axis), axis_of("transpose", x, other)
    return transpose(x, [{axis: other, other: axis}.get(at, at) for at in range(x.ndim)])


def moved(x: Variable, axis: int, to: int) -> Variable:
    order = list(range(x.ndim))
    order.insert(axis_of("transpose", x, to), order.pop(axis))
    return transpose(x, order)


def transpose(x: Variable, perm: Sequence[int], name: str | None = None) -> Variable:
    wanted = [axis_of("transpose", tensor("transpose", x), axis) for axis in perm]
    order = list(range(x.ndim))
    if sorted(wanted) != order:
        raise UsageError(f"`transpose` needs each axis of {x!r} once, not {list(perm)}")
    if wanted == order:
        return x
    shape, emit = [x.shape[axis] for axis in wanted], arrange("permute", *wanted)
    return trace("transpose", [x], shape, emit, dtype=x.dtype, again=lambda it: transpose(it, perm))


def t(input: Variable, name: str | None = None) -> Variable:
    return swapped(tensor("t", input), 0, -1)


def listed(axis: int | Sequence[int]) -> list[int]:
    return list(axis) if isinstance(axis, Sequence) else [axis]
