"""Ids that arrive as Python's own integers."""

from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray


def id_array(given: Any) -> NDArray[Any]:
    """As `numpy.asarray`, which reads a list that has small ids and ids above 2^63 as floats."""
    array = np.asarray(given)
    if array.dtype.kind in "iu" or isinstance(given, np.ndarray):
        return array
    exact = list(np.asarray(given, dtype=object).flat)
    if not all(isinstance(key, Integral) and -(2**63) <= int(key) < 2**64 for key in exact):
        return array
    return np.array([int(key) % 2**64 for key in exact], np.uint64).reshape(array.shape)
