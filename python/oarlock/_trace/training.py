"""What the native `minimize` is told. `crates/python/src/fleet_training.rs` reads these."""

from dataclasses import dataclass, field


@dataclass
class Curve:
    kind: str
    steps: int = 1
    numbers: list[float] = field(default_factory=list)
    pieces: list[tuple[int, float]] = field(default_factory=list)
    warmup: int = 0


@dataclass
class Rule:
    kind: str
    rate: float
    numbers: dict[str, float] = field(default_factory=dict)
    flags: dict[str, bool] = field(default_factory=dict)
    schedule: Curve | None = None


@dataclass
class TableOptions:
    numbers: dict[str, float] = field(default_factory=dict)
    optimizer: Rule | None = None
    embed_optimizer: Rule | None = None


@dataclass
class Mode:
    """The default applies each batch before the next is read, as Paddle does without `fleet`."""

    a_sync: bool = True
    k_steps: int = 0
    half_async: bool = False
    max_staleness: int = 0
    launch_barrier: bool = True
    lanes: int | None = None


@dataclass
class Training:
    dense: Rule
    sparse: Rule
    mode: Mode = field(default_factory=Mode)
    clip: tuple[str, float] | None = None
    tables: dict[str, TableOptions] = field(default_factory=dict)
    frozen: list[str] = field(default_factory=list)
    rate_factors: dict[str, float] = field(default_factory=dict)
    weight_decays: dict[str, float] = field(default_factory=dict)
    l1_decays: dict[str, float] = field(default_factory=dict)
    sparse_gradients: list[str] = field(default_factory=list)
