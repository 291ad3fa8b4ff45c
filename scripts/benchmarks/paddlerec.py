"""PaddleRec's models under Paddle and under `oarlock.compat`."""

import json
import os
import tarfile
from collections.abc import Callable
from pathlib import Path

from benchmarks.harness import PEER, ROOT, Bench, Figures, output_of, table

ARCHIVE = os.environ.get("OARLOCK_PADDLEREC", ROOT.parent / "shared/cases/paddlerec.tar.xz")
SECONDS = 1


def paddlerec(bench: Bench) -> None:
    """A training step of each of PaddleRec's models, against Paddle's, and their losses."""
    folder, rows = bench.work / "paddlerec", []
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")

    def steps(runner: list[str], action: str, model: Path) -> Callable[[], Figures]:
        def run() -> Figures:
            script = [str(PEER / "paddlerec_steps.py"), action, str(folder / "PaddleRec")]
            output_of([*runner, *script, str(folder), model.name, f"--seconds={SECONDS}"])
            found = json.loads((folder / f"{model.name}.{action}.json").read_text())
            losses = {f"loss {step}": loss for step, loss in enumerate(found["losses"])}
            return {"rate": 1 / found["seconds"], **losses}

        return run

    compat = [bench.package_python, "-m", "oarlock.compat"]
    models = (config.parent for config in folder.glob("PaddleRec/models/*/*/config.yaml"))
    for model in sorted(models, key=lambda model: model.name):
        runs = {
            f"Paddle, {model.name}": steps([bench.python], "record", model),
            f"Oarlock, {model.name}": steps(compat, "replay", model),
        }
        theirs, ours = bench.medians(runs).values()
        (folder / f"{model.name}.npz").unlink()
        drift = max(abs(ours[key] - theirs[key]) for key in ours if key != "rate")
        times = " | ".join(f"{1000 / run['rate']:,.1f}" for run in (theirs, ours))
        rows.append(f"`{model.name}` | {times} | {ours['rate'] / theirs['rate']:.1f} | {drift:.0e}")
    table("Model | Paddle, ms | Oarlock, ms | Times as fast | Difference in loss", rows)
