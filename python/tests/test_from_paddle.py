"""A model that the real Paddle trained gives its scores here, and trains on."""

import json
import os
import socket
import subprocess
import sys

import pytest
from conftest import ROOT

SCRIPT = ROOT / "tests" / "paddle" / "whole_model.py"
LOAD = [sys.executable, "-m", "oarlock.compat", SCRIPT, "load"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


def assert_came_across(folder):
    theirs, ours = (json.loads((folder / f"{it}.json").read_text()) for it in ("save", "load"))
    (folder / "load.json").unlink()
    assert ours["scores"] == pytest.approx(theirs["scores"], abs=1e-5)
    assert max(theirs["scores"]) - min(theirs["scores"]) > 1e-3
    assert ours["losses"][-1] < ours["losses"][0] / 2


def test_from_paddles_servers(real_paddle, command, run, launch, tmp_path):
    *ports, own = free_port(), free_port(), free_port()
    cluster = {
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(f"127.0.0.1:{port}" for port in ports),
        "PADDLE_TRAINER_ENDPOINTS": f"127.0.0.1:{own}",
        "PADDLE_TRAINERS_NUM": "1",
        "POD_IP": "127.0.0.1",
    }
    roles = [{"TRAINING_ROLE": "PSERVER", "PADDLE_PORT": port} for port in ports]
    save = [real_paddle, SCRIPT, "save"]
    servers = [subprocess.Popen(save, cwd=tmp_path, env=os.environ | cluster | it) for it in roles]
    try:
        role = {"TRAINING_ROLE": "TRAINER", "PADDLE_TRAINER_ID": "0", "PADDLE_PORT": own}
        run(*save, env=cluster | role)
    finally:
        for server in servers:
            server.kill()
            server.wait()
    for saved in ("checkpoint", "inference"):
        run(command, "import-paddle", saved, f"--out=our-{saved}", "--dim=4", "--rule=adam")
        launch(*LOAD, f"our-{saved}", servers=2)
        assert_came_across(tmp_path)
    run(*LOAD, "our-inference")
    assert_came_across(tmp_path)


def test_from_static_save(real_paddle, command, run, launch, tmp_path):
    run(real_paddle, SCRIPT, "save")
    run(*LOAD, "static")
    assert_came_across(tmp_path)
    run(command, "import-paddle", "static.pdparams", "--out=ours")
    launch(*LOAD, "ours", servers=2)
    assert_came_across(tmp_path)
    whole = (tmp_path / "static.pdparams").read_bytes()
    (tmp_path / "cut.pdparams").write_bytes(whole[: len(whole) // 2])
    refused = run(command, "import-paddle", "cut.pdparams", "--out=cut", code=1)
    assert "cut.pdparams is not as `static.save` writes it" in refused.stderr
    assert not (tmp_path / "cut").exists()
