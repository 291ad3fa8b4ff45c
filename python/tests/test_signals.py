"""Ctrl-C and SIGTERM, inside an interpreter and in the command that the package installs."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from conftest import DEADLINE, wait_until

import oarlock

ENDLESS = "--set=train.epochs=1000000"
PACKAGE = [sys.executable, "-m", "oarlock"]


@pytest.fixture(autouse=True)
def default_handlers():
    """A shell's background jobs start with SIGINT ignored, and Ray leaves a handler for SIGTERM."""
    on_interrupt = signal.signal(signal.SIGINT, signal.default_int_handler)
    on_terminate = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    yield
    signal.signal(signal.SIGINT, on_interrupt)
    signal.signal(signal.SIGTERM, on_terminate)


@contextlib.contextmanager
def ctrl_c_once(condition):
    """Expects the block to be interrupted, and Ctrl-C to be as usual afterwards."""

    def send():
        wait_until(condition, "the moment for Ctrl-C")
        os.kill(os.getpid(), signal.SIGINT)

    thread = threading.Thread(target=send)
    with pytest.raises(KeyboardInterrupt):
        thread.start()
        yield
    thread.join()
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def is_in_long_call():
    """Oarlock holds SIGTERM once a call has lasted a while."""
    return signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL


@pytest.fixture
def start(tmp_path):
    """Starts Python in the background."""
    with contextlib.ExitStack() as stack:

        def start(*args):
            process = subprocess.Popen([sys.executable, *map(str, args)], cwd=tmp_path)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


def catches_sigterm(pid):
    mask = Path(f"/proc/{pid}/status").read_text().split("SigCgt:")[1].split()[0]
    return int(mask, 16) >> (signal.SIGTERM - 1) & 1


def checkpoints(tmp_path):
    return sorted(tmp_path.glob("run/checkpoints/*"))


def test_ctrl_c_checkpoints_and_the_job_resumes(job, cli_digest, tmp_path):
    with ctrl_c_once((tmp_path / "run" / "metrics.jsonl").exists):
        oarlock.train(job, train={"epochs": 1_000_000})
    (checkpoint,) = checkpoints(tmp_path)
    # An epoch has at least 15 steps.
    epochs = int(checkpoint.name.rsplit("-", 1)[1]) // 15 + 2
    summary = oarlock.train(job, train={"epochs": epochs})
    assert (summary["restarts"], summary["examples"]) == (1, 4000 * epochs)
    model = oarlock.load(tmp_path / "run" / "model")
    assert model.digest == cli_digest(job, f"train.epochs={epochs}")


def test_a_handler_that_does_not_raise_lets_the_work_go_on(job):
    calls = []

    def handler(*_):
        calls.append(1)
        if len(calls) == 3:
            raise TimeoutError
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    earlier = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    with pytest.raises(TimeoutError):
        oarlock.train(job, train={"epochs": 1_000_000})
    signal.signal(signal.SIGVTALRM, earlier)


def test_ctrl_c_stops_prediction(job, tmp_path):
    oarlock.train(job, model={"hidden": [1024, 1024]}, data={"train": tmp_path / "test.csv"})
    model = oarlock.load(tmp_path / "run" / "model")
    (tmp_path / "many.csv").write_text("user,ad,price\n" + "u1,2,3\n" * 5_000_000)
    with ctrl_c_once(is_in_long_call):
        model.predict(tmp_path / "many.csv")


@pytest.mark.parametrize("role", ["TRAINER", "PSERVER", "HETER_TRAINER", "auto", "peers"])
def test_ctrl_c_stops_a_wait_for_the_others(job, role, monkeypatch):
    port = oarlock._native.Port()
    variables = {
        "TRAINING_ROLE": role if role.isupper() else "TRAINER",
        "PADDLE_PSERVERS_IP_PORT_LIST": f"127.0.0.1:{port.number}",
        "PADDLE_TRAINERS_NUM": "1",
        "PADDLE_TRAINER_ID": "0",
        "POD_IP": "127.0.0.1",
        "PADDLE_PORT": str(port.number),
    }
    if role == "HETER_TRAINER":
        own = oarlock._native.Port()
        variables |= {"PADDLE_PORT": str(own.number), "HETER_DEVICE_TYPE": "cpu"}
        variables["PADDLE_HETER_ENDPOINTS"] = f"127.0.0.1:{own.number}"
    if role == "peers":
        variables = {"PADDLE_MASTER": f"127.0.0.1:{port.number}", "PADDLE_NNODES": "2"}
        variables |= {"PADDLE_SERVER_NUM": "1", "PADDLE_TRAINER_NUM": "0"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with ctrl_c_once(is_in_long_call):
        oarlock.train(job, strategy={"mode": "auto" if role == "auto" else "sync"})


@pytest.mark.parametrize("program", [["main.py"], ["job.toml", ENDLESS]])
def test_launch_restarts_and_sigterm_checkpoints(job, start, program, tmp_path):
    (tmp_path / "main.py").write_text(
        "import sys, oarlock\nprint(sys.executable)\n"
        "oarlock.train('job.toml', train={'epochs': 1000000})"
    )
    launcher = start("-m", "oarlock", "launch", "--server-num=1", "--trainer-num=1", *program)
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, "training to begin")

    def server():
        return json.loads((tmp_path / "log" / "pids.json").read_text())["servers"][0]

    first = server()
    wait_until(lambda: catches_sigterm(first), "the server to be well under way")
    os.kill(first, signal.SIGTERM)
    wait_until(lambda: server() != first, "the server's restart")
    (earlier,) = checkpoints(tmp_path)
    record = tmp_path / "run" / "run.json"
    wait_until(lambda: json.loads(record.read_text())["generation"] > 1, "the job to go on")
    launcher.terminate()
    assert launcher.wait(DEADLINE) == 143
    assert earlier in checkpoints(tmp_path)
    log = (tmp_path / "log" / "serverlog.0").read_text()
    assert "Traceback" not in log and (sys.executable in log) == (program == ["main.py"])


def test_the_command_checkpoints_at_ctrl_c(job, start, tmp_path):
    process = start("-m", "oarlock", "train", job, ENDLESS)
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, "training to begin")
    process.send_signal(signal.SIGINT)
    assert process.wait(DEADLINE) == 130
    assert checkpoints(tmp_path)


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["--help"], 0),
        (["explain", "job.toml"], 0),
        (["train", "--nonsense"], 2),
        (["train", "absent.toml"], 2),
        (["launch", "--server-num=1", "--trainer-num=1", "job.toml", "--nonsense"], 2),
        (["predict", "damaged", "test.csv"], 1),
    ],
)
def test_the_command_answers_as_the_binary_does(job, command, run, args, code):
    (job.parent / "damaged").mkdir()
    (job.parent / "damaged" / "manifest.json").write_text("{")
    binary, package = (run(*own, *args, code=code) for own in ([command], PACKAGE))
    assert (package.stdout, package.stderr) == (binary.stdout, binary.stderr)
