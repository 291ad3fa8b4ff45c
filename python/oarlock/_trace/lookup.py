"""Lookups. An embedding is a table or a dense parameter, which only `minimize` can tell. A table
looks up only whole inputs, so for one, ops on ids move behind the lookup."""

from __future__ import annotations

import math
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from oarlock._trace.elementwise import where
from oarlock._trace.layout import is_reshaping, resized, unsqueeze
from oarlock._trace.program import aside
from oarlock._trace.refuse import whole
from oarlock._trace.slicing import taken
from oarlock._trace.variable import Parameter, Variable, apply, tensor, trace
from oarlock.errors import UsageError


class Slot(NamedTuple):
    """How one input is looked up. A `pooled` op has a list of these, and a `sequence` op one."""

    ids: Variable
    padding: int | None
    is_mean: bool = False


class Lookup(NamedTuple):
    """The detail of a `lookup` op: the ops that it stands for in each case."""

    of_parameter: Variable
    # `None` if the ids are computed.
    of_table: Variable | None
    # The same, but a slice of the ids is taken from the feed, so that no other row is touched.
    of_fed_table: Variable | None


class Part(NamedTuple):
    """The detail of an input that is cut from another's array."""

    whole: Variable
    cut: Callable[[Any], Any]


def padding_of(table: Parameter, padding_idx: int | None) -> int | None:
    if padding_idx is None:
        return None
    rows = table.shape[0]
    return whole("padding_idx", padding_idx, -rows, rows - 1) % rows


def look_up(table: Parameter, ids: Variable, padding: int | None) -> Variable:
    """The shape of `ids`, and then the table's width."""
    if not tensor("embedding", ids).dtype.startswith("int"):
        raise UsageError(f"{ids!r} cannot be looked up; ids are int64")
    with aside():
        rows = taken(table, 0, ids)
        rows = rows if padding is None else where(unsqueeze(ids == padding, -1), 0.0, rows)
        forms = Lookup(rows, *(_in_table(table, ids, padding, is_fed) for is_fed in (False, True)))
    return trace("lookup", [table, ids], [*ids.shape, table.shape[1]], detail=forms)


def _in_table(
    table: Parameter, ids: Variable, padding: int | None, is_fed: bool
) -> Variable | None:
    dim = table.shape[1]
    if is_fed and ids._op in ("slice", "strided_slice") and (part := _part(ids)):
        ids = Variable("data", (), ids.shape, name=f"{part.whole.name} {id(ids)}", detail=part)
    if ids._op == "data":
        if math.prod(ids.shape[1:]) == 1 and -1 not in ids.shape[1:]:
            rows = pooled(table, [Slot(ids, padding)])
            return resized(rows, [*ids.shape, dim], lambda old, _: [old[0], *ids.shape[1:], dim])
        return trace("sequence", [table, ids], [*ids.shape, dim], detail=Slot(ids, padding))
    if ids._again is None and (ids._op != "cast" or ids._inputs[0].dtype == "float32"):
        return None
    parts = [_in_table(table, source, padding, is_fed) for source in ids._inputs]
    if any(part is None for part in parts):
        return None
    return ids._again(*parts) if ids._again else parts[0]


def _part(ids: Variable) -> Part | None:
    """If `ids` are slices of the examples of one input, how an array of that gives them."""
    if -1 in ids.shape[1:]:
        return None
    if ids._op == "data":
        return None if ids.lod_level else Part(ids, lambda array: array.reshape(-1, *ids.shape[1:]))
    is_slice = ids._op in ("slice", "strided_slice") and ids._detail and ids._detail[0] > 0
    if not is_slice or not (source := _part(ids._inputs[0])):
        return None
    index = (*[slice(None)] * ids._detail[0], ids._detail[1])
    return Part(source.whole, lambda array: source.cut(array)[index])


def pooled(table: Parameter, slots: list[Slot]) -> Variable:
    shape = [slots[0].ids.shape[0], len(slots) * table.shape[1]]
    return trace("pooled", [table, *(slot.ids for slot in slots)], shape, detail=slots)


def table_op(x: Variable) -> Variable:
    """The lookup in a table that `x` is a reshaping of, or else some other op."""
    while not x.stop_gradient:
        if x._op == "lookup" and x._detail.of_table is not None:
            x = x._detail.of_table
        elif is_reshaping(x):
            x = x._inputs[0]
        else:
            break
    return x


def form_of(node: Variable, dense: Container[str], is_fed: bool) -> Variable:
    """What an op stands for, when these embeddings are parameters. It joins no program."""
    if node._op == "lookup":
        forms = node._detail
        rows = forms.of_fed_table if is_fed else forms.of_table
        rows = forms.of_parameter if node._inputs[0].name in dense else rows
        if rows is None:
            raise UsageError(
                f"{node._inputs[1]!r} is computed, so a table cannot look it up, as its ids are"
                " inputs that may be reshaped, joined or sliced; compute them in the reader"
            )
        return Variable("same", [rows], node.shape, lambda _, value: value)
    if node._op == "reduce_sum":
        return _summed_sequence(node, dense)
    return _padding_mask(node, dense) if node._op in ("equal", "greater_than") else node


def _sequence(node: Variable, dense: Container[str]) -> Variable | None:
    if node._op != "lookup" or node._inputs[0].name in dense:
        return None
    rows: Variable | None = node._detail.of_table
    return rows if rows is not None and rows._op == "sequence" else None


def _summed_sequence(node: Variable, dense: Container[str]) -> Variable:
    """A sum counts all of an example's ids, where a sequence would keep only those with room."""
    rows = _sequence(node._inputs[0], dense)
    if rows is None or node._inputs[0].stop_gradient or (rows.ndim, node._detail) != (3, 1):
        return node
    return Variable("pooled", rows._inputs, node.shape, detail=[rows._detail])


def _padding_mask(node: Variable, dense: Container[str]) -> Variable:
    """Ids are not numbers, but a lookup knows where its padding id was."""
    ids, number = node._inputs
    if ids._op != "data" or number._op != "constant":
        return node
    if node._op == "greater_than" and number._detail != 0:
        return node
    for rows in (_sequence(reader, dense) for reader in ids._readers):
        if rows is not None and rows._detail.padding == number._detail:
            mask = Variable("mask", rows._inputs, node.shape, detail=rows._detail)
            flipped = Variable("scale", [mask], node.shape, apply("scale", -1.0, 1.0))
            return flipped if node._op == "equal" else mask
    return node
