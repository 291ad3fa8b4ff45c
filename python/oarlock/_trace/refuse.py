"""How a name or an argument of Paddle's that Oarlock lacks is reported."""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, NoReturn

from oarlock.errors import UsageError


def missing(owner: str, hints: Mapping[str, str] | None = None) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. `hints` says what to use in place of some names."""

    def refuse(name: str) -> NoReturn:
        hint = (hints or {}).get(name, "docs/fleet-python.md lists the part of Paddle that it has")
        raise AttributeError(f"`{owner}.{name}` is not in Oarlock; {hint}")

    return refuse


def only(function: str, **arguments: tuple[Any, Any]) -> None:
    """Checks arguments that have one supported value. Each is given as (value, supported)."""
    for name, (value, supported) in arguments.items():
        if value is not supported and (supported is None or value != supported):
            raise UsageError(f"`{function}` supports only {name}={supported!r}, not {value!r}")


def one_of(function: str, name: str, value: Any, *supported: Any) -> None:
    if value not in supported:
        choices = ", ".join(map(repr, supported))
        raise UsageError(f"`{function}` got {name}={value!r}; it supports {choices}")


def whole(name: str, value: Any, least: int = 1, most: int = 2**31) -> int:
    """`value`, if it is a whole number in range. YAML may have made it a float."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if not hasattr(value, "__index__") or not least <= value <= most:
        raise UsageError(f"`{name}` is {value!r}; give a whole number from {least} to {most}")
    return int(value)


def number(name: str, value: Any) -> float:
    """YAML reads `1e-8` as text, so settings often arrive as that."""
    if not isinstance(value, Real):
        raise UsageError(f"`{name}` is {value!r}; give a number")
    return float(value)
