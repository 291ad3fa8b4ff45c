"""The functions of `paddle.nn.functional`."""

from oarlock._tensor import matmul, tanh
from oarlock._trace.refuse import missing
from oarlock._trace.variable import Variable
from oarlock.nn._activations import (
    cosine_similarity,
    dropout,
    elu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    normalize,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
)
from oarlock.nn._losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    l1_loss,
    log_loss,
    mse_loss,
    softmax_with_cross_entropy,
    square_error_cost,
)

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "elu",
    "l1_loss",
    "leaky_relu",
    "linear",
    "log_loss",
    "log_sigmoid",
    "log_softmax",
    "mse_loss",
    "normalize",
    "relu",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_with_cross_entropy",
    "softplus",
    "square_error_cost",
    "tanh",
]
__getattr__ = missing(__name__, {"embedding": "use `nn.Embedding` or `static.nn.embedding`"})


def linear(
    x: Variable, weight: Variable, bias: Variable | None = None, name: str | None = None
) -> Variable:
    product = matmul(x, weight)
    return product if bias is None else product + bias
