"""Who holds a job's shards: read on the coordinator's actor, and followed by the driver."""

import dataclasses
import http.client
import json
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

import ray
from ray.exceptions import RayError

# The coordinator's word may be this old when it is given.
_AGE = 1.0
_FETCH_TIMEOUT = 5.0


@dataclasses.dataclass(frozen=True)
class Placement:
    """The fields of that name in /status.json."""

    holders: list[int]
    replicas: int
    is_running: bool
    is_settled: bool
    trainers: int
    has_fixed_trainers: bool
    table_bytes: int
    room_bytes: int | None


def fetch(address: str, token: str) -> Placement | None:
    """`None` unless a coordinator has its status there."""
    connection = http.client.HTTPConnection(address, timeout=_FETCH_TIMEOUT)
    try:
        connection.request("GET", "/status.json", headers={"Authorization": f"Bearer {token}"})
        given = json.load(connection.getresponse())["placement"]
    except (OSError, ValueError, http.client.HTTPException):
        return None
    finally:
        connection.close()
    return Placement(**{field.name: given[field.name] for field in dataclasses.fields(Placement)})


class Follower:
    """Asks every server, since any may coordinate, and never waits for an answer."""

    def __init__(self) -> None:
        self.has_standbys = False
        self._running: Placement | None = None
        self._as_of = -math.inf
        self._asked: Mapping[Any, tuple[float, Any]] = {}

    def poll(self, actors: Iterable[Any]) -> None:
        now = time.monotonic()
        answers = [answer for _, answer in self._asked.values()]
        ready = set(ray.wait(answers, num_returns=len(answers), timeout=0)[0]) if answers else ()
        for asked_at, answer in self._asked.values():
            if answer in ready:
                self._take(answer, asked_at - _AGE)
        waiting = {actor: ask for actor, ask in self._asked.items() if ask[1] not in ready}
        self._asked = {it: waiting.get(it) or (now, it.placement.remote()) for it in actors}

    def running_since(self, moment: float) -> Placement | None:
        """The newest placement, if the job has been seen to run after that moment."""
        return self._running if self._as_of > moment else None

    def _take(self, answer: Any, as_of: float) -> None:
        try:
            placement: Placement | None = ray.get(answer)
        except RayError:
            return
        if placement is None:
            return
        self.has_standbys |= placement.replicas > 1
        if placement.is_running and as_of > self._as_of:
            self._running, self._as_of = placement, as_of
