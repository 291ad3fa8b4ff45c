"""Saving and loading. Each path names a folder, which the servers write or read."""

from collections.abc import Mapping, Sequence
from typing import Any

from oarlock._trace.feeding import slots_of
from oarlock._trace.options import Path
from oarlock._trace.program import Program, default_main_program
from oarlock._trace.scope import global_scope
from oarlock._trace.variable import Variable
from oarlock.errors import UsageError
from oarlock.static._executor import Executor, Fetch, variables_of


def save(program: Program, model_path: Path) -> None:
    """Writes a checkpoint: all weights, with their optimizer state and counters."""
    global_scope()._job(program).worker().save_checkpoint(model_path)


def load(
    program: Program,
    model_path: Path,
    executor: Executor | None = None,
    var_list: Sequence[Variable] | None = None,
) -> None:
    """Takes all weights, or those of `var_list`, from a checkpoint or a model."""
    only = None if var_list is None else [each.name for each in variables_of(program, var_list)]
    global_scope()._job(program).load(model_path, only)


def set_program_state(program: Program, state_dict: Mapping[str, Any]) -> None:
    """Gives the named weights these values, before any training."""
    for name, values in state_dict.items():
        if not program.var(name).persistable:
            raise UsageError(f"`{name}` is not one of the program's weights")
        global_scope()._write(program.var(name), values)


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
    job.worker().export(lowering.net, slots_of(lowering, program, line), path_prefix)
