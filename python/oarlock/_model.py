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
        if files := _files(data, columns):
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

    def evaluate(self, data: Any, *, columns: Sequence[str] | None = None) -> dict[str, Any]:
        """Scores the model against the labels in `data`, as `oarlock eval` does."""
        files = _files(data, columns)
        if not files and not self._model.reads_tables:
            raise UsageError(
                "only models of csv or Parquet data are scored on tables; give this one files "
                "in its own format, or score the result of `predict`"
            )
        with _tables.Spool() as spool:
            files = files or [spool.write(_tables.named(data, columns), _TITLE)]
            report: dict[str, Any] = json.loads(self._model.evaluate(files))
        return report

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


def _files(data: Any, columns: Sequence[str] | None) -> list[str]:
    """Empty for a table."""
    if columns is not None and not (isinstance(data, np.ndarray) and not data.dtype.names):
        raise UsageError("`columns` names those of a 2-D array, and this data has its own names")
    if _tables.is_table(data):
        return []
    files = data if isinstance(data, list | tuple) else [data]
    if not files or not all(isinstance(file, str | os.PathLike) for file in files):
        raise UsageError(
            f"cannot read {data!r:.60}; give a path or a list of paths, a pandas or Arrow table, "
            "a numpy array, or a dict with a list or array for each column"
        )
    return [os.fsdecode(file) for file in files]
