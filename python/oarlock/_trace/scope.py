"""Scopes: where the values of weights and of metrics' totals are found by name."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.goal import Goal, holders
from oarlock._trace.job import Job
from oarlock._trace.parameters import Start
from oarlock._trace.process import process
from oarlock._trace.program import Program
from oarlock._trace.variable import Parameter, Variable
from oarlock.errors import UsageError


class Scope:
    """Holds the weights of the programs that run in it. In a cluster, all share the job's."""

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}
        self._totals: dict[str, NDArray[Any]] = {}
        # Totals that lack the rows which heter workers have trained.
        self._uncounted: set[str] = set()
        self._starts: dict[str, Start] = {}
        self._jobs: list[Job] = []
        # Without it, threads would each start a job, and train different weights.
        self._turn = threading.RLock()
        self._known: weakref.WeakKeyDictionary[Program, tuple[Any, Job]] = (
            weakref.WeakKeyDictionary()
        )
        weakref.finalize(self, _close, self._jobs).atexit = False

    def find_var(self, name: str) -> Tensor | None:
        variable = self._variables.get(name)
        return None if variable is None else Tensor(self, variable)

    def var(self, name: str) -> Tensor:
        found = self.find_var(name)
        if found is None:
            raise UsageError(
                f"the scope has no weights or totals `{name}`; run the start-up program"
            )
        return found

    def _start_anew(self, startup: Program) -> None:
        """What running a start-up program does."""
        self._variables |= startup.vars
        for name in startup.vars:
            self._totals.pop(name, None)
            self._starts.pop(name, None)
            self._uncounted.discard(name)
        if (
            process.shared
            and process.shared.has_trained
            and startup.vars.keys() & process.shared.goal.weights
        ):
            raise UsageError("in a cluster, the start-up program runs only before training")
        for job in self._jobs_with(startup.vars):
            self._drop(job)

    def _job(self, program: Program) -> Job:
        """The job that holds the program's weights, started if need be."""
        mark, known = (len(program.vars), program._goal), self._known.get(program)
        if known and known[0] == mark and known[1] in process.jobs:
            return known[1]
        job = self._find_job(program)
        self._known[program] = mark, job
        self._variables |= {name: each for name, each in program.vars.items() if each.persistable}
        return job

    def _find_job(self, program: Program) -> Job:
        goal, weights = program._goal, holders(program)
        jobs = [process.cluster_job()] if process.is_distributed else self._jobs
        for job in jobs:
            if job.goal is goal or (goal is None and job.goal.covers(weights)):
                return job
        earlier = self._jobs_with(each.name for each in weights)
        if process.is_distributed or any(job.has_trained for job in earlier):
            raise UsageError(
                "this program has weights or an optimizer that the job was not started with; a job"
                " trains one program, and others may only read its weights. Save them, run the"
                " start-up program and load them"
            )
        for job in earlier:
            self._drop(job)
        job = Job.alone(goal or Goal(program), self._starts, process.job_options())
        self._jobs.append(job)
        process.jobs.append(job)
        for load in (load for each in earlier for load in each.loads):
            job.load(*load)
        return job

    def _jobs_with(self, names: Iterable[str]) -> list[Job]:
        wanted = set(names)
        return [job for job in self._jobs if wanted & job.goal.weights.keys()]

    def _drop(self, job: Job) -> None:
        self._jobs.remove(job)
        process.close(job)

    def _total(self, variable: Variable) -> NDArray[Any]:
        if variable.name not in self._totals:
            self._totals[variable.name] = np.zeros(variable.shape, variable.dtype)
        return self._totals[variable.name]

    def _read(self, variable: Variable) -> NDArray[Any]:
        if isinstance(variable, Parameter):
            holding = self._jobs_with([variable.name])
            job = holding[0] if holding else self._job(variable._program)
            return job.read(variable)
        if variable.name in self._uncounted:
            raise UsageError(
                f"with heter workers, training does not count {variable!r}; score the data with"
                " `infer_from_dataset` first"
            )
        return self._total(variable).copy()

    def _write(self, variable: Variable, value: Any) -> None:
        array = np.array(value, variable.dtype)
        if array.shape != variable.shape:
            raise UsageError(f"{variable!r} cannot be set to an array of shape {list(array.shape)}")
        if not isinstance(variable, Parameter):
            self._totals[variable.name] = array
            self._uncounted.discard(variable.name)
            return
        jobs = self._jobs_with([variable.name])
        is_late = process.shared or any(job.has_trained or job.loads for job in jobs)
        if is_late or variable._op == "held":
            raise UsageError(
                f"{variable!r} cannot be set: only a layer's own weights can, before any training"
                " or loading, and in a cluster before `minimize`. Load a saved model instead"
            )
        for job in jobs:
            self._drop(job)
        self._starts[variable.name] = "values", array.ravel()


class Tensor:
    """A scope's variable, and its own tensor. `numpy.array` reads it."""

    def __init__(self, scope: Scope, variable: Variable) -> None:
        self._scope, self._variable = scope, variable

    def get_tensor(self) -> Tensor:
        return self

    def set(self, array: Any, place: Any = None) -> None:
        self._scope._write(self._variable, array)

    def shape(self) -> list[int]:
        return list(self._variable.shape)

    _get_dims = shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self._scope._read(self._variable), dtype)


def _close(jobs: list[Job]) -> None:
    for job in jobs:
        if job in process.jobs:
            process.close(job)


_scopes = [Scope()]


def global_scope() -> Scope:
    return _scopes[-1]


@contextmanager
def scope_guard(scope: Scope) -> Iterator[None]:
    _scopes.append(scope)
    try:
        yield
    finally:
        _scopes.pop()
