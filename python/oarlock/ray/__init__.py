"""Servers and trainers as Ray actors, and a trainable for Ray Tune. See docs/ray.md."""

import importlib.util
from typing import TYPE_CHECKING, Any

if importlib.util.find_spec("ray") is None:
    raise ImportError("oarlock.ray needs Ray; install it with: pip install 'oarlock[ray]'")

from oarlock._job import Job, JobSource
from oarlock.ray._actor import Worker
from oarlock.ray._cluster import Cluster
from oarlock.ray._member import Member, Resources

if TYPE_CHECKING:
    from ray import tune

__all__ = ["Cluster", "Member", "Resources", "Worker", "trainable"]


def trainable(
    job: JobSource, /, *, servers: int = 0, trainers: int = 0, **overrides: Any
) -> "type[tune.Trainable]":
    """Makes a trainable that trains `job` for an epoch an iteration, up to `train.epochs`.

    Over the job come `overrides`, then what `tune.with_parameters` is given, and then the trial's
    config, each as in `oarlock.train`. With `servers` and `trainers`, a trial is a `Cluster` of so
    many, each with one CPU.
    """
    # Tune is slow to import, and every actor imports this package.
    from oarlock.ray._tune import trainable_of

    return trainable_of(Job.of(job).overridden(overrides), servers, trainers)
