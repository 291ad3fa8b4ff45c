"""Prints the examples a second of the light model in PyTorch, under SGD, on data in memory.

usage: torch_bag.py DATA torch|own|ADDRESS [prefetch]
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from oarlock.direct import Client
from oarlock.torch import EmbeddingBag, SparseOptimizer

SLOTS, DIM, BATCH, RATE = 26, 8, 512, 0.05


def read(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """The labels, and the ids numbered from 0, as torch's own module needs them."""
    kept = folder / "numbered.npy"
    if not kept.exists():
        columns = [1, *range(-2 * SLOTS + 1, 0, 2)]
        parts = sorted(folder.glob("part-*"))
        rows = np.concatenate([np.loadtxt(part, np.int64, usecols=columns) for part in parts])
        rows[:, 1:] = np.unique(rows[:, 1:], return_inverse=True)[1].reshape(len(rows), -1)
        np.save(kept, rows)
    rows = np.load(kept)
    return rows[:, :1].astype(np.float32), rows[:, 1:].copy()


def main(folder: str, rows_in: str, prefetch: str = "") -> None:
    torch.set_num_threads(1)
    labels, ids = (torch.from_numpy(array) for array in read(Path(folder)))
    bag: Any
    if rows_in == "torch":
        bag = nn.EmbeddingBag(int(ids.max()) + 1, DIM, mode="sum", sparse=True)
        nn.init.uniform_(bag.weight, -0.01, 0.01)
    else:
        client, sgd = Client(None if rows_in == "own" else rows_in), {"kind": "sgd"}
        bag = EmbeddingBag(client, "rows", DIM, mode="sum", optimizer=sgd | {"learning_rate": RATE})
    layers = [nn.Linear(SLOTS * DIM, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)]
    network = nn.Sequential(*layers)
    optimizers: list[Any] = [torch.optim.SGD([*bag.parameters(), *network.parameters()], lr=RATE)]
    if rows_in != "torch":
        optimizers.append(SparseOptimizer(bag))

    bags, start = ids.reshape(-1, 1).split(BATCH * SLOTS), time.perf_counter()
    for at, clicks in enumerate(labels.split(BATCH)):
        if prefetch and at + 1 < len(bags):
            bag.prefetch(bags[at + 1])
        logits = network(bag(bags[at]).view(len(clicks), -1))
        nn.functional.binary_cross_entropy_with_logits(logits, clicks).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    print(len(labels) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(*sys.argv[1:])
