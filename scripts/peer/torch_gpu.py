"""Trains dnn.toml's or wide.toml's model in PyTorch on a GPU, and prints its figures as JSON.

usage: torch_gpu.py DATA dnn|wide f32|bf16 stock|distinct|device

The last word says where the rows are. `stock` is a sparse `nn.Embedding` in host memory under
torch's Adagrad. `distinct` keeps them there too, but sends only a batch's distinct rows to the
GPU, as Oarlock does. `device` holds the whole table on the GPU. The clock starts with the data
parsed and its ids numbered, and after a warm-up.
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch
from clicks import read
from make_clicks import CARDINALITIES, DENSE, auc
from torch import Tensor, nn

BATCH, WARM_UP, RATE, SLOTS = 4096, 10, 0.05, len(CARDINALITIES)
# The rows' width, the hidden layers and the number of cross layers.
MODELS = {"dnn": (8, [400] * 3, 0), "wide": (16, [1024] * 3, 3)}

# Gives a batch's rows on the GPU, and what updates them after the backward pass.
Lookup = Callable[[Tensor], tuple[Tensor, Callable[[], None]]]


class Network(nn.Module):
    def __init__(self, dim: int, hidden: list[int], crosses: int) -> None:
        super().__init__()
        sizes = [SLOTS * dim + DENSE, *hidden]
        self.crosses = nn.ModuleList(nn.Linear(sizes[0], sizes[0]) for _ in range(crosses))
        self.layers = nn.ModuleList(map(nn.Linear, sizes, hidden))
        self.head = nn.Linear(hidden[-1] + (sizes[0] if crosses else 0), 1)

    def forward(self, rows: Tensor, numbers: Tensor) -> Tensor:
        first = crossed = deep = torch.cat([rows.flatten(1), numbers], 1)
        for cross in self.crosses:
            crossed = torch.addcmul(crossed, first, cross(crossed))
        for layer in self.layers:
            deep = layer(deep).relu()
        logits: Tensor = self.head(torch.cat([crossed, deep], 1) if self.crosses else deep)
        return logits.float().squeeze(1)


def stock(table: Tensor) -> Lookup:
    rows = nn.Embedding.from_pretrained(table, freeze=False, sparse=True)
    optimizer = torch.optim.Adagrad(rows.parameters(), lr=RATE)

    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    return lambda ids: (rows(ids).cuda(), update)


def distinct(table: Tensor) -> Lookup:
    """The GPU finds the distinct ids, which it does faster than the host."""
    squares = torch.zeros(len(table), 1, device=table.device)

    def look_up(ids: Tensor) -> tuple[Tensor, Callable[[], None]]:
        keys, index = ids.cuda().unique(return_inverse=True)
        keys = keys.to(table.device)
        before = table.index_select(0, keys)
        rows = before.cuda().requires_grad_()

        @torch.no_grad()
        def update() -> None:
            assert rows.grad is not None
            sums = squares.index_select(0, keys).cuda() + rows.grad.square().mean(1, keepdim=True)
            after = rows - RATE * rows.grad / (sums.sqrt() + 1e-6)
            squares.index_copy_(0, keys, sums.to(table.device))
            table.index_copy_(0, keys, after.to(table.device))

        return nn.functional.embedding(index, rows), update

    return look_up


def main(folder: str, model: str, precision: str, rows_in: str) -> None:
    all_floats, all_ids, tests = read(Path(folder))
    floats, ids = torch.from_numpy(all_floats).pin_memory(), torch.from_numpy(all_ids)
    network = Network(*MODELS[model]).cuda()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.001, fused=True)
    table = torch.empty(int(ids.max()) + 1, MODELS[model][0]).uniform_(-0.01, 0.01)
    table = table.cuda() if rows_in == "device" else table
    look_up = stock(table) if rows_in == "stock" else distinct(table)

    batches = list(zip(floats[:-tests].split(BATCH), ids[:-tests].split(BATCH), strict=True))
    for at, (numbers, keys) in enumerate(batches):
        if at == WARM_UP:
            torch.cuda.synchronize()
            start = time.perf_counter()
        numbers, (rows, update) = numbers.cuda(non_blocking=True), look_up(keys)
        with torch.autocast("cuda", torch.bfloat16, enabled=precision == "bf16"):
            logits = network(rows, numbers[:, 1:])
        nn.functional.binary_cross_entropy_with_logits(logits, numbers[:, 0]).backward()
        optimizer.step()
        optimizer.zero_grad()
        update()
    torch.cuda.synchronize()
    rate = (len(ids) - tests - WARM_UP * BATCH) / (time.perf_counter() - start)

    with torch.no_grad():
        scores = network(look_up(ids[-tests:])[0], floats[-tests:, 1:].cuda()).cpu().numpy()
    print(json.dumps({"rate": rate, "auc": auc(floats[-tests:, 0].numpy(), scores)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
