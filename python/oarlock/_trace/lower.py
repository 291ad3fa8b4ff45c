"""Replays traced ops into a native builder."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

from oarlock._native import Builder, Dim, Table, Var
from oarlock._trace.lookup import form_of
from oarlock._trace.parameters import Start
from oarlock._trace.sizes import Len, measured
from oarlock._trace.variable import Parameter, Variable, walk
from oarlock.errors import UsageError

# The axes behind the batch of the inputs that leave some open.
Sizes = Mapping[str, tuple[int, ...]]

# Stands for an open axis where only the weights matter, as on a server.
_ANY_LENGTH = 64

_LOOKUPS = ("pooled", "sequence", "mask")


class Lowering:
    """One builder, and what has been written to it. `dense` names the embeddings that are
    parameters."""

    def __init__(
        self, seed: int, dense: Collection[str], starts: Mapping[str, Start], stages: int = 0
    ) -> None:
        self.net = Builder(seed)
        # Set before the first `value`: the open axes, and whether its batches come from arrays.
        self.sizes: Sizes = {}
        self.is_fed = False
        # The inputs that it reads, by their names in the builder. One may be in both.
        self.ids: dict[str, Variable] = {}
        self.numbers: dict[str, Variable] = {}
        # The most ids that an example has room for, in those that are not pooled.
        self.places: dict[str, int] = {}
        # The inputs that it computes with as integers, each with one such op.
        self.integers: dict[str, str] = {}
        # Those whose open axes it has had to guess.
        self.guessed: list[Variable] = []
        self._dense, self._starts, self._stages = dense, starts, stages
        self._inputs: dict[tuple[str, bool], Var] = {}
        self._parameters: dict[str, Var] = {}
        self._tables: dict[str, Table] = {}
        self._values: dict[Variable, Any] = {}
        self._forms: dict[Variable, Variable] = {}

    def value(self, root: Variable) -> Var:
        outer = self.net.stage
        for node in walk([root], self._operands):
            if node not in self._values:
                self.net.stage = self._stage(node)
                value = self._emit(self._forms[node])
                self._note_integers(self._forms[node])
                # Frozen parameters are the optimizer's business, and inputs have no gradient.
                if node.stop_gradient and node._inputs:
                    value = self.net.apply("stop_gradient", [value])
                self._values[node] = value
        self.net.stage = outer
        found: Var = self._values[root]
        return found

    def rebind(self, stale: Collection[Variable], values: Mapping[Variable, Var]) -> None:
        """For one more turn of a loop, whose `stale` ops are then written again."""
        for node in stale:
            self._values.pop(node, None)
        self._values |= values

    def shape(self, x: Variable) -> list[Len]:
        """Reads nothing of an input or a table."""
        if x._op == "data":
            return [Dim.ROWS, *self.dims(x)]
        return list(x.shape) if isinstance(x, Parameter) else self.net.shape(self.value(x))

    def column(self, data: Variable) -> Var:
        """An input of numbers as it is fed, with one axis behind the batch."""
        if (data.name, False) not in self._inputs:
            name, width = self._claim(data, self.numbers), math.prod(self.dims(data))
            self._inputs[data.name, False] = self.net.dense(name, width)
        return self._inputs[data.name, False]

    def dims(self, data: Variable) -> tuple[int, ...]:
        if -1 not in data.shape[1:]:
            return data.shape[1:]
        if data.name in self.sizes:
            return self.sizes[data.name]
        self.guessed.append(data)
        return tuple(_ANY_LENGTH if size == -1 else size for size in data.shape[1:])

    def _note_integers(self, node: Variable) -> None:
        if node.dtype == "float32" and node._op != "divide" or node._op in (*_LOOKUPS, "cast"):
            return
        if node._again is None and node._inputs:
            sources = walk(_integer_inputs(node), _integer_inputs)
            self.integers |= {x.name: node._op for x in sources if x._op == "data"}

    def _stage(self, node: Variable) -> int | None:
        if node._stage is None or not self._stages:
            return None
        number, device = node._stage
        # The trainer takes a closing "cpu" part that has no stage of its own.
        return 0 if device == "cpu" and number > self._stages else number

    def _operands(self, node: Variable) -> list[Variable]:
        if node in self._values:
            return []
        form = self._forms[node] = form_of(node, self._dense, self.is_fed)
        if form._op in _LOOKUPS:
            return []
        return [each for each in form._inputs if each._op != "held"]

    def _emit(self, node: Variable) -> Var:
        if node._op == "data":
            return self.net.arrange("reshape", [self.column(node)], self.shape(node))
        if node._op in _LOOKUPS:
            return self._look_up(node)
        if isinstance(node, Parameter) and (node._op != "table" or node.name in self._dense):
            if node.name not in self._parameters:
                start = self._starts.get(node.name, node._start)
                self._parameters[node.name] = self.net.parameter(node.name, list(node.shape), start)
            return self._parameters[node.name]
        if node._emit is None:
            raise UsageError(f"{node!r} is a {node._op}, which has no value for a batch")
        arguments = [self._values[x] for x in node._inputs if x._op != "held"]
        if node._sizes is not None:
            arguments.append([measured(size, self.shape) for size in node._sizes])
        return node._emit(self if node._op == "loop" else self.net, *arguments)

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
            return self.net.arrange("reshape", [mask], [Dim.ROWS, *dims])
        return self.net.arrange("reshape", [rows], [Dim.ROWS, *dims, weights.shape[1]])

    def _keys(self, data: Variable) -> Var:
        if (data.name, True) not in self._inputs:
            self._inputs[data.name, True] = self.net.ids(self._claim(data, self.ids))
        return self._inputs[data.name, True]

    def _claim(self, data: Variable, inputs: dict[str, Variable]) -> str:
        is_taken = data.name in self.ids or data.name in self.numbers
        inputs[name := f"{data.name} again" if is_taken else data.name] = data
        return name


def _integer_inputs(node: Variable) -> list[Variable]:
    return [x for x in node._inputs if x.dtype.startswith("int")]
