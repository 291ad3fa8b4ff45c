"""A short name for `oarlock.distributed.fleet`."""

from oarlock.distributed import fleet as _fleet
from oarlock.distributed.fleet import *  # noqa: F403

__getattr__ = _fleet.__getattr__
