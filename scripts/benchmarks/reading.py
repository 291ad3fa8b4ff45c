"""What the form of the data costs a job."""

import gzip
import itertools
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from .harness import PEER, Bench, Figures, output_of, table

PART_ROWS = 20_000
TABLE_JOB = """
model = { kind = "dnn", hidden = [64, 32] }
train = { batch_size = 512, threads = 1 }
strategy.mode = "async"

[data]
label = "click"
dense = ["I0", "I1", "I2", "I3", "I4", "I5", "I6", "I7", "I8", "I9", "I10", "I11", "I12"]
"""


def formats(bench: Bench) -> None:
    """The same table trained on from csv and from Parquet."""
    folder = bench.work / f"tables-{bench.rows}"
    if not (folder / "job.toml").exists():
        folder.mkdir(exist_ok=True)
        clicks = bench.clicks(bench.rows)
        output_of([bench.package_python, str(PEER / "make_tables.py"), str(clicks), str(folder)])
        (folder / "job.toml").write_text(TABLE_JOB)
    run = partial(bench.job, folder / "job.toml", servers=0)
    found = bench.medians(
        {
            kind: run(f"data.format={kind}", f"data.train={folder}/clicks.{kind}")
            for kind in ("csv", "parquet")
        }
    )
    rows = [f"{kind} | {it['cpu']:.2f} | {it['trainer_mib']:.0f}" for kind, it in found.items()]
    table("Format | CPU µs an example | MiB", rows)


def archives(bench: Bench) -> None:
    """20 and 200 gzip files, with a cache of 1 MiB."""
    clicks, folder = bench.clicks(bench.rows), bench.work / "archives"
    folder.mkdir(exist_ok=True)
    with open(min(clicks.glob("part-*")), "rb") as lines:
        # All are alike, so that the table does not grow either.
        packed = gzip.compress(b"".join(itertools.islice(lines, PART_ROWS)))
    for part in range(200):
        (folder / f"{part % 10}-{part}.gz").write_bytes(packed)

    def run(pattern: Path) -> Figures:
        settings = [f"data.train={pattern}", "data.test=[]", "data.cache_limit=1MiB"]
        found = bench.train(clicks / "light.toml", *settings)
        return found | {"first": first_step(bench, clicks / "light.toml", settings)}

    patterns = {"20": folder / "0-*", "200": folder}
    found = bench.medians({count: partial(run, pattern) for count, pattern in patterns.items()})
    rows = [
        f"{count} | {it['first']:.2f} | {it['trainer_mib']:.0f} | {it['rate']:,.0f}"
        for count, it in found.items()
    ]
    table("Files | Seconds to the first step | Trainer MiB | Examples/s", rows)


def first_step(bench: Bench, job: Path, settings: list[str]) -> float:
    """Until a checkpoint after one step."""
    output = bench.work / "output"
    shutil.rmtree(output)
    start, process = time.monotonic(), bench.start(job, [*settings, "checkpoint.every_steps=1"], {})
    try:
        while not any((output / "checkpoints").glob("*")):
            if process.poll() is not None or time.monotonic() > start + 600:
                raise subprocess.CalledProcessError(process.returncode or 1, process.args)
            time.sleep(0.005)
        return time.monotonic() - start
    finally:
        process.kill()
        process.wait()
