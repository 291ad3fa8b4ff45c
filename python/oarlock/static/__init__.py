"""Static programs under Paddle's names: build one from layers, and run it with an `Executor`."""

from oarlock._trace.creation import data
from oarlock._trace.extremes import accuracy
from oarlock._trace.metrics import auc, ctr_metric_bundle
from oarlock._trace.parameters import create_parameter
from oarlock._trace.places import CPUPlace, device_guard
from oarlock._trace.program import (
    Program,
    default_main_program,
    default_startup_program,
    program_guard,
)
from oarlock._trace.refuse import missing
from oarlock._trace.scope import Scope, global_scope, scope_guard
from oarlock._trace.variable import Variable
from oarlock.static import nn
from oarlock.static._executor import Executor
from oarlock.static._saving import (
    load,
    load_program_state,
    save,
    save_inference_model,
    set_program_state,
)

__all__ = [
    "Executor",
    "Program",
    "Scope",
    "Variable",
    "accuracy",
    "auc",
    "cpu_places",
    "create_parameter",
    "ctr_metric_bundle",
    "data",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "global_scope",
    "load",
    "load_program_state",
    "nn",
    "program_guard",
    "save",
    "save_inference_model",
    "scope_guard",
    "set_program_state",
]
__getattr__ = missing(
    __name__,
    {
        "load_inference_model": "use `oarlock.load`",
        "CompiledProgram": "give the executor the program itself",
        "Print": "fetch the variable",
    },
)


def cpu_places() -> list[CPUPlace]:
    return [CPUPlace()]
