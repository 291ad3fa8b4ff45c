"""A program's weights and loss: all that a job is started with."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from oarlock._native import Dim, Var
from oarlock._trace.embeddings import dense_embeddings
from oarlock._trace.layout import is_reshaping
from oarlock._trace.lower import Lowering
from oarlock._trace.parameters import ParamAttr, Start
from oarlock._trace.program import Program
from oarlock._trace.training import Rule, Training
from oarlock._trace.variable import Parameter, Variable, walk
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock.optimizer.lr import LRScheduler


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
        differs: Callable[[Parameter], bool] = lambda table: not table._is_sparse,
    ) -> None:
        self.loss, self.seed = loss, program._seed()
        self.training = training or Training(Rule("sgd", 0.0), Rule("sgd", 0.0))
        self.schedulers: list[LRScheduler] = []
        # The one that the script steps, where the servers step none.
        self.stepped: LRScheduler | None = None
        self.dense = dense_embeddings(program, differs)
        held = holders(program)
        self.weights = {weights.name: weights for weights in held}
        held |= {weights: weights for weights in held if weights.name in self.dense}
        self._scored = {label.name: (value, label) for value, label in program._scored.items()}
        self._click = self._click_of(program)
        needed = list(walk([] if loss is None else [loss]))
        reached = {node.name for node in needed if isinstance(node, Parameter)}
        self._riders = [node for weights, node in held.items() if weights.name not in reached]
        # Running statistics follow the batches, not a gradient.
        norms = [node for node in needed if node._op == "batch_norm" and node._detail]
        following = {each.name for node in norms for each in node._inputs[1:]}
        following |= {name for name, each in self.weights.items() if each._op == "held"}
        moved = set(self.weights)
        if loss is not None:
            moved &= {node.name for node in walk([loss], _differentiable) if node._op != "data"}
        moved = {name for name in moved - set(excluded) if self.weights[name].trainable}
        self.training.frozen += [name for name in self.weights if name not in moved | following]
        if not moved and loss is not None:
            raise UsageError(f"the loss {loss!r} depends on no parameter that is trained")
        # A job needs something to train, even if it never does.
        self._riders += [] if moved else [_placeholder()]

    def lowering(self, starts: Mapping[str, Start], stages: int = 0) -> Lowering:
        """For a job with so many heter stages."""
        return Lowering(self.seed, self.dense, starts, stages)

    def build(self, lowering: Lowering) -> Var:
        """Writes the model to a new builder, and gives its loss."""
        net = lowering.net
        loss = net.apply("constant", [], [0.0]) if self.loss is None else lowering.value(self.loss)
        # The builder drops weights that the loss does not read, but other programs may need them.
        for node in self._riders:
            nothing = net.apply("scale", [net.apply("sum", [lowering.value(node)])], [0.0, 0.0])
            loss = net.apply("add", [loss, nothing])
        if self.loss is not None:
            for name, (value, label) in self._scored.items():
                if lowering.shape(value)[:1] == [Dim.ROWS]:
                    net.output(name, lowering.value(value), lowering.column(label))
            if self._click is not None:
                net.count_clicks(lowering.column(self._click))
        return loss

    def is_table(self, weights: Parameter) -> bool:
        return weights._op == "table" and weights.name not in self.dense

    def covers(self, weights: Collection[Parameter]) -> bool:
        own = {(each.name, each.shape) for each in self.weights.values()}
        return all((each.name, each.shape) in own for each in weights)

    @staticmethod
    def _click_of(program: Program) -> Variable | None:
        if program._click is None:
            return next(iter(program._labels.values()), None)
        click = program.vars.get(program._click)
        while click is not None and (click._op == "cast" or is_reshaping(click)):
            click = click._inputs[0]
        if click is None or click._op != "data":
            raise UsageError(f"`ShowClickEntry` names `{program._click}`, which is not an input")
        program._click = click.name
        return click


def _differentiable(node: Variable) -> tuple[Variable, ...]:
    return () if node.stop_gradient or node.dtype != "float32" else node._inputs


def _placeholder() -> Parameter:
    from oarlock.nn.initializer import Constant

    return Parameter("parameter", "placeholder", [1], ParamAttr(), Constant()._start("", (1,)))
