"""A program's weights and loss: all that a job is started with."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from oarlock._native import Var
from oarlock._trace.lower import Lowering, Sizes
from oarlock._trace.parameters import ParamAttr, Start
from oarlock._trace.program import Program
from oarlock._trace.training import Rule, Training
from oarlock._trace.variable import Parameter, Variable, walk
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock.optimizer.lr import LRScheduler

_NO_GRADIENT = ("greater_than", "equal")


def holders(program: Program) -> dict[Parameter, Variable]:
    """Each of the program's weights, with the op that brings it into a builder."""
    found: dict[Parameter, Variable] = {}
    for node in walk(program.vars.values()):
        if isinstance(node, Parameter) and node._op == "parameter":
            found[node] = node
        for each in node._inputs:
            if isinstance(each, Parameter) and each._op != "parameter":
                found.setdefault(each, node)
    return found


class Goal:
    """Without a loss it only holds the weights, for programs that do not train."""

    def __init__(
        self,
        program: Program,
        loss: Variable | None = None,
        training: Training | None = None,
        excluded: Collection[str] = (),
    ) -> None:
        self.loss, self.seed = loss, program._seed()
        self.training = training or Training(Rule("sgd", 0.0), Rule("sgd", 0.0))
        self.schedulers: list[LRScheduler] = []
        held = holders(program)
        self.weights = {weights.name: weights for weights in held}
        self._scored = {label.name: (value, label) for value, label in program._scored.items()}
        self._click = self._click_of(program)
        if loss is None:
            # A job needs something to train, even if it never does.
            self._riders = list(held.values()) or [_placeholder()]
            return
        reached = {node.name for node in walk([loss]) if isinstance(node, Parameter)}
        self._riders = [node for weights, node in held.items() if weights.name not in reached]
        moved = {node.name for node in walk([loss], _differentiable) if node._op != "data"}
        for name, weights in self.weights.items():
            # Running statistics follow the batches, not a gradient.
            is_statistic = weights._op == "held" and not weights._attr.trainable
            if not is_statistic and (
                name not in moved or name in excluded or not weights.trainable
            ):
                self.training.frozen.append(name)
        if not moved & set(self.weights) - set(self.training.frozen):
            raise UsageError(f"the loss {loss!r} depends on no parameter that is trained")

    def build(
        self, sizes: Sizes, starts: Mapping[str, Start], stages: int = 0
    ) -> tuple[Lowering, Var]:
        """The model in a new builder, with its loss, for a job with so many heter stages."""
        lowering = Lowering(self.seed, sizes, starts, stages)
        net = lowering.net
        loss = net.apply("constant", [], [0.0]) if self.loss is None else lowering.value(self.loss)
        # The builder drops weights that the loss does not read, but other programs may need them.
        for node in self._riders:
            nothing = net.apply("scale", [net.apply("sum", [lowering.value(node)])], [0.0, 0.0])
            loss = net.apply("add", [loss, nothing])
        if self.loss is not None:
            for name, (value, label) in self._scored.items():
                net.output(name, lowering.value(value), lowering.column(label))
            if self._click is not None:
                net.count_clicks(lowering.column(self._click))
        return lowering, loss

    def covers(self, weights: Collection[Parameter]) -> bool:
        own = {(each.name, each.shape) for each in self.weights.values()}
        return all((each.name, each.shape) in own for each in weights)

    @staticmethod
    def _click_of(program: Program) -> Variable | None:
        if program._click is None:
            return next(iter(program._labels.values()), None)
        if program._click not in program.vars:
            raise UsageError(f"`ShowClickEntry` names `{program._click}`, which is not an input")
        return program.vars[program._click]


def _differentiable(node: Variable) -> tuple[Variable, ...]:
    rounds = node._op == "cast" and node.dtype != "float32"
    return () if node.stop_gradient or rounds or node._op in _NO_GRADIENT else node._inputs


def _placeholder() -> Parameter:
    from oarlock.nn.initializer import Constant

    return Parameter("parameter", "placeholder", [1], ParamAttr(), Constant()._start("", (1,)))
