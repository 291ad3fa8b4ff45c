"""What a release saved must open for ever, so the files in tests/fixtures never change."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT

import oarlock
from oarlock.direct import Client


@pytest.fixture
def recorded(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/v2/python", tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "recorded.json").read_text())


def test_an_exported_model_scores_seen_and_unseen_ids_and_its_run_resumes(recorded, run, tmp_path):
    model = oarlock.load(tmp_path / "model")
    np.testing.assert_allclose(model.predict({"user": range(8)}), recorded["scores"], atol=1e-6)
    assert (
        "passed over"
        in run(sys.executable, Path(__file__).parent / "scripts/fixture_job.py").stderr
    )
    assert json.loads((tmp_path / "out/summary.json").read_text())["examples"] == 12


def test_a_direct_clients_save_goes_on_with_its_optimizer_state(recorded, tmp_path):
    client = Client()
    client.load(tmp_path / "direct")
    client.push({"w": [1, 1], "rows": ([1], [[1, 1]])})
    np.testing.assert_allclose(client.pull("w"), recorded["w"], atol=1e-6)
    np.testing.assert_allclose(client.pull("rows", [1, 2, 3]), recorded["rows"], atol=1e-6)
    assert client.updates == 2
