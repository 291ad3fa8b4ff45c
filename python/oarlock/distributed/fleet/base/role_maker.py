"""Role makers, for `fleet.init`. `docs/paddle.md` lists the variables that they read."""

from collections.abc import Sequence
from enum import IntEnum

from oarlock import _native
from oarlock._trace.refuse import missing, one_of, only, whole

__all__ = [
    "GeneralRoleMaker",
    "PaddleCloudRoleMaker",
    "Role",
    "RoleMakerBase",
    "UserDefinedRoleMaker",
]
__getattr__ = missing(__name__)


class Role(IntEnum):
    WORKER = 1
    SERVER = 2


class RoleMakerBase:
    """The base of this module's classes. Making one contacts nobody."""

    _role: _native.Role


class PaddleCloudRoleMaker(RoleMakerBase):
    """Reads the `PADDLE_*` variables. With none, the process is the whole job."""

    def __init__(self, is_collective: bool = False) -> None:
        only("PaddleCloudRoleMaker", is_collective=(is_collective, False))
        self._role = _native.Role.from_env()


class GeneralRoleMaker(RoleMakerBase):
    """pslib's. Its store is at `http_ip_port`, or else in the shared folder `path`."""

    def __init__(
        self,
        *,
        http_ip_port: str = "",
        path: str = "",
        hdfs_name: str = "",
        hdfs_ugi: str = "",
        init_timeout_seconds: float = 3600,
        run_timeout_seconds: float = 9999999,
    ) -> None:
        only("GeneralRoleMaker", hdfs_name=(hdfs_name, ""), hdfs_ugi=(hdfs_ugi, ""))
        self._role = _native.Role.general(
            http_ip_port or None, path or None, init_timeout_seconds, run_timeout_seconds
        )


class UserDefinedRoleMaker(RoleMakerBase):
    """Takes the role as given. Endpoints are `host:port`."""

    def __init__(
        self,
        is_collective: bool = False,
        init_gloo: bool = False,
        *,
        current_id: int = 0,
        role: int = Role.WORKER,
        server_endpoints: Sequence[str] = (),
        worker_endpoints: Sequence[str] = (),
        worker_num: int = 0,
    ) -> None:
        only("UserDefinedRoleMaker", is_collective=(is_collective, False))
        one_of("UserDefinedRoleMaker", "role", role, *Role)
        self._role = _native.Role.user_defined(
            role == Role.SERVER,
            whole("current_id", current_id, 0),
            list(server_endpoints),
            list(worker_endpoints),
            whole("worker_num", worker_num, 0),
        )
