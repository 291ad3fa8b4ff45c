"""How soon a click in a Kafka topic changes the served score."""

import json
import os
import shutil
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from pathlib import Path
from statistics import quantiles
from typing import Any

from .harness import PEER, Bench, reap, table
from .serving import SERVED_AT, serving

USERS, ITEMS, RATE = 9_000_000, 1_000_000, 50_000
PASSES, PASS_S, PROBE_S, GIVE_UP_S = int(os.environ.get("OARLOCK_PASSES", 1000)), 0.5, 0.1, 120
WARM_UP_PASSES = 10
JOB = """
[data]
train = "ids.txt"
format = "multislot"
slots = [{ name = "click", kind = "label" }, { name = "C", kind = "sparse", count = 3 }]
[model]
kind = "dnn"
embedding_dim = 8
hidden = [64, 32]
# An absent key then scores as no key does, until a click has trained it.
[table]
initial_range = 1e-20
[train]
batch_size = 512
[strategy]
mode = "async"
"""


def first_model(bench: Bench) -> tuple[Path, Path]:
    """The job, and a model that has a row for every user and item."""
    folder = bench.work / "stream"
    job, model = folder / "job.toml", folder / "first" / "model"
    if not model.exists():
        folder.mkdir(exist_ok=True)
        job.write_text(JOB)
        with open(folder / "ids.txt", "w") as file:
            for key in range(0, USERS + ITEMS, 3):
                file.write(f"1 {int(key % 5 == 0)} 1 {key} 1 {key + 1} 1 {key + 2}\n")
        reap([bench.start(job, [f"output={model.parent}"], {})], bench.work / "log")
    return job, model


def stream(bench: Bench) -> None:
    """From a click to the served score, at 10 million rows and 50,000 messages a second."""
    (job, model), output = first_model(bench), bench.work / "output"
    shutil.rmtree(output, ignore_errors=True)
    command = [bench.package_python, str(PEER / "mock_topic.py"), *map(str, (RATE, USERS, ITEMS))]
    broker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    processes: list[subprocess.Popen] = [broker]
    try:
        assert broker.stdout
        topic = f"data.train=kafka://{broker.stdout.readline().strip()}/clicks"
        online = [f"online.pass_seconds={PASS_S}", "online.pass_rows=500000", "online.keep_bases=2"]
        processes.append(bench.start(job, [topic, f"train.init_from={model}", *online], {}))
        with serving(bench, output / "published"):
            watch(
                output,
                processes[1],
                lambda key: print(f"1 1 1 {key} 0 0", file=broker.stdin, flush=True),
            )
    finally:
        for process in processes:
            process.kill()
            process.wait()


def watch(output: Path, job: subprocess.Popen, click: Callable[[int], None]) -> None:
    """Click on a new key ten times a second, and ask for its score until that has changed."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(keys: list[int]) -> dict[str, Any] | None:
        rows = [{"C1": key, "C2": [], "C3": []} for key in [[], *keys]]
        try:
            body = json.dumps({"rows": rows}).encode()
            return dict(json.load(opener.open(f"http://{SERVED_AT}/predict", body, timeout=60)))
        except urllib.error.HTTPError:
            return None

    waiting: dict[int, float] = {}
    delays: list[float] = []
    levels: list[tuple[int, float, float]] = []
    key, passes, changed_at = 1 << 40, 0, time.monotonic()
    click(key)
    while passes < PASSES:
        if job.poll() is not None or time.monotonic() - changed_at > GIVE_UP_S:
            sys.exit(f"the job failed or stalled:\n{(output.parent / 'log').read_text()[-2000:]}")
        time.sleep(PROBE_S)
        if (answer := ask(list(waiting))) is None:
            continue
        plain, *scores = answer["scores"]
        for seen in [it for it, score in zip(waiting, scores, strict=True) if score != plain]:
            delays.append(time.monotonic() - waiting.pop(seen))
        if (number := int(answer["model_version"].split("-")[0])) > passes:
            passes, changed_at = number, time.monotonic()
            levels.append((passes, resident_mib(job.pid), disk_mib(output)))
        # The first passes wait for the model to be loaded and saved.
        if passes > WARM_UP_PASSES:
            key += 1
            waiting[key] = time.monotonic()
            click(key)
    # One that is still waiting has taken at least this long.
    delays += [time.monotonic() - since for since in waiting.values()]
    p = quantiles(delays, n=100)
    row = f"{len(delays):,} | {p[49]:.2f} | {p[98]:.2f} | {max(delays):.2f}"
    table("Clicks | p50 s | p99 s | Longest s", [row])
    fifths = [[it for it in levels if 5 * (it[0] - 1) // PASSES == fifth] for fifth in range(5)]
    rows = [
        f"To {its[-1][0]:,} | {max(it[1] for it in its):,.0f} | {max(it[2] for it in its):,.0f}"
        for its in fifths
    ]
    table("Passes | The job's most memory, MiB | Most disk, MiB", rows)


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def disk_mib(folder: Path) -> float:
    # Files may go while it counts, which it reports as an error.
    counted = subprocess.run(["du", "-sm", folder], capture_output=True, check=False)
    return float(counted.stdout.split()[0])
