"""What the disk tier costs."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .harness import PEER, Bench, Figures, output_of, table, with_jobs

SETTINGS = ["strategy.mode=sync", "checkpoint.every_steps=800"]


def zipf(bench: Bench, rows: int) -> Path:
    folder = bench.work / f"zipf-{rows}"
    if not (folder / "test.txt").exists():
        folder.mkdir(exist_ok=True)
        output_of([bench.python, str(PEER / "make_zipf.py"), str(folder / "part-0.txt"), str(rows)])
        (folder / "test.txt").touch()
    return with_jobs(folder)


def disk(bench: Bench) -> None:
    """A table of Zipf keys that grows to twice memory_limit, and to over ten times."""
    job, models = zipf(bench, 3_200_000) / "light.toml", set()

    def run(*limit: str) -> Figures:
        figures = bench.train(job, *SETTINGS, *limit)
        found = json.loads(output_of([bench.oarlock, "inspect", f"{bench.work}/output/model"]))
        models.add(f"{found['tables'][0]['rows']:,} | {found['digest'][:8]}")
        return figures

    found = bench.medians({"none": run, "512MiB": lambda: run("table.memory_limit=512MiB")})
    found["104MiB, one run"] = run("table.memory_limit=104MiB")
    report(found)
    table("Rows | Digest", sorted(models))


def uncached(bench: Bench) -> None:
    """dnn on one thread, with the tier's files kept out of the page cache."""
    job, tier = zipf(bench, 1_000_000) / "dnn.toml", bench.work / "tier"
    settings = [*SETTINGS, "train.threads=1"]
    limited = bench.job(job, *settings, "table.memory_limit=200MiB", f"table.disk={tier}")
    with dropping_from_cache(tier):
        report(bench.medians({"none": bench.job(job, *settings), "200MiB": limited}))


@contextmanager
def dropping_from_cache(folder: Path) -> Iterator[None]:
    done = threading.Event()

    def drop() -> None:
        while not done.wait(0.5):
            # A file goes once it has been merged.
            with suppress(FileNotFoundError):
                for path in folder.glob("*/rows-*"):
                    with open(path, "rb") as file:
                        os.fdatasync(file)
                        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    threading.Thread(target=drop).start()
    try:
        yield
    finally:
        done.set()


def report(found: dict[str, Figures]) -> None:
    rows = [
        f"{limit} | {it['server_mib']:,.0f} | {it['rate']:,.0f} | "
        f"{it['rate'] / found['none']['rate']:.2f}"
        for limit, it in found.items()
    ]
    table("Limit | Server's peak, MiB | Examples/s | Of unlimited", rows)
