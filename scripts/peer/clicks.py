"""Reads make_clicks.py's files for the peers that need their data in memory."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from make_clicks import CARDINALITIES, DENSE

SLOTS = len(CARDINALITIES)


def read(folder: Path) -> tuple[np.ndarray, np.ndarray, int]:
    """The label and numbers, and the ids numbered from 0. The test rows, counted too, come last."""
    kept = folder / "numbered.npz"
    if not kept.exists():
        files = [*sorted(folder.glob("part-*")), folder / "test.txt"]
        rows = pd.concat(
            pd.read_csv(file, sep=" ", header=None, engine="pyarrow") for file in files
        )
        floats = rows.iloc[:, [1, *range(3, 3 + DENSE)]].to_numpy(np.float32)
        ids = pd.factorize(rows.iloc[:, 4 + DENSE :: 2].to_numpy().ravel())[0]
        np.savez(kept, floats=np.ascontiguousarray(floats), ids=ids.reshape(-1, SLOTS))
    arrays, tests = np.load(kept), json.loads((folder / "meta.json").read_text())["test_rows"]
    return arrays["floats"], arrays["ids"], tests
