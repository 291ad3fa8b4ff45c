"""What runs in each actor's process."""

import contextlib
import dataclasses
import datetime
import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

from oarlock import _native, direct
from oarlock._job import Job
from oarlock._trace.process import process
from oarlock.errors import Error, UsageError
from oarlock.ray._placement import Placement, fetch

Weights = dict[str, NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Place:
    """Where an actor lives now. Each restart gives it another."""

    host: str
    port: int
    pid: int
    resources: dict[str, float]

    @property
    def address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclasses.dataclass
class Worker:
    """What `Cluster.run` gives its function: the trainer's place in the cluster."""

    index: int
    count: int
    host: str
    #: The `host:port` of each server, for `oarlock.direct.Client`.
    servers: list[str]
    _weights: Mapping[str, Any] | None = dataclasses.field(default=None, repr=False)

    def report_weights(self, weights: Mapping[str, Any]) -> None:
        """Makes these arrays or tensors, as they are at the time, the trainer's `weights()`."""
        self._weights = weights


@dataclasses.dataclass(frozen=True)
class ProcessGroup:
    backend: str
    #: Of trainer 0, with a port for the group alone.
    master: Place
    timeout: float


class Actor:
    """Its methods run on several threads, so that it answers while it works."""

    def __init__(self, token: str) -> None:
        os.environ["OARLOCK_TOKEN"] = token
        self._token, self._port, self._status_port = token, _native.Port(), _native.Port()
        self._status = os.environ.get("OARLOCK_STATUS") or f"127.0.0.1:{self._status_port.number}"
        self._spare_port: _native.Port | None = None
        self._worker: Worker | None = None
        self._server: Any = None
        self._busy, self._state = threading.Lock(), threading.Lock()
        # Turns are numbered, because an interruption may overtake the turn that it is for.
        self._turn = self._interrupted_turn = 0

    def place(self) -> Place:
        resources = ray.get_runtime_context().get_assigned_resources()
        return Place(ray.util.get_node_ip_address(), self._port.number, os.getpid(), resources)

    def spare_place(self) -> Place:
        self._spare_port = _native.Port()
        return dataclasses.replace(self.place(), port=self._spare_port.number)

    def placement(self) -> Placement | None:
        """`None` unless it coordinates a job."""
        return fetch(self._status, self._token)

    def interrupt(self, turn: int) -> None:
        """Stops Oarlock's calls in that turn and all before it."""
        with self._state:
            self._interrupted_turn = max(self._interrupted_turn, turn)
            _native.interrupt_all(self._busy.locked() and self._turn <= self._interrupted_turn)

    def train(self, turn: int, variables: dict[str, str], job: Job, output: str | None) -> Any:
        """Gives the summary in `output`, if that is given: a server outlasts any trainer."""
        with self._playing(turn, variables):
            job.train()
        return output and json.loads(_native.saved_summary(output))

    def run_fleet(self, turn: int, variables: dict[str, str], call: Callable[[], Any]) -> Any:
        with self._playing(turn, variables):
            return _without_exit(call)

    def run(
        self,
        turn: int,
        worker: Worker,
        group: ProcessGroup | None,
        call: Callable[[Worker], Any],
    ) -> Any:
        with self._playing(turn, {}), _joined(group, worker):
            self._worker = worker
            return _without_exit(lambda: call(worker))

    def serve_tables(self, options: dict[str, Any]) -> Place:
        place = self.place()
        with self._state:
            self._server = self._server or direct.Server(place.address, **options)
        return place

    def weights(self, source: str | list[str] | None) -> Weights:
        """`source` is a job's output, or the addresses of the servers that hold tables."""
        if self._worker and self._worker._weights is not None:
            return {name: _array(value) for name, value in self._worker._weights.items()}
        if isinstance(source, list):
            with direct.Client(source) as client:
                return client.get_weights()
        if source is None and process.is_distributed:
            source = os.fspath(process.options.output or "")
        if source is None:
            raise UsageError("there are no weights yet; start a job or a function first")
        return _checkpoint_weights(source)

    @contextlib.contextmanager
    def _playing(self, turn: int, variables: dict[str, str]) -> Iterator[None]:
        # An earlier turn may still run, if the driver only lost touch with this actor.
        self.interrupt(turn - 1)
        with self._busy:
            self._turn, self._worker = turn, None
            self.interrupt(turn - 1)
            if variables.get("TRAINING_ROLE") == "PSERVER":
                variables = {**variables, "OARLOCK_STATUS": self._status}
            try:
                with _environment(variables):
                    yield
            finally:
                with self._state:
                    self._turn = turn + 1
                    _native.interrupt_all(False)


def _without_exit(call: Callable[[], Any]) -> Any:
    """Ray would take a script's `sys.exit` for a death, and it would be run again."""
    try:
        return call()
    except SystemExit as exit:
        if exit.code:
            raise Error(f"the function called `sys.exit({exit.code!r})`") from exit
        return None


@contextlib.contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    """With these in the place of any role that Ray's own processes were started with."""
    inherited = [name for name in os.environ if name.startswith(("PADDLE_", "TRAINING_ROLE"))]
    earlier = {name: os.environ.pop(name, None) for name in {*inherited, *variables}}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update({name: value for name, value in earlier.items() if value is not None})


@contextlib.contextmanager
def _joined(group: ProcessGroup | None, worker: Worker) -> Iterator[None]:
    if group is None:
        yield
        return
    import torch.distributed as distributed

    distributed.init_process_group(
        group.backend,
        init_method=f"tcp://{group.master.address}",
        rank=worker.index,
        world_size=worker.count,
        timeout=datetime.timedelta(seconds=group.timeout),
    )
    try:
        yield
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


def _checkpoint_weights(output: str) -> Weights:
    while True:
        newest = _native.newest_checkpoint(output)
        if newest is None:
            raise Error(f"{output} holds no checkpoint yet; lower `checkpoint.every_seconds`")
        try:
            return dict(_native.dense_weights(newest))
        except Error:
            # A running job deletes its older checkpoints.
            if _native.newest_checkpoint(output) == newest:
                raise


def _array(value: Any) -> NDArray[Any]:
    return np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value)
