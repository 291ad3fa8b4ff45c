"""Prints the examples a second that a model's matrix products allow on one core of oneDNN.

usage: onednn.py light|dnn f32|bf16

It calls the primitives through PyTorch, on tensors that are already in oneDNN's own layout.
"""

import sys
import time
from itertools import pairwise
from statistics import median

import torch

BATCH = 512
SIZES = {"light": (208, 64, 32, 1), "dnn": (221, 400, 400, 400, 1)}


def main(model: str, precision: str) -> None:
    torch.set_num_threads(1)
    dtype, aten = torch.bfloat16 if precision == "bf16" else torch.float32, torch.ops.aten
    layers = []
    for inputs, outputs in pairwise(SIZES[model]):
        x, dy = (torch.full((BATCH, n), 0.01).to_mkldnn(dtype) for n in (inputs, outputs))
        layers.append((x, torch.full((outputs, inputs), 0.01), dy))
    times: list[float] = []
    while sum(times) < 2:
        start = time.perf_counter()
        for x, weight, dy in layers:
            # As in training, the weights are new in each batch, and kept in f32.
            aten.mkldnn_linear(x, weight.to(dtype), None)
            aten.mkldnn_linear_backward_input(x.shape, dy, weight)
            aten.mkldnn_linear_backward_weights(dy, x, weight, False)
        times.append(time.perf_counter() - start)
    print(BATCH / median(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
