"""Sums and products over axes, and matrix products."""

from __future__ import annotations

import math
from string import ascii_letters
from typing import TYPE_CHECKING, Any

from oarlock._trace.creation import arange
from oarlock._trace.elementwise import abs, cast, clip, sqrt, where
from oarlock._trace.layout import Axes, flatten, listed, squeeze, swapped, unsqueeze
from oarlock._trace.sizes import agreed, axes_of
from oarlock._trace.variable import Variable, apply, arrange, axis_of, tensor, trace
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._native import Builder, Var


def _reduced(op: str, x: Variable, axis: Axes, keepdim: bool) -> Variable:
    rank = tensor(op, x).ndim
    named = [] if axis is None else listed(axis)
    axes = sorted({axis_of(op, x, each) for each in named} or range(rank))
    dtype = "float32" if op == "mean" or x.dtype == "float32" else "int64"
    if rank == 0:
        return cast(x, dtype)
    if x._selection is not None:
        mask = flatten(x._selection)
        x = where(mask, x, int(op == "prod"))
        x._selection = None
        x = x / clip(sum(cast(mask, "float32")), min=1) if op == "mean" else x
        return _reduced("sum" if op == "mean" else op, x, axis, keepdim)
    if len(axes) == rank and op != "prod":
        x = trace(op, [x], (), dtype=dtype)
    else:
        for at in reversed(axes):
            method, shape = f"reduce_{op}", x.shape[:at] + x.shape[at + 1 :]
            x = trace(method, [x], shape, arrange(method, at), dtype=dtype, detail=at)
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


def prod(
    x: Variable,
    axis: Axes = None,
    keepdim: bool = False,
    dtype: Any = None,
    name: str | None = None,
) -> Variable:
    return _reduced("prod", x if dtype is None else cast(x, dtype), axis, keepdim)


def any(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    return sum(cast(x, "bool"), axis, keepdim=keepdim) > 0


def all(x: Variable, axis: Axes = None, keepdim: bool = False, name: str | None = None) -> Variable:
    return ~any(~x, axis, keepdim)


def numel(x: Variable, name: str | None = None) -> Any:
    mask = tensor("numel", x)._selection
    return math.prod(axes_of(x)) if mask is None else sum(cast(mask, "int64"))


def var(
    x: Variable,
    axis: Axes = None,
    unbiased: bool = True,
    keepdim: bool = False,
    name: str | None = None,
) -> Variable:
    squares = sum((x - mean(x, axis, keepdim=True)) ** 2, axis, keepdim=keepdim)
    count = numel(x) if axis is None else math.prod(axes_of(x)[at] for at in listed(axis))
    return squares / (count - int(unbiased))


def std(x: Variable, *settings: Any, **named: Any) -> Variable:
    return sqrt(var(x, *settings, **named))


def norm(
    x: Variable, p: Any = "fro", axis: Axes = None, keepdim: bool = False, name: str | None = None
) -> Variable:
    power = 2 if p == "fro" else p
    if not 0 < power < math.inf:
        raise UsageError(f"`norm` got p={p}; give a finite one above 0")
    # The root has no gradient at 0.
    return clip(sum(abs(x) ** power, axis, keepdim=keepdim), min=1e-30) ** (1 / power)


def cumsum(
    x: Variable, axis: int | None = None, dtype: Any = None, name: str | None = None
) -> Variable:
    if axis is None:
        return cumsum(flatten(x), 0, dtype)
    turned = swapped(tensor("cumsum", x), axis, -1)
    places = arange(axes_of(turned)[-1])
    sums = matmul(turned, unsqueeze(places, 1) <= places)
    return cast(swapped(sums, axis, -1), dtype or ("int64" if x.dtype == "bool" else x.dtype))


def tril(x: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    return trace("tril", [tensor("tril", x)], x.shape, apply("tril", diagonal), dtype=x.dtype)


def triu(x: Variable, diagonal: int = 0, name: str | None = None) -> Variable:
    return trace("triu", [tensor("triu", x)], x.shape, apply("triu", diagonal), dtype=x.dtype)


def dot(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return sum(x * y, -1)


def matmul(
    x: Variable,
    y: Variable,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Variable:
    """As NumPy's, where the leading axes broadcast."""
    if transpose_x and tensor("matmul", x).ndim > 1:
        x = swapped(x, -2, -1)
    if transpose_y and tensor("matmul", y).ndim > 1:
        y = swapped(y, -2, -1)
    if tensor("matmul", y).ndim == 1:
        return squeeze(matmul(x, unsqueeze(y, 1)), -1)
    if tensor("matmul", x).ndim == 1 and y.ndim > 2:
        return squeeze(matmul(unsqueeze(x, 0), y), -2)
    if x.ndim == 2 and y.ndim > 2:
        return swapped(matmul(y, x, True, True), -2, -1)
    leading, rank = [], max(x.ndim, y.ndim)
    for a, b in zip(*(((1,) * rank + it.shape)[-rank:-2] for it in (x, y)), strict=True):
        leading.append(b if a == 1 else a if b == 1 or _agree(a, b) else 0)
    if not x.ndim or y.ndim < 2 or 0 in leading or not _agree(x.shape[-1], y.shape[-2]):
        raise UsageError(f"`matmul` cannot multiply {x!r} by {y!r}")
    return trace("matmul", [x, y], [*leading, *x.shape[-2:-1], y.shape[-1]], _multiply)


def _multiply(net: Builder, *values: Var) -> Var:
    x, y = agreed(net, values, [-2, -1])
    x = net.arrange("reshape", [x], [*net.shape(x)[:-1], net.shape(y)[-2]])
    return net.apply("matmul", [x, y])


def bmm(x: Variable, y: Variable, name: str | None = None) -> Variable:
    return matmul(x, y)


mm = bmm


def einsum(equation: str, *operands: Variable) -> Variable:
    """As NumPy's, but no letter stands twice in one term."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(operands):
        raise UsageError(f"`einsum` needs one term of {equation!r} for each operand")
    hidden = [
        tensor("einsum", x).ndim - len(term) + 3 for x, term in zip(operands, terms, strict=True)
    ]
    most = max((n for n, term in zip(hidden, terms, strict=True) if "..." in term), default=0)
    spare = "".join(letter for letter in ascii_letters if letter not in equation)[:most]
    terms = [term.replace("...", spare[most - n :]) for n, term in zip(hidden, terms, strict=True)]
    once = "".join(sorted(it for it in left if it.isalpha() and left.count(it) == 1))
    result = result.replace("...", spare) if arrow else spare + once
    sizes: dict[str, int] = {}
    for x, term in zip(operands, terms, strict=True):
        sizes |= {it: max(size, sizes.get(it, -1)) for it, size in zip(term, x.shape, strict=False)}
    plain = f"{','.join(terms)}->{result}"
    shape = [sizes.get(letter, -1) for letter in result]
    return trace("einsum", operands, shape, lambda net, *values: net.einsum(plain, list(values)))


def _agree(size: int, other: int) -> bool:
    return size == other or -1 in (size, other)
