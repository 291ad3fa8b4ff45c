"""Trains a model in PyTorch on FBGEMM's table-batched embeddings, as TorchRec does on a CPU.

usage: torch_fbgemm.py DATA light|dnn f32|bf16

Prints its examples a second and test AUC. The data is in memory and its ids are numbered
beforehand, and all slots are one lookup, which is FBGEMM's fastest.
"""

import json
import sys
import time
from itertools import pairwise
from pathlib import Path

import torch
from clicks import SLOTS, read
from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe
from make_clicks import DENSE, auc
from torch import Tensor, nn

DIM, BATCH = 8, 512
HIDDEN = {"light": [64, 32], "dnn": [400, 400, 400]}


def main(folder: str, model: str, precision: str) -> None:
    floats, all_ids, tests = read(Path(folder))
    labels, numbers, ids = map(torch.from_numpy, (floats[:, :1], floats[:, 1:], all_ids))
    training = len(ids) - tests
    rows = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [(int(ids.max()) + 1, DIM, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)],
        optimizer=tbe.OptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=0.05,
        bounds_check_mode=tbe.BoundsCheckMode.NONE,
    )
    rows.init_embedding_weights_uniform(-0.01, 0.01)
    sizes = [SLOTS * DIM + (DENSE if model == "dnn" else 0), *HIDDEN[model]]
    layers = [it for pair in pairwise(sizes) for it in (nn.Linear(*pair), nn.ReLU(inplace=True))]
    network = nn.Sequential(*layers, nn.Linear(sizes[-1], 1))
    optimizer = torch.optim.Adam(network.parameters(), lr=0.001, fused=True)
    offsets = torch.arange(len(ids) * SLOTS + 1)

    def logits(part: slice) -> Tensor:
        keys = ids[part].view(-1)
        x = rows(keys, offsets[: len(keys) + 1]).view(-1, SLOTS * DIM)
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            return network(torch.cat([x, numbers[part]], 1) if model == "dnn" else x).float()

    start = time.perf_counter()
    for first in range(0, training, BATCH):
        part = slice(first, min(first + BATCH, training))
        nn.functional.binary_cross_entropy_with_logits(logits(part), labels[part]).backward()
        optimizer.step()
        optimizer.zero_grad()
    rate = training / (time.perf_counter() - start)
    with torch.no_grad():
        scores = logits(slice(training, None)).numpy().ravel()
    print(json.dumps({"rate": rate, "auc": auc(labels[training:].numpy().ravel(), scores)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
