"""A group of actors, and the three kinds of work that it does."""

import contextlib
import functools
import math
import os
import secrets
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from oarlock._job import Job, JobSource
from oarlock.errors import Error, UsageError
from oarlock.ray._actor import Place, ProcessGroup, Worker
from oarlock.ray._member import Member, Resources, end, gather, renew
from oarlock.ray._supervisor import Places, Start, Supervisor

T = TypeVar("T")

_ONE_CPU = Resources()


class Cluster:
    """Servers and trainers as Ray actors. Making one waits until all have started.

    `max_restarts` is how often each may die in one call. `timeout` is how many seconds Ray may
    take to start one, a server to write its last checkpoint, or a process group to answer.
    """

    def __init__(
        self,
        servers: int = 1,
        trainers: int = 1,
        *,
        server_resources: Resources = _ONE_CPU,
        trainer_resources: Resources = _ONE_CPU,
        max_restarts: int = 3,
        timeout: float = 1800,
    ) -> None:
        counts = {"servers": servers, "trainers": trainers, "max_restarts": max_restarts}
        for name, count in counts.items():
            if not isinstance(count, int) or count < 0:
                raise UsageError(f"`{name}` is {count!r}; give a whole number, 0 or more")
        if not isinstance(timeout, int | float) or not 0 < timeout < math.inf:
            raise UsageError(f"`timeout` is {timeout!r}; give a number of seconds above 0")
        if not all(isinstance(r, Resources) for r in (server_resources, trainer_resources)):
            raise UsageError("give resources as `oarlock.ray.Resources(cpus=...)`")
        self._max_restarts, self._timeout = max_restarts, timeout
        self._output: str | None = None
        self._tables: list[Place] | None = None
        #: What a client outside the cluster needs as its OARLOCK_TOKEN.
        self.token = os.environ.get("OARLOCK_TOKEN") or secrets.token_hex(32)
        self.servers: list[Member] = []
        self.trainers: list[Member] = []
        try:
            for role, members, count, request in [
                ("server", self.servers, servers, server_resources),
                ("trainer", self.trainers, trainers, trainer_resources),
            ]:
                for at in range(count):
                    members.append(Member(role, at, request, self.token, timeout, self._source))
            gather(self._members(), "place")
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends every actor, after a checkpoint if a job is running."""
        end(self._members())

    def train(self, job: JobSource, /, *, fresh: bool = False, **overrides: Any) -> dict[str, Any]:
        """Runs a job, given as to `oarlock.train`, and returns its summary."""
        checked = Job.of(job, fresh).overridden(overrides)
        settings, variables = checked.settings(), self._role_variables()
        if self.trainers[0]._request.gpus and settings["train"]["device"] == "cpu":
            warnings.warn(
                'the trainers have GPUs, which this job leaves idle; set train.device to "gpu"',
                stacklevel=2,
            )
        if "server_threads" not in settings["cluster"] and (threads := _threads(self.servers[0])):
            checked = checked.overridden({"cluster.server_threads": threads})
        renew(self._members())
        self._output, shared = settings["output"], ray.put(checked)

        def start(member: Member, places: Places) -> Any:
            output = self._output if member is self.servers[0] else None
            return member._play("train", variables(member, places), shared, output)

        results = Supervisor(self._members(), lambda: start, self._max_restarts).run()
        summary: dict[str, Any] = results[self.servers[0]]
        return summary

    def run_fleet(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T | None]:
        """Calls `function` in every server and trainer, with the `PADDLE_*` variables of its role.

        Each call has new processes, as a script would. Returns each trainer's result, or `None`
        for one that has been ended.
        """
        variables = self._role_variables()
        self._output, call = None, ray.put(functools.partial(function, *args, **kwargs))

        def start(member: Member, places: Places) -> Any:
            member._spent = places[member]
            return member._play("run_fleet", variables(member, places), call)

        def prepare() -> Start:
            renew(self._members())
            return start

        try:
            results = Supervisor(self._members(), prepare, self._max_restarts).run()
        except Exception:
            # A script that failed may still hold its port and its `output`.
            with contextlib.suppress(Error):
                renew(self._members())
            raise
        return [results.get(trainer) for trainer in self.trainers]

    def serve_tables(self, **options: Any) -> list[str]:
        """Makes each server an `oarlock.direct.Server` with these options, unless it is one, and
        gives their addresses."""
        if options and self._tables:
            raise UsageError("the servers already hold tables; give their options before `run`")
        renew(self._members())
        if self.servers:
            options.setdefault("server_threads", _threads(self.servers[0]))
        places: list[Place] = gather(self.servers, "serve_tables", options)
        self._tables = self._tables or places
        for server, before, now in zip(self.servers, self._tables, places, strict=True):
            if before != now:
                raise Error(
                    f"{server} died, and its part of the tables with it; start another `Cluster` "
                    "and load what was saved"
                )
        return [place.address for place in places]

    def run(
        self,
        function: Callable[..., T],
        /,
        *args: Any,
        process_group: str | None = None,
        **kwargs: Any,
    ) -> list[T | None]:
        """Calls `function(worker, *args, **kwargs)` in every trainer, after `serve_tables`.

        `process_group` is the backend of a torch process group that the trainers join first.
        Returns each trainer's result, or `None` for one that has been ended.
        """
        if not self.trainers:
            raise UsageError("`run` needs a cluster with at least one trainer")
        call = ray.put(functools.partial(_with_worker, function, args, kwargs))

        def prepare() -> Start:
            servers, group = self.serve_tables(), None
            if process_group is not None:
                (master,) = gather(self.trainers[:1], "spare_place")
                group = ProcessGroup(process_group, master, self._timeout)

            def start(member: Member, places: Places) -> Any:
                worker = Worker(member.index, len(self.trainers), places[member].host, servers)
                return member._play("run", worker, group, call)

            return start

        results = Supervisor(
            self.trainers,
            prepare,
            self._max_restarts,
            is_joint=process_group is not None,
            watch=self.serve_tables,
        ).run()
        return [results.get(trainer) for trainer in self.trainers]

    def _members(self) -> list[Member]:
        return [*self.servers, *self.trainers]

    def _source(self) -> str | list[str] | None:
        return [place.address for place in self._tables] if self._tables else self._output

    def _role_variables(self) -> Callable[[Member, Places], dict[str, str]]:
        """For one run of a job."""
        if not (self.servers and self.trainers):
            raise UsageError("a job needs a cluster with at least one server and one trainer")
        if self._tables:
            raise UsageError("these servers hold tables; start another `Cluster` for a job")
        # It keeps a restarted server from taking its own run for an earlier one.
        run_id = secrets.randbits(63) + 1

        def variables(member: Member, places: Places) -> dict[str, str]:
            is_whole = all(trainer in places for trainer in self.trainers)
            trainers = ",".join(places[t].address for t in self.trainers) if is_whole else None
            values = {
                "TRAINING_ROLE": "PSERVER" if member.role == "server" else "TRAINER",
                "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(places[s].address for s in self.servers),
                "PADDLE_TRAINERS_NUM": len(self.trainers),
                "PADDLE_TRAINER_ENDPOINTS": trainers,
                "PADDLE_TRAINER_ID": member.index if member.role == "trainer" else None,
                "POD_IP": places[member].host,
                "PADDLE_PORT": places[member].port,
                "CPU_NUM": _threads(member),
                "FLAGS_LAUNCH_BARRIER": None if is_whole else 0,
                "OARLOCK_RUN_ID": run_id,
            }
            return {name: str(value) for name, value in values.items() if value is not None}

        return variables


def _threads(member: Member) -> int | None:
    """An actor that asks for no CPU takes its share of the machine's."""
    return math.ceil(member._request.cpus) or None


def _with_worker(
    function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], worker: Worker
) -> T:
    return function(worker, *args, **kwargs)
