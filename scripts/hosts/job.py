"""A small sync job in a folder of its own, and the digest that every cluster must reach."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DEADLINE_S, ROWS = 300, 12_000
JOB = """\
output = "out"
model = { kind = "dnn", hidden = [8] }
train = { batch_size = 16, lanes = 4, epochs = EPOCHS }
checkpoint = { every_steps = 25, keep = 100 }
data = { train = "train.csv", test = "test.csv", format = "csv", label = "clicked" }

[cluster]
timeout_seconds = 3
"""


def release_build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release" / "oarlock"


class Job:
    model = "out/model"

    def __init__(self, oarlock: Path, epochs: int = 1) -> None:
        self.epochs = epochs
        # What to put before a command that reads the results.
        self.enter: list[str] = []
        self.folder = Path(tempfile.mkdtemp(prefix="oarlock-hosts-"))
        self.output, self.logs = self.folder / "out", self.folder / "log"
        self.logs.mkdir()
        # A copy, which a user other than ours can run.
        (self.folder / "bin").mkdir()
        shutil.copy(oarlock, self.folder / "bin" / "oarlock")
        self.env = {"PATH": f"{self.folder / 'bin'}:{os.environ['PATH']}"}
        chance = random.Random(1)
        for name, rows in [("train.csv", ROWS), ("test.csv", 500)]:
            pairs = [(chance.randrange(500), chance.randrange(50)) for _ in range(rows)]
            lines = [f"u{user},a{ad},{chance.random() < ad / 50:d}\n" for user, ad in pairs]
            (self.folder / name).write_text("user,ad,clicked\n" + "".join(lines))
        (self.folder / "job.toml").write_text(JOB.replace("EPOCHS", str(epochs)))
        self.oarlock("train", "job.toml", "--set=output=alone")
        self.digest = self.oarlock("inspect", "alone/model")["digest"]

    def oarlock(self, *args: str) -> Any:
        done = subprocess.run(
            [*self.enter, "oarlock", *args],
            cwd=self.folder,
            env=self.env,
            text=True,
            capture_output=True,
            timeout=DEADLINE_S,
        )
        self.check(done.returncode == 0, f"`oarlock {args[0]}` failed: {done.stderr}")
        return json.loads(done.stdout)

    def reset(self) -> None:
        shutil.rmtree(self.output, ignore_errors=True)
        for log in self.logs.iterdir():
            log.unlink()

    def log(self, name: str) -> str:
        path = self.logs / name
        return path.read_text() if path.exists() else ""

    def is_finished(self) -> bool:
        return (self.output / "summary.json").exists()

    def summary(self) -> Any:
        return json.loads((self.output / "summary.json").read_text())

    def steps(self) -> int:
        """As of the newest checkpoint."""
        saved = self.output.glob("checkpoints/*-step-*")
        return max((int(path.name.rpartition("-")[2]) for path in saved), default=0)

    def wait_for_progress(self, meanwhile: Callable[[], object] = lambda: None) -> None:
        """Returns in the middle of the job, so that a fault which follows is sure to matter."""
        before = self.steps()
        self.wait_until(lambda: meanwhile() or self.steps() > before, "another checkpoint")
        self.check(not self.is_finished(), "the job ended before the fault")

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + DEADLINE_S
        while not condition():
            self.check(time.monotonic() < deadline, f"gave up waiting for {what}")
            time.sleep(0.02)

    def check_result(self, story: str) -> None:
        examples = self.summary()["examples"]
        self.check(examples == ROWS * self.epochs, f"{story}: examples were lost or repeated")
        digest = self.oarlock("inspect", self.model)["digest"]
        self.check(digest == self.digest, f"{story}: the digest is {digest}, not {self.digest}")
        print(f"{story}: the digest of one process, {digest}", flush=True)

    def check(self, holds: object, problem: str) -> None:
        if not holds:
            for log in sorted(self.logs.iterdir()):
                print(f"--- {log.name}", *log.read_text().splitlines()[-8:], sep="\n")
            sys.exit(f"{problem}; the job's files and logs are in {self.folder}")
