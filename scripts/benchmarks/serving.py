"""The speed of serving."""

import contextlib
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import (
    ROOT,
    SLOTS,
    Bench,
    Figures,
    output_of,
    reap,
    table,
)

SERVED_AT, LOAD_S, SWAP_S = "127.0.0.1:8080", 10, 0.5
SHARED_SLOTS = SLOTS // 2


def publish(bench: Bench, data: Path) -> Path:
    """Train the light model on two days of four passes, and give its `published` folder."""
    days, output = bench.work / "days", bench.work / "output"
    for folder in (days, output):
        shutil.rmtree(folder, ignore_errors=True)
    lines = (line for part in sorted(data.glob("part-*.txt")) for line in open(part))
    for day, hour in itertools.product((1, 2), (0, 6, 12, 18)):
        folder = days / f"2025010{day}" / f"{hour:02}00"
        folder.mkdir(parents=True)
        (folder / "part-0").write_text("".join(itertools.islice(lines, bench.rows // 8)))
        (folder / "_SUCCESS").touch()
    online = ["start_day=20250101", "end_day=20250102", "split_interval=360", "keep_bases=3"]
    settings = [f"data.train={days}", *(f"online.{setting}" for setting in online)]
    reap([bench.start(data / "light.toml", settings, {})], bench.work / "log")
    return output / "published"


def write_requests(data: Path, rows: int, file: Path, shared: int = 0) -> None:
    """One body a line, from the test data. The first `shared` slots are in `context`."""
    ids = (line.split()[-2 * SLOTS + 1 :: 2] for line in open(data / "test.txt"))
    named = ([(f"C{at}", int(key)) for at, key in enumerate(row, 1)] for row in ids)
    batches = (list(itertools.islice(named, rows)) for _ in range(1000))
    bodies = (
        {"context": dict(batch[0][:shared]), "rows": [dict(row[shared:]) for row in batch]}
        for batch in batches
        if len(batch) == rows
    )
    file.write_text("".join(json.dumps(body) + "\n" for body in bodies))


@contextlib.contextmanager
def serving(bench: Bench, model: Path, binary: str | None = None) -> Iterator[Path]:
    """Gives the log of a server that is ready."""
    log = bench.work / "serve.log"
    with open(log, "wb") as file:
        command = [binary or bench.oarlock, "serve", str(model), f"--listen={SERVED_AT}"]
        server = subprocess.Popen(command, stderr=file, env=os.environ | {"OARLOCK_TOKEN": ""})
    try:
        deadline = time.monotonic() + 60
        while "listening" not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the server did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield log
    finally:
        server.kill()
        server.wait()


def wrk(route: str, requests: Path, connections: int) -> list[str]:
    if not shutil.which("wrk"):
        sys.exit("this suite needs wrk: apt-get install wrk")
    flags = ["-t1", f"-c{connections}", f"-d{LOAD_S}s", "-s", str(ROOT / "scripts/wrk.lua")]
    return ["wrk", *flags, f"http://{SERVED_AT}/{route}", "--", str(requests)]


def load(bench: Bench, published: Path, requests: Path, connections: int) -> Figures:
    """Run wrk while the index goes through the versions in turn, again and again."""
    index, command = published / "versions.json", wrk("predict", requests, connections)
    versions = json.loads(index.read_text())["versions"]

    def list_first(count: int) -> None:
        index.with_suffix(".next").write_text(json.dumps({"versions": versions[:count]}))
        index.with_suffix(".next").replace(index)

    with (
        serving(bench, published) as log,
        subprocess.Popen(command, stdout=subprocess.PIPE) as client,
    ):
        turns = itertools.cycle(range(1, len(versions) + 1))
        while client.poll() is None:
            list_first(next(turns))
            time.sleep(SWAP_S)
        found = json.loads(client.communicate()[0].splitlines()[-1])
    list_first(len(versions))
    return found | {"swaps": len(re.findall("^serving", log.read_text(), re.MULTILINE)) - 1}


def serve(bench: Bench) -> None:
    """wrk against the light model while its bases and deltas are being swapped."""
    data, requests, rows = bench.clicks(bench.rows), bench.work / "requests", []
    published = publish(bench, data)
    for size, connections in [(100, 1), (100, 8), (1, 1)]:
        write_requests(data, size, requests)
        runs = [load(bench, published, requests, connections) for _ in range(bench.rounds)]
        rate, p50, p99 = (median(run[key] for run in runs) for key in ("rate", "p50", "p99"))
        swaps, failed = (sum(run[key] for run in runs) for key in ("swaps", "failed"))
        figures = f"{rate:,.0f} | {p50:.2f} | {p99:.2f} | {swaps} | {failed}"
        rows.append(f"{size} | {connections} | {figures}")
    table("Rows | Connections | Requests/s | p50 ms | p99 ms | Swaps | Failed requests", rows)


def rates(bench: Bench) -> None:
    """Requests of 100 rows to a model, full and compact, beside the binary in OARLOCK_EARLIER."""
    data, model = bench.clicks(bench.rows), bench.work / "output" / "model"
    bench.train(data / "light.toml", servers=0)
    runs, sizes = {"f32": (model, bench.oarlock)}, {}
    if earlier := os.environ.get("OARLOCK_EARLIER"):
        runs = {"f32, earlier binary": (model, earlier)} | runs
    for kind in ("f16", "int8"):
        flags = [f"--compact={model.with_name(kind)}", f"--rows={kind}", f"--test={data}/test.txt"]
        report = json.loads(output_of([bench.oarlock, "export", str(model), *flags]))
        sizes[kind] = f"{report['size_ratio']:.1%} | {report['auc_change']:+.6f}"
        runs[kind] = (model.with_name(kind), bench.oarlock)

    def run(model: Path, binary: str) -> Figures:
        with serving(bench, model, binary):
            printed = output_of(wrk("predict", bench.work / "requests", 8))
        return dict(json.loads(printed.splitlines()[-1]))

    cells = {name: [name, sizes.get(name, " | ")] for name in runs}
    for shared in (0, SHARED_SLOTS):
        write_requests(data, 100, bench.work / "requests", shared)
        found = bench.medians({name: partial(run, *it) for name, it in runs.items()})
        first = next(iter(found.values()))["rate"]
        for name, it in found.items():
            cells[name].append(f"{it['rate']:,.0f} | {it['rate'] / first:.2f}")
    header = "Rows | Size | Change in AUC | Requests/s | Ratio | With context | Ratio"
    table(header, [" | ".join(row) for row in cells.values()])
