"""This process's role, which `fleet.init` sets, and its jobs."""

from __future__ import annotations

import atexit
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from oarlock import _native
from oarlock._trace.job import Job
from oarlock._trace.options import Options
from oarlock._trace.program import Program
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock.distributed.fleet import DistributedStrategy


@dataclass
class Process:
    options: Options = field(default_factory=Options)
    fleet: _native.Fleet | None = None
    # In a cluster, the one job.
    shared: Job | None = None
    # Those that `fleet.init` and the distributed `minimize` were given.
    strategy: DistributedStrategy | None = None
    program: Program | None = None
    jobs: list[Job] = field(default_factory=list)
    # By its files' names, each result of `get_file_shard`, with all of the files that it was given.
    shards: dict[tuple[str, ...], list[tuple[object, list[str]]]] = field(default_factory=dict)

    @property
    def is_distributed(self) -> bool:
        return self.fleet is not None and bool(self.fleet.server_endpoints)

    def role(self) -> _native.Fleet:
        if self.fleet is None:
            raise UsageError("call `fleet.init()` first")
        return self.fleet

    def cluster_job(self) -> Job:
        if self.shared is None:
            raise UsageError(
                "in a cluster, every process calls"
                " `fleet.distributed_optimizer(optimizer, strategy).minimize(loss)` first"
            )
        return self.shared

    def job_options(self) -> Options:
        """Those of `fleet.init`, or of a script that never calls it."""
        if self.fleet is None:
            return Options(os.environ.get("OARLOCK_OUTPUT") or None)
        return self.options

    def unsharded(self, files: Iterable[object]) -> list[str]:
        """All of the files, if these are a shard. Two lists can have the same, or an empty, one."""
        names = list(map(str, files))
        known = self.shards.get(tuple(names), [])
        wholes = [whole for shard, whole in known if shard is files] or [it[1] for it in known]
        if any(whole != wholes[0] for whole in wholes):
            raise UsageError(
                f"{names} is this worker's shard of several lists; give `set_filelist` the very"
                " list that `get_file_shard` returned, or all of the files"
            )
        return wholes[0] if wholes else names

    def close(self, job: Job) -> None:
        # The collector may have closed it, with its scope.
        if job in self.jobs:
            self.jobs.remove(job)
            job.close()


process = Process()


@atexit.register
def _close_all() -> None:
    for job in list(process.jobs):
        process.close(job)
