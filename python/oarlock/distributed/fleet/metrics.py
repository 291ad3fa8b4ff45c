"""Metrics of the whole job. Each takes this worker's totals: arrays, variables or their names."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.metrics import area
from oarlock._trace.refuse import missing
from oarlock._trace.scope import Scope, global_scope
from oarlock._trace.variable import Variable
from oarlock.distributed.fleet import util as _util
from oarlock.errors import UsageError

__all__ = ["acc", "auc", "mae", "max", "min", "mse", "rmse", "sum"]
__getattr__ = missing(__name__)


def _reduced(mode: str, input: Any, scope: Scope | None, util: Any) -> NDArray[Any]:
    if isinstance(input, Variable | str):
        input = (scope or global_scope()).var(input if isinstance(input, str) else input.name)
    return (util or _util).all_reduce(np.asarray(input), mode)


def sum(input: Any, scope: Scope | None = None, util: Any = None) -> NDArray[Any]:
    return _reduced("sum", input, scope, util)


def max(input: Any, scope: Scope | None = None, util: Any = None) -> NDArray[Any]:
    return _reduced("max", input, scope, util)


def min(input: Any, scope: Scope | None = None, util: Any = None) -> NDArray[Any]:
    return _reduced("min", input, scope, util)


def auc(stat_pos: Any, stat_neg: Any, scope: Scope | None = None, util: Any = None) -> float:
    """From the last two totals of `static.auc`. It is 0.5 if a class is empty."""
    positives, negatives = sum(stat_pos, scope, util), sum(stat_neg, scope, util)
    if positives.size != negatives.size:
        raise UsageError(f"`auc` got {positives.size} and {negatives.size} buckets; give as many")
    return area(positives, negatives)


def acc(correct: Any, total: Any, scope: Scope | None = None, util: Any = None) -> float:
    """Like the three below, it is NaN for no examples."""
    part, whole = (float(sum(each, scope, util).sum()) for each in (correct, total))
    return part / whole if whole else math.nan


def mae(abserr: Any, total_ins_num: Any, scope: Scope | None = None, util: Any = None) -> float:
    return acc(abserr, total_ins_num, scope, util)


def mse(sqrerr: Any, total_ins_num: Any, scope: Scope | None = None, util: Any = None) -> float:
    return acc(sqrerr, total_ins_num, scope, util)


def rmse(sqrerr: Any, total_ins_num: Any, scope: Scope | None = None, util: Any = None) -> float:
    return math.sqrt(mse(sqrerr, total_ins_num, scope, util))
