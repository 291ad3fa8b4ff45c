"""Layers with weights."""

from typing import Any

from oarlock._tensor import reshape, where
from oarlock._trace.lookup import look_up, padding_of
from oarlock._trace.parameters import make
from oarlock._trace.program import skip_name
from oarlock._trace.refuse import one_of
from oarlock._trace.variable import Variable
from oarlock.nn._layer import Layer
from oarlock.nn.functional import linear
from oarlock.nn.initializer import Constant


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
        self._name = name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Variable) -> Variable:
        return linear(input, self.weight, self.bias, self._name)


class Embedding(Layer):
    """A table on the servers, with a row for any 64-bit id, or else a dense parameter.
    `docs/fleet-python.md` says which."""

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
        self._name = name
        self.weight = make("table", self._full_name, [num_embeddings, embedding_dim], weight_attr)
        self.weight._is_sparse = bool(sparse)
        self._num_embeddings, self._embedding_dim = self.weight.shape
        self._padding_idx = padding_of(self.weight, padding_idx)

    def forward(self, x: Variable) -> Variable:
        if self._name is None:
            skip_name("embedding")
        return look_up(self.weight, x, self._padding_idx)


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
