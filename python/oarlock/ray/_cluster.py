"""A group of actors, and the three kinds of work that it does."""

import concurrent.futures
import contextlib
import functools
import math
import os
import secrets
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from oarlock._job import Job, JobSource, check_size
from oarlock.errors import Error, UsageError
from oarlock.ray._actor import Place, ProcessGroup, Worker
from oarlock.ray._member import Member, Resources, end, gather, renew
from oarlock.ray._resize import Change, Resize, fixed_trainers
from oarlock.ray._supervisor import Places, Start, Supervisor

T = TypeVar("T")

_ONE_CPU = Resources()


class Cluster:
    """Servers and trainers as Ray actors. Making one waits until all have started.

    `max_restarts` is how often each may die in one call. `timeout` is how many seconds Ray may
    take to start one, a server to write its last checkpoint, a job to take a new size, or a
    process group to answer.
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
        self._requests = {"server": server_resources, "trainer": trainer_resources}
        # Held to begin or end a call, and to change the members between calls.
        self._state, self._resizing = threading.Lock(), threading.Lock()
        self._supervisor: Supervisor | None = None
        self._is_stopped = False
        self._output: str | None = None
        self._tables: list[Place] | None = None
        #: What a client outside the cluster needs as its OARLOCK_TOKEN.
        self.token = os.environ.get("OARLOCK_TOKEN") or secrets.token_hex(32)
        self.servers: list[Member] = []
        self.trainers: list[Member] = []
        try:
            self.servers.extend(self._member("server", at) for at in range(servers))
            self.trainers.extend(self._member("trainer", at) for at in range(trainers))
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
        with self._state:
            self._is_stopped = True
        end(self._members())

    def resize(self, *, servers: int | None = None, trainers: int | None = None) -> None:
        """Adds actors, or ends those of the highest indices, and returns once that is done.

        Call it between calls, or from another thread while a job runs, which then goes on. `None`
        leaves a role as it is. A size that cannot be had raises `UsageError`, and changes nothing.
        """
        check_size(servers, trainers)
        if not self._resizing.acquire(blocking=False):
            raise UsageError("another resize is under way; wait for it")
        wanted = [("server", self.servers, servers), ("trainer", self.trainers, trainers)]
        changes = {role: Change(members, count) for role, members, count in wanted if count}
        resize = Resize({role: change for role, change in changes.items() if change.is_needed()})
        try:
            self._check_resize(resize)
            for role, change in resize.changes.items():
                change.coming.extend(self._member(role, at) for at in change.vacancies())
            gather(resize.coming(), "place")
            while not self._carry_out(resize):
                resize.outcome = concurrent.futures.Future()
            for change in changes.values():
                del change.members[change.count :]
        finally:
            try:
                # One that the job has begun goes on, even if nobody waits for it.
                if resize.outcome.cancel() or resize.outcome.done():
                    end([member for member in resize.coming() if member not in self._members()])
            finally:
                self._resizing.release()

    def train(self, job: JobSource, /, *, fresh: bool = False, **overrides: Any) -> dict[str, Any]:
        """Runs a job, given as to `oarlock.train`, and returns its summary."""
        return self._train(Job.of(job, fresh).overridden(overrides))

    def _train(self, checked: Job) -> dict[str, Any]:
        settings, run_id = checked.settings(), self._new_run()
        if self.trainers[0]._request.gpus and settings["train"]["device"] == "cpu":
            warnings.warn(
                'the trainers have GPUs, which this job leaves idle; set train.device to "gpu"',
                stacklevel=2,
            )
        if "server_threads" not in settings["cluster"] and (threads := _threads(self.servers[0])):
            checked = checked.overridden({"cluster.server_threads": threads})
        renew(self._members())
        self._output, shared = settings["output"], ray.put(checked)

        def prepare() -> Start:
            variables = self._role_variables(run_id)

            def start(member: Member, places: Places) -> Any:
                output = self._output if member.role == "server" else None
                return member._play("train", variables(member, places), shared, output)

            return start

        supervisor = Supervisor(
            self._members,
            prepare,
            self._max_restarts,
            resizable=("server", "trainer"),
            silence=settings["cluster"]["timeout_seconds"],
        )
        with self._calling(supervisor):
            summary: dict[str, Any] = next(filter(None, supervisor.run().values()))
        return summary

    def run_fleet(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> list[T | None]:
        """Calls `function` in every server and trainer, with the `PADDLE_*` variables of its role.

        Each call has new processes, as a script would. Returns each trainer's result, or `None`
        for one that has been ended.
        """
        run_id = self._new_run()
        self._output, call = None, ray.put(functools.partial(function, *args, **kwargs))

        def prepare() -> Start:
            renew(self._members())
            variables = self._role_variables(run_id)

            def start(member: Member, places: Places) -> Any:
                member._spent = places[member]
                return member._play("run_fleet", variables(member, places), call)

            return start

        supervisor = Supervisor(self._members, prepare, self._max_restarts, resizable=("server",))
        with self._calling(supervisor):
            try:
                results = supervisor.run()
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

        supervisor = Supervisor(
            lambda: self.trainers,
            prepare,
            self._max_restarts,
            is_joint=process_group is not None,
            watch=self.serve_tables,
        )
        with self._calling(supervisor):
            results = supervisor.run()
            return [results.get(trainer) for trainer in self.trainers]

    @contextlib.contextmanager
    def _calling(self, supervisor: Supervisor) -> Iterator[None]:
        with self._state:
            self._supervisor = supervisor
        try:
            yield
        finally:
            with self._state:
                self._supervisor = None
                if supervisor.resize:
                    with contextlib.suppress(concurrent.futures.InvalidStateError):
                        supervisor.resize.outcome.set_result(False)

    def _check_resize(self, resize: Resize) -> None:
        if self._is_stopped:
            raise UsageError("this cluster has been stopped; start another `Cluster`")
        if self._tables and "server" in resize.changes:
            raise UsageError(
                "these servers hold tables, which cannot move; save them, and load them in "
                "another `Cluster`"
            )
        if not (call := self._supervisor):
            return
        if call.resize and not call.resize.outcome.done():
            raise UsageError("another resize is under way; wait for it")
        if resize.changes.keys() - call.resizable:
            raise (
                fixed_trainers() if call.resizable else UsageError("resize between calls of `run`")
            )

    def _carry_out(self, resize: Resize) -> bool:
        """False if the call that was to do it has ended first."""
        with self._state:
            self._check_resize(resize)
            if not (self._supervisor and resize.changes):
                for change in resize.changes.values():
                    change.admit()
                    change.dismiss()
                return True
            self._supervisor.resize = resize
        if not concurrent.futures.wait([resize.outcome], self._timeout).done:
            raise Error(
                f"the job has not taken its new size in {self._timeout:g} s; see the servers' "
                "logs, or raise `timeout`"
            )
        return resize.outcome.result()

    def _member(self, role: str, index: int) -> Member:
        return Member(role, index, self._requests[role], self.token, self._timeout, self._source)

    def _members(self) -> list[Member]:
        return [*self.servers, *self.trainers]

    def _source(self) -> str | list[str] | None:
        return [place.address for place in self._tables] if self._tables else self._output

    def _new_run(self) -> int:
        """Its id keeps a restarted server from taking its own run for an earlier one."""
        if not (self.servers and self.trainers):
            raise UsageError("a job needs a cluster with at least one server and one trainer")
        if self._tables:
            raise UsageError("these servers hold tables; start another `Cluster` for a job")
        return secrets.randbits(63) + 1

    def _role_variables(self, run_id: int) -> Callable[[Member, Places], dict[str, str]]:
        """For those that begin together now, and for any that join them."""
        first_servers = len(self.servers)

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
                "OARLOCK_FIRST_SERVERS": first_servers,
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
