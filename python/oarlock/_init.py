"""What `oarlock init` makes of files and tables."""

import json
import os
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from oarlock import _native, _tables
from oarlock.errors import UsageError


def init(
    data: Any,
    label: str,
    *,
    task: str | None = None,
    positive: Sequence[object] = (),
    time: str | None = None,
    encoding: str | None = None,
) -> dict[str, Any]:
    """Gives the job that `oarlock init` would write, as a dict for `oarlock.train`.

    `data` is a table, a path or a list of paths. `task="retrieval"` makes `label` a column of items
    to find. The other arguments are the flags of the same names.
    """
    if task not in (None, "retrieval"):
        raise UsageError(f'`task` is {task!r}; give "retrieval", or None to go by the label')
    values = [str(it) for it in ([positive] if isinstance(positive, str | int) else positive)]
    with _tables.Spool() as spool:
        given = _tables.files(data, None)
        files = given or [spool.write(_tables.named(data), "the table")]
        text = _native.suggested_job(files, str(label), values, time, encoding, task is not None)
    job: dict[str, Any] = json.loads(text)
    if not given:
        job["data"]["train"] = data
    return job


def column_choices(file: str, settings: dict[str, Any], fresh: bool) -> dict[str, Any]:
    """Overrides that give `init`'s role to each column that the job's `settings` do not name."""
    data, earlier = settings["data"], os.path.join(settings["output"], "job.toml")
    if "dense" in data or "sparse" in data or "label" not in data:
        return {}
    # A run goes on with the roles that it began with.
    if not fresh and os.path.exists(earlier):
        suggested = json.loads(_native.Job(earlier, os.getcwd(), "[]", False).settings())["data"]
    else:
        suggested = _suggested(file, data)
    own = [value for key, value in data.items() if key not in ("train", "test", "format")]
    named = {name.lower() for name in _names([own, list(settings["model"].values())])}
    choices: dict[str, Any] = {}
    for key in ("dense", "times", "ignore"):
        if names := [name for name in suggested.get(key, ()) if name.lower() not in named]:
            choices[f"data.{key}"] = [*data.get(key, ()), *names]
    if "data.dense" in choices and "buckets" in suggested and "buckets" not in data:
        choices["data.buckets"] = suggested["buckets"]
    for key in ("vectors", "separators"):
        found = {
            name: it for name, it in suggested.get(key, {}).items() if name.lower() not in named
        }
        if found:
            choices[f"data.{key}"] = {**data.get(key, {}), **found}
    return choices


def _suggested(file: str, data: dict[str, Any]) -> Any:
    label = data["label"] if isinstance(data["label"], str) else data["label"][0]
    positive = [str(value) for value in data.get("positive", ())]
    is_retrieval = data.get("task") == "retrieval"
    try:
        job = _native.suggested_job([file], label, positive, None, None, is_retrieval)
    except UsageError as error:
        problem = f"every column is a category, unless `dense` or `sparse` is given: {error}"
        warnings.warn(problem, stacklevel=2)
        return {}
    return json.loads(job)["data"]


def _names(value: object) -> Iterator[str]:
    """Every string in a setting, be it a key or a value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _names(item)
