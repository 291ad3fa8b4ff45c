"""Which of a program's embeddings are dense parameters, and which are tables."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from oarlock._trace.program import Program, is_paddle
from oarlock._trace.variable import Parameter, Variable, walk
from oarlock.errors import UsageError

# What one parameter holds, and the rows that a float can number.
_MOST_WEIGHTS, _MOST_ROWS = 2**26, 2**24


def dense_embeddings(program: Program, differs: Callable[[Parameter], bool]) -> set[str]:
    """Those that a table cannot be and, where Oarlock stands for Paddle, those for which a table's
    training `differs` from Paddle's."""
    dense = set()
    for table, nodes in _readers(program).items():
        other = next((node for node in nodes if not _is_plain_lookup(node)), None)
        is_small = math.prod(table.shape) <= _MOST_WEIGHTS and table.shape[0] <= _MOST_ROWS
        can_be = is_small and not table._is_unbounded and not table._table_settings
        can_be = can_be and not any(ids.lod_level for ids in _inputs(nodes))
        if other is not None and not can_be:
            raise UsageError(
                f"{other!r} needs all of {table!r}, or looks up ids that are computed. That is only"
                f" for an `nn.Embedding` of up to {_MOST_WEIGHTS} weights; otherwise look up inputs"
            )
        if other is not None or (can_be and is_paddle() and differs(table)):
            dense.add(table.name)
    return dense


def apart_from_sparse(program: Program) -> set[str]:
    """The embeddings that share no input with a sparse one. A file's slot is ids or numbers."""
    inputs = {table: set(_inputs(nodes)) for table, nodes in _readers(program).items()}
    keys = {ids for table, own in inputs.items() if table._is_sparse for ids in own}
    return {table.name for table, own in inputs.items() if not table._is_sparse and not own & keys}


def _readers(program: Program) -> dict[Parameter, list[Variable]]:
    readers: dict[Parameter, list[Variable]] = {}
    for node in walk(program.vars.values()):
        for each in node._inputs:
            if isinstance(each, Parameter) and each._op == "table":
                readers.setdefault(each, []).append(node)
    return readers


def _is_plain_lookup(node: Variable) -> bool:
    return node._op == "pooled" or (node._op == "lookup" and node._detail.of_table is not None)


def _inputs(lookups: Iterable[Variable]) -> list[Variable]:
    ids = (node._inputs[1] for node in lookups if node._op in ("lookup", "pooled"))
    return [each for each in walk(ids) if each._op == "data"]
