"""Making and naming weights."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.program import default_main_program, default_startup_program, generate
from oarlock._trace.refuse import only, whole
from oarlock._trace.variable import Parameter, dtype_of
from oarlock.errors import UsageError
from oarlock.regularizer import L1Decay, L2Decay

if TYPE_CHECKING:
    from oarlock.nn.initializer import Initializer

# The native initializer's kind and its numbers.
Start = tuple[str, NDArray[np.float32]]


@dataclass
class ParamAttr:
    """A parameter's settings. Parameters that are given one `name` are the same parameter."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: L1Decay | L2Decay | None = None
    trainable: bool = True
    do_model_average: bool = True
    need_clip: bool = True


def make(
    op: str, stem: str, shape: Sequence[int], attr: Any, is_bias: bool = False, default: Any = None
) -> Parameter:
    """`attr` is a `ParamAttr`, or just its name, initializer or regularizer."""
    from oarlock.nn.initializer import Constant, Initializer, XavierUniform

    if isinstance(attr, Initializer):
        attr = ParamAttr(initializer=attr)
    elif isinstance(attr, L1Decay | L2Decay):
        attr = ParamAttr(regularizer=attr)
    elif attr is None or attr is True or isinstance(attr, str):
        attr = ParamAttr(attr if isinstance(attr, str) else None)
    if not isinstance(attr, ParamAttr):
        raise UsageError(f"the weights of `{stem}` got {attr!r}; give a `ParamAttr`")
    name = attr.name or generate(f"{stem}.{'b' if is_bias else 'w'}")
    sizes = tuple(whole(f"a size of `{name}`", size, 1, 2**64) for size in shape)
    initializer = attr.initializer or default or (Constant() if is_bias else XavierUniform())
    if not isinstance(initializer, Initializer):
        raise UsageError(
            f"`{name}` got the initializer {initializer!r}; give one such as `Normal()`"
        )
    made = Parameter(op, name, sizes, attr, initializer._start(name, sizes))
    shared = default_main_program().vars.setdefault(name, made)
    if not isinstance(shared, Parameter) or (shared._op, shared.shape) != (op, sizes):
        raise UsageError(f"the program already has {shared!r}, so {made!r} needs another name")
    default_startup_program().vars[name] = shared
    return shared


def held(name: str, size: int) -> Parameter:
    """A running statistic that the builder makes."""
    return make("held", name, [size], ParamAttr(name, trainable=False), is_bias=True)


def create_parameter(
    shape: Sequence[int],
    dtype: Any = "float32",
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Parameter:
    only("create_parameter", dtype=(dtype_of(dtype), "float32"))
    stem = generate("create_parameter")
    return make("parameter", stem, shape, attr or name, is_bias, default_initializer)
