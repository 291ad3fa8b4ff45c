"""The speed and memory of training."""

import re
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import (
    MODES,
    OVER_GRPC,
    Bench,
    cluster,
    table,
)


def memory(bench: Bench) -> None:
    """An idle server, a server with 10 million rows, and the time from launch to a first step."""
    job, tiny = bench.distinct_keys(10**7) / "light.toml", bench.distinct_keys(1000) / "light.toml"
    server = bench.start(job, [], cluster(1, 1)[0])
    time.sleep(1)
    idle = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[0])
    server.kill()
    server.wait()
    full = bench.medians({"10M rows": bench.job(job, "checkpoint.every_seconds=1")})["10M rows"]

    def first_step() -> float:
        shutil.rmtree(bench.work / "output")
        shape = ["--server-num=1", "--trainer-num=1", f"--log-dir={bench.work / 'logs'}"]
        command = [bench.oarlock, "launch", *shape, str(tiny), f"--set=output={bench.work}/output"]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as launch:
            lines = launch.stderr or ()
            return [time.monotonic() - start for line in lines if line.startswith(b"progress")][0]

    rows = [
        f"Idle server, MiB | {idle / 1024:.1f}",
        f"Server's peak at 10M rows, bytes a row | {full['server_mib'] * 2**20 / 1e7:.1f}",
        f"Launch to first step, s | {median(first_step() for _ in range(3 * bench.rounds)):.3f}",
    ]
    table("Measure | Figure", rows)


def growth(bench: Bench) -> None:
    """Ten times the examples."""
    sizes = (bench.rows, 10 * bench.rows)
    found = bench.medians({f"{n:,}": bench.job(bench.clicks(n) / "light.toml") for n in sizes})
    rows = [
        f"{name} | {run['seconds']:.1f} | {run['trainer_mib']:.0f} | {run['server_mib']:.0f}"
        for name, run in found.items()
    ]
    table("Examples | Seconds | Trainer MiB | Server MiB", rows)


def shapes(bench: Bench) -> None:
    """What an example costs as servers, trainers and lanes are added."""
    job, settings = bench.clicks(bench.rows) / "light.toml", ["train.threads=1", "data.test=[]"]
    rows = []
    for mode in ("async", "sync"):
        run = partial(bench.job, job, *settings, f"strategy.mode={mode}")
        by_shape = {
            f"{s} x {t}": run(servers=s, trainers=t)
            for s, t in [(1, 1), (2, 2), (1, 8), (8, 1), (8, 8)]
        }
        over_grpc = {
            f"{s} x {t}, gRPC": run(OVER_GRPC, servers=s, trainers=t)
            for s, t in [(1, 1), (8, 1), (8, 8)]
        }
        by_lanes = {
            f"1 x 1, {count:,} lanes of 64": run("train.batch_size=64", f"train.lanes={count}")
            for count in (16, 1024)
        }
        for found in map(bench.medians, (by_shape, over_grpc, by_lanes)):
            first = next(iter(found.values()))["cpu"]
            rows += [
                f"{mode} | {name} | {it['server_cpu']:.2f} | {it['trainer_cpu']:.2f} | "
                f"{it['cpu'] / first:.2f} | {it['bytes']:,.0f}"
                for name, it in found.items()
            ]
    table("Mode | Servers x trainers | Server CPU µs | Trainer CPU µs | Ratio | TCP bytes", rows)


def steps(bench: Bench) -> None:
    """What sync's steps cost on `dnn`: in speed, and on many lanes in memory."""
    job, sync = bench.clicks(bench.rows) / "dnn.toml", "strategy.mode=sync"
    limit, prelu = 'table.memory_limit="400MiB"', "model.activation=prelu"
    with_relu = {
        "async": bench.job(job, "strategy.mode=async"),
        "sync": bench.job(job, sync),
        "sync, 1,024 lanes, limited to 400 MiB": bench.job(job, sync, "train.lanes=1024", limit),
    }
    # The modes leave different shares of zeros behind a ReLU, and the products skip those.
    without_zeros = {
        f"{mode}, PReLU": bench.job(job, f"strategy.mode={mode}", prelu)
        for mode in ("async", "sync")
    }
    rows = []
    for found in map(bench.medians, (with_relu, without_zeros)):
        first = next(iter(found.values()))["rate"]
        rows += [
            f"{name} | {it['rate']:,.0f} | {it['rate'] / first:.2f} | "
            f"{it['server_mib']:.0f} / {it['trainer_mib']:.0f}"
            for name, it in found.items()
        ]
    table("Run | Examples/s | Of async | Server / trainer MiB", rows)


def lanes(bench: Bench) -> None:
    """What more lanes cost in accuracy, in one epoch with the default batch size."""
    light, counts = bench.clicks(bench.rows) / "light.toml", (2, 4, 8, 16, 64)
    job = light.with_name("default-batch.toml")
    job.write_text(light.read_text().replace("batch_size = 512\n", ""))
    runs = {
        f"{mode}, {count}": bench.job(job, f"strategy.mode={mode}", f"train.lanes={count}")
        for mode in ("async", "sync")
        for count in counts
    }
    for count in counts[:-1]:
        geo = bench.job(job, "strategy.mode=geo", "train.threads=1", trainers=count)
        runs[f"geo, {count}"] = geo
    aucs = {name: f"{run['auc']:.4f}" for name, run in bench.medians(runs).items()}
    rows = [
        " | ".join([mode, *(aucs.get(f"{mode}, {count}", "") for count in counts)])
        for mode in MODES
    ]
    table(" | ".join(["Test AUC, by lanes", *map(str, counts)]), rows)


def checkpoints(bench: Bench) -> None:
    """Training on 10 million rows that all keep changing, with more and more checkpoints."""
    job = bench.distinct_keys(10**7) / "light.toml"
    intervals = {"Only at the end": 1e6, "Every 5 s": 5, "Back to back": 0.001}
    found = bench.medians(
        {
            name: bench.job(job, "train.epochs=16", f"checkpoint.every_seconds={seconds}")
            for name, seconds in intervals.items()
        }
    )
    rows = [
        f"{name} | {run['checkpoints']:.0f} | {run['seconds']:.1f}"
        f" | {1 - run['rate'] / found['Only at the end']['rate']:.0%} | {run['server_mib']:.0f}"
        for name, run in found.items()
    ]
    table("Checkpoints | Written | Seconds | Slowdown | Server MiB", rows)


def tables(bench: Bench) -> None:
    """What each table option costs and saves, for light in sync."""
    job, options = bench.clicks(bench.rows) / "light.toml", {"Plain": "table.admit_after=1"}
    for setting in ["half_precision=true", "admit_after=3", "accessor=pslib"]:
        options[f"`{setting}`"] = f"table.{setting}"
    runs = {
        name: bench.job(job, "strategy.mode=sync", setting) for name, setting in options.items()
    }
    wide = ["strategy.mode=sync", "model.embedding_dim=32"]
    runs["Plain, rows of 32"] = bench.job(job, *wide)
    runs["`half_precision=true`, rows of 32"] = bench.job(job, *wide, "table.half_precision=true")
    rows = [
        f"{name} | {run['rate']:,.0f} | {run['auc']:.4f} | {run['server_mib']:.0f}"
        for name, run in bench.medians(runs).items()
    ]
    table("Table | Examples/s | Test AUC | Server MiB", rows)


def models(bench: Bench) -> None:
    """The jobs in examples/models, and dnn on the same data, on 1 server and 1 trainer."""
    data, shared = bench.histories(bench.rows), ["train.batch_size=512", "train.threads=2"]
    jobs = {"dnn": (data / "dlrm.toml", ["model.kind=dnn"])}
    jobs["dnn, batch norm and dropout"] = (
        data / "dlrm.toml",
        ["model.kind=dnn", "model.norm=batch", "model.dropout=0.1"],
    )
    jobs |= {job.stem: (job, []) for job in sorted(data.glob("*.toml"))}
    found = bench.medians(
        {
            f"{name}, {mode}": bench.job(job, *shared, *settings, f"strategy.mode={mode}")
            for name, (job, settings) in jobs.items()
            for mode in MODES
        }
    )
    rows = [
        " | ".join([name, *(f"{found[f'{name}, {mode}']['rate']:,.0f}" for mode in MODES)])
        for name in jobs
    ]
    table(" | ".join(["Examples/s", *MODES]), rows)
