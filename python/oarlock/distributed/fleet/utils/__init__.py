"""Where Paddle keeps its file systems."""

from oarlock._trace.refuse import missing
from oarlock.distributed.fleet.utils import fs
from oarlock.distributed.fleet.utils.fs import HDFSClient, LocalFS

__all__ = ["HDFSClient", "LocalFS", "fs"]
__getattr__ = missing(__name__)
