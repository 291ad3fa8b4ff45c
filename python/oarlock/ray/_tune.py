"""A job as a trainable of Ray Tune."""

import math
import os
import secrets
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

from ray import tune

from oarlock._job import Job, check_size
from oarlock._paths import is_s3
from oarlock.errors import UsageError
from oarlock.ray._cluster import Cluster

_EPOCH_FILE = "epoch"


def trainable_of(job: Job, servers: int, trainers: int) -> type[tune.Trainable]:
    if (servers, trainers) != (0, 0):
        check_size(servers, trainers)
    made = type("oarlock", (_Epochs,), {"job": job, "size": (servers, trainers)})
    # `with_parameters` keeps its values under the class's name.
    made.__qualname__ = f"oarlock_{secrets.token_hex(8)}"
    return made


class _Epochs(tune.Trainable):
    """Works in a folder of its own, of which each of Tune's checkpoints is a copy."""

    job: ClassVar[Job]
    #: Servers and trainers, or zeros for one process.
    size: ClassVar[tuple[int, int]]

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> Any:
        # The first bundle is this actor's, which only waits for the others.
        members = [{"CPU": 1.0} for _ in range(sum(cls.size))]
        return tune.PlacementGroupFactory([{}, *members]) if members else None

    def setup(self, config: dict[str, Any], **parameters: Any) -> None:
        self._parameters = parameters
        # Tune chooses among the epochs' models, so none is fitted again.
        self._job = self.job.overridden({"train.refit": None}).overridden(parameters)
        self._job = self._job.overridden(config)
        try:
            self._settings = self._job.settings()
        except UsageError:
            # A trial needs no `output`, and any other mistake shows again.
            self._settings = self._job.overridden({"output": tempfile.gettempdir()}).settings()
        if self._settings["train"].get("refit"):
            raise UsageError("a trial goes on from epoch to epoch; remove `train.refit`")
        if "online" in self._settings:
            raise UsageError("an online job has no epochs for Tune to count; remove `online`")
        if is_s3(self._settings["output"]):
            raise UsageError("a trial's `output` must be a folder; give S3 as Tune's storage_path")
        os.makedirs(self._settings["output"], exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix="trial-", dir=self._settings["output"])
        self._output, self._epoch = Path(self._folder.name, "run"), 0
        self._cluster = Cluster(*self.size) if any(self.size) else None

    def step(self) -> dict[str, Any]:
        train, epoch = self._settings["train"], self._epoch + 1
        cpus = self.trial_resources.head_cpus if self.trial_resources and not self._cluster else 0
        threads = train.get("threads") or math.ceil(cpus) or None
        overrides = {"output": self._output, "train.epochs": epoch, "train.threads": threads}
        job = self._job.overridden(overrides)
        summary = self._cluster._train(job) if self._cluster else job.train(stand_alone=True) or {}
        self._epoch = epoch

        patience = train.get("early_stopping") or math.inf
        is_done = epoch >= min(train["epochs"], summary.get("saved_epoch", epoch) + patience)
        scores = summary.get("validation") or summary["test"] or {}
        own = {"epoch": epoch, "threads": threads, "done": is_done, "should_checkpoint": True}
        return {**scores, **summary, **own}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        if any(os.path.exists(Path(checkpoint_dir, name)) for name in (_EPOCH_FILE, "model")):
            raise UsageError(f"{checkpoint_dir} already holds a checkpoint; give a new folder")
        if self._epoch:
            _copy(self._output, Path(checkpoint_dir))
        Path(checkpoint_dir, _EPOCH_FILE).write_text(str(self._epoch))

    def load_checkpoint(self, checkpoint: Any) -> None:
        try:
            self._epoch = int(Path(checkpoint, _EPOCH_FILE).read_text())
        except (OSError, TypeError, ValueError) as error:
            raise UsageError(f"{checkpoint} is no checkpoint of this trainable: {error}") from None
        shutil.rmtree(self._output, ignore_errors=True)
        _copy(Path(checkpoint), self._output)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        _Epochs.setup(self, new_config, **self._parameters)
        return True

    def cleanup(self) -> None:
        if self._cluster:
            self._cluster.stop()
        self._folder.cleanup()


def _copy(source: Path, target: Path) -> None:
    ignore = shutil.ignore_patterns(".*", _EPOCH_FILE)
    shutil.copytree(source, target, ignore=ignore, copy_function=_link, dirs_exist_ok=True)


def _link(source: str, target: str) -> None:
    """The parts hold the weights, and are never written to again."""
    if source.endswith(".bin"):
        try:
            return os.link(source, target)
        except OSError:
            pass
    shutil.copy(source, target)
