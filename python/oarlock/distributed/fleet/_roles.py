"""`fleet.init`, what a process is, and each role's calls."""

import os
from dataclasses import fields
from typing import Any

from oarlock import _native
from oarlock._trace.options import Options, Path
from oarlock._trace.process import process
from oarlock._trace.refuse import only
from oarlock.distributed.fleet._strategy import DistributedStrategy
from oarlock.distributed.fleet.base.role_maker import PaddleCloudRoleMaker, RoleMakerBase
from oarlock.errors import UsageError

_CLUSTER_OUTPUT = "oarlock_output"


def init(
    role_maker: RoleMakerBase | None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
    **options: Any,
) -> None:
    """Takes up a role. `docs/fleet-python.md` lists the `options`, such as `output`."""
    only("fleet.init", is_collective=(is_collective, False))
    known = [each.name for each in fields(Options)]
    if unknown := options.keys() - known:
        raise UsageError(f"`fleet.init` has no option `{min(unknown)}`; it has {', '.join(known)}")
    if process.is_distributed:
        raise UsageError("`fleet.init` was already called; a process plays one role in one job")
    if not isinstance(role_maker, RoleMakerBase | None):
        raise UsageError(f"`fleet.init` takes a role maker, not {role_maker!r}")
    chosen = Options(**options)
    chosen.output = chosen.output or os.environ.get("OARLOCK_OUTPUT") or None
    role = (role_maker or PaddleCloudRoleMaker())._role
    fleet = _native.Fleet(role, chosen.output or _CLUSTER_OUTPUT, chosen)
    if fleet.server_endpoints:
        chosen.output = chosen.output or _CLUSTER_OUTPUT
    elif chosen.resume and not chosen.output:
        raise UsageError("`resume` needs the `output` of the run to resume")
    process.fleet, process.options, process.strategy = fleet, chosen, strategy
    process.program = None


def is_worker() -> bool:
    return process.role().is_worker


def is_server() -> bool:
    return process.role().is_server


def is_heter_worker() -> bool:
    return not (is_worker() or is_server())


def is_first_worker() -> bool:
    return is_worker() and worker_index() == 0


def worker_index() -> int:
    """This process's position among those of its role."""
    return process.role().index


server_index = worker_index


def worker_num() -> int:
    return process.role().worker_num


def server_num() -> int:
    return process.role().server_num


def worker_endpoints(to_string: bool = False) -> list[str] | str:
    endpoints = process.role().worker_endpoints
    return ",".join(endpoints) if to_string else endpoints


def server_endpoints(to_string: bool = False) -> list[str] | str:
    endpoints = process.role().server_endpoints
    return ",".join(endpoints) if to_string else endpoints


def barrier_worker() -> None:
    process.role().barrier("worker")


def init_server(dirname: Path | None = None, var_names: None = None) -> None:
    """Starts listening. The job starts from the model or checkpoint in `dirname`, if given."""
    if var_names is not None:
        raise UsageError("`init_server` loads all weights; for some, use `fleet.load_one_table`")
    if not is_server():
        raise UsageError("call `init_server` only if `is_server`; a worker uses `load_model`")
    process.cluster_job().native.init_server(dirname or None)


def run_server() -> None:
    """Serves until the workers have stopped. On SIGTERM it writes a checkpoint and exits."""
    process.role().run_server()


def run_heter_worker() -> None:
    """Runs this stage's layers for the workers until the job ends."""
    process.role().run_heter_worker()


def init_worker(scopes: Any = None) -> None:
    """Waits until every server has accepted this program."""
    if process.role().server_endpoints:
        process.cluster_job().worker()


def stop_worker() -> None:
    """Finishes the job: `summary.json` is written to `output`, and the servers end."""
    process.role()
    for job in process.jobs:
        if not job.is_temporary:
            job.stop()
