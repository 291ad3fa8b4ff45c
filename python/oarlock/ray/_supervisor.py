"""Sees one call of a cluster through its members' deaths.

Ray restarts a dead actor, perhaps on another node. A trainer then just begins its work again. A
server has a new address, and a process group has lost a member, so then all begin again.
"""

import collections
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import ray

from oarlock.errors import Error, Interrupted
from oarlock.ray._actor import Place
from oarlock.ray._member import TRAINER_GRACE, Member, gather, has_died, result, settle, unplaced

Places = dict[Member, Place]
#: Starts a member's work.
Start = Callable[[Member, Places], Any]

_POLL = 0.5
_log = logging.getLogger("oarlock.ray")


@dataclasses.dataclass
class Supervisor:
    members: list[Member]
    #: Called each time that all begin.
    prepare: Callable[[], Start]
    max_restarts: int
    #: Whether the trainers cannot go on without one another.
    is_joint: bool = False
    #: Called while the work goes on, and raises if it is in vain.
    watch: Callable[[], object] = lambda: None
    deaths: collections.Counter[Member] = dataclasses.field(default_factory=collections.Counter)

    def run(self) -> dict[Member, Any]:
        """The result of each member that has not been ended."""
        while True:
            try:
                results = self._attempt()
            except BaseException as error:
                dead = settle(self._living())
                # The others' errors may come before the news of a death.
                if not (dead and self.is_joint and isinstance(error, Exception)):
                    raise
            else:
                dead = settle(self._living())
                if results is not None:
                    return results
            for member in dead:
                self._count_death(member)

    def _attempt(self) -> dict[Member, Any] | None:
        """`None` if all must begin again."""
        self._check_quorum()
        start, members = self.prepare(), self._living()
        places = dict(zip(members, gather(members, "place"), strict=True))
        pending = {start(member, places): member for member in members}
        # For the trainers that are being restarted, and then for those that have been.
        deadlines: dict[Member, float] = {}
        restarted: set[Member] = set()
        results: dict[Member, Any] = {}
        too_late_at = math.inf
        while pending:
            for work in ray.wait(list(pending), timeout=_POLL)[0]:
                member = pending.pop(work)
                if member._is_ended:
                    deadlines.pop(member, None)
                    self._check_quorum()
                elif deadlines.pop(member, None):
                    places[member] = result(work)
                    pending[start(member, places)] = member
                elif not has_died(work):
                    results[member] = result(work)
                elif member.role == "server" or self.is_joint:
                    return None
                else:
                    member._turn = None
                    self._count_death(member)
                    restarted.add(member)
                    pending[member._ask("place")] = member
                    deadlines[member] = time.monotonic() + member._timeout
            self.watch()
            if late := [member for member, at in deadlines.items() if time.monotonic() > at]:
                raise unplaced(late)
            # A trainer that is back after the job's end would wait for servers that have gone.
            servers = [member for member in members if member.role == "server"]
            if servers and all(server in results for server in servers):
                too_late_at = min(too_late_at, time.monotonic() + TRAINER_GRACE / 2)
            if time.monotonic() > too_late_at and restarted & set(pending.values()):
                return None
        return results

    def _living(self) -> list[Member]:
        return [member for member in self.members if not member._is_ended]

    def _check_quorum(self) -> None:
        ended = [member for member in self.members if member._is_ended]
        if ended and (
            self.is_joint
            or any(member.role == "server" for member in ended)
            or all(member.role == "server" for member in self._living())
        ):
            names = ", ".join(map(str, ended))
            raise Interrupted(f"the work cannot go on, as these were ended: {names}")

    def _count_death(self, member: Member) -> None:
        self.deaths[member] += 1
        if self.deaths[member] > self.max_restarts:
            raise Error(
                f"{member} died, after {self.max_restarts} restarts; see Ray's logs for the "
                "cause, or raise `max_restarts`"
            )
        _log.warning("%s died; restart %d of %d", member, self.deaths[member], self.max_restarts)
