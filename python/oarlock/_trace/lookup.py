"""Lookups. The builder looks up only whole inputs, so ops on ids move behind the lookup."""

from __future__ import annotations

import math
from typing import NamedTuple

from oarlock._trace.layout import concat, cut, resized
from oarlock._trace.refuse import whole
from oarlock._trace.variable import Parameter, Variable, apply, arrange, tensor, trace
from oarlock.errors import UsageError


class Slot(NamedTuple):
    """How one input is looked up. A `pooled` op has a list of these, and a `sequence` op one."""

    ids: Variable
    padding: int | None
    is_mean: bool = False


def padding_of(table: Parameter, padding_idx: int | None) -> int | None:
    if padding_idx is None:
        return None
    rows = table.shape[0]
    return whole("padding_idx", padding_idx, -rows, rows - 1) % rows


def look_up(table: Parameter, ids: Variable, padding: int | None) -> Variable:
    """The shape of `ids`, and then the table's width."""
    dim = table.shape[1]
    if not tensor("embedding", ids).dtype.startswith("int"):
        raise UsageError(f"{ids!r} cannot be looked up; ids are int64")
    if ids._op == "data":
        if math.prod(ids.shape[1:]) == 1 and -1 not in ids.shape[1:]:
            rows = pooled(table, [Slot(ids, padding)])
            return resized(rows, lambda _: [*ids.shape, dim])
        return trace("sequence", [table, ids], [*ids.shape, dim], detail=Slot(ids, padding))
    if ids._op not in ("cast", "reshape", "concat", "slice"):
        raise UsageError(
            f"{ids!r} is computed, and cannot be looked up; ids are inputs, which may be reshaped,"
            " joined or sliced. Compute them in the reader"
        )
    parts = [look_up(table, source, padding) for source in ids._inputs]
    if ids._op == "reshape":
        return resized(parts[0], lambda old: [*ids._detail(old[:-1]), dim])
    if ids._op == "slice":
        return cut(parts[0], *ids._detail)
    return concat(parts, ids._detail) if ids._op == "concat" else parts[0]


def pooled(table: Parameter, slots: list[Slot]) -> Variable:
    shape = [slots[0].ids.shape[0], len(slots) * table.shape[1]]
    return trace("pooled", [table, *(slot.ids for slot in slots)], shape, detail=slots)


def unshaped(x: Variable) -> Variable:
    """What `x` is a reshaping of."""
    while x._op == "reshape" and not x.stop_gradient:
        x = x._inputs[0]
    return x


def as_lookup(node: Variable) -> Variable:
    """The lookup that an op on a sequence of ids stands for, or the op. It joins no program."""
    if node._op == "reduce_sum":
        return _summed_sequence(node)
    return _padding_mask(node) if node._op in ("equal", "greater_than") else node


def _summed_sequence(node: Variable) -> Variable:
    """A sum counts all of an example's ids, where a sequence would keep only those with room."""
    rows = node._inputs[0]
    if rows._op != "sequence" or rows.stop_gradient or (rows.ndim, node._detail) != (3, 1):
        return node
    summed = Variable("pooled", rows._inputs, (), detail=[rows._detail])
    return Variable("reshape", [summed], node.shape, arrange("reshape", *node.shape[1:]))


def _padding_mask(node: Variable) -> Variable:
    """Ids are not numbers, but a lookup knows where its padding id was."""
    ids, number = node._inputs
    if ids._op != "data" or number._op != "constant":
        return node
    if node._op == "greater_than" and number._detail != 0:
        return node
    for rows in ids._readers:
        if rows._op == "sequence" and rows._detail.padding == number._detail:
            mask = Variable("mask", rows._inputs, node.shape, detail=rows._detail)
            flipped = Variable("scale", [mask], node.shape, apply("scale", -1.0, 1.0))
            return flipped if node._op == "equal" else mask
    return node
