"""Compares with the real Paddle 2.6.2, whose interpreter `PADDLE_PYTHON` names."""

import os
import sys
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).parent / "scripts" / "either.py"


def test_the_same_programs_give_the_same_outputs_and_weights(run, tmp_path):
    assert "PADDLE_PYTHON" in os.environ, "set PADDLE_PYTHON to a python3 that has Paddle 2.6.2"
    run(os.environ["PADDLE_PYTHON"], SCRIPT, "paddle", "theirs.npz")
    run(sys.executable, SCRIPT, "oarlock", "ours.npz")
    theirs, ours = np.load(tmp_path / "theirs.npz"), np.load(tmp_path / "ours.npz")
    assert sorted(ours) == sorted(theirs)
    assert {"dnn", "mmoe", "din"} <= {name.split(":")[0] for name in ours}
    unlike = [
        name
        for name in theirs
        if ours[name].shape != theirs[name].shape
        or not np.allclose(ours[name], theirs[name], rtol=1e-4, atol=1e-5)
    ]
    assert not unlike
