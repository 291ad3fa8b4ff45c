"""Compares with the real Paddle 2.6.2."""

import sys
from pathlib import Path

import numpy as np

SCRIPT = Path(__file__).parent / "scripts" / "either.py"


def test_the_same_programs_give_the_same_outputs_and_weights(run, real_paddle, tmp_path):
    run(real_paddle, SCRIPT, "paddle", "theirs.npz")
    run(sys.executable, "-m", "oarlock.compat", SCRIPT, "paddle", "compat.npz")
    run(sys.executable, SCRIPT, "oarlock", "own.npz")
    theirs, compat, own = (np.load(tmp_path / f"{it}.npz") for it in ("theirs", "compat", "own"))
    assert sorted(compat) == sorted(theirs)
    assert set(own) == {name for name in theirs if not name.startswith(("all rows", "batch norm"))}
    assert {"dnn", "mmoe", "din", "lstm"} <= {name.split(":")[0] for name in own}
    assert [name for name in own if own[name].shape != theirs[name].shape] == []
    for ours in (compat, own):
        assert [
            name
            for name in ours
            if not np.allclose(ours[name].ravel(), theirs[name].ravel(), rtol=1e-4, atol=1e-5)
        ] == []
