"""Weight decay, for an optimizer's `weight_decay` or a `ParamAttr`'s `regularizer`."""

from dataclasses import dataclass

from oarlock._trace.refuse import missing

__all__ = ["L1Decay", "L2Decay"]
__getattr__ = missing(__name__)


@dataclass
class L1Decay:
    """Adds `coeff` times each weight's sign to its gradient."""

    coeff: float = 0.0


@dataclass
class L2Decay:
    """Adds `coeff` times each weight to its gradient."""

    coeff: float = 0.0
