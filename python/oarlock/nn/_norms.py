"""Layer and batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._trace.layout import flatten, moved, resized
from oarlock._trace.parameters import ParamAttr
from oarlock._trace.program import is_paddle, skip_name
from oarlock._trace.refuse import number, one_of
from oarlock._trace.sizes import axes_of
from oarlock._trace.variable import Variable, apply, tensor, trace
from oarlock.errors import UsageError
from oarlock.nn._activations import activated
from oarlock.nn._layer import Layer
from oarlock.nn.initializer import Constant


def layer_norm(
    x: Variable,
    normalized_shape: int | Sequence[int],
    weight: Variable | None = None,
    bias: Variable | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Variable:
    if name is None:
        skip_name("layer_norm")
    shape = list(normalized_shape) if isinstance(normalized_shape, Sequence) else [normalized_shape]
    last = tensor("layer_norm", x).shape[-len(shape) :]
    if list(last) != shape and -1 not in last:
        raise UsageError(f"`LayerNorm` is over the last axes {shape}, unlike {x!r}")
    rows = flatten(x, -len(shape))
    rows = trace("layer_norm", [rows], rows.shape, apply("layer_norm", number("epsilon", epsilon)))
    rows = _affine(rows, weight, bias)
    return resized(rows, x.shape, lambda _, axes: axes, axes_of(x))


def _affine(x: Variable, gain: Variable | None, bias: Variable | None) -> Variable:
    if gain is not None and bias is not None:
        return trace("affine", [x, gain, bias], x.shape)
    x = x if gain is None else x * gain
    return x if bias is None else x + bias


class LayerNorm(Layer):
    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = normalized_shape if isinstance(normalized_shape, Sequence) else [normalized_shape]
        self._shape, self._epsilon, flat = shape, epsilon, [math.prod(shape)]
        self.weight = self.create_parameter(flat, weight_attr, default_initializer=Constant(1))
        self.bias = self.create_parameter(flat, bias_attr, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        return layer_norm(input, self._shape, self.weight, self.bias, self._epsilon)


class BatchNorm1D(Layer):
    """Programs that train use the batch's statistics, and others the running ones."""

    _formats: tuple[str, ...] = ("NC", "NCL", "NLC")

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(None if is_paddle() else "batch_norm")
        one_of(type(self).__name__, "data_format", data_format, None, *self._formats)
        self._channels = 1 if data_format is None or data_format.startswith("NC") else -1
        self._momentum, self._epsilon = number("momentum", momentum), number("epsilon", epsilon)
        self._use_global_stats = use_global_stats

        def vector(part: str, attr: Any, start: float, trainable: bool = True) -> Any:
            if attr is None and not is_paddle():
                attr = ParamAttr(f"{self._full_name}.{part}")
            if not trainable:
                attr = ParamAttr(attr and attr.name, trainable=False)
            return self.create_parameter(
                [num_features], attr, None, part == "bias", Constant(start)
            )

        self.weight, self.bias = vector("gain", weight_attr, 1), vector("bias", bias_attr, 0)
        self._mean = vector("mean", None, 0, trainable=False)
        self._variance = vector("variance", None, 1, trainable=False)

    def forward(self, input: Variable) -> Variable:
        skip_name("batch_norm")
        return self._normalized(input)

    def _normalized(self, input: Variable) -> Variable:
        x = moved(tensor("BatchNorm", input), self._channels, -1)
        if x.shape[-1:] != self._mean.shape:
            raise UsageError(
                f"`{self._full_name}` has {self._mean.shape[0]} features, unlike {input!r}"
            )
        follows = self.training and not self._use_global_stats
        emit = apply("batch_norm", self._epsilon, *[self._momentum] * follows)
        x = trace("batch_norm", [x, self._mean, self._variance], x.shape, emit, detail=follows)
        return moved(_affine(x, self.weight, self.bias), -1, self._channels)


class BatchNorm2D(BatchNorm1D):
    _formats = ("NCHW", "NHWC")


class BatchNorm(BatchNorm1D):
    """The older form, for any number of axes."""

    _formats = ("NCHW", "NHWC")

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        is_test: bool = False,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: Any = None,
        bias_attr: Any = None,
        dtype: Any = "float32",
        data_layout: str = "NCHW",
        *,
        use_global_stats: bool = False,
    ) -> None:
        settings = momentum, epsilon, param_attr, bias_attr, data_layout
        super().__init__(num_channels, *settings, use_global_stats or is_test)
        self._act = act

    def forward(self, input: Variable) -> Variable:
        return activated("BatchNorm", self._normalized(input), self._act)
