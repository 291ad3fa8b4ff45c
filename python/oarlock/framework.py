"""The names that models take from `paddle.framework`."""

from oarlock._trace.parameters import ParamAttr
from oarlock._trace.refuse import missing

__all__ = ["CPUPlace", "ParamAttr"]
__getattr__ = missing(__name__)


class CPUPlace:
    """The only place where programs run."""
