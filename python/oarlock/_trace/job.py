"""A running job: the native `Fleet`, with the steps that have been planned for it."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from oarlock import _native
from oarlock._paths import absolute
from oarlock._trace.goal import Goal
from oarlock._trace.lookup import Slot
from oarlock._trace.lower import Lowering, Sizes
from oarlock._trace.options import Options, Path
from oarlock._trace.parameters import Start
from oarlock._trace.sizes import Len
from oarlock._trace.variable import Parameter, Variable
from oarlock.errors import UsageError

# Each new length of a sequence needs a step of its own.
_KEPT_STEPS = 256
_ROWS_AT_ONCE = 8192
_MOST_FLOATS_READ = 2**30


class Plan(NamedTuple):
    step: _native.Step
    lowering: Lowering
    shapes: list[list[Len]]


class Job:
    def __init__(
        self, native: _native.Fleet, output: Path, goal: Goal, starts: Mapping[str, Start]
    ) -> None:
        self.native, self.output, self.goal = native, output, goal
        self.is_temporary = self.is_started = self.is_stopped = self.has_confirmed = False
        # While it has not trained, repeating its loads makes the same job again.
        self.has_trained = False
        self.loads: list[tuple[Path, list[str] | None]] = []
        self.epochs = 0
        self._longest: dict[str, tuple[int, ...]] = {}
        self._starts = dict(starts)
        self._plans: dict[Any, Plan] = {}
        self._device = "cpu"
        self._process = os.getpid()
        self._rate_factor = 1.0
        self.model = goal.lowering(starts, native.heter_stages)
        native.minimize(self.model.net, goal.build(self.model), goal.training)

    @classmethod
    def alone(cls, goal: Goal, starts: Mapping[str, Start], options: Options) -> Job:
        """A job whose server is in this process."""
        named = options.output if goal.loss is not None else None
        output = named or tempfile.mkdtemp(prefix="oarlock-")
        try:
            job = cls(
                _native.Fleet(_native.Role.stand_alone(), output, options), output, goal, starts
            )
        except BaseException:
            if not named:
                shutil.rmtree(output, ignore_errors=True)
            raise
        job.is_temporary = not named
        return job

    def worker(self) -> _native.Fleet:
        """The native fleet, connected to the servers."""
        if self.is_stopped:
            raise UsageError("`fleet.stop_worker` has ended the job; make this call before it")
        if not self.is_started:
            self.native.init_worker()
            self.is_started = True
        elif not self.native.has_worker():
            raise UsageError(
                "an earlier error has ended the job; run the script again or, outside a cluster,"
                " the start-up program"
            )
        return self.native

    def use(self, device: str) -> None:
        """Where the next steps and passes are computed."""
        if device != self._device:
            self.native.set_device(device)
            self._device = device

    def follow_schedule(self) -> None:
        """Takes up the rate that the script has stepped its schedule to."""
        scheduler = self.goal.stepped
        factor = 1.0 if scheduler is None else scheduler() / scheduler.base_lr
        if factor != self._rate_factor:
            self.native.set_rate_factor(factor)
            self._rate_factor = factor

    def stop(self) -> None:
        if not self.is_stopped:
            self.worker().stop_worker()
            self.is_stopped = True

    def close(self) -> None:
        # A forked child has none of the job's threads, and must leave its files alone.
        if os.getpid() == self._process:
            self.native.close()
            if self.is_temporary:
                shutil.rmtree(self.output, ignore_errors=True)

    def load(self, path: Path, only: list[str] | None = None) -> None:
        self.worker().load(path, only)
        self.loads.append((absolute(path), only))

    def lowering(self, sizes: Sizes, is_fed: bool = False) -> Lowering:
        lowering = self.goal.lowering(self._starts)
        lowering.sizes, lowering.is_fed = sizes, is_fed
        return lowering

    def longest_fed(self, inputs: Sequence[Variable]) -> Sizes:
        """For those with open axes, the largest sizes that this worker has been fed."""
        return {x.name: self._longest[x.name] for x in inputs if x.name in self._longest}

    def plan(self, trains: bool, fetch: Sequence[Variable], sizes: Sizes) -> Plan:
        """The step for batches that are fed, not read from files."""
        key = (self._device, trains, tuple(map(id, fetch)), tuple(sorted(sizes.items())))
        plan = self._plans.pop(key, None)
        if plan is None:
            lowering = self.lowering(sizes, is_fed=True)
            loss = self.goal.build(lowering) if trains else None
            values = [lowering.value(each) for each in fetch]
            shapes = [lowering.net.shape(value) for value in values]
            plan = Plan(self.worker().step(lowering.net, loss, values), lowering, shapes)
            for name, axes in sizes.items():
                self._longest[name] = tuple(map(max, axes, self._longest.get(name, axes)))
        # The plan keeps the fetched variables alive, so that their ids stay theirs.
        self._plans[key] = plan
        if len(self._plans) > _KEPT_STEPS:
            del self._plans[next(iter(self._plans))]
        return plan

    def read(self, weights: Parameter) -> NDArray[np.float32]:
        """A parameter's values, or a table's rows for the ids below its declared size."""
        if not self.goal.is_table(weights):
            step = self.plan(False, [weights], {}).step
            return self.worker().run(step, _native.Batch(1))[0].reshape(weights.shape)
        count, dim = weights.shape
        if count * dim > _MOST_FLOATS_READ:
            raise UsageError(
                f"table {weights!r} is too large for an array; save it, and read it with"
                " `oarlock inspect --rows`"
            )
        ids = Variable("data", (), [-1, 1], name=f"{weights.name} ids")
        rows = Variable("pooled", [weights, ids], [-1, dim], detail=[Slot(ids, None)])
        step, parts = self.plan(False, [rows], {}).step, []
        for first in range(0, count, _ROWS_AT_ONCE):
            keys = np.arange(first, min(first + _ROWS_AT_ONCE, count), dtype=np.uint64)
            batch = _native.Batch(len(keys))
            batch.ids(ids.name, np.arange(len(keys) + 1, dtype=np.uint32), keys)
            parts += self.worker().run(step, batch)
        return np.concatenate(parts).reshape(count, dim)
