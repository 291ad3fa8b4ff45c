"""Where programs run, and which heter stage each op belongs to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from oarlock._trace.program import default_main_program
from oarlock._trace.refuse import whole
from oarlock.errors import UsageError


@dataclass(frozen=True)
class CPUPlace:
    @property
    def _device(self) -> str:
        return "cpu"


@dataclass(frozen=True)
class CUDAPlace:
    """A GPU, by its number among those that `CUDA_VISIBLE_DEVICES` leaves. With no number it is
    the one in `FLAGS_selected_gpus`, or else this process's turn among the host's GPUs."""

    id: int | None = None

    def __post_init__(self) -> None:
        if self.id is not None:
            whole("CUDAPlace's id", self.id, 0)

    @property
    def _device(self) -> str:
        return "gpu" if self.id is None else f"gpu:{int(self.id)}"


Place = CPUPlace | CUDAPlace


class _State:
    place: Place = CPUPlace()
    guard: str | None = None


def place_of(call: str, given: object) -> Place:
    """`None` is the place that `set_device` chose."""
    if given is None or isinstance(given, CPUPlace | CUDAPlace):
        return given or _State.place
    if given == "cpu":
        return CPUPlace()
    if not (found := re.fullmatch(r"gpu(?::([0-9]+))?", given if isinstance(given, str) else "")):
        raise UsageError(f"`{call}` got {given!r}; give a place, or 'cpu', 'gpu' or 'gpu:N'")
    return CUDAPlace(int(found[1]) if found[1] else None)


def set_device(device: str) -> Place:
    """Chooses the place of the executors that are given none."""
    _State.place = place_of("set_device", device)
    return _State.place


def get_device() -> str:
    return _State.place._device


@contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Places the ops that are traced inside, in a job with heter workers.

    Ops stay on the trainer until the first guard that is not "cpu". Each change of device from
    there on begins the next stage.
    """
    if device is not None:
        place_of("device_guard", device)
    outer, _State.guard = _State.guard, device
    try:
        yield
    finally:
        _State.guard = outer


def present_stage() -> tuple[int, str] | None:
    """The number and the device of a new op's stage, if it is in a guard."""
    if _State.guard is None:
        return None
    devices = default_main_program()._stage_devices
    if devices[-1] != _State.guard:
        devices.append(_State.guard)
    return len(devices) - 1, _State.guard
