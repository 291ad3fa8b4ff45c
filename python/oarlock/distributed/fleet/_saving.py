"""Saving, loading and shrinking. The servers carry out each call."""

import os
from collections.abc import Sequence
from typing import Any

from oarlock._trace.job import Job
from oarlock._trace.options import Path
from oarlock._trace.process import process
from oarlock._trace.program import Program, default_main_program
from oarlock._trace.refuse import one_of, only
from oarlock._trace.scope import global_scope
from oarlock.errors import UsageError

# pslib's modes. 0 is a checkpoint, and so is the daily save, since `shrink` ages the rows.
_DELTA, _BASE, _DAILY = 1, 2, 3


def save_persistables(
    executor: Any, dirname: Path, main_program: Program | None = None, mode: int = 0
) -> None:
    """Writes a checkpoint: all weights, with their optimizer state and counters. Modes 1 and 2
    write the weights of a delta and of a base."""
    worker = _job(main_program).worker()
    if _check_mode(mode) in (_DELTA, _BASE):
        worker.publish(None, dirname, mode == _DELTA)
    else:
        worker.save_checkpoint(dirname)


def save_inference_model(
    executor: Any,
    dirname: Path,
    feeded_var_names: Sequence[Any],
    target_vars: Any,
    main_program: Program | None = None,
    export_for_deployment: bool = True,
    mode: int = 0,
) -> None:
    """Writes a model, as `static.save_inference_model` does. In mode 1 it is a delta, and in mode
    2 a base."""
    from oarlock.static._saving import inference_model

    is_published = _check_mode(mode) in (_DELTA, _BASE)
    job, net, slots = inference_model(
        main_program or process.program, feeded_var_names, target_vars
    )
    if is_published:
        job.worker().publish((net, slots), dirname, mode == _DELTA)
    else:
        job.worker().export(net, slots, dirname)


def save(dirname: Path, feed: Sequence[Any] = (), fetch: Sequence[Any] = (), mode: int = 0) -> None:
    """A model if given `feed` or `fetch`, and otherwise a checkpoint."""
    if feed or fetch:
        save_inference_model(None, dirname, feed, fetch, mode=mode)
    else:
        save_persistables(None, dirname, mode=mode)


def save_one_table(table_id: int, path: Path, mode: int) -> None:
    """Writes a whole checkpoint, from which `load_one_table` takes the table."""
    _table(table_id)
    save_persistables(None, path, mode=mode)


def save_dense_params(
    executor: Any, dirname: Path, scope: Any, program: Program, var_names: None = None
) -> None:
    """Writes a whole checkpoint, from which `load_one_table` takes the dense table."""
    only("save_dense_params", var_names=(var_names, None))
    save_persistables(executor, dirname, program)


def load_model(path: Path, mode: int = 0) -> None:
    """Takes all weights from a checkpoint or a model."""
    _check_mode(mode)
    _job().load(path)


load_inference_model = load_model


def load_one_table(table_id: int, path: Path, mode: int = 0) -> None:
    """Tables count from 0 in the order of their making. The next number is all dense weights."""
    _check_mode(mode)
    _job().load(path, _table(table_id))


def shrink(threshold: None = None) -> None:
    """Decays the rows' counters, and deletes the rows that their table's settings give up."""
    if threshold is not None:
        raise UsageError("`shrink` takes no `threshold`; set the table's `delete_threshold`")
    _changing().worker().shrink()


def shrink_sparse_table() -> None:
    shrink()


def clear_model() -> None:
    """Forgets what has been learnt."""
    _changing().worker().clear()


def confirm() -> None:
    """Keeps the present weights for `revert`."""
    job = _job()
    job.worker().save_checkpoint(_confirmed(job))
    job.has_confirmed = True


def revert() -> None:
    """Goes back to the weights of the last `confirm`."""
    if not _job().has_confirmed:
        raise UsageError("`revert` goes back to the last `confirm`, and there has been none")
    job = _changing()
    job.worker().load(_confirmed(job), None)


def _job(program: Program | None = None) -> Job:
    return global_scope()._job(program or process.program or default_main_program())


def _changing() -> Job:
    job = _job()
    job.has_trained = True
    return job


def _confirmed(job: Job) -> str:
    return os.path.join(job.output, "confirmed")


def _table(table_id: int) -> list[str]:
    goal = _job().goal
    weights = goal.weights
    made = (process.program or default_main_program()).all_parameters()
    tables = [[each.name] for each in made if goal.is_table(each) and each.name in weights]
    tables.append([name for name, each in weights.items() if not goal.is_table(each)])
    if table_id not in range(len(tables)):
        raise UsageError(f"`table_id` is {table_id}; this job has 0 to {len(tables) - 1}")
    return tables[table_id]


def _check_mode(mode: int) -> int:
    one_of("save", "mode", mode, 0, _DELTA, _BASE, _DAILY)
    return mode
