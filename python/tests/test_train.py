"""`oarlock.train`."""

import json
import tempfile
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tomllib
from conftest import wait_until

import oarlock


def digest(output):
    return oarlock.load(Path(output) / "model").digest


def test_a_file_and_a_dict_give_the_commands_model(job, cli_digest, tmp_path, monkeypatch):
    summary = oarlock.train(job)
    assert summary == json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["examples"] == 4000 and summary["test"]["auc"] > 0.6

    monkeypatch.chdir(tmp_path)
    oarlock.train(tomllib.loads(job.read_text()), output="from-dict")
    assert digest("run") == digest("from-dict") == cli_digest(job)


def test_overrides_merge_replace_and_remove(job, cli_digest, tmp_path):
    job.write_text(job.read_text() + '[optimizer]\ndense = { kind = "adam", beta1 = 0.5 }\n')
    overrides = {"optimizer.dense": {"kind": "sgd"}, "model.hidden": np.array([8, 4])}
    summary = oarlock.train(
        job, output=tmp_path / "o", train={"epochs": np.int64(2)}, data={"test": None}, **overrides
    )
    assert (summary["examples"], summary["test"]) == (8000, None)
    settings = ["train.epochs=2", "model.hidden=[8, 4]", 'optimizer.dense={kind="sgd"}']
    assert digest(tmp_path / "o") == cli_digest(job, *settings)


def test_another_job_in_the_same_output_needs_fresh(job, tmp_path):
    oarlock.train(job)
    first = digest(tmp_path / "run")
    with pytest.raises(oarlock.UsageError, match="seed"):
        oarlock.train(job, seed=2)
    oarlock.train(job, seed=2, fresh=True)
    assert digest(tmp_path / "run") != first == digest(tmp_path / "run" / "earlier" / "1")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"epochs": 3}, "did you mean `train.epochs`"),
        ({"train": {"epoks": None}}, "did you mean `train.epochs`"),
        ({"train.epochs": "many"}, "arguments: `train.epochs` is"),
        ({"train.epochs": float("nan")}, "`train.epochs` is nan"),
        ({"model": {"hidden": [1, None]}}, "`model.hidden` has None"),
        ({"model": {"hidden": {"a": 1}}}, "dotted key"),
        ({"seed": object()}, "`seed` is <object"),
        ({"a." * 1000: 1}, "as many parts"),
        ({"data.train": np.zeros((3, 3))}, "no column names"),
        ({"data.train": "absent.csv"}, "absent.csv"),
        ({"fresh": "no"}, "True or False"),
    ],
)
def test_a_mistake_is_named(job, overrides, message):
    with pytest.raises(oarlock.UsageError, match=message):
        oarlock.train(job, **overrides)


def test_the_variables_give_the_role(job, launch, cli_digest, tmp_path):
    script = tmp_path / "main.py"
    script.write_text("import oarlock\nprint('summary:', oarlock.train('job.toml') is not None)")
    launch(script, servers=2, trainers=2)
    said = {log.name: "summary: True" in log.read_text() for log in tmp_path.glob("log/*log.*")}
    assert len(said) == 4 and [name for name in said if said[name]] == ["workerlog.0"]
    assert digest(tmp_path / "run") == cli_digest(job)


def test_python_runs_meanwhile(job, tmp_path):
    def train():
        with pytest.raises(oarlock.Interrupted):
            oarlock.train(job, train={"epochs": 1_000_000})

    thread = threading.Thread(target=train)
    thread.start()
    wait_until((tmp_path / "run" / "metrics.jsonl").exists, "training to begin")
    oarlock._native.interrupt_all(True)
    thread.join()
    oarlock._native.interrupt_all(False)
    assert list(tmp_path.glob("run/checkpoints/*"))


def test_every_kind_of_table_gives_one_model_and_resumes(job, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    frame = pd.read_csv(tmp_path / "train.csv")
    oarlock.train(job, data={"train": frame}, train={"epochs": 2})
    wanted = digest(tmp_path / "run")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))

    settings = tomllib.loads(job.read_text())
    del settings["data"]["format"]
    tables = [frame, pa.table(frame), frame.to_dict("list"), frame.to_records(index=False)]
    for at, table in enumerate(tables):
        output, data = tmp_path / str(at), {"train": table, "test": frame[:100]}
        oarlock.train(settings, output=output, data=data)
        summary = oarlock.train(settings, output=output, data=data, train={"epochs": 2})
        assert (summary["examples"], summary["test"]["examples"]) == (8000, 100)
        assert digest(output) == wanted
    assert not list((tmp_path / "tmp").iterdir())


def test_unshuffled_in_one_lane_a_table_gives_its_files_model(job, cli_digest, tmp_path):
    frame = pd.read_csv(tmp_path / "train.csv", dtype=str)
    oarlock.train(job, data={"train": frame}, train={"shuffle": False, "lanes": 1})
    assert digest(tmp_path / "run") == cli_digest(job, "train.shuffle=false", "train.lanes=1")


def test_a_change_in_the_middle_of_a_table_is_not_resumed(job):
    table = {"user": ["a", "b"] * 50_000, "price": np.ones(100_000), "clicked": [0, 1] * 50_000}
    settings = {"data": {"train": table, "test": None}, "train": {"batch_size": 4096}}
    oarlock.train(job, **settings)
    table["user"][50_000] = "b"
    with pytest.raises(oarlock.UsageError, match="data files"):
        oarlock.train(job, **settings)
