"""The names of layers and weights."""

from oarlock._trace.program import generate, guard
from oarlock._trace.refuse import missing

__all__ = ["generate", "guard"]
__getattr__ = missing(__name__)
