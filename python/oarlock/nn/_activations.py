"""Activations and other functions of one tensor."""

import math
from collections.abc import Callable
from typing import Any

from oarlock._tensor import abs, clip, exp, sign, sqrt, sum, tanh, where, zeros_like
from oarlock._trace.elementwise import unary
from oarlock._trace.layout import swapped
from oarlock._trace.refuse import one_of, only
from oarlock._trace.sizes import aligned
from oarlock._trace.slicing import cut
from oarlock._trace.variable import Variable, axis_of, tensor, trace
from oarlock.errors import UsageError


def relu(x: Variable, name: str | None = None) -> Variable:
    return unary("relu", x)


def sigmoid(x: Variable, name: str | None = None) -> Variable:
    return unary("sigmoid", x)


def leaky_relu(x: Variable, negative_slope: float = 0.01, name: str | None = None) -> Variable:
    return where(x > 0, x, x * negative_slope)


def elu(x: Variable, alpha: float = 1.0, name: str | None = None) -> Variable:
    return where(x > 0, x, (clip(x, max=0).exp() - 1) * alpha)


def relu6(x: Variable, name: str | None = None) -> Variable:
    return clip(x, 0, 6)


def gelu(x: Variable, approximate: bool = False, name: str | None = None) -> Variable:
    if approximate:
        return x * (tanh((x + x**3 * 0.044715) * math.sqrt(2 / math.pi)) + 1) * 0.5
    # Abramowitz and Stegun's 26.2.17, which is within 1e-7 of the normal distribution.
    step = 1 / (abs(x) * 0.2316419 + 1)
    series = step * 1.330274429
    for term in (-1.821255978, 1.781477937, -0.356563782, 0.319381530):
        series = (series + term) * step
    tail = exp(x * x * -0.5) * series * (2 * math.pi) ** -0.5
    return x * (sign(x) * (0.5 - tail) + 0.5)


def silu(x: Variable, name: str | None = None) -> Variable:
    return x * sigmoid(x)


def softplus(x: Variable, beta: float = 1, name: str | None = None) -> Variable:
    # It is the loss of a logit whose label is 0, which never overflows.
    both = [tensor("softplus", x) * beta, zeros_like(x)]
    return trace("logit_loss", both, x.shape, aligned("logit_loss"), elementwise=True) / beta


def log_sigmoid(x: Variable, name: str | None = None) -> Variable:
    return -softplus(-x)


def softmax(x: Variable, axis: int = -1, dtype: None = None, name: str | None = None) -> Variable:
    only("softmax", dtype=(dtype, None))
    axis = axis_of("softmax", tensor("softmax", x), axis)
    return swapped(unary("softmax", swapped(x, axis, -1)), axis, -1)


def log_softmax(
    x: Variable, axis: int = -1, dtype: None = None, name: str | None = None
) -> Variable:
    only("log_softmax", dtype=(dtype, None))
    x = swapped(x, axis_of("log_softmax", tensor("log_softmax", x), axis), -1)
    # The cross-entropy of class 0 is logsumexp(x) - x[0], computed without overflow.
    first = cut(x, -1, 0, 1)
    surprise = trace("softmax_cross_entropy", [x, zeros_like(first)], first.shape)
    return swapped(x - first - surprise, axis, -1)


def dropout(
    x: Variable,
    p: float = 0.5,
    axis: None = None,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Variable:
    """Only programs that train drop anything."""
    only("dropout", axis=(axis, None))
    one_of("dropout", "mode", mode, "upscale_in_train", "downscale_in_infer")
    if not 0 <= p < 1:
        raise UsageError(f"`dropout` got p={p}; it must be at least 0 and below 1")
    x = unary("dropout", x, p) if training and p else x
    return x * (1 - p) if mode == "downscale_in_infer" else x


def normalize(
    x: Variable, p: float = 2, axis: int = 1, epsilon: float = 1e-12, name: str | None = None
) -> Variable:
    only("normalize", p=(p, 2))
    return x / sqrt(clip(sum(x * x, axis, keepdim=True), min=epsilon**2))


def cosine_similarity(x1: Variable, x2: Variable, axis: int = 1, eps: float = 1e-8) -> Variable:
    return sum(x1 * x2, axis) / sqrt(clip(sum(x1 * x1, axis) * sum(x2 * x2, axis), min=eps**2))


_BY_NAME: dict[Any, Callable[[Variable], Variable]] = {
    None: lambda x: x,
    "relu": relu,
    "sigmoid": sigmoid,
    "tanh": tanh,
    "softmax": softmax,
    "leaky_relu": leaky_relu,
    "elu": elu,
    "gelu": gelu,
    "swish": silu,
    "softplus": softplus,
}


def activated(function: str, x: Variable, activation: str | None) -> Variable:
    one_of(function, "activation", activation, *_BY_NAME)
    return _BY_NAME[activation](x)
