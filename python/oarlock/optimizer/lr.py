"""Learning-rate schedules. The servers step them, once in every `period` updates. Under
`oarlock.compat` and without `fleet`, the script does."""

from collections.abc import Sequence
from dataclasses import replace

from oarlock import _native
from oarlock._trace.refuse import missing, only, whole
from oarlock._trace.training import Curve
from oarlock.errors import UsageError

__all__ = [
    "CosineAnnealingDecay",
    "ExponentialDecay",
    "InverseTimeDecay",
    "LRScheduler",
    "LinearWarmup",
    "MultiStepDecay",
    "NaturalExpDecay",
    "NoamDecay",
    "PiecewiseDecay",
    "PolynomialDecay",
    "StepDecay",
]
__getattr__ = missing(__name__)


class LRScheduler:
    """The base of this module's classes.

    `period` is the number of updates in one of its steps. By default it is 1, and under `fleet`
    the strategy's `lr_decay_steps`. Set it before `minimize`.
    """

    _curve: Curve

    def __init__(self, learning_rate: float, last_epoch: int = -1, verbose: bool = False) -> None:
        name = type(self).__name__
        only(name, last_epoch=(last_epoch, -1))
        if not learning_rate > 0:
            raise UsageError(f"`{name}` starts at the rate {learning_rate}; it must be above 0")
        self.base_lr, self.last_epoch = learning_rate, 0
        self.verbose = verbose
        self.period: int | None = None
        # Counted only while all updates are this process's own fed batches.
        self._updates: int | None = None

    def get_lr(self) -> float:
        """The rate after `last_epoch` steps."""
        return self.base_lr * _native.rate_factor(self._in_updates(1, own=False), self.last_epoch)

    def __call__(self) -> float:
        return float(self.get_lr())

    @property
    def last_lr(self) -> float:
        return self()

    def step(self, epoch: int | None = None) -> None:
        """If the servers step the schedule, checks that the script keeps their pace."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else whole("epoch", epoch, 0, 2**53)
        if self.verbose:
            print(f"step {self.last_epoch}: {type(self).__name__} has the learning rate {self()}")
        period = self.period or 1
        if self._updates is not None and abs(self._updates - self.last_epoch * period) > period:
            raise UsageError(
                f"`step` number {self.last_epoch} comes after {self._updates} updates, but the"
                f" servers step the schedule every {period}; set its `period` before `minimize`"
            )

    def _in_updates(self, period: int, own: bool = True) -> Curve:
        if not hasattr(self, "_curve"):
            raise UsageError(
                f"`{type(self).__name__}` cannot run on the servers; use `PiecewiseDecay`"
            )
        curve, period = self._curve, whole("period", (own and self.period) or period)
        pieces = [(step * period, factor) for step, factor in curve.pieces]
        return replace(
            curve, steps=curve.steps * period, pieces=pieces, warmup=curve.warmup * period
        )


class ExponentialDecay(LRScheduler):
    """`learning_rate * gamma ** t`"""

    _kind = "exponential"

    def __init__(
        self, learning_rate: float, gamma: float, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        super().__init__(learning_rate, last_epoch, verbose)
        self._curve = Curve(self._kind, numbers=[gamma])


class NaturalExpDecay(ExponentialDecay):
    """`learning_rate * exp(-gamma * t)`"""

    _kind = "natural_exp"


class InverseTimeDecay(ExponentialDecay):
    """`learning_rate / (1 + gamma * t)`"""

    _kind = "inverse_time"


class StepDecay(LRScheduler):
    """`learning_rate * gamma ** (t // step_size)`"""

    def __init__(
        self,
        learning_rate: float,
        step_size: int,
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        super().__init__(learning_rate, last_epoch, verbose)
        self._curve = Curve("exponential", whole("step_size", step_size), [gamma])


class PiecewiseDecay(LRScheduler):
    """`values[0]`, and each later value from its boundary on."""

    def __init__(
        self,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        if len(values) != len(boundaries) + 1:
            raise UsageError("`PiecewiseDecay` needs one value more than it has boundaries")
        super().__init__(max(values), last_epoch, verbose)
        steps = [0, *(whole("boundaries", step, 1, 2**53) for step in boundaries)]
        pieces = [(step, value / self.base_lr) for step, value in zip(steps, values, strict=True)]
        self._curve = Curve("piecewise", pieces=pieces)


class MultiStepDecay(PiecewiseDecay):
    """Multiplies the rate by `gamma` at each milestone."""

    def __init__(
        self,
        learning_rate: float,
        milestones: Sequence[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        values = [learning_rate * gamma**at for at in range(len(milestones) + 1)]
        super().__init__(milestones, values, last_epoch, verbose)


class PolynomialDecay(LRScheduler):
    """Falls to `end_lr` as `(1 - t / decay_steps) ** power`, and stays there."""

    def __init__(
        self,
        learning_rate: float,
        decay_steps: int,
        end_lr: float = 0.0001,
        power: float = 1.0,
        cycle: bool = False,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        super().__init__(learning_rate, last_epoch, verbose)
        only("PolynomialDecay", cycle=(cycle, False))
        steps = whole("decay_steps", decay_steps)
        self._curve = Curve("polynomial", steps, [end_lr / learning_rate, power])


class CosineAnnealingDecay(LRScheduler):
    """Falls to `eta_min` along half a cosine wave, and stays there."""

    def __init__(
        self,
        learning_rate: float,
        T_max: int,
        eta_min: float = 0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        super().__init__(learning_rate, last_epoch, verbose)
        self._curve = Curve("cosine", whole("T_max", T_max), [eta_min / learning_rate])


class NoamDecay(LRScheduler):
    """`learning_rate / sqrt(d_model) * min(t ** -0.5, t * warmup_steps ** -1.5)`, from t = 1."""

    def __init__(
        self,
        d_model: int,
        warmup_steps: int,
        learning_rate: float = 1.0,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        steps = whole("warmup_steps", warmup_steps)
        super().__init__(
            learning_rate * (whole("d_model", d_model) * steps) ** -0.5, last_epoch, verbose
        )
        self._curve = Curve("noam", steps)


class LinearWarmup(LRScheduler):
    """Rises from `start_lr` towards `end_lr`, and then is `learning_rate`.

    If that is a schedule, its clock runs during the rise, which must be from 0 to its own rate.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        warmup_steps: int,
        start_lr: float,
        end_lr: float,
        last_epoch: int = -1,
        verbose: bool = False,
    ) -> None:
        steps = whole("warmup_steps", warmup_steps, 1, 10**6)
        super().__init__(end_lr, last_epoch, verbose)
        if isinstance(learning_rate, LRScheduler):
            only("LinearWarmup", start_lr=(start_lr, 0), end_lr=(end_lr, learning_rate.base_lr))
            self._curve = replace(learning_rate._in_updates(1), warmup=steps)
        else:
            rates = [start_lr + (end_lr - start_lr) * at / steps for at in range(steps)]
            pieces = [(at, rate / end_lr) for at, rate in enumerate([*rates, learning_rate])]
            self._curve = Curve("piecewise", pieces=pieces)
