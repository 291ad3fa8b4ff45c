"""Paddle's two datasets. Both stream MultiSlot files."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from oarlock import _native
from oarlock._trace.feeding import Slot
from oarlock._trace.options import Path
from oarlock._trace.process import process
from oarlock._trace.program import Program, default_main_program
from oarlock._trace.refuse import missing, one_of, only, whole
from oarlock._trace.variable import Variable
from oarlock.errors import UsageError

_DEFAULTS: dict[str, Any] = {
    "batch_size": 1,
    "thread_num": 1,
    "use_var": [],
    "pipe_command": "cat",
    "fs_name": "",
    "fs_ugi": "",
    "parse_ins_id": False,
    "parse_content": False,
    "input_type": 0,
    "download_cmd": "cat",
    # These size Paddle's buffers, and change no result.
    "queue_num": -1,
    "fleet_send_batch_size": None,
    "fleet_send_sleep_seconds": None,
}


class DatasetBase:
    """The base of both."""

    def __init__(self) -> None:
        self._settings = dict(_DEFAULTS)
        # This worker's list, and the whole job's, which lanes divide for training.
        self._own_files: list[str] = []
        self._all_files: list[str] = []
        self._shuffles = False
        self._opened: dict[Any, _native.Dataset] = {}
        self.update_settings()

    def init(self, **settings: Any) -> None:
        """Takes `use_var`, the inputs in the order of a line, `batch_size`, `thread_num`,
        `pipe_command`, `fs_name`, `fs_ugi`, `parse_ins_id` and `parse_content`."""
        self.update_settings(**_DEFAULTS | settings)

    def update_settings(self, **settings: Any) -> None:
        if unknown := settings.keys() - _DEFAULTS:
            known = ", ".join(_DEFAULTS)
            raise UsageError(
                f"a dataset has no setting `{min(unknown)}` in Oarlock; it has {known}"
            )
        new = self._settings | settings
        only(
            "dataset", input_type=(new["input_type"], 0), download_cmd=(new["download_cmd"], "cat")
        )
        if not all(isinstance(each, Variable) and each._op == "data" for each in new["use_var"]):
            raise UsageError("`use_var` lists the variables that `static.data` returned")
        self._batch_size = whole("batch_size", new["batch_size"])
        self._thread_num = whole("thread_num", new["thread_num"])
        self._use_var: list[Variable] = list(new["use_var"])
        self._settings = new

    _init_distributed_settings = update_settings

    def set_hdfs_config(self, fs_name: str, fs_ugi: str) -> None:
        self.update_settings(fs_name=fs_name, fs_ugi=fs_ugi)

    def _set_use_ps_gpu(self, use_ps_gpu: Any) -> None:
        """The executor's place says where batches are computed."""

    def set_filelist(self, filelist: Iterable[Path]) -> None:
        """To train, every worker names all the files, or its `fleet.util.get_file_shard` of them.

        Inference reads just these files, whole.
        """
        if isinstance(filelist, str | os.PathLike):
            raise UsageError(f"`set_filelist` takes a list, such as [{filelist!r}]")
        files = filelist if isinstance(filelist, list) else list(filelist)
        self._all_files, self._own_files = process.unsharded(files), list(map(str, files))
        self._opened.clear()

    def _open(
        self, program: Program, slots: list[Slot], files: list[str], with_ids: bool = False
    ) -> _native.Dataset:
        settings = self._settings
        leading = [name for name in ("parse_ins_id", "parse_content") if settings[name]]
        slots = [*((name, "ignore", 0) for name in leading), *slots]
        # `cat` would only copy every file to the cache.
        pipe = settings["pipe_command"] if settings["pipe_command"] != "cat" else None
        hadoop = ["hadoop", "fs"]
        for setting, value in [
            ("fs.default.name", settings["fs_name"]),
            ("hadoop.job.ugi", settings["fs_ugi"]),
        ]:
            hadoop += ["-D", f"{setting}={value}"] if value else []
        how = (program._seed(), pipe, shlex.join(hadoop), isinstance(self, InMemoryDataset))
        if (key := (*slots, *how, with_ids, *files)) not in self._opened:
            self._opened[key] = _native.Dataset(slots, files, *how, leading if with_ids else [])
        program._line_order = self._use_var
        return self._opened[key]

    def __getattr__(self, name: str) -> Callable[[Any], None]:
        """`set_batch_size` and the like."""
        setting = name.lstrip("_").removeprefix("set_")
        setting = "thread_num" if setting == "thread" else setting
        if name.lstrip("_").startswith("set_") and setting in _DEFAULTS:
            return lambda value: self.update_settings(**{setting: value})
        hint = "a `QueueDataset` keeps its order; use an `InMemoryDataset`"
        missing(type(self).__name__, {"local_shuffle": hint, "global_shuffle": hint})(name)


class QueueDataset(DatasetBase):
    """Reads its files in order."""


class InMemoryDataset(DatasetBase):
    """Can be shuffled. Its rows stay in their files, so it needs no more memory than a queue."""

    def __init__(self) -> None:
        super().__init__()
        self._is_loaded = False

    def load_into_memory(self, is_shuffle: bool = False) -> None:
        self._opened.clear()
        self._is_loaded, self._shuffles = True, is_shuffle

    def preload_into_memory(self, thread_num: int | None = None) -> None:
        self.load_into_memory()

    def wait_preload_done(self) -> None:
        self._check_loaded()

    def local_shuffle(self) -> None:
        """From now on each epoch has a new order, across all workers."""
        self._check_loaded()
        self._shuffles = True

    def global_shuffle(self, fleet: Any = None, thread_num: int = 12) -> None:
        self.local_shuffle()

    def release_memory(self) -> None:
        self._opened.clear()
        self._is_loaded = self._shuffles = False

    def get_memory_data_size(self, fleet: Any = None) -> int:
        """Counts this worker's share of the rows or, given `fleet`, all of them."""
        if not self._is_loaded:
            return 0
        self._check_loaded()
        first, *others = (each.name for each in self._use_var)
        # A format must read one slot.
        kind = "sparse" if self._use_var[0].dtype != "float32" else "dense"
        width = math.prod(self._use_var[0].shape[1:])
        slots = [(first, kind, abs(width)), *((name, "ignore", 0) for name in others)]
        role = process.fleet if fleet is None else None
        part = (role.index, role.worker_num) if role else (0, 1)
        data = self._open(default_main_program(), slots, self._all_files)
        return sum(batch.rows for batch in data.batches(4096, *part))

    get_shuffle_data_size = get_memory_data_size

    def _open(
        self, program: Program, slots: list[Slot], files: list[str], with_ids: bool = False
    ) -> _native.Dataset:
        self._check_loaded()
        return super()._open(program, slots, files, with_ids)

    def _check_loaded(self) -> None:
        if not (self._is_loaded and self._use_var):
            raise UsageError("call the dataset's `init(use_var=...)` and `load_into_memory` first")


class DatasetFactory:
    def create_dataset(self, datafeed_class: str = "QueueDataset") -> DatasetBase:
        one_of(
            "create_dataset", "datafeed_class", datafeed_class, "QueueDataset", "InMemoryDataset"
        )
        return QueueDataset() if datafeed_class == "QueueDataset" else InMemoryDataset()
