"""A step that is traced once, and written to the builder for each place of a sequence. So the
sequence's length may be left to the feed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oarlock._trace.lower import Lowering
from oarlock._trace.variable import Variable, trace, walk
from oarlock.errors import UsageError

# From one place of each sequence and the states, to the outputs and the next states.
Step = Callable[[list[Variable], list[Variable]], tuple[list[Variable], list[Variable]]]


def loop(
    step: Step, sequences: Sequence[Variable], states: Sequence[Variable], axis: int, reverse: bool
) -> tuple[list[Variable], list[Variable]]:
    """Gives the outputs, stacked along `axis` like the sequences, and the last states."""
    places = [_stand_in(x, x.shape[:axis] + x.shape[axis + 1 :]) for x in sequences]
    carried = [_stand_in(state, state.shape) for state in states]
    outputs, following = step(places, carried)
    if len(following) != len(states):
        raise UsageError(f"a cell takes {len(states)} states, but gives {len(following)}")
    body = {*places, *carried}
    reached = list(walk([*outputs, *following]))
    body.update(node for node in reached if body.intersection(node._inputs))
    steady = [x for node in reached if node in body for x in node._inputs if x not in body]

    def emit(lowering: Lowering, *values: Any) -> Any:
        net, wholes = lowering.net, values[: len(places)]
        now, stacks = values[len(places) :][: len(carried)], []
        if not isinstance(count := net.shape(wholes[0])[axis], int):
            raise UsageError(f"a recurrent layer cannot step along the batch of {sequences[0]!r}")

        def regrouped(value: Any, dropped: int, added: list[int]) -> Any:
            axes = net.shape(value)
            return net.arrange("reshape", [value], axes[:axis] + added + axes[axis + dropped :])

        for at in reversed(range(count)) if reverse else range(count):
            parts = [
                regrouped(net.arrange("slice", [x], [axis, at, at + 1]), 1, []) for x in wholes
            ]
            lowering.rebind(body, dict(zip(places + carried, [*parts, *now], strict=True)))
            stacks.append([regrouped(lowering.value(x), 0, [1]) for x in outputs])
            now = tuple(map(lowering.value, following))
        in_order = zip(*(reversed(stacks) if reverse else stacks), strict=True)
        return [*(net.arrange("concat", list(parts), [axis]) for parts in in_order), *now]

    whole = trace("loop", [*sequences, *states, *dict.fromkeys(steady)], (), emit)

    def result(at: int, like: Variable, shape: Sequence[int]) -> Variable:
        return trace("rnn", [whole], shape, lambda _, values: values[at], dtype=like.dtype)

    length = sequences[0].shape[axis]
    stacked = [
        result(at, x, [*x.shape[:axis], length, *x.shape[axis:]]) for at, x in enumerate(outputs)
    ]
    return stacked, [result(at, x, x.shape) for at, x in enumerate(following, len(outputs))]


def _stand_in(like: Variable, shape: Sequence[int]) -> Variable:
    return Variable("step", (), shape, dtype=like.dtype)
