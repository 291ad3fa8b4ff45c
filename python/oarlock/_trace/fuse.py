"""Replaces runs of traced ops by the fused ones that the built-in models use."""

from __future__ import annotations

from itertools import groupby

from oarlock._trace.lookup import Slot, unshaped
from oarlock._trace.variable import Variable, apply, arrange


def fused(node: Variable) -> Variable:
    """An op with the value of `node`, or `node` itself. It joins no program."""
    rewrite = _REWRITES.get(node._op)
    replacement = rewrite(node) if rewrite else None
    return node if replacement is None else replacement


def _is_private(node: Variable, op: str) -> bool:
    """Whether it is that op, and can vanish into its only reader."""
    return node._op == op and len(node._readers) == 1 and not node.stop_gradient


def _bias(node: Variable) -> Variable | None:
    product, bias = node._inputs
    if not _is_private(product, "matmul") or product._inputs[1].ndim != 2:
        return None
    if bias._batched or bias.shape != product.shape[-1:]:
        return None
    return Variable("linear", [*product._inputs, bias], node.shape, apply("linear"))


def _activation(node: Variable) -> Variable | None:
    linear = _bias(node._inputs[0]) if _is_private(node._inputs[0], "add") else None
    if linear is None:
        return None
    return Variable("linear", linear._inputs, node.shape, apply(f"linear_{node._op}"))


def _pooled(table: Variable, slots: list[Slot], shape: tuple[int, ...]) -> Variable:
    rows = Variable("pooled", [table, *(slot.ids for slot in slots)], (), detail=slots)
    return Variable("reshape", [rows], shape, arrange("reshape", *shape[1:]))


def _summed_sequence(node: Variable) -> Variable | None:
    rows = node._inputs[0]
    if rows._op != "sequence" or rows.stop_gradient or (rows.ndim, node._detail) != (3, 1):
        return None
    return _pooled(rows._inputs[0], [rows._detail], node.shape)


def _lookup_in(part: Variable) -> Variable | None:
    """The `pooled` op that `part` reshapes."""
    source = unshaped(part)
    if source._op == "reduce_sum" and not source.stop_gradient:
        source = unshaped(fused(source))
    return source if source._op == "pooled" and not source.stop_gradient else None


def _neighbouring_lookups(node: Variable) -> Variable | None:
    if node._detail != 1:
        return None
    found = [(part, _lookup_in(part)) for part in node._inputs]
    parts: list[Variable] = []
    for table, group in groupby(found, lambda it: "" if it[1] is None else it[1]._inputs[0].name):
        run = list(group)
        lookups = [lookup for _, lookup in run if lookup is not None]
        if table and len(run) > 1:
            shape = (-1, sum(part.shape[1] for part, _ in run), *run[0][0].shape[2:])
            slots = [slot for lookup in lookups for slot in lookup._detail]
            parts.append(_pooled(lookups[0]._inputs[0], slots, shape))
        else:
            parts += [part for part, _ in run]
    if len(parts) == len(found):
        return None
    return Variable("joined", parts, node.shape, arrange("concat", 1))


def _padding_mask(node: Variable) -> Variable | None:
    """Ids are not numbers, but a lookup knows where its padding id was."""
    ids, number = node._inputs
    if ids._op != "data" or number._op != "constant":
        return None
    if node._op == "greater_than" and number._detail != 0:
        return None
    for rows in ids._readers:
        if rows._op == "sequence" and rows._detail.padding == number._detail:
            mask = Variable("mask", rows._inputs, node.shape, detail=rows._detail)
            flipped = Variable("scale", [mask], node.shape, apply("scale", -1.0, 1.0))
            return flipped if node._op == "equal" else mask
    return None


_REWRITES = {
    "add": _bias,
    "relu": _activation,
    "sigmoid": _activation,
    "tanh": _activation,
    "reduce_sum": _summed_sequence,
    "concat": _neighbouring_lookups,
    "equal": _padding_mask,
    "greater_than": _padding_mask,
}
