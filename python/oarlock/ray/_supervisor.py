"""Sees one call of a cluster through its members' deaths, and through resizes.

Ray restarts a dead actor, perhaps on another node. A trainer then just begins its work again, and
so does a server once standbys have taken its place. If they have not, or if a process group has
lost a member, all begin again.
"""

import collections
import dataclasses
import logging
import math
import time
from collections.abc import Callable
from typing import Any

import ray

from oarlock.errors import Error, Interrupted, UsageError
from oarlock.ray._actor import Place
from oarlock.ray._member import TRAINER_GRACE, Member, gather, has_died, result, settle, unplaced
from oarlock.ray._placement import Follower
from oarlock.ray._resize import Resize

Places = dict[Member, Place]
#: Starts a member's work.
Start = Callable[[Member, Places], Any]

_POLL = 0.5
_log = logging.getLogger("oarlock.ray")


@dataclasses.dataclass
class Supervisor:
    members: Callable[[], list[Member]]
    #: Called each time that all begin.
    prepare: Callable[[], Start]
    max_restarts: int
    #: The roles whose number may change while the work goes on.
    resizable: tuple[str, ...] = ()
    #: The job's `cluster.timeout_seconds`, or its default.
    silence: float = 10.0
    #: Whether the trainers cannot go on without one another.
    is_joint: bool = False
    #: Called while the work goes on, and raises if it is in vain.
    watch: Callable[[], object] = lambda: None
    deaths: collections.Counter[Member] = dataclasses.field(default_factory=collections.Counter)
    #: The newest, which another thread has put here.
    resize: Resize | None = None

    def run(self) -> dict[Member, Any]:
        """The result of each member that has not been ended, and was there at the end."""
        while True:
            try:
                self.check_quorum()
                results = _Attempt(self).run()
            except BaseException as error:
                # A server that is being ended has yet to write its checkpoint.
                dead = [member for member in settle(self.members()) if not member._is_ended]
                # The others' errors may come before the news of a death.
                if not (dead and self.is_joint and isinstance(error, Exception)):
                    raise
            else:
                dead = settle(self.living())
                if results is not None:
                    return results
            for member in dead:
                self.count_death(member)

    def living(self) -> list[Member]:
        return [member for member in self.members() if not member._is_ended]

    def check_quorum(self) -> None:
        ended = [member for member in self.members() if member._is_ended]
        if ended and (
            self.is_joint
            or any(member.role == "server" for member in ended)
            or all(member.role == "server" for member in self.living())
        ):
            names = ", ".join(map(str, ended))
            raise Interrupted(f"the work cannot go on, as these were ended: {names}")

    def count_death(self, member: Member) -> None:
        self.deaths[member] += 1
        if self.deaths[member] > self.max_restarts:
            raise Error(
                f"{member} died, after {self.max_restarts} restarts; see Ray's logs for the "
                "cause, or raise `max_restarts`"
            )
        _log.warning("%s died; restart %d of %d", member, self.deaths[member], self.max_restarts)


class _BeginAgain(Exception):
    pass


class _Attempt:
    """From when all begin, until they are done or must begin again."""

    def __init__(self, supervisor: Supervisor) -> None:
        self.supervisor, self.job = supervisor, Follower()
        self.start, members = supervisor.prepare(), supervisor.living()
        self.places = dict(zip(members, gather(members, "place"), strict=True))
        self.pending = {self.start(member, self.places): member for member in members}
        self.results: dict[Member, Any] = {}
        #: Those whose new place is awaited, each with its deadline.
        self.unplaced: dict[Member, float] = {}
        #: Servers that have died or left, each with its time, until the job runs without them.
        self.absent: dict[Member, float] = {}
        self.restarted_trainers: set[Member] = set()
        #: Those that were started later, and that the job's end may therefore not reach.
        self.joiners: set[Member] = set()
        self.leavers: set[Member] = set()
        self.resize_begun_at: float | None = None
        self.finished_at = math.inf

    def run(self) -> dict[Member, Any] | None:
        """`None` if all must begin again."""
        try:
            while self.pending and not self._is_over():
                for work in ray.wait(list(self.pending), timeout=_POLL)[0]:
                    self._on_end_of(work)
                self.supervisor.watch()
                self.supervisor.check_quorum()
                if late := [it for it, at in self.unplaced.items() if time.monotonic() > at]:
                    raise unplaced(late)
                self.job.poll(server._actor for server in self._servers_at_work())
                if not self._has_finished():
                    self._follow_absent()
                    self._follow_resize()
            if self.absent and not self._has_finished():
                raise _BeginAgain
        except _BeginAgain:
            if self.resize_begun_at is not None and (resize := self.supervisor.resize):
                why = "the job went back to its checkpoint before it had its new size; try again"
                resize.outcome.set_exception(Error(why))
            return None
        return self.results

    def _on_end_of(self, work: Any) -> None:
        member = self.pending.pop(work)
        if member._is_ended:
            self.unplaced.pop(member, None)
        elif self.unplaced.pop(member, None):
            self.places[member] = result(work)
            self.pending[self.start(member, self.places)] = member
        elif member in self.leavers:
            member._turn, self.absent[member] = None, time.monotonic()
        elif has_died(work):
            self._on_death(member)
        elif not (member in self.joiners and self._has_finished()):
            self.results[member] = result(work)

    def _on_death(self, member: Member) -> None:
        has_standby = self.job.has_standbys and self._servers_at_work()
        if self.supervisor.is_joint or (member.role == "server" and not has_standby):
            raise _BeginAgain
        member._turn = None
        self.supervisor.count_death(member)
        if member.role == "server":
            self.absent[member] = time.monotonic()
        else:
            self.restarted_trainers.add(member)
            self._start_once_placed(member)

    def _start_once_placed(self, member: Member) -> None:
        self.pending[member._ask("place")] = member
        self.unplaced[member] = time.monotonic() + member._timeout

    def _follow_absent(self) -> None:
        for server, since in list(self.absent.items()):
            job = self.job.running_since(since)
            if job and server.index not in job.holders:
                del self.absent[server]
                if server not in self.leavers:
                    self.joiners.add(server)
                    self._start_once_placed(server)
            # Finding a successor can take two timeouts, if another server is silent too.
            elif time.monotonic() > since + 3 * self.supervisor.silence + 5:
                _log.warning("no standby has taken the place of %s; all begin again", server)
                raise _BeginAgain

    def _follow_resize(self) -> None:
        resize = self.supervisor.resize
        if not resize or resize.outcome.done() or self.absent or self.unplaced:
            return
        if self.resize_begun_at is None:
            job = self.job.running_since(time.monotonic() - 3)
            if job and job.is_settled and resize.outcome.set_running_or_notify_cancel():
                try:
                    resize.check(job)
                except UsageError as refusal:
                    resize.outcome.set_exception(refusal)
                else:
                    self._begin(resize)
        elif not self.leavers & set(self.pending.values()):
            job = self.job.running_since(self.resize_begun_at)
            if job and resize.is_taken_by(job):
                if servers := resize.changes.get("server"):
                    servers.dismiss()
                self.leavers, self.resize_begun_at = set(), None
                resize.outcome.set_result(True)

    def _begin(self, resize: Resize) -> None:
        """Only actors are started and stopped; the job moves its shards and lanes by itself."""
        self.resize_begun_at, coming = time.monotonic(), resize.coming()
        self.places.update(zip(coming, gather(coming, "place"), strict=True))
        for change in resize.changes.values():
            change.admit()
        self.pending.update({self.start(member, self.places): member for member in coming})
        self.joiners.update(coming)
        if trainers := resize.changes.get("trainer"):
            trainers.dismiss()
        if servers := resize.changes.get("server"):
            self.leavers = set(servers.going())
        for server in self.leavers:
            server._interrupt()

    def _servers_at_work(self) -> list[Member]:
        servers = (member for member in self.pending.values() if member.role == "server")
        return [server for server in servers if server not in self.unplaced]

    def _has_finished(self) -> bool:
        has_result = any(member.role == "server" for member in self.results)
        return has_result and self.joiners.issuperset(self._servers_at_work())

    def _is_over(self) -> bool:
        """One that starts after the job's end would wait for servers that have gone."""
        if self._has_finished():
            self.finished_at = min(self.finished_at, time.monotonic())
        if time.monotonic() < self.finished_at + TRAINER_GRACE / 2:
            return False
        awaited = set(self.pending.values()) - self.joiners
        # It is owed a result, which it gets from the finished job once all have begun again.
        if awaited & self.restarted_trainers:
            raise _BeginAgain
        return not awaited
