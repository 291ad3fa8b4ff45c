"""Entry policies, for the `entry` of `static.nn.sparse_embedding`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from oarlock._trace.program import Program
from oarlock._trace.refuse import whole
from oarlock._trace.variable import Parameter


class Entry(ABC):
    @abstractmethod
    def _apply(self, table: Parameter, program: Program) -> None: ...


@dataclass
class CountFilterEntry(Entry):
    """A key gets a row once it has been seen this often."""

    count_filter: int

    def _apply(self, table: Parameter, program: Program) -> None:
        table._table_settings["admit_after"] = max(whole("count_filter", self.count_filter, 0), 1)


@dataclass
class ProbabilityEntry(Entry):
    """Each sighting gives a key its row with this chance."""

    probability: float

    def _apply(self, table: Parameter, program: Program) -> None:
        table._table_settings["admit_probability"] = self.probability


@dataclass
class ShowClickEntry(Entry):
    """Names the input, or a cast of it, that all tables count as clicks. A sighting is a show."""

    show_name: str
    click_name: str

    def _apply(self, table: Parameter, program: Program) -> None:
        program._click = self.click_name
