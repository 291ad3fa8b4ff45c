"""The calls of `paddle.fluid` that PaddleRec's models made before Paddle dropped it."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

from oarlock import static
from oarlock._tensor import cast, full, squeeze
from oarlock._trace.options import Path
from oarlock._trace.program import Program
from oarlock._trace.refuse import missing
from oarlock._trace.sizes import axes_of
from oarlock._trace.variable import Variable, tensor

__all__ = ["contrib", "io", "layers"]
__getattr__ = missing(__name__)


def _embedding(input: Variable, *settings: Any, **named: Any) -> Variable:
    """Unlike `static.nn.embedding`, it drops a last axis of 1 in `input`."""
    rows = static.nn.embedding(input, *settings, **named)
    return squeeze(rows, -2) if input.shape[-1] == 1 else rows


def _fill_like_batch(input: Variable, shape: Sequence[int], dtype: Any, value: float) -> Variable:
    return full(
        [axes_of(tensor("fill_constant_batch_size_like", input))[0], *shape[1:]], value, dtype
    )


def _save_inference_model(
    dirname: Path,
    feeded_var_names: Sequence[str],
    target_vars: Sequence[Variable],
    executor: Any,
    main_program: Program | None = None,
) -> None:
    static.save_inference_model(dirname, feeded_var_names, target_vars, program=main_program)


def _module(name: str, **members: Any) -> Any:
    module = ModuleType(f"{__name__}.{name}")
    vars(module).update(members, __getattr__=missing(module.__name__))
    return module


layers = _module(
    "layers",
    auc=static.auc,
    cast=cast,
    embedding=_embedding,
    fill_constant_batch_size_like=_fill_like_batch,
    sequence_pool=static.nn.sequence_pool,
)
contrib = _module(
    "contrib",
    layers=_module("contrib.layers", ctr_metric_bundle=static.ctr_metric_bundle),
    sparse_embedding=static.nn.sparse_embedding,
)
io = _module("io", save_inference_model=_save_inference_model)
