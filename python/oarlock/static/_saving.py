"""Saving and loading. Each path names a folder, which the servers write or read."""

import os
import shutil
import tempfile
import warnings
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._trace.feeding import Slot, slots_of
from oarlock._trace.job import Job
from oarlock._trace.options import Path
from oarlock._trace.process import process
from oarlock._trace.program import Program, default_main_program, is_paddle
from oarlock._trace.scope import global_scope
from oarlock._trace.variable import Variable
from oarlock.errors import UsageError
from oarlock.static._executor import Executor, Fetch, variables_of


class _SavedState(dict[str, Any]):
    """A table may be too large for an array, so its entry is the folder's path."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        super().__init__(_native.dense_weights(folder))
        self.update(dict.fromkeys(_native.table_names(folder), folder))


def save(program: Program, model_path: Path) -> None:
    """Writes a checkpoint: all weights, with their optimizer state and counters."""
    global_scope()._job(program).worker().save_checkpoint(model_path)


def load(
    program: Program,
    model_path: Path,
    executor: Executor | None = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Takes all weights, or those of `var_list`, from a checkpoint, a model or a `.pdparams`."""
    only = None if var_list is None else [each.name for each in variables_of(program, var_list)]
    global_scope()._job(program).load(_folder(model_path), only)


def load_program_state(model_path: Path, var_list: Sequence[Variable] | None = None) -> Any:
    """A dict of the saved weights by name, for `set_program_state`."""
    state, known = _SavedState(_folder(model_path)), default_main_program().vars
    for name, values in list(state.items()):
        if var_list is not None and all(each.name != name for each in var_list):
            del state[name]
        elif name in known and np.size(values) == np.prod(known[name].shape) and np.ndim(values):
            state[name] = values.reshape(known[name].shape)
    return state


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Gives the named weights these values, before any training. Those that are as
    `load_program_state` gave them are loaded, at any time and with their optimizer state."""
    saved = _SavedState(state_dict.folder) if isinstance(state_dict, _SavedState) else None
    unknown = [name for name in state_dict if not program.has_var(name) and (saved or is_paddle())]
    if unknown:
        warnings.warn(f"the program has no {', '.join(unknown)}, which stay unused", stacklevel=2)
    unchanged = []
    for name, values in ((name, it) for name, it in state_dict.items() if name not in unknown):
        if not program.var(name).persistable:
            raise UsageError(f"`{name}` is not one of the program's weights")
        if saved and name in saved and np.array_equal(np.ravel(values), np.ravel(saved[name])):
            unchanged.append(name)
        else:
            global_scope()._write(program.var(name), values)
    if saved and unchanged:
        job = global_scope()._job(program)
        job.load(saved.folder, [name for name in unchanged if name in job.goal.weights])


def _folder(path: Path) -> str:
    """What Paddle's `static.save` wrote is imported to a folder that ends with the scope."""
    path = os.fspath(path)
    file = f"{path.removesuffix('.pdparams')}.pdparams"
    if os.path.isdir(path) or not os.path.isfile(file):
        return path
    if process.is_distributed:
        raise UsageError(f"in a cluster, load what `oarlock import-paddle` makes of {file}")
    folder = tempfile.mkdtemp(prefix="oarlock-")
    weakref.finalize(global_scope(), _remove, folder, os.getpid())
    _native.import_paddle(file, folder)
    return folder


def _remove(folder: str, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)


def save_inference_model(
    path_prefix: Path,
    feed_vars: Fetch,
    fetch_vars: Fetch,
    executor: Executor | None = None,
    *,
    program: Program | None = None,
) -> None:
    """Writes a model for `oarlock predict`, `serve` and `oarlock.load`.

    It reads MultiSlot lines with `feed_vars` in order, and has an output for each of `fetch_vars`.
    An AUC among those stands for the probability that it scores.
    """
    job, net, slots = inference_model(program, feed_vars, fetch_vars)
    job.worker().export(net, slots, path_prefix)


def inference_model(
    program: Program | None, feed_vars: Fetch, fetch_vars: Fetch
) -> tuple[Job, _native.Builder, list[Slot]]:
    program = program or default_main_program()
    line, targets = variables_of(program, feed_vars), variables_of(program, fetch_vars)
    if not targets:
        raise UsageError("a model for inference needs at least one variable to fetch")
    if any(each._op != "data" for each in line):
        # Paddle's serving takes looked-up rows. A model here holds its tables, and takes the ids.
        line = program._line_order or [each for each in program.list_vars() if each._op == "data"]
    job = global_scope()._job(program)
    lowering = job.lowering(job.longest_fed(line))
    fed = {each.name for each in line}
    outputs: dict[str, Variable] = {}
    for target in targets:
        value = target._detail.metric.prediction if target._op == "metric" else target
        label = program._scored.get(value)
        if any(value is earlier for earlier in outputs.values()):
            continue
        name = value.name if label is None or label.name in outputs else label.name
        outputs[name] = value
        column = lowering.column(label) if label is not None and label.name in fed else None
        lowering.net.output(name, lowering.value(value), column)
    return job, lowering.net, slots_of(lowering, program, line)
