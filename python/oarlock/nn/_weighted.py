"""Layers with weights."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._tensor import concat, reshape, transpose, where, zeros_like
from oarlock._trace.layout import cut, gathered, swapped
from oarlock._trace.lookup import look_up, padding_of
from oarlock._trace.parameters import held, make
from oarlock._trace.refuse import one_of, only, whole
from oarlock._trace.variable import Variable, tensor, trace
from oarlock.errors import UsageError
from oarlock.nn._activations import standardized
from oarlock.nn._layer import Layer
from oarlock.nn.functional import linear
from oarlock.nn.initializer import Constant, KaimingNormal


class Linear(Layer):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        return linear(input, self.weight, self.bias)


class Embedding(Layer):
    """A table on the servers. It is always sparse, and has a row for any 64-bit id."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        sparse: bool = False,
        weight_attr: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self.weight = make("table", self._full_name, [num_embeddings, embedding_dim], weight_attr)
        self._padding = padding_of(self.weight, padding_idx)

    def forward(self, x: Variable) -> Variable:
        return look_up(self.weight, x, self._padding)


class Conv1D(Layer):
    """Over [batch, channels, length] or, with `data_format="NLC"`, [batch, length, channels]."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCL",
    ) -> None:
        super().__init__("conv1d")
        only("Conv1D", groups=(groups, 1), padding_mode=(padding_mode, "zeros"))
        one_of("Conv1D", "data_format", data_format, "NCL", "NLC")
        self._stride, self._dilation = whole("stride", stride), whole("dilation", dilation)
        self._padding, self._channels = whole("padding", padding, 0), data_format.index("C")
        shape = [out_channels, in_channels, kernel_size]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=KaimingNormal())
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Variable) -> Variable:
        outputs, inputs, taps = self.weight.shape
        x = swapped(tensor("Conv1D", x), self._channels, 2)
        if self._padding:
            edge = [zeros_like(cut(x, 1, 0, 1))] * self._padding
            x = concat([*edge, x, *edge], 1)
        starts = range(0, x.shape[1] - (taps - 1) * self._dilation, self._stride)
        if not starts:
            raise UsageError(f"`Conv1D` needs a known length of at least its kernel's, not {x!r}")
        places = [start + tap * self._dilation for start in starts for tap in range(taps)]
        windows = reshape(gathered(x, 1, places), [0, len(starts), taps * inputs])
        kernel = reshape(transpose(self.weight, [2, 1, 0]), [-1, outputs])
        return swapped(linear(windows, kernel, self.bias), self._channels, 2)


class PReLU(Layer):
    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        weight_attr: Any = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        formats = ("NC", "NCL", "NCHW", "NCDHW", "NLC", "NHWC", "NDHWC")
        one_of("PReLU", "data_format", data_format, *formats)
        self._channels_last = not data_format.startswith("NC")
        self._weight = self.create_parameter(
            [num_parameters], weight_attr, None, False, Constant(init)
        )

    def forward(self, x: Variable) -> Variable:
        behind = 0 if self._channels_last else x.ndim - 2
        return where(x > 0, x, x * reshape(self._weight, [-1, *[1] * behind]))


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
        last = tensor("LayerNorm", input).shape[-len(self._shape) :]
        if list(last) != list(self._shape) and -1 not in last:
            raise UsageError(f"`LayerNorm` is over the last axes {self._shape}, unlike {input!r}")
        x = standardized(input, len(self._shape), self._epsilon)
        x = x if self.weight is None else x * reshape(self.weight, self._shape)
        return x if self.bias is None else x + reshape(self.bias, self._shape)


class BatchNorm1D(Layer):
    """Programs that train use the batch's statistics, and others the running ones."""

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: None = None,
        bias_attr: None = None,
        data_format: str = "NCL",
        use_global_stats: None = None,
        name: str | None = None,
    ) -> None:
        super().__init__("batch_norm")
        only(
            "BatchNorm1D",
            momentum=(momentum, 0.9),
            epsilon=(epsilon, 1e-5),
            weight_attr=(weight_attr, None),
            bias_attr=(bias_attr, None),
            use_global_stats=(use_global_stats or None, None),
        )
        one_of("BatchNorm1D", "data_format", data_format, "NC", "NCL", "NLC")
        self._channels = -1 if data_format == "NLC" else 1
        self.weight = held(f"{self._full_name}.gain", num_features)
        self.bias = held(f"{self._full_name}.bias", num_features)
        self._mean = held(f"{self._full_name}.mean", num_features, trainable=False)
        self._variance = held(f"{self._full_name}.variance", num_features, trainable=False)

    def forward(self, input: Variable) -> Variable:
        x, name = swapped(tensor("BatchNorm1D", input), self._channels, -1), self._full_name
        if x.shape[-1:] != self.weight.shape:
            raise UsageError(f"`{name}` has {self.weight.shape[0]} features, unlike {input!r}")
        x = trace(
            "batch_norm",
            [x, *self.parameters()],
            x.shape,
            lambda net, value: net.batch_norm(name, value),
            detail=self.training,
        )
        return swapped(x, self._channels, -1)
