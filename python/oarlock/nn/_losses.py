"""Losses."""

from oarlock._tensor import abs, arange, clip, equal, log, mean, square, sum, unsqueeze
from oarlock._trace.layout import squeeze
from oarlock._trace.metrics import note_label
from oarlock._trace.refuse import one_of, only
from oarlock._trace.sizes import aligned
from oarlock._trace.variable import Variable, axis_of, tensor, trace
from oarlock.errors import UsageError
from oarlock.nn._activations import log_softmax, relu, softplus

_SMALLEST_CHANCE = 1e-12


def log_loss(
    input: Variable, label: Variable, epsilon: float = 1e-4, name: str | None = None
) -> Variable:
    """`-label ln(input + epsilon) - (1 - label) ln(1 - input + epsilon)`, for each value."""
    _check_binary("log_loss", input, label, input)
    if epsilon == 1e-4:
        return _paired("log_loss", input, label)
    return -label * log(input + epsilon) - (1 - label) * log(1 - input + epsilon)


def binary_cross_entropy(
    input: Variable,
    label: Variable,
    weight: Variable | None = None,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    _check_binary("binary_cross_entropy", input, label, input)
    yes, no = (log(clip(chance, min=_SMALLEST_CHANCE)) for chance in (input, 1 - input))
    losses = -label * yes - (1 - label) * no
    return _reduced(
        "binary_cross_entropy", losses if weight is None else losses * weight, reduction
    )


def binary_cross_entropy_with_logits(
    logit: Variable,
    label: Variable,
    weight: Variable | None = None,
    reduction: str = "mean",
    pos_weight: Variable | None = None,
    name: str | None = None,
) -> Variable:
    function = "binary_cross_entropy_with_logits"
    _check_binary(function, logit, label, None)
    losses = _paired("logit_loss", logit, label)
    if pos_weight is not None:
        losses = losses + (pos_weight - 1) * label * softplus(-logit)
    return _reduced(function, losses if weight is None else losses * weight, reduction)


def cross_entropy(
    input: Variable,
    label: Variable,
    weight: None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
    name: str | None = None,
) -> Variable:
    """Of logits or, without `use_softmax`, of chances. Their last axis holds the classes."""
    only(
        "cross_entropy",
        weight=(weight, None),
        ignore_index=(ignore_index, -100),
        axis=(axis_of("cross_entropy", tensor("cross_entropy", input), axis) - input.ndim, -1),
        label_smoothing=(label_smoothing, 0.0),
    )
    if not use_softmax:
        input = log(clip(input, min=_SMALLEST_CHANCE))
        label = label if soft_label else equal(_column(label, input), arange(input.shape[-1]))
        return _reduced("cross_entropy", -sum(label * input, -1, keepdim=True), reduction)
    if soft_label:
        _check_alike("cross_entropy", input, label)
        return _reduced(
            "cross_entropy", -sum(label * log_softmax(input), -1, keepdim=True), reduction
        )
    classes, is_bare = _column(label, input), label.ndim < input.ndim
    if input.shape[-1] == 2:
        note_label(None, label)
    losses = trace(
        "softmax_cross_entropy", [input, classes], classes.shape, aligned("softmax_cross_entropy")
    )
    return _reduced("cross_entropy", squeeze(losses, -1) if is_bare else losses, reduction)


def _column(label: Variable, input: Variable) -> Variable:
    classes = unsqueeze(label, -1) if tensor("cross_entropy", label).ndim < input.ndim else label
    if classes.ndim != input.ndim or classes.shape[-1] != 1:
        raise UsageError(
            f"`cross_entropy` needs one class for each row of {input!r}, not {label!r}"
        )
    return classes


def softmax_with_cross_entropy(
    logits: Variable, label: Variable, soft_label: bool = False
) -> Variable:
    return cross_entropy(logits, label, reduction="none", soft_label=soft_label)


def square_error_cost(input: Variable, label: Variable) -> Variable:
    return square(input - label)


def mse_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    return _reduced("mse_loss", square_error_cost(input, label), reduction)


def l1_loss(
    input: Variable, label: Variable, reduction: str = "mean", name: str | None = None
) -> Variable:
    return _reduced("l1_loss", abs(input - label), reduction)


def smooth_l1_loss(
    input: Variable,
    label: Variable,
    reduction: str = "mean",
    delta: float = 1.0,
    name: str | None = None,
) -> Variable:
    """Huber's loss."""
    error = abs(input - label)
    near = clip(error, max=delta)
    return _reduced("smooth_l1_loss", near * (error - near / 2), reduction)


def margin_ranking_loss(
    input: Variable,
    other: Variable,
    label: Variable,
    margin: float = 0.0,
    reduction: str = "mean",
    name: str | None = None,
) -> Variable:
    return _reduced("margin_ranking_loss", relu(label * (other - input) + margin), reduction)


def _paired(op: str, prediction: Variable, label: Variable) -> Variable:
    return trace(op, [prediction, label], prediction.shape, aligned(op), elementwise=True)


def _reduced(function: str, losses: Variable, reduction: str) -> Variable:
    one_of(function, "reduction", reduction, "mean", "sum", "none")
    return losses if reduction == "none" else mean(losses) if reduction == "mean" else sum(losses)


def _check_alike(function: str, input: Variable, label: Variable) -> None:
    pairs = zip(tensor(function, input).shape, tensor(function, label).shape, strict=False)
    if input.ndim != label.ndim or any(a != b and -1 not in (a, b) for a, b in pairs):
        raise UsageError(f"`{function}` needs a label of the shape of {input!r}, not {label!r}")


def _check_binary(function: str, input: Variable, label: Variable, chance: Variable | None) -> None:
    _check_alike(function, input, label)
    # A label that was never whole may be a soft one.
    if label._op == "cast" and label._inputs[0].dtype != "float32":
        note_label(chance, label)
