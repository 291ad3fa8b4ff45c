"""Tables in memory: telling them from paths, and handing them to the readers as files."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oarlock import _native
from oarlock._columns import Column, columns_of
from oarlock.errors import Error, UsageError


def is_table(value: object) -> bool:
    if isinstance(value, Mapping):
        # A table of settings, such as that of `data.validation`, holds no array.
        return any(isinstance(v, list | tuple | range) or np.ndim(v) for v in value.values())
    kinds = ("columns", "__arrow_c_stream__")
    return isinstance(value, np.ndarray) or any(hasattr(value, name) for name in kinds)


def files(data: Any, columns: Sequence[str] | None) -> list[str]:
    """Empty for a table."""
    if columns is not None and not (isinstance(data, np.ndarray) and not data.dtype.names):
        raise UsageError("`columns` names those of a 2-D array, and this data has its own names")
    if is_table(data):
        return []
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(isinstance(file, str | os.PathLike) for file in paths):
        raise UsageError(
            f"cannot read {data!r:.60}; give a path or a list of paths, a pandas or Arrow table, "
            "a numpy array, or a dict with a list or array for each column"
        )
    return [os.fsdecode(file) for file in paths]


def named(table: Any, names: Sequence[str] | None = None) -> list[tuple[str, Any]]:
    """Each column with its name. `names` are those of a 2-D array's."""
    pandas = sys.modules.get("pandas")
    if isinstance(table, Mapping) or (pandas and isinstance(table, pandas.DataFrame)):
        return [(str(name), values) for name, values in table.items()]
    if isinstance(table, np.ndarray):
        if table.dtype.names:
            return [(name, table[name]) for name in table.dtype.names]
        if names is None:
            raise UsageError(
                "a plain array has no column names; give a structured array or a dict of columns"
            )
        if table.ndim != 2 or table.shape[1] != len(names):
            raise UsageError(
                f"the array has the shape {table.shape}, and should have one column for each of "
                f"{list(names)}; name its own with `columns`, or give a dict of columns"
            )
        return [(str(name), np.asanyarray(table)[:, at]) for at, name in enumerate(names)]
    try:
        import pyarrow

        table = pyarrow.table(table)
    except (ImportError, TypeError, ValueError) as error:
        raise UsageError(
            f"cannot read a {type(table).__name__} as a table ({error}); give a pandas or Arrow "
            "table, a structured array or a dict of columns"
        ) from None
    return list(zip(table.column_names, table.columns, strict=True))


def laid_out(columns: list[tuple[str, Any]]) -> list[Column]:
    return [column for name, values in columns for column in columns_of(name, values)]


class Spool(contextlib.ExitStack):
    """Temporary Parquet files. Errors that pass through name the tables instead of the files."""

    def write(self, columns: list[tuple[str, Any]], title: str) -> str:
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="oarlock-"))
        path = os.path.join(folder, "table.parquet")
        _native.write_parquet(laid_out(columns), path)
        self.enter_context(_retitled(path, title))
        return path


@contextlib.contextmanager
def _retitled(path: str, title: str) -> Iterator[None]:
    try:
        yield
    except Error as error:
        error.args = (str(error).replace(path, title),)
        raise
