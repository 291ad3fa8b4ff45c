"""Programs, the default ones, and the names that they give their variables."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn

from oarlock._trace.refuse import missing, whole
from oarlock.errors import UsageError

if TYPE_CHECKING:
    from oarlock._trace.goal import Goal
    from oarlock._trace.metrics import Metric
    from oarlock._trace.variable import Parameter, Variable


class Program:
    """The variables that were traced while it was the default, and what `minimize` was told."""

    def __init__(self) -> None:
        self.vars: dict[str, Variable] = {}
        self.random_seed = 0
        self._goal: Goal | None = None
        self._metrics: list[Metric] = []
        # Probabilities, each with the input of 0s and 1s that it predicts.
        self._scored: dict[Variable, Variable] = {}
        self._click: str | None = None
        self._labels: dict[str, Variable] = {}
        self._is_startup = False
        # The inputs in the order of the last dataset's lines.
        self._line_order: list[Variable] = []
        # What `device_guard` has named for the trainer, and then for each heter stage.
        self._stage_devices = ["cpu"]
        # pslib's settings for a pass, of which those that dump fields are read.
        self._fleet_opt: dict[str, Any] = {}

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares the weights. With `for_test`, running it does not train."""
        twin = Program()
        for name, value in vars(self).items():
            setattr(twin, name, value.copy() if isinstance(value, list | dict) else value)
        if for_test:
            twin._goal = None
        return twin

    def global_block(self) -> Program:
        """A program is its only block."""
        return self

    def var(self, name: str) -> Variable:
        if name not in self.vars:
            raise UsageError(f"the program has no variable `{name}`; `print` it to see them all")
        return self.vars[name]

    def has_var(self, name: str) -> bool:
        return name in self.vars

    def list_vars(self) -> list[Variable]:
        return list(self.vars.values())

    def all_parameters(self) -> list[Parameter]:
        from oarlock._trace.variable import Parameter

        return [each for each in self.vars.values() if isinstance(each, Parameter)]

    def _seed(self) -> int:
        return whole("random_seed", self.random_seed or _state.seed, 0, 2**64 - 1)

    def __str__(self) -> str:
        lines = (
            f"{each!r} = {each._op}({', '.join(source.name for source in each._inputs)})\n"
            for each in self.vars.values()
        )
        return "".join(lines)

    def __getattr__(self, name: str) -> NoReturn:
        missing("Program")(name)


class _State:
    def __init__(self) -> None:
        self.main, self.startup = Program(), Program()
        self.startup._is_startup = True
        self.seed = 1
        self.prefix = ""
        self.is_paddle = False
        self.counts: Counter[str] = Counter()


_state = _State()


def is_paddle() -> bool:
    """Whether `oarlock.compat` has made Oarlock stand for Paddle."""
    return _state.is_paddle


def default_main_program() -> Program:
    return _state.main


def default_startup_program() -> Program:
    return _state.startup


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """Makes these the default programs for a while."""
    outer = _state.main, _state.startup
    _state.main, _state.startup = main_program, startup_program or _state.startup
    _state.startup._is_startup = True
    try:
        yield
    finally:
        _state.main, _state.startup = outer


def seed(seed: int) -> None:
    """Decides the starting weights, dropout and the shuffle. The default is 1."""
    _state.seed = whole("seed", seed, 0, 2**64 - 1)


def generate(key: str) -> str:
    """`key_0`, then `key_1` and so on."""
    _state.counts[key] += 1
    return f"{_state.prefix}{key}_{_state.counts[key] - 1}"


def skip_name(key: str) -> None:
    """Paddle's call of a layer uses up a name of its kind, which later layers then lack."""
    if is_paddle():
        generate(key)


@contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """Counts names from 0 again, behind this prefix, so that two programs can share weights."""
    outer = _state.prefix, _state.counts
    _state.prefix, _state.counts = new_generator or "", Counter()
    try:
        yield
    finally:
        _state.prefix, _state.counts = outer


@contextmanager
def aside() -> Iterator[None]:
    """What is traced meanwhile joins no program, and uses up none of its names."""
    with program_guard(Program()), guard():
        yield
