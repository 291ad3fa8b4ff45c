"""Layers without weights. Each takes the settings of its function."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar

from oarlock._tensor import flatten
from oarlock._trace.variable import Variable
from oarlock.nn import functional
from oarlock.nn._layer import Layer


class _Function(Layer):
    _function: ClassVar[Callable[..., Variable]]
    _inputs: ClassVar[int] = 1

    def __init_subclass__(cls, of: Callable[..., Variable] | None = None, inputs: int = 1) -> None:
        if of is not None:
            cls._function, cls._inputs = of, inputs

    def __init__(self, *settings: Any, **named: Any) -> None:
        super().__init__()
        # Refuses an unknown setting now, and not at the first call.
        inspect.signature(type(self)._function).bind(*[None] * self._inputs, *settings, **named)
        self._settings, self._named = settings, named

    def forward(self, *inputs: Variable, **named: Variable) -> Variable:
        return type(self)._function(*inputs, *self._settings, **named, **self._named)


class ReLU(_Function, of=functional.relu):
    """`max(x, 0)`"""


class LeakyReLU(_Function, of=functional.leaky_relu):
    """`x` above 0, else `negative_slope * x`."""


class ELU(_Function, of=functional.elu):
    """`x` above 0, else `alpha * (exp(x) - 1)`."""


class Sigmoid(_Function, of=functional.sigmoid):
    """`1 / (1 + exp(-x))`"""


class Silu(_Function, of=functional.silu):
    """`x * sigmoid(x)`"""


class Softplus(_Function, of=functional.softplus):
    """`ln(1 + exp(beta * x)) / beta`"""


class Tanh(_Function, of=functional.tanh):
    """`tanh(x)`"""


class Softmax(_Function, of=functional.softmax):
    """Over `axis`, by default the last."""


class LogSoftmax(_Function, of=functional.log_softmax):
    """Over `axis`, by default the last."""


class ReLU6(_Function, of=functional.relu6):
    """`min(max(x, 0), 6)`"""


class GELU(_Function, of=functional.gelu):
    """`x` times the chance that a normal value is below it."""


class MaxPool1D(_Function, of=functional.max_pool1d):
    """Over [batch, channels, length]."""


class MaxPool2D(_Function, of=functional.max_pool2d):
    """Over [batch, channels, height, width]."""


class AvgPool1D(_Function, of=functional.avg_pool1d):
    """Over [batch, channels, length]."""


class AvgPool2D(_Function, of=functional.avg_pool2d):
    """Over [batch, channels, height, width]."""


class CosineSimilarity(_Function, of=functional.cosine_similarity, inputs=2):
    """Along `axis`, by default 1."""


class BCELoss(_Function, of=functional.binary_cross_entropy, inputs=2):
    """Of probabilities and labels."""


class BCEWithLogitsLoss(_Function, of=functional.binary_cross_entropy_with_logits, inputs=2):
    """Of logits and labels."""


class CrossEntropyLoss(_Function, of=functional.cross_entropy, inputs=2):
    """Of logits and classes."""


class MSELoss(_Function, of=functional.mse_loss, inputs=2):
    """Of estimates and targets."""


class L1Loss(_Function, of=functional.l1_loss, inputs=2):
    """Of estimates and targets."""


class Identity(Layer):
    def forward(self, input: Variable) -> Variable:
        return input


class Flatten(Layer):
    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis, self.stop_axis = start_axis, stop_axis

    def forward(self, input: Variable) -> Variable:
        return flatten(input, self.start_axis, self.stop_axis)


class Dropout(Layer):
    def __init__(
        self,
        p: float = 0.5,
        axis: None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.p, self.axis, self.mode = p, axis, mode

    def forward(self, input: Variable) -> Variable:
        return functional.dropout(input, self.p, self.axis, self.training, self.mode)
