"""Optimizers under Paddle's names. `docs/training.md` gives each formula."""

from oarlock._trace.refuse import missing
from oarlock._trace.training import Rule
from oarlock.nn._clip import Clip
from oarlock.optimizer import lr
from oarlock.optimizer._minimize import Decay, Optimizer, Rate, Weights

__all__ = ["SGD", "Adagrad", "Adam", "Momentum", "Optimizer", "RMSProp", "lr"]
__getattr__ = missing(__name__, {"AdamW": "`Adam`'s `weight_decay` is the nearest"})


class SGD(Optimizer):
    def __init__(
        self,
        learning_rate: Rate = 0.001,
        parameters: Weights = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(Rule("sgd", 0), learning_rate, parameters, weight_decay, grad_clip)


class Momentum(Optimizer):
    _rests = False, False

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        momentum: float = 0.9,
        parameters: Weights = None,
        use_nesterov: bool = False,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        *,
        name: str | None = None,
    ) -> None:
        rule = Rule("momentum", 0, {"momentum": momentum}, {"use_nesterov": use_nesterov})
        super().__init__(rule, learning_rate, parameters, weight_decay, grad_clip)


class Adagrad(Optimizer):
    """With `per_row`, which Paddle lacks, a table keeps one accumulator for each row."""

    def __init__(
        self,
        learning_rate: Rate,
        epsilon: float = 1e-6,
        parameters: Weights = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
        initial_accumulator_value: float = 0.0,
        *,
        per_row: bool = False,
    ) -> None:
        numbers = {"epsilon": epsilon, "initial_accumulator_value": initial_accumulator_value}
        rule = Rule("adagrad" if per_row else "std_adagrad", 0, numbers)
        super().__init__(rule, learning_rate, parameters, weight_decay, grad_clip)


class Adam(Optimizer):
    """A table is always updated as with `lazy_mode`."""

    def __init__(
        self,
        learning_rate: Rate = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        parameters: Weights = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        lazy_mode: bool = False,
        *,
        name: str | None = None,
    ) -> None:
        rule = Rule("adam", 0, {"beta1": beta1, "beta2": beta2, "epsilon": epsilon})
        self._rests = bool(lazy_mode), False
        super().__init__(rule, learning_rate, parameters, weight_decay, grad_clip)


class RMSProp(Optimizer):
    _rests = False, False

    def __init__(
        self,
        learning_rate: Rate,
        rho: float = 0.95,
        epsilon: float = 1e-6,
        momentum: float = 0.0,
        centered: bool = False,
        parameters: Weights = None,
        weight_decay: Decay = None,
        grad_clip: Clip | None = None,
        name: str | None = None,
    ) -> None:
        numbers = {"rho": rho, "epsilon": epsilon, "momentum": momentum}
        rule = Rule("rmsprop", 0, numbers, {"centered": centered})
        super().__init__(rule, learning_rate, parameters, weight_decay, grad_clip)
