"""The parameter-server part of `paddle.distributed`."""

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
]
__getattr__ = missing(
    __name__, {"launch": "use `oarlock launch`", "get_rank": "use `fleet.worker_index`"}
)
