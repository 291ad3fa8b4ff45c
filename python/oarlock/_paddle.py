"""The top-level names of `paddle`, so that `import oarlock as paddle` works."""

import builtins

from oarlock import (
    _native,
    base,
    distributed,
    fleet,
    fluid,
    framework,
    io,
    nn,
    optimizer,
    regularizer,
    static,
    utils,
)
from oarlock._trace.parameters import ParamAttr, create_parameter
from oarlock._trace.places import CPUPlace, CUDAPlace, get_device, set_device
from oarlock._trace.program import seed
from oarlock._trace.refuse import missing
from oarlock._trace.variable import Variable as Tensor

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "Tensor",
    "base",
    "bool",
    "create_parameter",
    "distributed",
    "enable_static",
    "fleet",
    "float32",
    "float64",
    "fluid",
    "framework",
    "get_default_dtype",
    "get_device",
    "in_dynamic_mode",
    "int32",
    "int64",
    "io",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_compiled_with_npu",
    "is_compiled_with_xpu",
    "nn",
    "optimizer",
    "regularizer",
    "seed",
    "set_device",
    "static",
    "utils",
]

float32, float64, int32, int64, bool = "float32", "float64", "int32", "int64", "bool"

_STATIC_ONLY = "it builds only static programs; for eager code, see `oarlock.torch`"
refuse = missing(
    "oarlock",
    {
        "disable_static": _STATIC_ONLY,
        "no_grad": _STATIC_ONLY,
        "jit": _STATIC_ONLY,
        "save": "use `oarlock.static.save`",
    },
)


def enable_static() -> None:
    """Programs are always static."""


def in_dynamic_mode() -> builtins.bool:
    return False


def get_default_dtype() -> str:
    return float32


def is_compiled_with_cuda() -> builtins.bool:
    """Whether this machine has a GPU that CUDA can use, since scripts choose their place by it."""
    return _native.has_cuda()


def is_compiled_with_xpu() -> builtins.bool:
    return False


is_compiled_with_npu = is_compiled_with_xpu


def is_compiled_with_custom_device(device_type: str) -> builtins.bool:
    return False
