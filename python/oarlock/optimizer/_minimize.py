"""The base of the optimizers, whose `minimize` gives a program its goal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, NoReturn

from oarlock._tensor import sum
from oarlock._trace.goal import Goal, holders
from oarlock._trace.program import Program, default_main_program, is_paddle
from oarlock._trace.refuse import missing, number
from oarlock._trace.training import Rule, TableOptions, Training
from oarlock._trace.variable import Parameter, Variable, tensor
from oarlock.errors import UsageError
from oarlock.nn._clip import Clip
from oarlock.optimizer.lr import LRScheduler
from oarlock.regularizer import L1Decay, L2Decay

Rate = float | LRScheduler
Decay = float | L1Decay | L2Decay | None
Weights = Iterable[Parameter | str] | None


class Optimizer:
    """The base of this module's classes."""

    # Whether, in Paddle, a row with no gradient stays as it is: if it is sparse, and if it is not.
    _rests = True, True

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
        rate = self._learning_rate
        scheduler = rate if isinstance(rate, LRScheduler) else None
        rule = self._native_rule(None if is_paddle() else 1)
        goal = self._goal(loss, Training(rule, rule), parameters, no_grad_set, self._differs)
        if is_paddle():
            goal.stepped = scheduler
        elif scheduler:
            scheduler._updates = 0
            goal.schedulers.append(scheduler)
        _program_of(loss)._goal = goal
        return [], []

    def get_lr(self) -> float:
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def __getattr__(self, name: str) -> NoReturn:
        hint = "programs are static; call `minimize` once, and then `Executor.run`"
        missing(type(self).__name__, {"step": hint, "clear_grad": hint})(name)

    def _differs(self, table: Parameter) -> bool:
        """Whether Paddle would move rows that a batch does not read."""
        decays = (table._attr.regularizer or self._decay).coeff != 0
        return table.trainable and (decays or not self._rests[not table._is_sparse])

    def _native_rule(self, period: int | None) -> Rule:
        """With no `period`, the script steps the schedule."""
        rate, numbers = self._learning_rate, dict(self._rule.numbers)
        if isinstance(self._decay, L2Decay):
            numbers["weight_decay"] = self._decay.coeff
        if isinstance(rate, LRScheduler):
            curve = None if period is None else rate._in_updates(period)
            return replace(self._rule, rate=rate.base_lr, numbers=numbers, schedule=curve)
        return replace(self._rule, rate=rate, numbers=numbers)

    def _goal(
        self,
        loss: Any,
        training: Training,
        parameters: Weights,
        no_grad_set: Weights,
        differs: Callable[[Parameter], bool],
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
        training.clip = self._clip._native if self._clip else None
        for each in weights.values():
            if each.trainable and each.name not in excluded:
                self._adjust(each, training)
        return Goal(program, loss if loss.ndim == 0 else sum(loss), training, excluded, differs)

    def _adjust(self, weights: Parameter, training: Training) -> None:
        """Carries out the weights' own settings."""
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
        if isinstance(decay, L1Decay) and decay.coeff:
            training.l1_decays[name] = decay.coeff
        # In Paddle a decay makes the gradient dense.
        if weights._op == "table" and weights._is_sparse and not decay.coeff:
            training.sparse_gradients.append(name)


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
