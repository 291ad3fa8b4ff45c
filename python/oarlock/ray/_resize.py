"""A change of a cluster's size: who comes, who goes, and whether a running job can take it."""

import dataclasses
from concurrent.futures import Future

from oarlock.errors import UsageError
from oarlock.ray._member import Member, end
from oarlock.ray._placement import Placement


@dataclasses.dataclass
class Change:
    """Of one role, which is to have the indices below `count` and no others."""

    #: The cluster's own list.
    members: list[Member]
    count: int
    #: By rising index: those in the place of ended members, and then those beyond the last.
    coming: list[Member] = dataclasses.field(default_factory=list)

    def vacancies(self) -> list[int]:
        taken = {member.index for member in self.members if not member._is_ended}
        return [index for index in range(self.count) if index not in taken]

    def going(self) -> list[Member]:
        return [member for member in self.members[self.count :] if not member._is_ended]

    def is_needed(self) -> bool:
        return bool(self.vacancies() or self.going())

    def admit(self) -> None:
        for member in self.coming:
            self.members[member.index : member.index + 1] = [member]

    def dismiss(self) -> None:
        going = self.going()
        del self.members[self.count :]
        end(going)


@dataclasses.dataclass
class Resize:
    """By role. A running call gives `outcome` whether it has carried this out, before its end."""

    changes: dict[str, Change]
    outcome: Future[bool] = dataclasses.field(default_factory=Future)

    def coming(self) -> list[Member]:
        return [member for change in self.changes.values() for member in change.coming]

    def check(self, job: Placement) -> None:
        servers, trainers = self.changes.get("server"), self.changes.get("trainer")
        if trainers and job.has_fixed_trainers:
            raise fixed_trainers()
        if not (servers and servers.going()) or job.room_bytes is None:
            return
        needed = job.table_bytes * min(job.replicas, servers.count) // servers.count
        if needed > job.room_bytes:
            raise UsageError(
                f"with `servers={servers.count}` a server would hold about {_size(needed)} of "
                f"rows, and `memory_limit` or the machine leaves it room for "
                f"{_size(job.room_bytes)}; keep more servers"
            )

    def is_taken_by(self, job: Placement) -> bool:
        servers, trainers = self.changes.get("server"), self.changes.get("trainer")
        return (
            job.is_settled
            and (not servers or job.holders == list(range(servers.count)))
            and (not trainers or job.trainers == sum(not it._is_ended for it in trainers.members))
        )


def fixed_trainers() -> UsageError:
    return UsageError(
        "this program's trainers wait for each other, or feed their own batches, so their number "
        "cannot change while it runs; its servers' can"
    )


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.1f} MiB"
