"""What replicas cost, and how long a failover or a resize holds training up."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

from .harness import DEADLINE_S, SLOTS, Bench, Figures, output_of, table

KEYS, EPOCHS = 10**7, 8


def replicas(bench: Bench) -> None:
    """What a second holder for every shard costs, on 3 servers and 2 trainers."""
    rows = []
    for model, mode in [("light", "async"), ("light", "sync"), ("dnn", "sync")]:
        job = bench.clicks(bench.rows) / f"{model}.toml"
        settings = ["train.threads=1", "data.test=[]", f"strategy.mode={mode}"]
        run = partial(bench.job, job, *settings, servers=3, trainers=2)
        one, two = bench.medians({str(n): run(f"cluster.replicas={n}") for n in (1, 2)}).values()
        rows.append(
            f"{model}, {mode} | {one['cpu']:.2f} | {two['cpu']:.2f} | {two['cpu'] / one['cpu']:.2f}"
        )
    table("Job | CPU µs, 1 replica | 2 replicas | Ratio", rows)


def pauses(bench: Bench) -> None:
    """The longest pause of a sync job of 10 million rows, through a kill and through resizes."""
    logs, digests = bench.work / "logs", set[str]()

    def kill(server: int) -> None:
        os.kill(json.loads((logs / "pids.json").read_text())["servers"][server], signal.SIGKILL)

    def resize() -> None:
        for servers in (4, 3):
            output_of([bench.oarlock, "resize", f"--log-dir={logs}", f"--server-num={servers}"])

    run = partial(partial, disturbed, bench, digests)
    found = bench.medians(
        {
            "Nothing, on 3 servers with replicas": run(3, 2, lambda: None),
            "SIGKILL of server 1": run(3, 2, partial(kill, 1)),
            "SIGKILL of server 0": run(3, 2, partial(kill, 0)),
            "From 2 servers to 4 to 3": run(2, 1, resize),
            "The same, with replicas": run(2, 2, resize),
        }
    )
    if len(digests) > 1:
        sys.exit(f"the runs ended with different digests: {digests}")
    rows = [
        f"{name} | {it['pause']:.2f} | {it['rollbacks']:.0f} | {it['seconds']:.0f}"
        for name, it in found.items()
    ]
    table("Event | Longest pause, s | Rollbacks | Seconds of training", rows)


def disturbed(
    bench: Bench, digests: set[str], servers: int, copies: int, disturb: Callable[[], None]
) -> Figures:
    """Run the job, and `disturb` it once the table has all of its rows."""
    output, job = bench.work / "output", bench.distinct_keys(KEYS) / "light.toml"
    shutil.rmtree(output, ignore_errors=True)
    settings = [f"output={output}", "strategy.mode=sync", f"train.epochs={EPOCHS}"]
    command = [bench.oarlock, "launch", f"--server-num={servers}", "--trainer-num=1"]
    command += ["--max-restart=0", f"--log-dir={bench.work / 'logs'}", str(job)]
    command += [f"--set={setting}" for setting in [*settings, f"cluster.replicas={copies}"]]
    with open(bench.work / "log", "wb") as log:
        launcher = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        while launcher.poll() is None and examples(bench) * SLOTS < KEYS:
            time.sleep(0.1)
        disturb()
        if launcher.wait(DEADLINE_S):
            sys.exit(f"a job failed; its log ends:\n{(bench.work / 'log').read_text()[-2000:]}")
    finally:
        launcher.kill()
    summary = json.loads((output / "summary.json").read_text())
    digests.add(json.loads(output_of([bench.oarlock, "inspect", str(output / "model")]))["digest"])
    return {
        "rate": summary["examples_per_second"],
        "seconds": summary["train_seconds"],
        "pause": summary["longest_pause_seconds"],
        "rollbacks": summary["rollbacks"],
    }


def examples(bench: Bench) -> int:
    path = bench.work / "output" / "metrics.jsonl"
    # The last piece is empty, or a line that is being written.
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return int(json.loads(lines[-1])["examples"]) if lines else 0
