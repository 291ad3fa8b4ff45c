"""What a pass over a dataset prints, counts and dumps."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from typing import IO, Any

from oarlock._native import Batch, Var
from oarlock._trace.job import Job
from oarlock._trace.layout import flatten
from oarlock._trace.lower import Lowering
from oarlock._trace.program import Program, aside
from oarlock._trace.refuse import whole
from oarlock._trace.scope import Scope
from oarlock._trace.variable import Parameter, Variable
from oarlock.errors import UsageError
from oarlock.static._results import Fetched, Results


class Pass:
    def __init__(
        self,
        job: Job,
        scope: Scope,
        program: Program,
        fetch: Sequence[Variable],
        titles: Sequence[str] | None,
        period: int,
    ) -> None:
        titles = titles or [each.name for each in fetch]
        if len(titles) != len(fetch):
            raise UsageError("`fetch_info` needs one title for each of `fetch_list`")
        self._job, self._scope, self._metrics = job, scope, program._metrics
        self._shown = list(zip(titles, map(_of_step, fetch), strict=True))
        self._period, self._batches = whole("print_period", period), 0
        settings = program._fleet_opt
        self._folder = os.fspath(settings.get("dump_fields_path") or "")
        self._fields, self._weights = (
            _to_dump(program, (self._folder and settings.get(key)) or ())
            for key in ("dump_fields", "dump_param")
        )
        self.dumps = bool(self._fields or self._weights)
        self._file: IO[str] | None = None
        self._shapes: list[list[Any]] = []
        dumped = [*self._fields.values(), *self._weights.values()]
        wanted = [*(x for _, x in self._shown), *(x for x in dumped if x.name not in job.model.ids)]
        self._results = Results(job, scope, wanted, self._metrics)
        self.is_wanted = bool(self._results.computed or self.dumps)

    def __enter__(self) -> Pass:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def lower(self, lowering: Lowering) -> list[Var]:
        """What `take` must be given of each batch."""
        values = [lowering.value(each) for each in self._results.computed]
        self._shapes = [lowering.net.shape(value) for value in values]
        self._scope._uncounted -= self._totals()
        return values

    def give_up(self) -> None:
        """With heter workers, the values are not in this process."""
        if self.dumps:
            raise UsageError("a job with heter workers dumps fields only in `infer_from_dataset`")
        if self._shown:
            warnings.warn("with heter workers, training prints no `fetch_list`", stacklevel=3)
        self._scope._uncounted |= self._totals()

    def take(self, batches: Sequence[tuple[int, Batch | None, Any]]) -> None:
        waiting: list[Fetched] = []
        for at, (rows, batch, values) in enumerate(batches, 1):
            waiting.append((rows, values))
            self._batches += 1
            is_shown = self._shown and self._batches % self._period == 0
            if is_shown or self.dumps or at == len(batches):
                self._results.take(self._shapes, waiting)
                waiting = []
            if is_shown:
                shown = (f"{title}: {self._results.value(x)}" for title, x in self._shown)
                print(f"batch {self._batches}, {', '.join(shown)}", flush=True)
            if batch is not None:
                self._dump(batch)

    def _dump(self, batch: Batch) -> None:
        """Paddle's lines: an example's id and then `name:count:values` of each field."""
        if self._file is None:
            if "://" in self._folder or self._folder.startswith(("hdfs:", "afs:")):
                raise UsageError(f"`dump_fields_path` is {self._folder}; give a local folder")
            os.makedirs(self._folder, exist_ok=True)
            name = f"part-{self._job.native.index:03}-00000"
            self._file = open(os.path.join(self._folder, name), "w")  # noqa: SIM115
        lines = [[row_id] for row_id in batch.row_ids() or [""] * batch.rows] * bool(self._fields)
        for name, field in self._fields.items():
            rows: Any = batch.bags(name)
            if rows is None:
                values = self._results.value(field)
                if values.shape[:1] != (batch.rows,):
                    raise UsageError(f"{field!r} cannot be dumped: it has no row for each example")
                rows = values.reshape(batch.rows, -1)
            for line, row in zip(lines, rows, strict=True):
                line.append(":".join(map(str, [name, len(row), *row])))
        for name, weights in self._weights.items():
            head = f"({self._batches - 1},{name})"
            lines.append([":".join(map(str, [head, *self._results.value(weights)]))])
        self._file.writelines("\t".join(line) + "\n" for line in lines)

    def _totals(self) -> set[str]:
        return {total.name for metric in self._metrics for total in metric.totals}


def _to_dump(program: Program, names: Sequence[str]) -> dict[str, Variable]:
    if unknown := [name for name in names if not program.has_var(name)]:
        warnings.warn(f"the program has no {', '.join(unknown)} to dump", stacklevel=2)
    return {name: _of_step(program.var(name)) for name in names if name not in unknown}


def _of_step(x: Variable) -> Variable:
    """A parameter is fetched with its batch, as the job takes no other call during a pass."""
    with aside():
        return flatten(x) if isinstance(x, Parameter) else x
