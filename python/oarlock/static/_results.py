"""What one call computes, its values for the last batch, and the metrics that it adds to."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock._trace.job import Job
from oarlock._trace.metrics import Metric
from oarlock._trace.scope import Scope
from oarlock._trace.sizes import Len
from oarlock._trace.variable import Parameter, Variable

# A batch's rows, and the flat values of each of `Results.computed`.
Fetched = tuple[int, Sequence[NDArray[Any]]]


class Results:
    def __init__(
        self, job: Job, scope: Scope, fetch: Sequence[Variable], metrics: Sequence[Metric]
    ) -> None:
        self._job, self._scope, self._metrics = job, scope, metrics
        wanted = [x for x in fetch if x._op != "metric" and not isinstance(x, Parameter)]
        wanted += [x._selection for x in wanted if x._selection is not None]
        wanted += [x for metric in metrics for x in (metric.prediction, metric.label)]
        self.computed = list(dict.fromkeys(wanted))
        self._places = {each: at for at, each in enumerate(self.computed)}
        self._last: tuple[Sequence[Sequence[Len]], Fetched] = (), (0, ())

    def take(self, shapes: Sequence[Sequence[Len]], batches: Sequence[Fetched]) -> None:
        self._last = shapes, batches[-1]
        for metric in self._metrics:
            self._scope._uncounted -= {total.name for total in metric.totals}
            scores, labels = (
                [values[self._places[x]] for _, values in batches]
                for x in (metric.prediction, metric.label)
            )
            pair = (np.concatenate(each).astype(float) for each in (scores, labels))
            totals = map(self._scope._total, metric.totals)
            metric.count(*pair, list(accumulate(map(len, scores))), *totals)

    def value(self, variable: Variable) -> NDArray[Any]:
        if variable._op == "metric":
            totals = map(self._scope._total, variable._detail.metric.totals)
            return np.array(variable._detail.read(*totals), variable.dtype)
        if isinstance(variable, Parameter):
            return self._job.read(variable)
        (shapes, (rows, values)), at = self._last, self._places[variable]
        shape = [size if isinstance(size, int) else size.of(rows) for size in shapes[at]]
        # With no rows, nothing was computed.
        array = values[at].reshape(shape) if rows else np.full(shape, np.nan)
        if variable._selection is not None:
            array = array[self.value(variable._selection).ravel()]
        return array.astype(variable.dtype, copy=False)
