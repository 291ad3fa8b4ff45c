"""Jobs from a file or a dict."""

import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from oarlock import _native, _tables
from oarlock._init import column_choices
from oarlock.errors import UsageError

JobSource = str | os.PathLike[str] | Mapping[str, Any]

_DATA_KEYS = ("data.train", "data.validation", "data.test")
_MAX_DEPTH = 8


def train(job: JobSource, /, *, fresh: bool = False, **overrides: Any) -> dict[str, Any] | None:
    """Runs a job as `oarlock train` does, and returns its summary.

    `job` is a job file's path, or a dict with the same keys. Among `overrides`, a dict is merged
    into its section, as in `train={"epochs": 3}`, and a dotted key replaces its value, as in
    `**{"train.epochs": 3}`. `None` removes a key. `data.train`, `data.validation` and `data.test`
    may be tables, whose columns get the roles that `init` gives them unless the job has `dense` or
    `sparse`. `fresh` sets an earlier run in `output` aside instead of resuming it.

    The process plays the role that its `PADDLE_*` variables give it. In a cluster, all but the
    first trainer return `None`.
    """
    return Job.of(job, fresh).overridden(overrides).train()


def resize(
    log_dir: str | os.PathLike[str] = "log",
    *,
    servers: int | None = None,
    trainers: int | None = None,
) -> None:
    """Changes the size of the job that `oarlock launch` is running, as `oarlock resize` does.

    It returns once that is done. `None` leaves a role as it is. A size that the job cannot have
    raises `UsageError`, and changes nothing.
    """
    check_size(servers, trainers)
    _native.resize(log_dir, servers, trainers)


def check_size(servers: int | None, trainers: int | None) -> None:
    for name, count in [("servers", servers), ("trainers", trainers)]:
        if count is not None and (type(count) is not int or not 0 < count < 2**31):
            raise UsageError(f"`{name}` is {count!r}; give a whole number above 0")
    if servers is None and trainers is None:
        raise UsageError("give `servers`, `trainers` or both")


@dataclasses.dataclass(frozen=True)
class Job:
    """A job that can be pickled, and means the same in any working directory."""

    file: str | None
    folder: str
    fresh: bool
    overrides: tuple[tuple[str, Any], ...] = ()

    @staticmethod
    def of(job: JobSource, fresh: bool = False) -> "Job":
        if not isinstance(fresh, bool):
            raise UsageError(f"`fresh` is {fresh!r}; it must be True or False")
        if isinstance(job, Mapping):
            return Job(None, os.getcwd(), fresh).overridden(job)
        if not isinstance(job, str | os.PathLike):
            raise UsageError(f"the job is a {type(job).__name__}; give a job file's path or a dict")
        return Job(os.path.abspath(job), os.getcwd(), fresh)

    def overridden(self, overrides: Mapping[str, Any]) -> "Job":
        return dataclasses.replace(self, overrides=(*self.overrides, *overrides.items()))

    def settings(self) -> dict[str, Any]:
        """Checks the job without reading its data, and gives every setting that applies."""
        settings: dict[str, Any] = json.loads(self._load(lambda key, table: key).settings())
        return settings

    def train(self, stand_alone: bool = False) -> dict[str, Any] | None:
        with self._opened() as job:
            summary: dict[str, Any] | None = json.loads(job.train(stand_alone))
        return summary

    @contextlib.contextmanager
    def _opened(self) -> Iterator[_native.Job]:
        """The job, with its tables in files that last as long as this does."""
        files: dict[str, str] = {}
        with _tables.Spool() as spool:

            def write(key: str, table: Any) -> str:
                files[key] = spool.write(_tables.named(table), key)
                return files[key]

            job = self._load(write)
            if file := files.get("data.train"):
                choices = column_choices(file, json.loads(job.settings()), self.fresh)
                job = self.overridden(choices)._load(lambda key, _: files[key])
            yield job

    def _load(self, path_of: Callable[[str, Any], str]) -> _native.Job:
        tables = set()

        def plain(key: str, value: Any, depth: int = 0) -> Any:
            if key in _DATA_KEYS and _tables.is_table(value):
                tables.add(key)
                return path_of(key, value)
            if depth > _MAX_DEPTH:
                raise UsageError(f"the job's arguments: `{key}` is nested deeper than any key")
            # Such as an array, a numpy scalar, or a data frame's `columns`.
            if hasattr(value, "tolist"):
                value = value.tolist()
            if isinstance(value, Mapping):
                return {str(k): plain(f"{key}.{k}", v, depth + 1) for k, v in value.items()}
            if isinstance(value, list | tuple):
                return [plain(key, item, depth + 1) for item in value]
            return _scalar(key, value)

        settings = [(str(key), plain(str(key), value)) for key, value in self.overrides]
        if self.file is None and "data.train" in tables:
            settings.insert(0, ("data.format", "parquet"))
        return _native.Job(self.file, self.folder, json.dumps(settings), self.fresh)


def _scalar(key: str, value: object) -> object:
    match value:
        case os.PathLike():
            return os.fsdecode(value)
        # TOML's integers end there, so job files quote larger ids.
        case int() if not -(2**63) <= value < 2**63:
            return str(value)
        case float() if math.isfinite(value):
            return value
        case None | int() | str():
            return value
    raise UsageError(
        f"the job's arguments: `{key}` is {value!r:.60}; give a finite number, a string, a path, "
        "a bool, or a list or dict of them"
    )
