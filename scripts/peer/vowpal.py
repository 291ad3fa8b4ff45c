"""Trains logistic regression on the ids in Vowpal Wabbit, and prints its speed and test AUC.

usage: vowpal.py DATA

Parsing its own text format counts. It hashes ids into 2^22 weights, and so keeps no keys.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from clicks import SLOTS
from make_clicks import auc
from vowpalwabbit import Workspace

# FTRL scored best of four update rules, by 0.002, and no slower. Fewer bits are faster, but 18 cost
# 0.005 of AUC. A longer queue and another hash changed nothing.
OPTIONS = "--quiet --loss_function logistic -b 22 --ftrl --ftrl_alpha 0.1 --ftrl_beta 1"


def converted(sources: list[Path], target: Path) -> Path:
    if not target.exists():
        with open(target.with_suffix(".partial"), "w") as file:
            for source in sources:
                for words in map(str.split, source.read_text().splitlines()):
                    print(2 * int(words[1]) - 1, "|", *words[1 - 2 * SLOTS :: 2], file=file)
        target.with_suffix(".partial").rename(target)
    return target


def main(folder: Path) -> None:
    train = converted(sorted(folder.glob("part-*")), folder / "train.vw")
    test = converted([folder / "test.txt"], folder / "test.vw").read_text().splitlines()
    start = time.perf_counter()
    # Given a file, it trains on it before it returns.
    model = Workspace(arg_list=[*OPTIONS.split(), "--data", str(train)])
    rate = model.get_weighted_examples() / (time.perf_counter() - start)
    labels = np.array([int(line.startswith("1")) for line in test])
    scores = np.array([model.predict(line) for line in test])
    print(json.dumps({"rate": rate, "auc": auc(labels, scores)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
