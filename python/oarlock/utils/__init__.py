"""The part of `paddle.utils` that programs need."""

from oarlock._trace.refuse import missing
from oarlock.utils import unique_name

__all__ = ["unique_name"]
__getattr__ = missing(__name__)
