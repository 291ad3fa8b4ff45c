"""The names that models take from `paddle.framework`."""

from oarlock._trace.parameters import ParamAttr
from oarlock._trace.places import CPUPlace, CUDAPlace
from oarlock._trace.refuse import missing

__all__ = ["CPUPlace", "CUDAPlace", "ParamAttr"]
__getattr__ = missing(__name__)
