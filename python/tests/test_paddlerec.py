"""PaddleRec's own models and drivers, unedited, beside the real Paddle.

`OARLOCK_PADDLEREC` names the archive that `scripts/fetch-paddlerec` makes.
"""

import json
import os
import re
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import ROOT

COMPAT = [sys.executable, "-m", "oarlock.compat"]
STEPS = ROOT / "scripts" / "peer" / "paddlerec_steps.py"
ONE_EPOCH = ["-o", "runner.epochs=1", "runner.infer_start_epoch=0", "runner.infer_end_epoch=1"]
DAYS, TIMES = ["20190720", "20190721"], ["0000", "1200"]


@pytest.fixture
def paddlerec(tmp_path, monkeypatch):
    archive = os.environ.get("OARLOCK_PADDLEREC", ROOT.parent / "shared/cases/paddlerec.tar.xz")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    # Its configs name this interpreter.
    (tmp_path / "python3.7").write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    (tmp_path / "python3.7").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "PaddleRec"


@pytest.fixture
def drive(paddlerec, launch):
    """Runs a driver of a ranking model on a cluster, and gives its folder and what was printed."""

    def drive(driver, model, config, *options, **cluster):
        folder, script = paddlerec / "models/rank" / model, paddlerec / f"tools/{driver}.py"
        done = launch(*COMPAT, script, "-m", config, *options, cwd=folder, servers=2, **cluster)
        return folder, done.stdout + done.stderr

    return drive


@pytest.mark.timeout(900)
def test_every_model_follows_paddles_loss(paddlerec, real_paddle, run, tmp_path):
    def difference(model):
        flags = [paddlerec, tmp_path, model, "--most-ids=1000"]
        run(real_paddle, STEPS, "record", *flags)
        run(*COMPAT, STEPS, "replay", *flags)
        files = (tmp_path / f"{model}.{action}.json" for action in ("record", "replay"))
        theirs, ours = (json.loads(file.read_text())["losses"] for file in files)
        return np.abs(np.subtract(theirs, ours)).max()

    models = [config.parent.name for config in paddlerec.glob("models/*/*/config.yaml")]
    assert {"dnn", "dssm", "naml", "dien"} <= set(models)
    with ThreadPoolExecutor(2) as pool:
        differences = dict(zip(models, pool.map(difference, models), strict=True))
    assert {model: by for model, by in differences.items() if not by < 1e-4} == {}


def test_the_trainer_saves_what_the_scorer_loads(paddlerec, run):
    folder, flags = paddlerec / "models/multitask/mmoe", ["-m", "config.yaml", *ONE_EPOCH]
    run(*COMPAT, paddlerec / "tools/static_trainer.py", *flags, cwd=folder)
    scored = run(*COMPAT, paddlerec / "tools/static_infer.py", *flags, cwd=folder)
    assert re.search(r"epoch: 0 done, auc_income: [\d.]+, auc_marital: [\d.]+", scored.stderr)


def test_the_trainer_reads_a_dataset_through_its_pipe_command(paddlerec, command, run):
    folder, flags = paddlerec / "models/rank/dnn", ["-m", "config_queuedataset.yaml", *ONE_EPOCH]
    run(*COMPAT, paddlerec / "tools/static_trainer.py", *flags, cwd=folder)
    saved = run(command, "inspect", folder / "output_model_dnn_queue/0/rec_static").stdout
    assert json.loads(saved)["tables"][0]["rows"] > 500


def test_the_cluster_trainer_counts_the_auc_of_all_workers(drive):
    reader = "runner.pipe_command=python3 queuedataset_reader.py"
    folder, printed = drive(
        "static_ps_trainer", "dnn", "config_cpups.yaml", *ONE_EPOCH, reader, trainers=2
    )
    assert float(re.search(r"Epoch: 0, .* auc: (\S+)", printed)[1]) not in (0, 0.5)
    assert (folder / "model/0/manifest.json").exists()


def test_the_cluster_trainer_dumps_fields(paddlerec, drive):
    data = paddlerec / "models/rank/wide_deep/data/train_data_with_lineid"
    data.mkdir()
    lines = ("\t".join([f"line{at}", str(at % 2), *"7" * 39]) + "\n" for at in range(5))
    (data / "part").write_text("".join(lines))
    folder, _ = drive("static_ps_trainer", "wide_deep", "benchmark_dump.yaml", *ONE_EPOCH)
    dumped = sorted((folder / "dump_data/0/part-000-00000").read_text().splitlines())
    assert [line.split(":")[:2] for line in dumped] == [
        [f"line{at}\treshape2_24.tmp_0", "10"] for at in range(5)
    ]


@pytest.fixture
def online(paddlerec, drive):
    """Runs the online driver to the end of a day, with two passes to a day."""
    folder = paddlerec / "models/rank/slot_dnn"
    for day in [*DAYS, "20190722"]:
        for time in TIMES:
            (folder / "data" / day / time).mkdir(parents=True)
            (folder / "data" / day / time / "part").hardlink_to(folder / "data/demo_10")

    def online(last_day, **cluster):
        config = (folder / "config_online.yaml").read_text()
        changes = {"split_interval": 720, "split_per_pass": 1, "end_day": f'"{last_day}"'}
        for key, value in changes.items():
            config = re.sub(rf"{key}:.*", f"{key}: {value}", config)
        (folder / "short.yaml").write_text(config)
        return drive("static_ps_online_trainer", "slot_dnn", "short.yaml", **cluster)

    return online


def test_the_online_driver_publishes_and_goes_on_from_its_donefile(online, command, run):
    def named(donefile):
        lines = (folder / "output_model" / donefile).read_text().splitlines()
        return [folder / json.loads(line)["input"] for line in lines]

    def parent(version):
        return json.loads((version / "manifest.json").read_text())["content"]["parent"]

    online(DAYS[0])
    folder, printed = online(DAYS[1])
    assert "going to load model output_model/20190721/0/" in printed
    assert re.findall(r"Train Global Metric.*Ins number=(\d+)", printed) == ["10", "10"]
    bases, deltas = named("base_donefile.txt"), named("patch_donefile.txt")
    assert [parent(base) for base in bases] == [None, None]
    assert [parent(delta) is None for delta in deltas] == [True, False, True, False]
    for version in bases + deltas:
        assert json.loads(run(command, "inspect", version).stdout)["parameters"]


def test_the_online_drivers_skipped_barrier_is_named(online):
    _, printed = online(DAYS[0], trainers=2, code=1)
    assert re.search(r"barrier, call \d+ .* must make the same calls in the same order", printed)


def test_a_model_that_paddles_trainer_saved_scores_alike(paddlerec, real_paddle, run, tmp_path):
    folder, flags = paddlerec / "models/multitask/mmoe", ["-m", "both.yaml", *ONE_EPOCH]
    # Paddle loads the totals of an AUC too, and the driver clears only so many.
    config = (folder / "config.yaml").read_text()
    (folder / "both.yaml").write_text(config.replace("use_auc:", "auc_num: 2\n  use_auc:"))
    run(real_paddle, paddlerec / "tools/static_trainer.py", *flags, cwd=folder)
    # Paddle's own logging would hide the driver's.
    logged = "import logging, runpy, sys, paddle; del sys.argv[0]; "
    logged += "logging.basicConfig(level=logging.INFO, force=True); "
    logged += f"sys.path.append('{paddlerec}/tools'); runpy.run_path(sys.argv[0], None, '__main__')"
    theirs, ours = (
        re.search(r"done, auc_income: ([\d.]+), auc_marital: ([\d.]+)", done.stderr).groups()
        for runner in ([real_paddle, "-c", logged], COMPAT)
        for done in [run(*runner, paddlerec / "tools/static_infer.py", *flags, cwd=folder)]
    )
    assert np.array(ours, float) == pytest.approx(np.array(theirs, float), abs=1e-5)
