"""The functions of `paddle.nn.functional`."""

from typing import Any

from oarlock._tensor import arange, matmul, tanh
from oarlock._trace.lookup import padding_of
from oarlock._trace.program import skip_name
from oarlock._trace.refuse import missing
from oarlock._trace.sizes import known, sizes_of
from oarlock._trace.slicing import taken
from oarlock._trace.variable import Variable, dtype_of, tensor, trace
from oarlock.errors import UsageError
from oarlock.nn._activations import (
    cosine_similarity,
    dropout,
    elu,
    gelu,
    leaky_relu,
    log_sigmoid,
    log_softmax,
    normalize,
    relu,
    relu6,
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
    margin_ranking_loss,
    mse_loss,
    smooth_l1_loss,
    softmax_with_cross_entropy,
    square_error_cost,
)
from oarlock.nn._norms import layer_norm
from oarlock.nn._windows import avg_pool1d, avg_pool2d, conv, max_pool1d, max_pool2d, pad

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv2d",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "elu",
    "embedding",
    "gelu",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_loss",
    "log_sigmoid",
    "log_softmax",
    "margin_ranking_loss",
    "max_pool1d",
    "max_pool2d",
    "mse_loss",
    "normalize",
    "one_hot",
    "pad",
    "relu",
    "relu6",
    "sequence_mask",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softmax_with_cross_entropy",
    "softplus",
    "square_error_cost",
    "swish",
    "tanh",
]
__getattr__ = missing(__name__)

conv1d = conv2d = conv
swish = silu


def linear(
    x: Variable, weight: Variable, bias: Variable | None = None, name: str | None = None
) -> Variable:
    if name is None:
        skip_name("linear")
    product = matmul(x, weight)
    return product if bias is None else product + bias


def embedding(
    x: Variable,
    weight: Any,
    padding_idx: int | None = None,
    sparse: bool = False,
    name: str | None = None,
) -> Variable:
    """The rows of a dense `weight`."""
    if name is None:
        skip_name("embedding")
    rows, padding = taken(tensor("embedding", weight), 0, x), padding_of(weight, padding_idx)
    return rows if padding is None else rows * (x != padding).unsqueeze(-1)


def one_hot(x: Variable, num_classes: int, name: str | None = None) -> Variable:
    is_class: Variable = tensor("one_hot", x).unsqueeze(-1) == arange(num_classes)
    return is_class.astype("float32")


def sequence_mask(
    x: Variable, maxlen: Any = None, dtype: Any = "int64", name: str | None = None
) -> Variable:
    """Adds an axis of `maxlen`, with 1 in as many first places as `x` says."""
    if maxlen is None:
        raise UsageError("`sequence_mask` needs `maxlen`; give a number, or an entry of `shape`")
    sizes = sizes_of("sequence_mask", [maxlen], least=1)

    def emit(net: Any, lengths: Any, lens: list[Any]) -> Any:
        return net.arrange("sequence_mask", [lengths], lens)

    shape = [*tensor("sequence_mask", x).shape, known(maxlen)]
    return trace("sequence_mask", [x], shape, emit, dtype=dtype_of(dtype), sizes=sizes)
