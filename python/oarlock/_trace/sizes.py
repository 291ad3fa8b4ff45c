"""Sizes that only the feed decides. They are -1 while tracing, and `Len`s in the builder."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from oarlock._native import Dim
from oarlock._trace.variable import Emit, Variable, tensor
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Builder, Var

# An open axis is fixed by the time of lowering, so only the batch is left to stand for.
Len = Any
Measure = Callable[[Callable[[Variable], list[Len]]], Len]


def _arithmetic(name: str, is_reflected: bool = False) -> Callable[[Size, Any], Any]:
    def combined(own: Size, other: Any) -> Any:
        if not isinstance(other, Size | int):
            return getattr(Variable, f"__{'r' * is_reflected}{name}__")(own, other)
        a, b = (other, own) if is_reflected else (own, other)
        work = getattr(operator, name)
        value = -1 if min(known(a), known(b)) < 0 else work(known(a), known(b))
        return Size(value, lambda shape_of: work(measured(a, shape_of), measured(b, shape_of)))

    return combined


class Size(Variable):
    """The length of an axis, which serves both as a size and as a number."""

    def __init__(self, value: int, measure: Measure, is_first: bool = False) -> None:
        emit: Emit = lambda net, sizes: net.arrange("length", [], sizes)  # noqa: E731
        super().__init__("size", (), (), emit, dtype="int32", sizes=[self])
        self._value, self._measure, self._is_first = value, measure, is_first

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", True)
    __floordiv__ = _arithmetic("floordiv")


class Shape(Variable):
    """What `shape` gives."""

    def __init__(self, of: Variable) -> None:
        def emit(net: Builder, sizes: list[Len]) -> Var:
            each = [net.arrange("length", [], [size]) for size in sizes]
            return net.arrange("concat", [net.arrange("reshape", [x], [1]) for x in each], [0])

        self._axes = axes_of(of)
        super().__init__("shape", (), [of.ndim], emit, dtype="int32", sizes=self._axes)

    def __getitem__(self, index: Any) -> Any:
        return self._axes[index]

    def __iter__(self) -> Any:
        return iter(self._axes)


def shape(input: Variable) -> Variable:
    """Its entries can be computed with, and given as sizes."""
    if tensor("shape", input)._selection is not None:
        raise UsageError(f"only its mask tells the length of {input!r}; use `numel`")
    return Shape(input)


def axes_of(x: Variable) -> list[Size]:
    def size(at: int) -> Size:
        return Size(x.shape[at], lambda shape_of: shape_of(x)[at], at == 0)

    return [size(at) for at in range(x.ndim)]


def known(size: Any) -> int:
    """-1 if the feed decides."""
    return size._value if isinstance(size, Size) else int(size)


def measured(size: Any, shape_of: Callable[[Variable], list[Len]]) -> Len:
    return size._measure(shape_of) if isinstance(size, Size) else int(size)


def sizes_of(function: str, given: Any, least: int = -1) -> list[Any]:
    """A list of whole numbers and of entries of `shape`."""
    is_listed = isinstance(given, Iterable) and type(given) is not Variable
    sizes = list(given) if is_listed and not isinstance(given, Size) else [None]
    if not all(_is_size(size, least) for size in sizes):
        raise UsageError(
            f"`{function}` takes a list of sizes, whole or from `shape`, not {given!r}"
        )
    return sizes


def _is_size(size: Any, least: int) -> bool:
    return isinstance(size, Size) or (hasattr(size, "__index__") and size >= least)


def agreed(net: Builder, values: Sequence[Var], apart: Sequence[int] = ()) -> list[Var]:
    """Paddle lets the batch meet a fixed size, and checks each feed. So these are reshaped to agree
    on all axes but those `apart`, which count from the end."""
    shapes = [net.shape(value) for value in values]
    for axis in set(range(-max(map(len, shapes)), 0)) - set(apart):
        sharing = [axes for axes in shapes if len(axes) >= -axis and axes[axis] != 1]
        common = next((axes[axis] for axes in sharing if isinstance(axes[axis], Dim)), None)
        for axes in sharing if common is not None else []:
            axes[axis] = common
    return [net.arrange("reshape", [x], axes) for x, axes in zip(values, shapes, strict=True)]


def aligned(method: str, *numbers: float) -> Emit:
    """The builder's method, for inputs that broadcast."""
    return lambda net, *inputs: net.apply(method, agreed(net, inputs), list(numbers))
