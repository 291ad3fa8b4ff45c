"""Prints the examples a second of the light model in PyTorch, under SGD, on data in memory.

usage: torch_bag.py DATA torch|own|ADDRESS [prefetch]
"""

import sys
import time
from pathlib import Path
from typing import Any

import torch
from clicks import SLOTS, read
from torch import nn

from oarlock.direct import Client
from oarlock.torch import EmbeddingBag, SparseOptimizer

DIM, BATCH, RATE = 8, 512, 0.05


def main(folder: str, rows_in: str, prefetch: str = "") -> None:
    torch.set_num_threads(1)
    floats, all_ids, tests = read(Path(folder))
    labels, ids = (torch.from_numpy(it[:-tests].copy()) for it in (floats[:, :1], all_ids))
    bag: Any
    if rows_in == "torch":
        bag = nn.EmbeddingBag(int(ids.max()) + 1, DIM, mode="sum", sparse=True)
        nn.init.uniform_(bag.weight, -0.01, 0.01)
    else:
        client, sgd = Client(None if rows_in == "own" else rows_in), {"kind": "sgd"}
        bag = EmbeddingBag(client, "rows", DIM, mode="sum", optimizer=sgd | {"learning_rate": RATE})
    layers = [nn.Linear(SLOTS * DIM, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)]
    network = nn.Sequential(*layers)
    dense = torch.optim.SGD([*bag.parameters(), *network.parameters()], lr=RATE)
    if rows_in != "torch":
        sparse = SparseOptimizer(bag)

    bags, start = ids.reshape(-1, 1).split(BATCH * SLOTS), time.perf_counter()
    for at, clicks in enumerate(labels.split(BATCH)):
        if prefetch and at + 1 < len(bags):
            bag.prefetch(bags[at + 1])
        logits = network(bag(bags[at]).view(len(clicks), -1))
        nn.functional.binary_cross_entropy_with_logits(logits, clicks).backward()
        if rows_in != "torch":
            sparse.step(wait=not prefetch)
        dense.step()
        dense.zero_grad()
    print(len(labels) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
