"""Batches for `Executor.run`, from samples that Python code makes."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import Any, NamedTuple, NoReturn

import numpy as np

from oarlock._trace.program import default_main_program
from oarlock._trace.refuse import missing, only, whole
from oarlock.distributed import get_rank, get_world_size
from oarlock.errors import UsageError

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "DistributedBatchSampler",
    "IterableDataset",
    "get_worker_info",
]
__getattr__ = missing(__name__)

_local = threading.local()


class Dataset:
    """A subclass gives `__len__` and `__getitem__`. A sample is an array, or a list or dict."""


class IterableDataset(Dataset):
    """A subclass gives `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise UsageError(f"`{type(self).__name__}` needs an `__iter__` that yields its samples")


class BatchSampler:
    """Lists of indices into a dataset. Each pass is shuffled anew."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Any = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        if (dataset is None) == (sampler is None) or isinstance(dataset, IterableDataset):
            raise UsageError(
                "a batch sampler takes either a `dataset` with a length or a `sampler`"
            )
        self._indices = range(len(dataset)) if sampler is None else sampler
        self.batch_size, self.drop_last = whole("batch_size", batch_size), drop_last
        self._random = np.random.default_rng(default_main_program()._seed()) if shuffle else None

    def __iter__(self) -> Iterator[list[int]]:
        return _batched(self._order(), self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _count(len(self._indices), self.batch_size, self.drop_last)

    def _order(self) -> list[int]:
        indices = list(self._indices)
        return indices if self._random is None else self._random.permutation(indices).tolist()


class DistributedBatchSampler(BatchSampler):
    """This worker's batches. As in Paddle, the first samples repeat until all have as many."""

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        super().__init__(dataset, None, False, batch_size, drop_last)
        self.nranks = whole("num_replicas", num_replicas or get_world_size())
        self.local_rank = whole("rank", get_rank() if rank is None else rank, 0, self.nranks - 1)
        self.shuffle, self.epoch = shuffle, 0
        self.num_samples = -(-len(dataset) // self.nranks)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return _count(self.num_samples, self.batch_size, self.drop_last)

    def _order(self) -> list[int]:
        indices = list(islice(cycle(self._indices), self.num_samples * self.nranks))
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(indices)
            self.epoch += 1
        rounds = _batched(indices, self.batch_size * self.nranks, False)
        shares = (np.reshape(each, (self.nranks, -1))[self.local_rank] for each in rounds)
        return [int(index) for share in shares for index in share]


class WorkerInfo(NamedTuple):
    id: int
    num_workers: int
    dataset: Any


def get_worker_info() -> WorkerInfo | None:
    """Which of a loader's workers is calling, if any."""
    return getattr(_local, "info", None)


class DataLoader:
    """Stacks samples into batches. Workers are threads that read ahead and take turns. Each goes
    through all of an `IterableDataset` that does not ask `get_worker_info`, as in Paddle."""

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        batch_sampler: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        use_buffer_reader: bool = True,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: None = None,
    ) -> None:
        only("DataLoader", timeout=(timeout, 0), worker_init_fn=(worker_init_fn, None))
        is_stream = isinstance(dataset, IterableDataset)
        if is_stream and (shuffle or batch_sampler is not None):
            raise UsageError("an `IterableDataset` cannot be shuffled; shuffle in its `__iter__`")
        if not return_list and not feed_list:
            raise UsageError("with return_list=False, `DataLoader` needs `feed_list` for the names")
        self.dataset, self.batch_size = dataset, whole("batch_size", batch_size)
        if batch_sampler is None and not is_stream:
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        self.batch_sampler, self.num_workers = batch_sampler, whole("num_workers", num_workers, 0)
        self._ahead = whole("prefetch_factor", prefetch_factor)
        self._names = [] if return_list else [data.name for data in feed_list]
        self._drop_last, self._collate = drop_last, collate_fn or _stack

    def __iter__(self) -> Iterator[Any]:
        count = self.num_workers
        indices = None if self.batch_sampler is None else list(self.batch_sampler)

        def batches(worker: int) -> Iterator[Any]:
            dataset = copy.copy(self.dataset) if count > 1 else self.dataset
            if count:
                _local.info = WorkerInfo(worker, count, dataset)
            if indices is None:
                groups = _batched(dataset, self.batch_size, self._drop_last)
            else:
                groups = ([dataset[at] for at in each] for each in indices[worker :: count or 1])
            for columns in map(self._collate, groups):
                yield self._named(columns) if self._names else columns

        return _in_turn([batches(at) for at in range(count)], self._ahead) if count else batches(0)

    __call__ = __iter__

    def __len__(self) -> int:
        """The batches. It raises `TypeError` if the dataset has no length, as `list` expects."""
        if self.batch_sampler is not None:
            return len(self.batch_sampler)
        return _count(len(self.dataset), self.batch_size, self._drop_last)

    def __bool__(self) -> bool:
        return True

    @staticmethod
    def from_generator(*settings: Any, **named: Any) -> NoReturn:
        hint = "loop over the generator, and give each batch to `Executor.run` as its `feed`"
        missing("DataLoader", {"from_generator": hint})("from_generator")

    def _named(self, columns: Any) -> Any:
        if isinstance(columns, Mapping):
            return columns
        listed = [columns] if isinstance(columns, np.ndarray) else columns
        return dict(zip(self._names, listed, strict=True))


def _batched(samples: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(samples)
    while batch := list(islice(rest, size)):
        if len(batch) == size or not drop_last:
            yield batch


def _count(samples: int, size: int, drop_last: bool) -> int:
    return samples // size if drop_last else -(-samples // size)


def _in_turn(sources: list[Iterator[Any]], ahead: int) -> Iterator[Any]:
    """One from each in turn. Each is read on a thread of its own, so many items ahead."""
    pools = [ThreadPoolExecutor(1) for _ in sources]
    end = object()
    waiting = deque(
        (pool.submit(next, source, end), pool, source)
        for _ in range(ahead)
        for pool, source in zip(pools, sources, strict=True)
    )
    try:
        while waiting:
            future, pool, source = waiting.popleft()
            if (item := future.result()) is not end:
                waiting.append((pool.submit(next, source, end), pool, source))
                yield item
    finally:
        for pool in pools:
            pool.shutdown(cancel_futures=True)


def _stack(samples: Sequence[Any]) -> Any:
    if isinstance(samples[0], Mapping):
        return {name: _stack([sample[name] for sample in samples]) for name in samples[0]}
    if isinstance(samples[0], list | tuple):
        return [np.stack(column) for column in zip(*samples, strict=True)]
    return np.stack(samples)
