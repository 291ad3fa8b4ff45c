"""Convolution, pooling and padding. The builder has the channels last, and Paddle mostly first."""

from collections.abc import Sequence
from typing import Any

from oarlock._native import Builder
from oarlock._tensor import concat, split, transpose
from oarlock._trace.layout import moved
from oarlock._trace.program import skip_name
from oarlock._trace.refuse import one_of, only, whole
from oarlock._trace.variable import Variable, arrange, tensor, trace
from oarlock.errors import UsageError
from oarlock.nn._layer import Layer
from oarlock.nn.initializer import KaimingNormal

Sizes = int | Sequence[int]
Padding = str | Sizes
_FORMATS = {1: ("NCL", "NLC"), 2: ("NCHW", "NHWC")}


def _each(name: str, given: Sizes, rank: int) -> list[int]:
    sizes = list(given) if isinstance(given, Sequence) else [given] * rank
    if len(sizes) != rank:
        raise UsageError(f"`{name}` is {given!r}; give one number, or {rank}")
    return [whole(name, size) for size in sizes]


def _paddings(given: Padding, rank: int) -> list[tuple[int, int] | None]:
    if isinstance(given, str):
        one_of("a window", "padding", given.lower(), "same", "valid")
        return [None if given.lower() == "same" else (0, 0)] * rank
    sizes = list(given) if isinstance(given, Sequence) else [given] * rank
    sizes = [whole("padding", size, 0) for size in sizes for _ in range(1 + (len(sizes) == rank))]
    if len(sizes) != 2 * rank:
        raise UsageError(f"`padding` is {given!r}; give one number, {rank} or {2 * rank}")
    return list(zip(sizes[::2], sizes[1::2], strict=True))


def _slide(
    op: str,
    inputs: list[Variable],
    sizes: list[int],
    stride: Sizes,
    dilation: Sizes,
    padding: Padding,
) -> Variable:
    x, rank = inputs[0], len(sizes)
    steps = _each("stride", stride, rank), _each("dilation", dilation, rank)
    windows = list(zip(sizes, *steps, _paddings(padding, rank), strict=True))
    pairs = zip(windows, x.shape[1:-1], strict=True)
    results = [-1 if size == -1 else Builder.results(window, size) or 0 for window, size in pairs]
    if 0 in results:
        raise UsageError(f"`{op}` has windows of {sizes}, which do not fit {x!r}")
    shape = [x.shape[0], *results, inputs[-1].shape[-1]]
    return trace(op, inputs, shape, lambda net, *values: net.slide(op, list(values), windows))


def _channels_last(x: Variable, rank: int, data_format: str) -> Variable:
    one_of("a window", "data_format", data_format, *_FORMATS[rank])
    if tensor("a window", x).ndim != rank + 2:
        raise UsageError(f"{x!r} must have the axes {data_format}")
    return moved(x, 1, -1) if data_format[1] == "C" else x


def _as_given(x: Variable, data_format: str) -> Variable:
    return moved(x, -1, 1) if data_format[1] == "C" else x


def conv(
    x: Variable,
    weight: Variable,
    bias: Variable | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str | None = None,
    name: str | None = None,
) -> Variable:
    """`weight` is [outputs, channels / groups, sizes...]."""
    rank = tensor("conv", weight).ndim - 2
    if name is None:
        skip_name("conv2d")
    data_format = data_format or _FORMATS[rank][0]
    x = _channels_last(x, rank, data_format)
    if x.shape[-1] != weight.shape[1] * whole("groups", groups):
        raise UsageError(f"the kernel {weight!r} does not fit the channels of {x!r}")
    kernel, sizes = transpose(weight, [*range(2, rank + 2), 1, 0]), list(weight.shape[2:])
    pairs = zip(split(x, groups, -1), split(kernel, groups, -1), strict=True)
    parts = [_slide("conv", list(pair), sizes, stride, dilation, padding) for pair in pairs]
    result = parts[0] if groups == 1 else concat(parts, -1)
    return _as_given(result if bias is None else result + bias, data_format)


def _pool(
    op: str, x: Variable, rank: int, size: Sizes, stride: Sizes | None, padding: Padding, form: str
) -> Variable:
    x, sizes = _channels_last(x, rank, form), _each("kernel_size", size, rank)
    return _as_given(_slide(op, [x], sizes, stride or sizes, 1, padding), form)


def max_pool2d(
    x: Variable,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    only("max_pool", return_mask=(return_mask, False), ceil_mode=(ceil_mode, False))
    return _pool("max_pool", x, len(data_format) - 2, kernel_size, stride, padding, data_format)


def max_pool1d(x: Variable, *settings: Any, **named: Any) -> Variable:
    named.setdefault("data_format", "NCL")
    return max_pool2d(x, *settings, **named)


def avg_pool2d(
    x: Variable,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    *,
    ceil_mode: bool = False,
    exclusive: bool = True,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    only("avg_pool", ceil_mode=(ceil_mode, False), exclusive=(exclusive, True))
    return _pool("mean_pool", x, len(data_format) - 2, kernel_size, stride, padding, data_format)


def avg_pool1d(x: Variable, *settings: Any, **named: Any) -> Variable:
    named.setdefault("data_format", "NCL")
    return avg_pool2d(x, *settings, **named)


def pad(
    x: Variable,
    pad: Sequence[int],
    mode: str = "constant",
    value: float = 0.0,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Variable:
    """`pad` has two numbers for each axis from the first, or for each of places from the last."""
    only("pad", mode=(mode, "constant"))
    count, last = len(pad) // 2, tensor("pad", x).ndim - 1 - (data_format[1] != "C")
    axes = range(count) if count == x.ndim else range(last, last - count, -1)
    x = x - value if value else x
    for axis, *edges in zip(axes, pad[::2], pad[1::2], strict=True):
        before, after = (whole("pad", edge, 0) for edge in edges)
        shape = list(x.shape)
        shape[axis] += (before + after) * (shape[axis] != -1)
        x = trace("pad", [x], shape, arrange("pad", axis, before, after), dtype=x.dtype)
    return x + value if value else x


class Conv1D(Layer):
    """Over [batch, channels, length] or, with `data_format="NLC"`, [batch, length, channels]."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__(f"conv{self._rank}d")
        only(type(self).__name__, padding_mode=(padding_mode, "zeros"))
        self._settings = stride, padding, dilation, groups, data_format
        sizes = _each("kernel_size", kernel_size, self._rank)
        shape = [out_channels, in_channels // whole("groups", groups), *sizes]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=KaimingNormal())
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Variable) -> Variable:
        return conv(x, self.weight, self.bias, *self._settings)


class Conv2D(Conv1D):
    """Over [batch, channels, height, width], or "NHWC"."""

    _rank = 2
