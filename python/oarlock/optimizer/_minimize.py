"""The base of the optimizers, whose `minimize` gives a program its goal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NoReturn

from oarlock._tensor import abs, add_n, sum
from oarlock._trace.goal import Goal, holders
from oarlock._trace.program import Program, default_main_program
from oarlock._trace.refuse import missing, number
from oarlock._trace.training import Rule, TableOptions, Training
from oarlock._trace.variable import Parameter, Variable, tensor, walk
from oarlock.errors import UsageError
from oarlock.nn._clip import Clip
from oarlock.optimizer.lr import LRScheduler
from oarlock.regularizer import L1Decay, L2Decay

Rate = float | LRScheduler
Decay = float | L1Decay | L2Decay | None
Weights = Iterable[Parameter | str] | None


class Optimizer:
    """The base of this module's classes. Only the rows that a batch reads are updated."""

    def __init__(
        self, rule: Rule, rate: Rate, parameters: Weights, decay: Decay, clip: Clip | None
    ) -> None:
        if not isinstance(rate, Real | LRScheduler):
            raise UsageError(f"`learning_rate` is {rate!r}; give a number or one of `optimizer.lr`")
        if clip is not None and not isinstance(clip, Clip):
            raise UsageError(f"`grad_clip` is {clip!r}; give one of `nn.ClipGradBy...`")
        rule.numbers = {name: number(name, value) for name, value in rule.numbers.items()}
        if not isinstance(decay, L1Decay | L2Decay):
            decay = L2Decay(number("weight_decay", decay or 0.0))
        self._rule, self._learning_rate, self._clip = rule, rate, clip
        self._decay = decay
        self._parameters = None if parameters is None else _names(parameters)

    def minimize(
        self,
        loss: Variable | Sequence[Variable],
        startup_program: Any = None,
        parameters: Weights = None,
        no_grad_set: Weights = None,
    ) -> tuple[list[Any], list[Any]]:
        """Makes the default program train. A loss of several values stands for their sum.

        The lists of ops and gradients that Paddle returns are empty: those are on the servers.
        """
        rule = self._native_rule(1)
        goal = self._goal(loss, Training(rule, rule), parameters, no_grad_set)
        if isinstance(self._learning_rate, LRScheduler):
            self._learning_rate._updates = 0
            goal.schedulers.append(self._learning_rate)
        _program_of(loss)._goal = goal
        return [], []

    def __getattr__(self, name: str) -> NoReturn:
        hint = "programs are static; call `minimize` once, and then `Executor.run`"
        missing(type(self).__name__, {"step": hint, "clear_grad": hint})(name)

    def _native_rule(self, period: int) -> Rule:
        rate, numbers = self._learning_rate, dict(self._rule.numbers)
        if isinstance(self._decay, L2Decay):
            numbers["weight_decay"] = self._decay.coeff
        if isinstance(rate, LRScheduler):
            curve = rate._in_updates(period)
            return replace(self._rule, rate=rate.base_lr, numbers=numbers, schedule=curve)
        return replace(self._rule, rate=rate, numbers=numbers)

    def _goal(
        self, loss: Any, training: Training, parameters: Weights, no_grad_set: Weights
    ) -> Goal:
        program = _program_of(loss)
        if program._goal is not None:
            raise UsageError("`minimize` was already called on this program; add the losses up")
        loss = _only_loss(loss)
        weights = {each.name: each for each in holders(program)}
        chosen = self._parameters if parameters is None else _names(parameters)
        excluded = _names(no_grad_set or [])
        if unknown := (excluded | (chosen or set())) - {p.name for p in program.all_parameters()}:
            raise UsageError(f"`{min(unknown)}` is not a parameter; those are {', '.join(weights)}")
        excluded |= set() if chosen is None else weights.keys() - chosen
        if any(node._op == "batch_norm" and not node._detail for node in walk([loss])):
            raise UsageError("a program that trains cannot hold a batch norm in `eval` mode")
        training.clip = self._clip._native if self._clip else None
        penalties = [
            penalty
            for each in weights.values()
            if each.trainable and each.name not in excluded
            for penalty in self._adjust(each, training)
        ]
        total = add_n([loss if loss.ndim == 0 else sum(loss), *penalties])
        return Goal(program, total, training, excluded)

    def _adjust(self, weights: Parameter, training: Training) -> list[Variable]:
        """Carries out the weights' own settings, and gives the terms that they add to the loss."""
        attr, name = weights._attr, weights.name
        if weights._table_settings:
            training.tables.setdefault(name, TableOptions()).numbers.update(weights._table_settings)
        if attr.learning_rate != 1:
            training.rate_factors[name] = attr.learning_rate
        if self._clip and not attr.need_clip:
            raise UsageError(f"`{name}` has need_clip=False, but `grad_clip` clips every gradient")
        if attr.regularizer is not None:
            is_l2 = isinstance(attr.regularizer, L2Decay)
            training.weight_decays[name] = attr.regularizer.coeff if is_l2 else 0.0
        decay = attr.regularizer or self._decay
        if isinstance(decay, L2Decay) or not decay.coeff:
            return []
        if weights._op != "parameter" or self._clip:
            raise UsageError(
                f"`{name}` cannot take `L1Decay`, which is for the weights of dense layers and not"
                " for use with `grad_clip`"
            )
        return [sum(abs(weights)) * decay.coeff]


def _only_loss(loss: Any) -> Variable:
    """pslib passes a list."""
    if isinstance(loss, Sequence):
        if len(loss) != 1:
            raise UsageError(f"`minimize` got {len(loss)} losses; a job has one, so add them up")
        loss = loss[0]
    return tensor("minimize", loss)


def _program_of(loss: Any) -> Program:
    loss, program = _only_loss(loss), default_main_program()
    if program.vars.get(loss.name) is not loss:
        raise UsageError(f"call `minimize` under the `program_guard` that {loss!r} was made in")
    return program


def _names(weights: Iterable[Any]) -> set[str]:
    named = list(weights)
    if not all(isinstance(each, str | Variable) for each in named):
        raise UsageError(
            "list parameters or their names; for a group's own settings use `ParamAttr`"
        )
    return {each if isinstance(each, str) else each.name for each in named}
