"""Oarlock beside other systems, with the share of the processor's peak that each reaches."""

import json
import os
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from benchmarks.harness import MODELS, MODES, PEER, Bench, Figures, output_of, table

# In the three products of each layer, for one example.
FLOPS = {"light": 6 * (208 * 64 + 64 * 32 + 32), "dnn": 6 * 400 * (221 + 400 + 400 + 1), "lr": 0}
CORES = len(os.sched_getaffinity(0))
# Without its instructions, bf16 would compare only emulations.
PRECISIONS = ("f32", "bf16") if "bf16" in Path("/proc/cpuinfo").read_text() else ("f32",)
# Otherwise glibc maps each of PyTorch's large tensors anew, which can halve its speed.
KEEP_MEMORY = ["env", "MALLOC_MMAP_THRESHOLD_=33554432", "MALLOC_TRIM_THRESHOLD_=1073741824"]
Runs = dict[str, Callable[[], Figures]]


def criterion(name: str) -> float:
    """The seconds that one of the executor's benchmarks takes."""
    command = ["cargo", "bench", "--offline", "-q", "-p", "oarlock-compute", "--bench", "executor"]
    flags = ["--output-format", "bencher", "--warm-up-time", "1", "--measurement-time", "2"]
    found = re.findall(r"([\d,]+) ns/iter", output_of([*command, "--", name, *flags]))
    return int(found[0].replace(",", "")) / 1e9


@cache
def peak() -> float:
    """One core's FLOP/s in f32."""
    flops = 2e6 / min(criterion("peak") for _ in range(3))
    print(f"one core's peak: {flops / 1e9:.0f} GFLOP/s in f32", file=sys.stderr)
    return flops


def compared(model: str, found: dict[str, Figures], cores: int) -> list[str]:
    """Each run's name, speed, ratio to the first, and share of the peak."""
    base = next(iter(found.values()))["rate"]
    return [
        f"{model} | {name} | {run['rate']:,.0f} | {run['rate'] / base:.2f}"
        f" | {run['rate'] * FLOPS[model] / cores / peak():.0%}"
        for name, run in found.items()
    ]


def peer(bench: Bench) -> None:
    """Paddle's async against each mode, on 1 server and 1 trainer."""
    data, rows = bench.clicks(bench.rows), []
    for model in MODELS:
        job = data / f"{model}.toml"
        runs: Runs = {"Paddle async": partial(bench.paddle, data, model)}
        runs |= {mode: bench.job(job, f"strategy.mode={mode}") for mode in MODES}
        runs["async, stand-alone"] = bench.job(job, servers=0)
        found = bench.medians(runs)
        rows += [
            f"{start} | {run['auc']:.4f} | {run['cpu']:.1f}"
            f" | {run['server_mib']:,.0f} / {run['trainer_mib']:,.0f}"
            for start, run in zip(compared(model, found, CORES), found.values(), strict=True)
        ]
    columns = "Examples/s | Ratio | Of peak | AUC | CPU s per million | Server / trainer MiB"
    table(f"Model | Run | {columns}", rows)


def others(bench: Bench) -> None:
    """PyTorch with FBGEMM, and Vowpal Wabbit, against a stand-alone job."""
    data, rows = bench.clicks(bench.rows), []

    def script(name: str, *arguments: str) -> Callable[[], Figures]:
        command = [*KEEP_MEMORY, bench.package_python, str(PEER / name), str(data), *arguments]
        return lambda: json.loads(output_of(command))

    by_model: dict[str, Runs] = {model: {} for model in (*MODELS, "lr")}
    for model, precision in [("light", "f32"), *(("dnn", it) for it in PRECISIONS)]:
        ours = bench.job(data / f"{model}.toml", f"train.precision={precision}", servers=0)
        by_model[model][f"FBGEMM, {precision}"] = script("torch_fbgemm.py", model, precision)
        by_model[model][f"Oarlock, {precision}"] = ours
    by_model["lr"]["Vowpal Wabbit"] = script("vowpal.py")
    by_model["lr"]["Oarlock"] = bench.job(data / "light.toml", "model.kind=lr", servers=0)
    for model, runs in by_model.items():
        found = bench.medians(runs)
        starts = zip(compared(model, found, CORES), found.values(), strict=True)
        rows += [f"{start} | {run['auc']:.4f}" for start, run in starts]
    table("Model | Run | Examples/s | Ratio | Of peak | AUC", rows)


def products(bench: Bench) -> None:
    """One core's matrix products against oneDNN."""

    def ours(name: str) -> Figures:
        return {"rate": 512 / criterion(name)}

    def onednn(*arguments: str) -> Figures:
        command = [*KEEP_MEMORY, bench.package_python, str(PEER / "onednn.py"), *arguments]
        return {"rate": float(output_of(command))}

    rows = []
    for model in MODELS:
        runs: Runs = {}
        for precision in PRECISIONS:
            runs[f"oneDNN, {precision}"] = partial(onednn, model, precision)
            runs[f"Oarlock, {precision}"] = partial(ours, f"{precision}/{model}")
        runs["Oarlock, f32, three quarters zeros"] = partial(ours, f"relu/{model}")
        rows += compared(model, bench.medians(runs), 1)
    table("Model | Products | Examples/s on one core | Ratio | Of peak", rows)
