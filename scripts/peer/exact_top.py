"""Prints the share of the exact best items that a file of recommendations holds."""

import sys

import numpy as np
import pandas as pd


def main() -> None:
    vectors_file, queries_file, found_file = sys.argv[1:]
    vectors = pd.read_csv(vectors_file, sep="\t", header=None, index_col=0, dtype={0: str})
    scores = np.loadtxt(queries_file, dtype=np.float32) @ vectors.to_numpy(np.float32).T
    with open(found_file) as lines:
        found = [line.split() for line in lines]
    top = len(found[0])
    exact = (vectors.index[np.argpartition(-row, top)[:top]] for row in scores)
    hits = sum(len(set(best) & set(own)) for best, own in zip(exact, found, strict=True))
    print(hits / top / len(found))


if __name__ == "__main__":
    main()
