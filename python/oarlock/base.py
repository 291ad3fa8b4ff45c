"""The names that scripts take from `paddle.base`."""

from oarlock._trace.parameters import ParamAttr
from oarlock._trace.places import CPUPlace, CUDAPlace
from oarlock._trace.refuse import missing
from oarlock._trace.scope import global_scope
from oarlock.distributed._datasets import DatasetFactory

__all__ = ["CPUPlace", "CUDAPlace", "DatasetFactory", "ParamAttr", "global_scope"]
__getattr__ = missing(__name__)
