"""Fixtures that all the tests share. Run `scripts/develop` first."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
DEADLINE = 200

# Child processes run in other folders.
if "PYTHONPATH" in os.environ:
    folders = os.environ["PYTHONPATH"].split(os.pathsep)
    os.environ["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, folders))

# Ray and Spark start only under scripts/isolated.
IS_ISOLATED = [name for _, name in socket.if_nameindex()] == ["lo"]
collect_ignore = ["test_isolated.py" if IS_ISOLATED else "on_ray"]

JOB = """\
output = "run"

[data]
train = ["train.csv"]
test = ["test.csv"]
format = "csv"
label = "clicked"
dense = ["price"]

[model]
hidden = [16]

[train]
batch_size = 64
"""


def pytest_runtest_setup(item):
    if item.path.parent.name == "on_ray":
        if not IS_ISOLATED:
            pytest.fail("run this test under scripts/isolated")
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"


@pytest.fixture(scope="session")
def command():
    """The `oarlock` command that cargo built, or the copy that OARLOCK_BINARY names."""
    built = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug" / "oarlock"
    path = Path(os.environ.get("OARLOCK_BINARY", built))
    assert path.exists(), "run scripts/develop first"
    return path


@pytest.fixture(scope="session")
def real_paddle():
    """An interpreter that has Paddle 2.6.2."""
    assert "PADDLE_PYTHON" in os.environ, "set PADDLE_PYTHON to a python3 that has Paddle 2.6.2"
    assert IS_ISOLATED, "Paddle runs only under scripts/isolated"
    return os.path.abspath(os.environ["PADDLE_PYTHON"])


@pytest.fixture
def run(tmp_path):
    """Runs a program in `tmp_path`, checks its exit code and returns what it printed."""

    def run(*args, code=0, env=None, cwd=tmp_path):
        # The environment's `python3` comes first, as if it were activated.
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        with subprocess.Popen(
            list(map(str, args)),
            cwd=cwd,
            env={**os.environ, "PATH": path, **(env or {})},
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=DEADLINE)
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)
                raise
        assert process.returncode == code, f"{stdout}\n{stderr}"
        return subprocess.CompletedProcess(args, code, stdout, stderr)

    return run


@pytest.fixture
def launch(command, run):
    """Runs a script or a job under `oarlock launch`. The logs are in `tmp_path / "log"`."""

    def launch(*program, servers=1, trainers=1, **options):
        counts = ["--server-num", servers, "--trainer-num", trainers]
        return run(command, "launch", *counts, *program, **options)

    return launch


@pytest.fixture
def job(tmp_path):
    """A sync job file beside its train.csv and test.csv, with user, ad, price and clicked."""
    random = np.random.default_rng(1)
    user_bias, ad_bias = random.normal(0, 1.5, 100), random.normal(0, 1.5, 30)
    for name, rows in [("train.csv", 4000), ("test.csv", 500)]:
        users, ads = random.integers(100, size=rows), random.integers(30, size=rows)
        prices = random.uniform(1, 100, rows)
        logits = user_bias[users] + ad_bias[ads] - prices / 100
        clicks = random.random(rows) < 1 / (1 + np.exp(-logits))
        columns = zip(users, ads, prices, clicks, strict=True)
        lines = [f"u{user},{ad},{price:.2f},{click:d}\n" for user, ad, price, click in columns]
        (tmp_path / name).write_text("user,ad,price,clicked\n" + "".join(lines))
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


@pytest.fixture
def cli_digest(command, run, tmp_path):
    """Trains a job with the binary, under `--set` settings, and gives its model's digest."""

    def cli_digest(job, *settings):
        output = tempfile.mkdtemp(dir=tmp_path)
        run(command, "train", job, *(f"--set={s}" for s in (*settings, f"output={output}")))
        return json.loads(run(command, "inspect", f"{output}/model").stdout)["digest"]

    return cli_digest


def wait_until(condition, what):
    """Polls until `condition` gives something, and returns that."""
    deadline = time.monotonic() + DEADLINE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@pytest.fixture(scope="module")
def local_ray():
    """Ray on this machine, which claims more than the machine has."""
    import ray

    assert IS_ISOLATED, "Ray runs only under scripts/isolated"
    # Its sockets' paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        resources = {"num_cpus": 8, "num_gpus": 1, "resources": {"disk": 2}}
        ray.init("local", include_dashboard=False, _temp_dir=folder, **resources)
        yield
        ray.shutdown()
