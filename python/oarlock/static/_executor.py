"""Runs programs, on fed batches or on datasets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.feeding import batch_of, sizes_of, slots_of
from oarlock._trace.job import Job
from oarlock._trace.metrics import Metric
from oarlock._trace.places import CPUPlace, Place, place_of
from oarlock._trace.program import Program, default_main_program
from oarlock._trace.refuse import only, whole
from oarlock._trace.scope import Scope, global_scope
from oarlock._trace.variable import Variable, tensor, walk
from oarlock.distributed._datasets import DatasetBase
from oarlock.errors import UsageError
from oarlock.static._passes import Pass
from oarlock.static._results import Results

Fetch = Variable | str | Sequence[Variable | str] | None


class Executor:
    def __init__(self, place: Place | str | None = None) -> None:
        self.place = place_of("Executor", place)

    def run(
        self,
        program: Program | None = None,
        feed: Mapping[str, Any] | None = None,
        fetch_list: Fetch = None,
        *,
        scope: Scope | None = None,
        return_numpy: bool = True,
        use_program_cache: bool = False,
    ) -> list[NDArray[Any]]:
        """Runs one batch, and gives an array for each of `fetch_list`.

        A program that `minimize` was called on takes a training step. A start-up program gives
        its weights their starting values. Threads take turns.
        """
        only("Executor.run", return_numpy=(return_numpy, True))
        program, scope, feed = _program(program), scope or global_scope(), feed or {}
        if not isinstance(feed, Mapping):
            raise UsageError("`feed` is a dict from the inputs' names to arrays")
        with scope._turn:
            return self._run(program, scope, feed, variables_of(program, fetch_list))

    def _job(self, program: Program, scope: Scope) -> Job:
        job = scope._job(program)
        job.use(self.place._device)
        job.follow_schedule()
        is_on_cpu = self.place == CPUPlace() and not job.native.heter_stages
        if is_on_cpu and len(program._stage_devices) > 1:
            warnings.warn(
                "`device_guard` places ops only in a job with heter workers, so this program runs"
                " on the CPU; for a GPU, give the executor a `CUDAPlace`",
                stacklevel=3,
            )
        return job

    def _run(
        self, program: Program, scope: Scope, feed: Mapping[str, Any], fetch: list[Variable]
    ) -> list[NDArray[Any]]:
        if program._is_startup and not feed:
            scope._start_anew(program)
            if all(each.persistable for each in fetch):
                return [scope._read(each) for each in fetch]
        trains = program._goal is not None
        metrics = [each for each in program._metrics if trains or _is_due(each, fetch, feed)]
        # Ids are not values of the graph.
        fed = {each: np.asarray(feed[each.name]) for each in fetch if _is_fed(each, feed)}
        job = self._job(program, scope)
        results = Results(job, scope, [each for each in fetch if each not in fed], metrics)
        plan = job.plan(trains, results.computed, sizes_of(program, feed))
        batch = batch_of(plan.lowering, feed)
        job.has_trained |= trains
        results.take(plan.shapes, [(batch.rows, job.worker().run(plan.step, batch))])
        for scheduler in job.goal.schedulers if trains else []:
            if scheduler._updates is not None:
                scheduler._updates += 1
        return [fed[each] if each in fed else results.value(each) for each in fetch]

    def train_from_dataset(
        self,
        program: Program | None = None,
        dataset: DatasetBase | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool | None = False,
        fetch_list: Fetch = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: None = None,
    ) -> None:
        """Trains for one epoch, on the job's own threads, and ends with a checkpoint. The rows that
        this worker trains are added to the program's metrics."""
        only("train_from_dataset", fetch_handler=(fetch_handler, None))
        program, scope, dataset = _program(program), scope or global_scope(), _dataset(dataset)
        if program._goal is None:
            raise UsageError("`train_from_dataset` needs a program that `minimize` was called on")
        job, fetch = self._job(program, scope), variables_of(program, fetch_list)
        mode = job.goal.training.mode
        lanes = mode.lanes
        if lanes is None and mode.a_sync:
            lanes = whole("thread", thread or dataset._thread_num) * job.native.worker_num
        job.has_trained = True
        for scheduler in job.goal.schedulers:
            scheduler._updates = None
        with Pass(job, scope, program, fetch, fetch_info, print_period) as run:
            lowering, observed = job.model, None
            if job.native.heter_stages:
                run.give_up()
            elif run.is_wanted:
                lowering = job.lowering({})
                loss, values = job.goal.build(lowering), run.lower(lowering)
                observed = lowering.net, loss, values, run.take, run.dumps
            slots = slots_of(lowering, program, dataset._use_var)
            data = dataset._open(program, slots, dataset._all_files, run.dumps)
            how = dataset._batch_size, lanes, dataset._shuffles, job.epochs
            job.worker().train_epoch(data, *how, observed)
        job.epochs += 1

    def infer_from_dataset(
        self,
        program: Program | None = None,
        dataset: DatasetBase | None = None,
        scope: Scope | None = None,
        thread: int = 0,
        debug: bool | None = False,
        fetch_list: Fetch = None,
        fetch_info: Sequence[str] | None = None,
        print_period: int = 100,
        fetch_handler: None = None,
    ) -> None:
        """Adds the rows of this worker's files to the program's metrics. It trains nothing."""
        only("infer_from_dataset", fetch_handler=(fetch_handler, None))
        program, scope, dataset = _program(program), scope or global_scope(), _dataset(dataset)
        job, fetch = self._job(program, scope), variables_of(program, fetch_list)
        with Pass(job, scope, program, fetch, fetch_info, print_period) as run:
            if not run.is_wanted:
                raise UsageError(
                    "`infer_from_dataset` needs a `fetch_list` or a metric such as `auc`"
                )
            lowering = job.lowering({})
            step = job.worker().step(lowering.net, None, run.lower(lowering))
            slots = slots_of(lowering, program, dataset._use_var)
            # A shard is empty where workers outnumber files.
            if not dataset._own_files and job.native.worker_num > 1:
                return
            data = dataset._open(program, slots, dataset._own_files, run.dumps)
            for batch in data.batches(dataset._batch_size, 0, 1):
                kept = batch.copy() if run.dumps else None
                run.take([(batch.rows, kept, job.worker().run(step, batch))])


def _is_fed(variable: Variable, feed: Mapping[str, Any]) -> bool:
    return variable._op == "data" and variable.name in feed and not variable.lod_level


def _is_due(metric: Metric, fetch: list[Variable], feed: Mapping[str, Any]) -> bool:
    """A metric counts every batch that has its inputs, fetched or not."""
    if any(each._op == "metric" and each._detail.metric is metric for each in fetch):
        return True
    return all(x.name in feed for x in walk([metric.prediction, metric.label]) if x._op == "data")


def _program(program: Any) -> Program:
    if program is not None and not isinstance(program, Program):
        raise UsageError(f"`program` is a {type(program).__name__}; give a `static.Program`")
    return program or default_main_program()


def _dataset(dataset: Any) -> DatasetBase:
    if not isinstance(dataset, DatasetBase):
        raise UsageError("`dataset` must be a `QueueDataset` or an `InMemoryDataset`")
    return dataset


def variables_of(program: Program, fetch: Fetch) -> list[Variable]:
    listed = [fetch] if isinstance(fetch, Variable | str) else fetch or []
    return [program.var(x) if isinstance(x, str) else tensor("fetch_list", x) for x in listed]
