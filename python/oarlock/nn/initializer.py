"""Starting values. Random ones depend only on the seed, the weights' name and the position."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oarlock._trace.parameters import Start
from oarlock._trace.refuse import missing, one_of
from oarlock.errors import UsageError

__all__ = [
    "Assign",
    "Constant",
    "Initializer",
    "KaimingNormal",
    "KaimingUniform",
    "Normal",
    "TruncatedNormal",
    "Uniform",
    "XavierNormal",
    "XavierUniform",
]
__getattr__ = missing(__name__)

_Shape = tuple[int, ...]


class Initializer:
    """The base of this module's classes."""

    def _start(self, name: str, shape: _Shape) -> Start:
        raise UsageError(f"`{name}` has an initializer of your own; give its values to `Assign`")


@dataclass
class Constant(Initializer):
    value: float = 0.0

    def _start(self, name: str, shape: _Shape) -> Start:
        return _of("constant", self.value)


@dataclass
class Uniform(Initializer):
    low: float = -1.0
    high: float = 1.0
    name: str | None = None

    def _start(self, name: str, shape: _Shape) -> Start:
        if self.low > self.high:
            raise UsageError(f"`{name}` starts from {self}; the lower bound comes first")
        return _of("uniform", self.low, self.high)


@dataclass
class Normal(Initializer):
    mean: float = 0.0
    std: float = 1.0
    name: str | None = None

    def _start(self, name: str, shape: _Shape) -> Start:
        return _of("normal", self.mean, self.std)


class TruncatedNormal(Normal):
    """Within two `std` of the mean."""

    def _start(self, name: str, shape: _Shape) -> Start:
        return _of("truncated_normal", self.mean, self.std)


@dataclass
class XavierUniform(Initializer):
    """With the variance 2 / (fan_in + fan_out)."""

    fan_in: float | None = None
    fan_out: float | None = None
    name: str | None = None

    def _variance(self, shape: _Shape) -> float:
        fan_in, fan_out = _fans(shape)
        return 2 / ((self.fan_in or fan_in) + (self.fan_out or fan_out))

    def _start(self, name: str, shape: _Shape) -> Start:
        return _uniform(self._variance(shape))


class XavierNormal(XavierUniform):
    def _start(self, name: str, shape: _Shape) -> Start:
        return _of("normal", 0, math.sqrt(self._variance(shape)))


@dataclass
class KaimingUniform(Initializer):
    """With the variance 2 / ((1 + negative_slope²) fan_in)."""

    fan_in: float | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"

    def _variance(self, shape: _Shape) -> float:
        one_of(type(self).__name__, "nonlinearity", self.nonlinearity, "relu", "leaky_relu")
        slope = self.negative_slope if self.nonlinearity == "leaky_relu" else 0
        return 2 / (1 + slope**2) / (self.fan_in or _fans(shape)[0])

    def _start(self, name: str, shape: _Shape) -> Start:
        return _uniform(self._variance(shape))


class KaimingNormal(KaimingUniform):
    def _start(self, name: str, shape: _Shape) -> Start:
        return _of("normal", 0, math.sqrt(self._variance(shape)))


@dataclass
class Assign(Initializer):
    """These values. In a table, ids beyond them start at zero."""

    value: Any
    name: str | None = None

    def _start(self, name: str, shape: _Shape) -> Start:
        values = np.array(self.value, np.float32)
        if values.size != math.prod(shape):
            raise UsageError(f"`{name}` has shape {list(shape)}, but got {values.size} values")
        return "values", values.ravel()


def _of(kind: str, *numbers: float) -> Start:
    return kind, np.array(numbers, np.float32)


def _uniform(variance: float) -> Start:
    # Rounded as the builder's `fc` does, so that both give a layer of one name the same weights.
    limit = float(np.sqrt(np.float32(3 * variance)))
    return _of("uniform", -limit, limit)


def _fans(shape: _Shape) -> tuple[int, int]:
    """A matrix is [in, out], and a convolution's kernel [out, in, ...]."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    field = math.prod(shape[2:])
    return shape[1] * field, shape[0] * field
