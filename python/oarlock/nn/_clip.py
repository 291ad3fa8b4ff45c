"""Gradient clipping, for an optimizer's `grad_clip`."""

from oarlock._trace.refuse import only


class Clip:
    _native: tuple[str, float]


class ClipGradByValue(Clip):
    """Keeps every value within `max` of zero."""

    def __init__(self, max: float, min: float | None = None) -> None:
        only("ClipGradByValue", min=(-max if min is None else min, -max))
        self._native = "value", max


class ClipGradByNorm(Clip):
    """Scales each parameter's or table's gradient down to at most this norm."""

    def __init__(self, clip_norm: float) -> None:
        self._native = "norm", clip_norm


class ClipGradByGlobalNorm(Clip):
    """Scales all gradients alike, down to at most this norm together."""

    def __init__(self, clip_norm: float) -> None:
        self._native = "global_norm", clip_norm
