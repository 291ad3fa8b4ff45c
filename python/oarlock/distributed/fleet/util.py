"""File shards and collectives. `comm_world` is `worker`, `server` or `all`."""

import os
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.process import process
from oarlock._trace.refuse import missing
from oarlock.errors import UsageError

__all__ = ["all_gather", "all_reduce", "barrier", "get_file_shard", "print_on_rank"]
__getattr__ = missing(__name__)

_File = TypeVar("_File", bound=str | os.PathLike[str])


def barrier(comm_world: str = "worker") -> None:
    process.role().barrier(comm_world)


def all_reduce(input: Any, mode: str = "sum", comm_world: str = "worker") -> NDArray[Any]:
    """The members' `sum`, `max` or `min`, element by element, computed as float64."""
    array = _exact("all_reduce", np.asarray(input))
    reduced = process.role().all_reduce(array.astype(float).ravel().tolist(), mode, comm_world)
    return np.array(reduced, np.result_type(array, np.int8)).reshape(array.shape)


def all_gather(input: float, comm_world: str = "worker") -> list[float]:
    """Every member's number, by rank."""
    _exact("all_gather", np.asarray(input))
    gathered = process.role().all_gather(input, comm_world)
    return [
        int(each) if isinstance(input, int) and each.is_integer() else each for each in gathered
    ]


def get_file_shard(files: Sequence[_File]) -> list[_File]:
    """This worker's run of `files`. Training on it divides the rows of all of them."""
    if isinstance(files, str):
        raise UsageError(f"`get_file_shard` takes a list, such as [{files!r}]")
    shard = [files[at] for at in process.role().file_shard(len(files))]
    wholes = process.shards.setdefault(tuple(map(str, shard)), [])
    wholes.append((shard, list(map(str, files))))
    return shard


def print_on_rank(message: Any, rank_id: int) -> None:
    if process.role().index == rank_id:
        print(message)


def _exact(function: str, array: NDArray[Any]) -> NDArray[Any]:
    if array.dtype.kind in "iu" and array.size and max(int(array.max()), -int(array.min())) > 2**53:
        raise UsageError(
            f"`{function}` sends float64, which rounds integers above 2^53; split them"
        )
    return array
