"""Batches for `Executor.run`, from samples that Python code makes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn

import numpy as np

from oarlock._trace.program import default_main_program
from oarlock._trace.refuse import missing, whole
from oarlock.errors import UsageError

__all__ = ["DataLoader", "Dataset", "IterableDataset"]
__getattr__ = missing(__name__)


class Dataset:
    """A subclass gives `__len__` and `__getitem__`. A sample is an array, or a list or dict."""


class IterableDataset(Dataset):
    """A subclass gives `__iter__`."""

    def __iter__(self) -> Iterator[Any]:
        raise UsageError(f"`{type(self).__name__}` needs an `__iter__` that yields its samples")


class DataLoader:
    """Stacks samples into batches, in the calling process. Each pass is shuffled anew."""

    def __init__(
        self,
        dataset: Any,
        feed_list: Any = None,
        places: Any = None,
        return_list: bool = True,
        *,
        batch_size: int = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
    ) -> None:
        if shuffle and isinstance(dataset, IterableDataset):
            raise UsageError("an `IterableDataset` cannot be shuffled; shuffle in its `__iter__`")
        if num_workers:
            raise UsageError("`DataLoader` supports only num_workers=0; datasets read in threads")
        if not return_list and not feed_list:
            raise UsageError("with return_list=False, `DataLoader` needs `feed_list` for the names")
        self.dataset, self.batch_size = dataset, whole("batch_size", batch_size)
        self._names = [] if return_list else [data.name for data in feed_list]
        self._drop_last, self._collate = drop_last, collate_fn or _stack
        self._random = np.random.default_rng(default_main_program()._seed()) if shuffle else None

    def __iter__(self) -> Iterator[Any]:
        samples = iter(self._samples())
        while batch := list(islice(samples, self.batch_size)):
            if len(batch) == self.batch_size or not self._drop_last:
                columns = self._collate(batch)
                yield self._named(columns) if self._names else columns

    __call__ = __iter__

    def __len__(self) -> int:
        """The batches. It raises `TypeError` if the dataset has no length, as `list` expects."""
        batches, rest = divmod(len(self.dataset), self.batch_size)
        return batches + (rest > 0 and not self._drop_last)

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

    def _samples(self) -> Iterable[Any]:
        if isinstance(self.dataset, IterableDataset):
            return self.dataset
        count = len(self.dataset)
        order = range(count) if self._random is None else self._random.permutation(count).tolist()
        return (self.dataset[at] for at in order)


def _stack(samples: Sequence[Any]) -> Any:
    if isinstance(samples[0], Mapping):
        return {name: _stack([sample[name] for sample in samples]) for name in samples[0]}
    if isinstance(samples[0], list | tuple):
        return [np.stack(column) for column in zip(*samples, strict=True)]
    return np.stack(samples)
