"""Whole Ray sessions: one after another, on Spark, and those of the manual."""

import os
import sys
import tempfile
from pathlib import Path

import pytest
import ray
from conftest import ROOT, wait_until
from pages import pages, run_page

import oarlock
from oarlock.ray import Cluster, Resources


def processes():
    """All that live in the namespace."""
    found = set()
    for status in Path("/proc").glob("[0-9]*/status"):
        try:
            found |= set() if "State:\tZ" in status.read_text() else {status.parent.name}
        except OSError:
            pass
    return found


@pytest.fixture
def short_folder():
    """The paths of Ray's sockets must be short."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        yield folder


def test_start_stop_and_start_again_leaves_no_process(job, short_folder):
    before = processes()
    for epochs in (1, 2):
        ray.init("local", num_cpus=2, include_dashboard=False, _temp_dir=short_folder)
        with Cluster() as cluster:
            assert cluster.train(job, train={"epochs": epochs})["examples"] == 4000 * epochs
        ray.shutdown()
        wait_until(lambda: processes() <= before, "Ray's processes to end")


def test_a_job_runs_on_spark(job, cli_digest, tmp_path, short_folder, monkeypatch):
    from pyspark.sql import SparkSession
    from ray.util.spark import setup_ray_cluster, shutdown_ray_cluster

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    builder = SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false")
    with builder.getOrCreate():
        setup_ray_cluster(
            max_worker_nodes=2,
            head_node_options={"include_dashboard": False},
            ray_temp_root_dir=short_folder,
        )
        try:
            ray.init()
            half = Resources(cpus=0.5)
            with Cluster(2, 2, server_resources=half, trainer_resources=half) as cluster:
                cluster.train(job)
        finally:
            shutdown_ray_cluster()
    assert oarlock.load("run/model").digest == cli_digest(job)


@pytest.mark.parametrize("page", pages(with_ray=True))
def test_the_examples_run(page, job, run, tmp_path, short_folder, monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", short_folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    run_page(page, tmp_path, run)


def test_actors_learn_cartpole(run, short_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", short_folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = run(sys.executable, ROOT / "examples/python/cartpole.py").stdout.splitlines()
    rewards = [float(line.split()[-1]) for line in lines if line.startswith("after")]
    assert rewards[0] < 40 and rewards[-1] > 100, rewards
