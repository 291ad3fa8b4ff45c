"""The keywords of `fleet.init`. `crates/python/src/fleet_setup.rs` reads them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from oarlock.errors import UsageError

Path = str | os.PathLike[str]

_COUNTS = "threads server_threads checkpoint_every_steps keep_checkpoints replicas".split()
_TIMES = "checkpoint_every_seconds timeout_seconds recovery_timeout_seconds".split()
_KINDS: list[tuple[list[str], Any, str]] = [
    (["output", "disk"], str | os.PathLike | None, "a folder"),
    (["resume", "half_precision"], bool, "True or False"),
    (_COUNTS, Integral | None, "a whole number above 0"),
    (_TIMES, Real | None, "a number of seconds above 0"),
    (["memory_limit"], Integral | None, "a whole number of bytes"),
    (["precision"], str, "f32 or bf16"),
    (["bind"], str | None, "an IP address"),
    (["tls"], Mapping | None, "a dict with the keys of a job's [cluster.tls]"),
]


@dataclass
class Options:
    """`None` keeps the default."""

    output: Path | None = None
    resume: bool = False
    threads: int | None = None
    server_threads: int | None = None
    checkpoint_every_seconds: float | None = None
    checkpoint_every_steps: int | None = None
    keep_checkpoints: int | None = None
    timeout_seconds: float | None = None
    recovery_timeout_seconds: float | None = None
    bind: str | None = None
    tls: Mapping[str, Path] | None = None
    half_precision: bool = False
    precision: str = "f32"
    memory_limit: int | None = None
    disk: Path | None = None
    replicas: int | None = None

    def __post_init__(self) -> None:
        """Checks the kinds of the values. The native module checks their ranges."""
        for names, kind, wanted in _KINDS:
            for name in names:
                value = getattr(self, name)
                is_negative = isinstance(value, Integral) and int(value) < 0
                if not isinstance(value, kind) or is_negative:
                    raise UsageError(f"`{name}` is {value!r}; give {wanted}")
        if self.disk is not None and self.memory_limit is None:
            raise UsageError("`disk` takes the rows beyond a `memory_limit`; give that too")
        if self.tls is not None and self.tls.keys() != {"authority", "certificate", "key"}:
            raise UsageError(f"`tls` has {list(self.tls)}; give authority, certificate and key")
