"""Replays traced ops into a native builder."""

from __future__ import annotations

import math
from collections.abc import Mapping

from oarlock._native import Builder, Table, Var
from oarlock._trace.lookup import as_lookup
from oarlock._trace.parameters import Start
from oarlock._trace.variable import Parameter, Variable, walk
from oarlock.errors import UsageError

# The axes behind the batch of the inputs that leave some open.
Sizes = Mapping[str, tuple[int, ...]]

# Stands for an open axis where only the weights matter, as on a server.
_ANY_LENGTH = 64

_LOOKUPS = ("pooled", "sequence", "mask")


class Lowering:
    """One builder, and what has been written to it."""

    def __init__(
        self, seed: int, sizes: Sizes, starts: Mapping[str, Start], stages: int = 0
    ) -> None:
        self.net = Builder(seed)
        # The inputs that it reads, by name.
        self.ids: dict[str, Variable] = {}
        self.numbers: dict[str, Variable] = {}
        # The most ids that an example has room for, in those that are not pooled.
        self.places: dict[str, int] = {}
        # Those whose open axes it has had to guess.
        self.guessed: list[Variable] = []
        self._sizes, self._starts, self._stages = sizes, starts, stages
        self._named: dict[str, Var] = {}
        self._tables: dict[str, Table] = {}
        self._values: dict[Variable, Var] = {}
        self._forms: dict[Variable, Variable] = {}

    def value(self, root: Variable) -> Var:
        for node in walk([root], self._operands):
            if node not in self._values:
                self.net.stage = self._stage(node)
                value = self._emit(self._forms[node])
                # Frozen parameters are the optimizer's business, and inputs have no gradient.
                if node.stop_gradient and node._inputs:
                    value = self.net.apply("stop_gradient", [value])
                self._values[node] = value
        self.net.stage = None
        return self._values[root]

    def column(self, data: Variable) -> Var:
        """An input of numbers as it is fed, with one axis behind the batch."""
        if data.name not in self.numbers:
            self._claim(data, self.numbers)
            self._named[data.name] = self.net.dense(data.name, math.prod(self.dims(data)))
        return self._named[data.name]

    def dims(self, data: Variable) -> tuple[int, ...]:
        if -1 not in data.shape[1:]:
            return data.shape[1:]
        if data.name in self._sizes:
            return self._sizes[data.name]
        self.guessed.append(data)
        return tuple(_ANY_LENGTH if size == -1 else size for size in data.shape[1:])

    def _stage(self, node: Variable) -> int | None:
        if node._stage is None or not self._stages:
            return None
        number, device = node._stage
        # The trainer takes a closing "cpu" part that has no stage of its own.
        return 0 if device == "cpu" and number > self._stages else number

    def _operands(self, node: Variable) -> list[Variable]:
        if node in self._values:
            return []
        form = self._forms[node] = as_lookup(node)
        if form._op in _LOOKUPS:
            return []
        return [each for each in form._inputs if each._op != "held"]

    def _emit(self, node: Variable) -> Var:
        if node._op == "data":
            return self.net.arrange("reshape", [self.column(node)], list(self.dims(node)))
        if node._op in _LOOKUPS:
            return self._look_up(node)
        if isinstance(node, Parameter) and node._op != "table":
            if node.name not in self._named:
                start = self._starts.get(node.name, node._start)
                self._named[node.name] = self.net.parameter(node.name, list(node.shape), start)
            return self._named[node.name]
        if node._emit is None:
            raise UsageError(f"{node!r} is a {node._op}, which has no value for a batch")
        return node._emit(self.net, *(self._values[x] for x in node._inputs if x._op != "held"))

    def _look_up(self, node: Variable) -> Var:
        weights = node._inputs[0]
        assert isinstance(weights, Parameter)
        if weights.name not in self._tables:
            start = self._starts.get(weights.name, weights._start)
            self._tables[weights.name] = self.net.table(weights.name, weights.shape[1], start)
        table = self._tables[weights.name]
        if node._op == "pooled":
            slots = [(self._keys(ids), padding, mean) for ids, padding, mean in node._detail]
            return self.net.embedding(table, slots)
        ids, padding, _ = node._detail
        dims = list(self.dims(ids))
        self.places[ids.name] = math.prod(dims)
        rows, mask = self.net.sequence(table, self._keys(ids), padding, math.prod(dims))
        if node._op == "mask":
            return self.net.arrange("reshape", [mask], dims)
        return self.net.arrange("reshape", [rows], [*dims, weights.shape[1]])

    def _keys(self, data: Variable) -> Var:
        if data.name not in self.ids:
            self._claim(data, self.ids)
            self._named[data.name] = self.net.ids(data.name)
        return self._named[data.name]

    def _claim(self, data: Variable, inputs: dict[str, Variable]) -> None:
        if data.name in self._named:
            raise UsageError(
                f"input {data!r} is both looked up and computed with; feed it twice, under two"
                " names. Ids can only be compared with their table's `padding_idx`"
            )
        inputs[data.name] = data
