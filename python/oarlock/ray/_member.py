"""The driver's hold on one actor."""

import dataclasses
import itertools
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError

from oarlock.errors import Error, UsageError
from oarlock.ray._actor import Actor, Place, Weights

# A trainer has nothing to save, and its function may be in code that cannot be interrupted.
TRAINER_GRACE = 10.0
_TURNS = itertools.count(1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Resources:
    """What each actor of one role asks of Ray. `memory` is in bytes."""

    cpus: float = 1
    gpus: float = 0
    memory: int | None = None
    custom: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        amounts = {"cpus": self.cpus, "gpus": self.gpus, "memory": self.memory or 0, **self.custom}
        for name, amount in amounts.items():
            if not isinstance(amount, int | float) or not 0 <= amount < float("inf"):
                raise UsageError(f"the resource `{name}` is {amount!r}; give a number, 0 or more")


class Member:
    """A server or trainer of a `Cluster`. What it reports comes from the actor, as it is now."""

    def __init__(
        self,
        role: str,
        index: int,
        request: Resources,
        token: str,
        timeout: float,
        weights_source: Callable[[], str | list[str] | None],
    ) -> None:
        #: "server" or "trainer".
        self.role = role
        self.index = index
        self._request, self._timeout, self._weights_source = request, timeout, weights_source
        self._is_ended = False
        self._turn: tuple[int, Any] | None = None
        #: The process in which a fleet script has run. Like a script, it gets a new one each time.
        self._spent: Place | None = None
        # Ray restarts it as often as it dies; each call of the cluster counts for itself.
        actor_class = ray.remote(Actor).options(
            num_cpus=request.cpus,
            num_gpus=request.gpus,
            memory=request.memory,
            resources=dict(request.custom),
            max_restarts=-1,
            max_concurrency=4,
        )
        self._actor: Any = actor_class.remote(token)

    def __repr__(self) -> str:
        return f"{self.role} {self.index}"

    @property
    def host(self) -> str:
        return self._place().host

    @property
    def address(self) -> str:
        """Its host, and the free port that it found."""
        return self._place().address

    @property
    def pid(self) -> int:
        return self._place().pid

    @property
    def resources(self) -> dict[str, float]:
        """What Ray has given it."""
        return self._place().resources

    def weights(self) -> Weights:
        """What its function has reported, or else the model's dense weights, by name."""
        weights: Weights = gather([self], "weights", self._weights_source())[0]
        return weights

    def end(self) -> None:
        """Ends the actor for good. With a server goes its job, after a checkpoint; to go on with
        fewer servers, use `Cluster.resize`."""
        end([self])

    def _place(self) -> Place:
        place: Place = gather([self], "place")[0]
        return place

    def _ask(self, method: str, *args: Any) -> Any:
        """The answer waits out a restart."""
        if self._is_ended:
            raise UsageError(f"{self} has been ended; `Cluster.resize` replaces it")
        return getattr(self._actor, method).options(max_task_retries=-1).remote(*args)

    def _play(self, method: str, *args: Any) -> Any:
        """Starts work that fails if the actor dies."""
        turn = next(_TURNS)
        self._turn = (turn, getattr(self._actor, method).remote(turn, *args))
        return self._turn[1]

    def _interrupt(self) -> None:
        if turn := self._turn:
            self._actor.interrupt.remote(turn[0])


def gather(members: list[Member], method: str, *args: Any) -> list[Any]:
    """Each member's answer."""
    asked = {member._ask(method, *args): member for member in members}
    timeout = max((member._timeout for member in members), default=0)
    if late := _unfinished(asked, timeout):
        raise unplaced([asked[answer] for answer in late])
    return [result(answer) for answer in asked]


def unplaced(members: list[Member]) -> Error:
    wanted = ", ".join(f"{member} with {member._request}" for member in members)
    return Error(
        f"Ray has not started {wanted} in {members[0]._timeout:g} s; it has "
        f"{ray.available_resources()} free. Ask for less, add nodes or raise `timeout`"
    )


def result(reference: Any) -> Any:
    """Oarlock's errors come as themselves, and others with Ray's remote traceback."""
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, Error):
            raise error.cause from error
        raise


def has_died(reference: Any) -> bool:
    """Of finished work. A function's own error is no death, even if it is about another actor."""
    try:
        ray.get(reference)
    except RayError as error:
        deaths = (RayActorError, ray.exceptions.OutOfMemoryError)
        return isinstance(error, deaths) and not isinstance(error, RayTaskError)
    return False


def settle(members: list[Member]) -> list[Member]:
    """Stops the members' work, by a restart if need be. Gives those that were found dead."""
    # Read once, since `end` may come from another thread.
    turns = {member: turn for member in members if (turn := member._turn)}
    for member, (number, _) in turns.items():
        member._actor.interrupt.remote(number)
    dead = []
    for role in ("server", "trainer"):
        at_work = {work: member for member, (_, work) in turns.items() if member.role == role}
        timeout = max((member._timeout for member in members), default=0)
        stuck = _unfinished(at_work, timeout if role == "server" else TRAINER_GRACE)
        for work in stuck:
            ray.kill(at_work[work]._actor, no_restart=at_work[work]._is_ended)
        _unfinished(stuck, TRAINER_GRACE)
        dead += [m for work, m in at_work.items() if work not in stuck and has_died(work)]
    for member in members:
        member._turn = None
    return dead


def renew(members: list[Member]) -> None:
    """Replaces the processes that are spent."""
    members = [member for member in members if member._spent and not member._is_ended]
    for member, place in zip(members, gather(members, "place"), strict=True):
        if place == member._spent:
            ray.kill(member._actor, no_restart=False)
    for member in members:
        deadline = time.monotonic() + member._timeout
        while member._place() == member._spent:
            if time.monotonic() > deadline:
                raise unplaced([member])
        member._spent = None


def end(members: list[Member]) -> None:
    members = [member for member in members if not member._is_ended]
    for member in members:
        member._is_ended = True
    # Actors end with the driver's session, and a call after that would begin another.
    if not ray.is_initialized():
        return
    try:
        settle(members)
    finally:
        for member in members:
            ray.kill(member._actor)
    # A kill is only a request, and a call fails once it has been carried out.
    deadline = time.monotonic() + TRAINER_GRACE
    while members and time.monotonic() < deadline:
        calls = {member._actor.place.remote(): member for member in members}
        late = _unfinished(calls, deadline - time.monotonic())
        members = [m for call, m in calls.items() if call in late or not has_died(call)]


def _unfinished(references: Iterable[Any], timeout: float) -> list[Any]:
    references = list(references)
    if not references:
        return []
    return ray.wait(references, num_returns=len(references), timeout=max(timeout, 0))[1]
