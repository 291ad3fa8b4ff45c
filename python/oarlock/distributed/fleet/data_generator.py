"""The base of scripts that a dataset's `pipe_command` runs, to turn lines into MultiSlot text."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from oarlock._trace.refuse import missing, whole
from oarlock.errors import UsageError

__all__ = ["MultiSlotDataGenerator", "MultiSlotStringDataGenerator"]
__getattr__ = missing(__name__)

# Each slot's name and values, in the order of the dataset's `use_var`.
_Sample = Iterable[tuple[str, Sequence[Any]]]
_Samples = Callable[[], Iterable[_Sample | None]]


class MultiSlotDataGenerator:
    """A subclass gives `generate_sample`, and its script calls `run_from_stdin`."""

    batch_size_ = 1
    _names: list[str] | None = None

    def generate_sample(self, line: Any) -> _Samples:
        """A function that yields the line's samples, each like `[("click", [1]), ("ad", [7])]`."""
        raise UsageError(f"`{type(self).__name__}` needs a `generate_sample`")

    def generate_batch(self, samples: list[_Sample]) -> _Samples:
        """May be overridden, to work on `set_batch` samples together."""
        return lambda: samples

    def set_batch(self, batch_size: int) -> None:
        self.batch_size_ = whole("batch_size", batch_size)

    def run_from_stdin(self) -> None:
        self._write(sys.stdin)

    def run_from_memory(self) -> None:
        """Prints the samples of `generate_sample(None)`."""
        self._write([None])

    def _write(self, lines: Iterable[str | None]) -> None:
        made = (sample for line in lines for sample in self.generate_sample(line)())
        samples: Iterator[_Sample] = (sample for sample in made if sample is not None)
        while batch := list(islice(samples, self.batch_size_)):
            kept = (sample for sample in self.generate_batch(batch)() if sample is not None)
            sys.stdout.writelines(map(self._gen_str, kept))

    def _gen_str(self, sample: _Sample) -> str:
        slots = list(sample)
        names = [name for name, _ in slots]
        self._names = self._names or names
        if names != self._names:
            raise UsageError(f"a sample has the slots {names}, but the first had {self._names}")
        return " ".join(str(x) for _, values in slots for x in (len(values), *values)) + "\n"


class MultiSlotStringDataGenerator(MultiSlotDataGenerator):
    """For values that are text already."""
