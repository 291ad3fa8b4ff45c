"""Write rows shaped like make_clicks.py's, with random labels and far more ids.

Each slot draws from 16 million ids by Zipf's law, with the exponent 1.05.
"""

import sys
from pathlib import Path

import numpy as np
from make_clicks import CARDINALITIES, CHUNK, DENSE, POSITIVE_RATE, render

IDS, EXCESS = 16_000_000, 0.05


def main(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    with open(path, "wb") as file:
        for start in range(0, rows, CHUNK):
            n = min(CHUNK, rows - start)
            draws = rng.random((n, len(CARDINALITIES)))
            ranks = (1 - draws * (1 - IDS**-EXCESS)) ** (-1 / EXCESS)
            labels = (rng.random(n) < POSITIVE_RATE).astype(np.uint64)
            file.write(render(labels, np.zeros((n, DENSE), np.uint64), ranks.astype(np.int64)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
