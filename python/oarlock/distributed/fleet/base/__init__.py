"""Where Paddle keeps the role makers."""

from oarlock._trace.refuse import missing
from oarlock.distributed.fleet.base import role_maker

__all__ = ["role_maker"]
__getattr__ = missing(__name__)
