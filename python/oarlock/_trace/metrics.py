"""Metrics that keep totals from batch to batch. They are counted from fetched values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.layout import is_reshaping
from oarlock._trace.program import (
    default_main_program,
    default_startup_program,
    generate,
    is_paddle,
)
from oarlock._trace.refuse import only, whole
from oarlock._trace.slicing import END, cut
from oarlock._trace.variable import Variable, tensor
from oarlock.errors import UsageError

Array = NDArray[Any]


@dataclass(eq=False)
class Metric:
    prediction: Variable
    label: Variable
    totals: list[Variable]
    # Takes the predictions and labels of some batches, where each batch ends, and then the totals,
    # which it changes.
    count: Callable[..., None]


@dataclass
class Reading:
    """The detail of a `metric` op: its value as a function of the totals."""

    metric: Metric
    read: Callable[..., Any]

    def recast(self, dtype: str) -> Variable:
        return _reading(self.metric, self.read, dtype)


def auc(
    input: Variable,
    label: Variable,
    curve: str = "ROC",
    num_thresholds: int = 4095,
    topk: int = 1,
    slide_steps: int = 1,
    ins_tag_weight: None = None,
) -> tuple[Variable, Variable, list[Variable]]:
    """The AUC of `input`'s last column over all batches and over the last `slide_steps`, and
    the histograms of the latter's positives and negatives and of the former's."""
    only("auc", curve=(curve, "ROC"), topk=(topk, 1), ins_tag_weight=(ins_tag_weight, None))
    buckets = whole("num_thresholds", num_thresholds, 1, 2**24) + 1
    steps = whole("slide_steps", slide_steps, 0, 2**16)
    # Paddle's layout: one histogram a step, their sum, and the number of steps so far.
    recent = [(steps + 1) * buckets + 1]

    def count(scores: Array, labels: Array, ends: list[int], *totals: Array) -> None:
        if not ((scores >= 0) & (scores <= 1)).all():
            raise UsageError(f"`auc` needs probabilities, but {input!r} is not within 0 and 1")
        places = (scores * num_thresholds).astype(np.int64)
        batches = list(pairwise([0, *ends]))
        for at, chosen in enumerate([labels > 0, labels == 0]):
            histogram = np.bincount(places[chosen], minlength=buckets)
            totals[2 + at][0] += histogram
            window = totals[at][:-1].reshape(steps + 1, buckets)
            if not steps:
                window[-1] += histogram
                continue
            totals[at][-1] += len(batches[:-steps])
            for start, end in batches[-steps:]:
                if len(batches) > 1:
                    histogram = np.bincount(places[start:end][chosen[start:end]], minlength=buckets)
                oldest = totals[at][-1] % steps
                window[-1] += histogram - window[oldest]
                window[oldest] = histogram
                totals[at][-1] += 1

    shapes = [recent, recent, [1, buckets], [1, buckets]]
    metric = _add("auc", _last_column(tensor("auc", input)), label, shapes, "int64", count)
    under = partial(area, undefined=0.0) if is_paddle() else area
    whole_run = _reading(metric, lambda _, __, up, down: under(up, down))
    last_steps = _reading(metric, lambda *all: under(*(it[-buckets - 1 : -1] for it in all[:2])))
    return whole_run, last_steps, metric.totals


def ctr_metric_bundle(
    input: Variable, label: Variable, ins_tag_weight: None = None
) -> tuple[Variable, ...]:
    """The sums of squared error, absolute error, `input`, its sigmoid, labels and examples."""
    only("ctr_metric_bundle", ins_tag_weight=(ins_tag_weight, None))

    def count(scores: Array, labels: Array, _: list[int], *totals: Array) -> None:
        errors, squashed = scores - labels, 1 / (1 + np.exp(-scores))
        terms = [errors**2, np.abs(errors), scores, squashed, labels, np.ones_like(labels)]
        for total, term in zip(totals, terms, strict=True):
            total += term.sum()

    # Paddle's shapes. Its float32 would stop counting at 2^24.
    shapes = [[1], [1], [1], [1, 1], [1], [1, 1]]
    # Paddle's scripts take each `total[0]` for a number, which NumPy 2.4 refuses of an array.
    if is_paddle() and np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        shapes = [[1]] * len(shapes)
    return tuple(_add("ctr_metric_bundle", input, label, shapes, "float64", count).totals)


def area(positives: Array, negatives: Array, undefined: float = 0.5) -> float:
    """The AUC from histograms by rising score, which is `undefined` if a class is empty."""
    up, down = positives.ravel().astype(np.float64), negatives.ravel().astype(np.float64)
    pairs = up.sum() * down.sum()
    return float((up * (np.cumsum(down) - down / 2)).sum() / pairs) if pairs else undefined


def note_label(prediction: Variable | None, label: Variable) -> None:
    """Records that `label`, if it is an input, holds 0s and 1s, and what predicts it."""
    while label._op == "cast" or is_reshaping(label):
        label = label._inputs[0]
    if label._op == "data" and set(label.shape[1:]) <= {1}:
        program = default_main_program()
        program._labels.setdefault(label.name, label)
        if prediction is not None:
            program._scored.setdefault(prediction, label)


def _last_column(scores: Variable) -> Variable:
    if scores._op == "concat" and scores.ndim == 2:
        scores = scores._inputs[-1]
    return cut(scores, 1, -1, END) if scores.ndim == 2 and scores.shape[1] > 1 else scores


def _add(
    function: str,
    prediction: Variable,
    label: Variable,
    shapes: Sequence[Sequence[int]],
    dtype: str,
    count: Callable[..., None],
) -> Metric:
    for each in (prediction, label):
        if not tensor(function, each).ndim or set(each.shape[1:]) - {1}:
            raise UsageError(f"`{function}` needs one number for each example, not {each!r}")
    metric = Metric(prediction, label, [], count)
    for at, shape in enumerate(shapes):
        total = Variable("metric", (), shape, name=generate("_generated_var"), dtype=dtype)
        total.persistable, total._detail = True, Reading(metric, lambda *all, at=at: all[at])
        default_main_program().vars[total.name] = default_startup_program().vars[total.name] = total
        metric.totals.append(total)
    default_main_program()._metrics.append(metric)
    if function == "auc":
        note_label(prediction, label)
    return metric


def _reading(metric: Metric, read: Callable[..., Any], dtype: str = "float64") -> Variable:
    name = f"{generate('metric')}.tmp_0"
    result = Variable("metric", (), (), name=name, dtype=dtype, detail=Reading(metric, read))
    default_main_program().vars[name] = result
    return result
