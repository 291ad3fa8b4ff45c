"""The speed of the Python package."""

import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import MODELS, PEER, Bench, Figures, output_of, table

TABLE_SERVER = "127.0.0.1:7000"


def python(bench: Bench) -> None:
    """A model that is built in Python against the same as a job file, both stand-alone."""
    data, rows = bench.clicks(bench.rows), []

    def script(job: Path) -> Callable[[], Figures]:
        def run() -> Figures:
            output = data / f"run-{job.stem}-python"
            shutil.rmtree(output, ignore_errors=True)
            output_of([bench.package_python, str(PEER / "python_dnn.py"), str(job)])
            summary = json.loads((output / "summary.json").read_text())
            return {"rate": summary["examples_per_second"]}

        return run

    for model in MODELS:
        job = data / f"{model}.toml"
        command = bench.job(job, "data.test=[]", servers=0)
        found = bench.medians({"command": command, "Python": script(job)})
        base, rate = (run["rate"] for run in found.values())
        rows.append(f"{model} | {base:,.0f} | {rate:,.0f} | {rate / base:.2f}")
    table("Examples/s | `oarlock train` | `train_from_dataset` | Ratio", rows)


def torch(bench: Bench) -> None:
    """The light model in PyTorch, with its rows in torch and on a server."""
    script = [bench.package_python, str(PEER / "torch_bag.py"), str(bench.clicks(bench.rows))]

    def rows_in(*where: str) -> Callable[[], Figures]:
        def run() -> Figures:
            command = [bench.oarlock, "table-server", f"--listen={TABLE_SERVER}"]
            with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
                try:
                    return {"rate": float(output_of([*script, *where]))}
                finally:
                    server.kill()

        return run

    found = bench.medians(
        {
            "`torch.nn.EmbeddingBag`, sparse": rows_in("torch"),
            "A server in the process": rows_in("own"),
            "A server on loopback": rows_in(TABLE_SERVER),
            "The same, with `prefetch` and `wait=False`": rows_in(TABLE_SERVER, "prefetch"),
        }
    )
    base = next(iter(found.values()))["rate"]
    rows = [
        f"{name} | {run['rate']:,.0f} | {run['rate'] / base:.2f}" for name, run in found.items()
    ]
    table("Rows in | Examples/s | Ratio", rows)
