"""Saved models."""

import json
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock import _native, _tables
from oarlock._paths import absolute
from oarlock._trace.places import place_of
from oarlock.errors import UsageError

_TITLE = "the table"


def load(model: str | os.PathLike[str], device: str = "cpu") -> "Model":
    """Opens and verifies a job's `model` folder, a published version, or the newest in
    `published`. It computes on `device`: "cpu", "gpu" or "gpu:N"."""
    return Model(model, device)


class Model:
    """A saved model, which predicts in this process. Any number of threads may share one."""

    def __init__(self, folder: str | os.PathLike[str], device: str = "cpu") -> None:
        self._device = place_of("load", device)._device
        self._model, self._folder = _native.Model(folder, self._device), absolute(folder)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._folder, self.digest, self._device)

    def __repr__(self) -> str:
        return f"Model({self._folder!r})"

    @property
    def digest(self) -> str:
        """A hash of all the weights, as `oarlock inspect` prints it."""
        return self._model.digest

    @property
    def columns(self) -> list[str]:
        """The columns or slots that prediction reads."""
        return self._model.columns

    def predict(self, data: Any, *, columns: Sequence[str] | None = None) -> NDArray[np.float32]:
        """Gives a value for each row, or a row of values if the model has several.

        `data` is a file, folder or glob, or a list of them; a pandas or Arrow table; a dict of
        columns; a structured array; or a 2-D array of `columns`, by default the model's own.
        """
        if files := _tables.files(data, columns):
            values = self._model.predict(files)
        else:
            names = self.columns if columns is None else columns
            table = self._read_columns(_tables.named(data, names))
            if self._model.reads_tables:
                with _tables.Spool() as spool:
                    values = self._model.predict([spool.write(table, _TITLE)])
            else:
                values = self._model.predict_table(_tables.laid_out(table))
        return values if self._model.width == 1 else values.reshape(-1, self._model.width)

    def evaluate(
        self,
        data: Any,
        *,
        columns: Sequence[str] | None = None,
        by: str | None = None,
        importance: bool = False,
        top: int | None = None,
    ) -> dict[str, Any]:
        """Scores the model against the labels in `data`, as `oarlock eval` does.

        `by` is a column whose values are also scored one by one. `importance` adds how much worse
        the score is with each feature shuffled. `top` is the k of a retrieval model's scores.
        """
        top = None if top is None else _checked_top(top)
        with _tables.Spool() as spool:
            files = self._as_files(spool, data, columns)
            report: dict[str, Any] = json.loads(self._model.evaluate(files, by, importance, top))
        return report

    def recommend(
        self,
        data: Any,
        top: int = 10,
        *,
        exclude: str | None = None,
        columns: Sequence[str] | None = None,
    ) -> list[list[str]]:
        """Gives each row's `top` items, best first, without those in the column `exclude`."""
        top = _checked_top(top)
        with _tables.Spool() as spool:
            return self._model.recommend(self._as_files(spool, data, columns), top, exclude)

    def item_vectors(self) -> tuple[list[str], NDArray[np.float32]]:
        """Gives a retrieval model's items, and a row for each that `predict`'s rows lie near."""
        items, values = self._model.item_vectors()
        return items, values.reshape(-1, self._model.width)

    def _as_files(
        self, spool: _tables.Spool, data: Any, columns: Sequence[str] | None
    ) -> list[str]:
        files = _tables.files(data, columns)
        if not files and not self._model.reads_tables:
            raise UsageError(
                "only models of csv or Parquet data are scored on tables; give this one files "
                "in its own format, or score the result of `predict`"
            )
        return files or [spool.write(_tables.named(data, columns), _TITLE)]

    def _read_columns(self, table: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Leaves out the others. If one is missing, all stay, for the error to choose from."""
        wanted = {name.lower() for name in self.columns}
        read = [(name, values) for name, values in table if name.lower() in wanted]
        return read if wanted and wanted == {name.lower() for name, _ in read} else table


def _reopen(folder: str, digest: str, device: str = "cpu") -> Model:
    model = Model(folder, device)
    if model.digest != digest:
        raise UsageError(f"{folder} now holds another model than the one that was pickled")
    return model


def _checked_top(top: int) -> int:
    if not isinstance(top, int | np.integer) or isinstance(top, bool) or not 0 < top < 2**31:
        raise UsageError(f"`top` is {top!r}; give a whole number above 0")
    return int(top)
