"""Makes the data, runs jobs and prints tables."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PEER = ROOT / "scripts" / "peer"
# What PaddleRec's models import.
FOR_PADDLEREC = ["pandas", "pyyaml", "scipy", "six", "tqdm", "xxhash"]
PACKAGES = ["paddlepaddle==2.6.2", "protobuf==4.25.8", "numpy<2", "setuptools", *FOR_PADDLEREC]
# Each release of FBGEMM is built for one of PyTorch.
LIBRARIES = [
    *FOR_PADDLEREC,
    "confluent-kafka",
    "lightgbm",
    "pyarrow",
    "scikit-learn",
    "torch==2.10.*",
    "fbgemm-gpu-cpu==1.5.*",
    "vowpalwabbit>=9.10,<10",
]
MODELS, MODES = ("light", "dnn"), ("async", "sync", "geo")
SLOTS, DEADLINE_S = 26, 1800
# No Unix socket stands for this address, so links go as they would between hosts.
OVER_GRPC = "cluster.bind=0.0.0.0"

Figures = dict[str, float]


@dataclass
class Bench:
    work: Path
    rounds: int
    rows: int
    binary: Path | None
    interpreter: str | None

    @property
    def oarlock(self) -> str:
        return str(self.binary or self.work / "bin" / "oarlock")

    @property
    def python(self) -> str:
        return str(self.work / "venv" / "bin" / "python")

    @property
    def package_python(self) -> str:
        return self.interpreter or str(self.work / "package" / "bin" / "python")

    def install_package(self) -> None:
        if not self.interpreter:
            subprocess.run([sys.executable, "-m", "venv", self.work / "package"], check=True)
            install = [self.package_python, "-m", "pip", "install", "-q", f"{ROOT}[torch]"]
            subprocess.run([*install, *LIBRARIES], check=True)

    def install(self) -> None:
        install: list[Any] = ["cargo", "install", "--quiet", "--locked", "--force", "--path", ROOT]
        subprocess.run([*install, "--root", self.work], check=True)
        build = "cargo bench --quiet --no-run -p oarlock-compute --bench=executor".split()
        subprocess.run(build, cwd=ROOT, check=True)

    def install_peer(self) -> None:
        if not (self.work / "venv" / "complete").exists():
            subprocess.run([sys.executable, "-m", "venv", self.work / "venv"], check=True)
            subprocess.run([self.python, "-m", "pip", "install", "-q", *PACKAGES], check=True)
            (self.work / "venv" / "complete").touch()

    def clicks(self, rows: int, python: str = "") -> Path:
        folder = self.work / f"clicks-{rows}"
        if not (folder / "meta.json").exists():
            make = [python or self.python, str(PEER / "make_clicks.py"), "--rows", str(rows)]
            subprocess.run([*make, "--out", str(folder)], check=True, stdout=sys.stderr)
        return with_jobs(folder)

    def histories(self, rows: int) -> Path:
        """The clicks, each with a history of 1 to 50 earlier rows' C3, and a purchase label."""
        folder, chance = self.work / f"histories-{rows}", random.Random(1)
        if not (folder / "complete").exists():
            folder.mkdir(exist_ok=True)
            items: deque[str] = deque(["1"], maxlen=50)
            for source in sorted(self.clicks(rows).glob("*.txt")):
                with open(source) as lines, open(folder / source.name, "w") as file:
                    for line in lines:
                        words, history = line.split(), list(items)[-chance.randint(1, 50) :]
                        buy = int(words[1] == "1" and chance.random() < float(words[3]))
                        print(line.rstrip(), len(history), " ".join(history), 1, buy, file=file)
                        items.append(words[21])
            (folder / "complete").touch()
        return shutil.copytree(ROOT / "examples" / "models", folder, dirs_exist_ok=True)

    def distinct_keys(self, keys: int) -> Path:
        """Data in which no key occurs twice."""
        folder = self.work / f"keys-{keys}"
        if not (folder / "test.txt").exists():
            folder.mkdir(exist_ok=True)
            with open(folder / "part-0.txt", "w") as file:
                for row in range(-(-keys // SLOTS)):
                    ids = "".join(f" 1 {row * SLOTS + slot}" for slot in range(SLOTS))
                    file.write(f"1 {row % 2} 13{' 0' * 13}{ids}\n")
            (folder / "test.txt").touch()
        return with_jobs(folder)

    def start(self, job: Path, settings: list[str], env: dict[str, str]) -> subprocess.Popen:
        flags = [f"--set={setting}" for setting in [f"output={self.work / 'output'}", *settings]]
        with open(self.work / "log", "ab") as log:
            command = [self.oarlock, "train", str(job), *flags]
            return subprocess.Popen(command, env=os.environ | env, stdout=log, stderr=log)

    def train(self, job: Path, *settings: str, servers: int = 1, trainers: int = 1) -> Figures:
        """Run a job as separate processes, or with no servers as one."""
        shutil.rmtree(self.work / "output", ignore_errors=True)
        (self.work / "log").unlink(missing_ok=True)
        sent = loopback_bytes()
        roles = cluster(servers, trainers) if servers else [{}]
        usages = reap([self.start(job, list(settings), role) for role in roles], self.work / "log")
        summary = json.loads((self.work / "output" / "summary.json").read_text())
        millions = summary["examples"] / 1e6
        cpu = [(usage.ru_utime + usage.ru_stime) / millions for usage in usages]
        peaks = [usage.ru_maxrss / 1024 for usage in usages]
        newest = max(path.name for path in (self.work / "output" / "checkpoints").iterdir())
        return {
            "rate": summary["examples_per_second"],
            "seconds": summary["train_seconds"],
            "auc": summary["test"]["auc"] if summary["test"] else 0.0,
            "cpu": sum(cpu),
            "server_cpu": sum(cpu[:servers]),
            "trainer_cpu": sum(cpu[servers:]),
            "server_mib": max(peaks[:servers], default=0.0),
            "trainer_mib": max(peaks[servers:]),
            "bytes": (loopback_bytes() - sent) / summary["examples"],
            "checkpoints": int(newest.split("-")[1]),
        }

    def paddle(self, data: Path, model: str) -> Figures:
        flags = ["--data", str(data), "--model", model, "--mode", "async", "--dataset", "queue"]
        found = json.loads(output_of([self.python, str(PEER / "paddle_ps.py"), *flags]))
        return {
            "rate": found["examples_per_s_with_load"],
            "auc": found["auc"],
            "cpu": found["cpu_s_per_million"],
            "server_mib": found["peak_rss_mb"]["server0"],
            "trainer_mib": found["peak_rss_mb"]["trainer0"],
        }

    def medians(self, runs: dict[str, Callable[[], Figures]]) -> dict[str, Figures]:
        """Take the runs in turn, round after round, so that all meet the same noise."""
        found: dict[str, list[Figures]] = {name: [] for name in runs}
        for number in range(1, self.rounds + 1):
            for name, run in runs.items():
                found[name].append(run())
                print(f"round {number}, {name}: {found[name][-1]['rate']:,.0f}/s", file=sys.stderr)
        return {
            name: {key: median(run[key] for run in rounds) for key in rounds[0]}
            for name, rounds in found.items()
        }

    def job(self, job: Path, *settings: str, **shape: int) -> Callable[[], Figures]:
        return lambda: self.train(job, *settings, **shape)


def with_jobs(folder: Path) -> Path:
    for model in MODELS:
        shutil.copyfile(PEER / f"{model}.toml", folder / f"{model}.toml")
    return folder


def cluster(servers: int, trainers: int) -> list[dict[str, str]]:
    shared = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{6000 + i}" for i in range(servers)),
        "PADDLE_TRAINERS_NUM": str(trainers),
        "POD_IP": "127.0.0.1",
    }
    roles = [{"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": str(6000 + i)} for i in range(servers)]
    for i in range(trainers):
        port = str(7000 + i)
        roles.append({"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": str(i), "PADDLE_PORT": port})
    return [shared | role for role in roles]


def reap(processes: list[subprocess.Popen], log: Path) -> list[Any]:
    """Each process's resource usage, once all have ended well."""
    usages, deadline = {}, time.monotonic() + DEADLINE_S
    try:
        while running := [process for process in processes if process.returncode is None]:
            time.sleep(0.05)
            for process in running:
                pid, status, usages[process.pid] = os.wait4(process.pid, os.WNOHANG)
                process.returncode = os.waitstatus_to_exitcode(status) if pid else None
                if process.returncode or time.monotonic() > deadline:
                    sys.exit(
                        f"a job failed or ran too long; its log ends:\n{log.read_text()[-2000:]}"
                    )
    finally:
        for process in processes:
            process.kill()
    return [usages[process.pid] for process in processes]


def output_of(command: list[str]) -> str:
    done = subprocess.run(command, cwd=ROOT, check=True, stdout=subprocess.PIPE, timeout=DEADLINE_S)
    return done.stdout.decode()


def loopback_bytes() -> int:
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split(":")[1].split()[0]) for line in lines if "lo:" in line)


def table(header: str, rows: list[str]) -> None:
    lines = [header, " | ".join("---" for _ in header.split("|")), *rows]
    print("".join(f"| {line} |\n" for line in lines), flush=True)
