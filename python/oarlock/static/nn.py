"""The layer functions of `paddle.static.nn`. Each call makes its own weights."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._tensor import add_n, flatten, matmul, reshape, squeeze
from oarlock._trace.lookup import look_up, padding_of, pooled, table_op
from oarlock._trace.parameters import held, make
from oarlock._trace.program import default_main_program, generate, is_paddle
from oarlock._trace.refuse import missing, one_of, only
from oarlock._trace.variable import Parameter, Variable, axis_of, dtype_of, tensor, trace
from oarlock.distributed._entries import Entry
from oarlock.errors import UsageError
from oarlock.nn import BatchNorm, LayerNorm, _norms
from oarlock.nn._activations import activated

__all__ = [
    "batch_norm",
    "data_norm",
    "embedding",
    "fc",
    "layer_norm",
    "sequence_pool",
    "sparse_embedding",
]
__getattr__ = missing(
    __name__, {"continuous_value_model": "rows are pulled without their show and click"}
)


def fc(
    x: Variable | Sequence[Variable],
    size: int,
    num_flatten_dims: int = 1,
    weight_attr: Any = None,
    bias_attr: Any = None,
    activation: str | None = None,
    name: str | None = None,
) -> Variable:
    """`activation(x W + b)` over the axes from `num_flatten_dims` on. Each of a list has its W."""
    stem, products = name or generate("fc"), []
    for each in x if isinstance(x, Sequence) else [x]:
        first = axis_of("fc", tensor("fc", each), num_flatten_dims)
        if -1 in each.shape[first:]:
            raise UsageError(f"`fc` needs to know the sizes of {each!r} from axis {first} on")
        weight = make("parameter", stem, [math.prod(each.shape[first:]), size], weight_attr)
        products.append(matmul(each if first == each.ndim - 1 else flatten(each, first), weight))
    total = add_n(products)
    if bias_attr is not False:
        total = total + make("parameter", stem, [size], bias_attr, is_bias=True)
    return activated("fc", total, activation)


def embedding(
    input: Variable,
    size: Sequence[int],
    is_sparse: bool = False,
    is_distributed: bool = False,
    padding_idx: int | None = None,
    param_attr: Any = None,
    dtype: Any = "float32",
) -> Variable:
    """Like `nn.Embedding`."""
    table = _table("embedding", size, param_attr, dtype)
    table._is_sparse, table._is_unbounded = bool(is_sparse or is_distributed), bool(is_distributed)
    return look_up(table, input, padding_of(table, padding_idx))


def sparse_embedding(
    input: Variable,
    size: Sequence[int],
    padding_idx: int | None = None,
    is_test: bool = False,
    entry: Entry | None = None,
    table_class: str = "MemorySparseTable",
    param_attr: Any = None,
    dtype: Any = "float32",
    slot: int | None = None,
) -> Variable:
    """Like `embedding`, but it is always a table, and a last axis of 1 in `input` is dropped."""
    if table_class not in ("MemorySparseTable", "CommonSparseTable"):
        raise UsageError(
            f"`table_class` is {table_class!r}; for a disk tier, give `fleet.init` a `memory_limit`"
        )
    table = _table("sparse_embedding", size, param_attr, dtype)
    table._is_sparse = table._is_unbounded = True
    if entry is not None:
        if not isinstance(entry, Entry):
            raise UsageError(
                f"`entry` is {entry!r}; give one of `distributed`'s `...Entry` classes"
            )
        entry._apply(table, default_main_program())
    rows = look_up(table, input, padding_of(table, padding_idx))
    return squeeze(rows, -2) if input.shape[-1] == 1 else rows


def sequence_pool(
    input: Variable, pool_type: str, is_test: bool = False, pad_value: float = 0.0
) -> Variable:
    """Pools the rows that an input with `lod_level=1` has looked up."""
    one_of("sequence_pool", "pool_type", pool_type.lower(), "sum", "average")
    only("sequence_pool", pad_value=(pad_value, 0.0))
    rows = table_op(tensor("sequence_pool", input))
    if rows._op != "pooled" or not rows._detail[0].ids.lod_level:
        raise UsageError(
            f"`sequence_pool` takes only the lookup of an input with `lod_level=1`, not {input!r}"
        )
    if pool_type.lower() == "sum":
        # A lookup sums an example's rows already.
        return reshape(input, [0] * input.ndim)
    (slot,), table = rows._detail, rows._inputs[0]
    assert isinstance(table, Parameter)
    return reshape(pooled(table, [slot._replace(is_mean=True)]), input.shape)


def batch_norm(input: Variable, *settings: Any, **named: Any) -> Variable:
    """Takes the settings of `nn.BatchNorm`."""
    channels = tensor("batch_norm", input).shape[-1 if named.get("data_layout") == "NHWC" else 1]
    result: Variable = BatchNorm(channels, *settings, **named)(input)
    return result


def layer_norm(
    input: Variable,
    scale: bool = True,
    shift: bool = True,
    begin_norm_axis: int = 1,
    epsilon: float = 1e-5,
    param_attr: Any = None,
    bias_attr: Any = None,
    act: str | None = None,
    name: str | None = None,
) -> Variable:
    shape = tensor("layer_norm", input).shape[begin_norm_axis:]
    layer = LayerNorm(shape, epsilon, param_attr if scale else False, bias_attr if shift else False)
    result = _norms.layer_norm(input, shape, layer.weight, layer.bias, epsilon, layer.full_name())
    return activated("layer_norm", result, act)


def data_norm(input: Variable, act: str | None = None, *, name: str | None = None) -> Variable:
    """pslib's: standardises the last axis by a running summary of the earlier batches."""
    stem, width = name or generate("data_norm"), tensor("data_norm", input).shape[-1]
    stem = "dn" if is_paddle() and not name and stem.endswith("_0") else stem
    parts = ["batch_size", "batch_sum", "batch_square_sum"]
    summary = [held(f"{stem}.{part}", width) for part in parts]
    result = trace(
        "data_norm", [input, *summary], input.shape, lambda net, x: net.data_norm(stem, x)
    )
    return activated("data_norm", result, act)


def _table(function: str, size: Sequence[int], attr: Any, dtype: Any) -> Parameter:
    only(function, dtype=(dtype_of(dtype), "float32"))
    if len(size) != 2:
        raise UsageError(f"`{function}` got size={list(size)}; give [ids, floats in a row]")
    return make("table", generate(function), size, attr)
