"""The parameter-server part of `paddle.distributed`."""

import os

from oarlock._trace.process import process
from oarlock._trace.refuse import missing
from oarlock.distributed import fleet
from oarlock.distributed._datasets import InMemoryDataset, QueueDataset
from oarlock.distributed._entries import CountFilterEntry, ProbabilityEntry, ShowClickEntry

__all__ = [
    "CountFilterEntry",
    "InMemoryDataset",
    "ProbabilityEntry",
    "QueueDataset",
    "ShowClickEntry",
    "fleet",
    "get_rank",
    "get_world_size",
]
__getattr__ = missing(__name__, {"launch": "use `oarlock launch`"})


def get_rank() -> int:
    return (
        int(os.environ.get("PADDLE_TRAINER_ID") or 0)
        if process.fleet is None
        else process.fleet.index
    )


def get_world_size() -> int:
    if process.fleet is None:
        return int(os.environ.get("PADDLE_TRAINERS_NUM") or 1)
    return process.fleet.worker_num
