#!/usr/bin/env python3
"""Record what PyTorch gives for the job file's deep models, into crates/job/tests/recordings/.

Each recording holds a job, one batch and random weights, with the outputs in training and in
inference, the loss, every gradient, and the running statistics after the batch. `cargo test`
compares Oarlock with them. Needs `pip install torch`.
"""

import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as fn

FOLDER = Path(__file__).resolve().parent.parent / "crates/job/tests/recordings"
DIM, KEYS, MAX_LEN, HIDDEN, PADDING_ID = 3, 8, 3, [5, 4], 0

IDS = {
    "user": [[1], [2], [1], [3], [2], [3]],
    "item": [[4], [5], [6], [7], [4], [6]],
    "tags": [[2, 7], [], [5], [1, 1, 6], [3], [4, 2]],
    "history": [[5, 6, 4], [7], [], [4, 5, 6, 7, 5], [6, 0, 7], [4, 6, 0, 0, 0]],
}
LABELS = {"click": [1, 0, 1, 1, 0, 0], "buy": [1, 0, 0, 1, 0, 0]}
ROWS = len(IDS["user"])

JOB = """output = "unused"
[data]
train = ["unused"]
format = "multislot"
slots = [{labels}
  {{ name = "price", kind = "dense", width = 2 }},
  {{ name = "user", kind = "sparse" }},
  {{ name = "item", kind = "sparse" }},
  {{ name = "tags", kind = "sparse", pooling = "mean" }},
  {{ name = "history", kind = "sparse", pooling = "none", max_len = 3, padding_id = 0{candidate} }},
]
[model]
embedding_dim = 3
hidden = [5, 4]
"""

Outputs = dict[str, Tensor]


class Net:
    """Makes each weight, under Oarlock's name for it, when it is first used."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings, self.training, self.random = settings, True, random.Random(2)
        self.weights: dict[str, Tensor] = {}
        self.running: dict[str, Tensor] = {}
        self.price = self.draw((ROWS, 2), -2, 2)

    def draw(self, shape: tuple[int, ...], low: float, high: float) -> Tensor:
        count = torch.Size(shape).numel()
        values = [round(self.random.uniform(low, high), 3) for _ in range(count)]
        return torch.tensor(values, dtype=torch.float64).reshape(shape)

    def weight(self, name: str, *shape: int) -> Tensor:
        if name not in self.weights:
            # Keeps the logits away from saturation, where gradients would say little.
            limit = 3 / shape[0] ** 0.5 if len(shape) == 2 else 0.9
            self.weights[name] = self.draw(shape, -limit, limit).requires_grad_()
        return self.weights[name]

    def statistic(self, name: str, size: int, low: float, high: float) -> Tensor:
        """Training changes a copy, so inference reads the statistic as it was."""
        if self.training:
            self.weights[name] = self.draw((size,), low, high)
            self.running[name] = self.weights[name].clone()
        return (self.running if self.training else self.weights)[name]

    def linear(self, name: str, x: Tensor, size: int) -> Tensor:
        weight = self.weight(f"{name}.w", x.shape[-1], size)
        return fn.linear(x, weight.T, self.weight(f"{name}.b", size))

    def prelu(self, name: str, x: Tensor) -> Tensor:
        slopes = self.weight(f"{name}.slope", x.shape[-1])
        return fn.prelu(x.flatten(0, -2), slopes).reshape(x.shape)

    def norm(self, name: str, x: Tensor) -> Tensor:
        size = x.shape[-1]
        gain, bias = self.weight(f"{name}.gain", size), self.weight(f"{name}.bias", size)
        if self.settings["norm"] == "layer":
            return fn.layer_norm(x, [size], gain, bias)
        mean = self.statistic(f"{name}.mean", size, -0.5, 0.5)
        variance = self.statistic(f"{name}.variance", size, 0.5, 2)
        return fn.batch_norm(x, mean, variance, gain, bias, self.training)

    def mlp(self, prefix: str, x: Tensor, sizes: list[int]) -> Tensor:
        for at, size in enumerate(sizes):
            x = self.linear(name := f"{prefix}{at}", x, size)
            x = self.norm(name, x) if "norm" in self.settings else x
            x = self.prelu(name, x) if self.settings.get("activation") == "prelu" else x.relu()
        return x

    def dense(self) -> Tensor:
        """PyTorch has no data_norm, so this is pslib's formula."""
        if not self.settings.get("data_norm"):
            return self.price
        size, total, squares = (
            self.statistic(f"data_norm.batch_{part}", 2, 5, 20)
            for part in ("size", "sum", "square_sum")
        )
        centred = self.price - total / size
        normal = centred * (size / squares).sqrt()
        if self.training:
            size.mul_(0.9999999).add_(ROWS)
            total.mul_(0.9999999).add_(self.price.sum(0))
            squares.mul_(0.9999999).add_((centred**2 + 1e-4).sum(0))
        return normal

    def pooled(self) -> list[Tensor]:
        def bags(slot: str, mode: str) -> Tensor:
            ids = torch.tensor([key for bag in IDS[slot] for key in bag])
            starts = torch.tensor([sum(map(len, IDS[slot][:row])) for row in range(ROWS)])
            return fn.embedding_bag(ids, self.weight("embedding", KEYS, DIM), starts, mode=mode)

        return [bags("user", "sum"), bags("item", "sum"), bags("tags", "mean")]

    def history(self) -> tuple[Tensor, Tensor]:
        ids = torch.full((ROWS, MAX_LEN), PADDING_ID)
        for row, bag in enumerate(IDS["history"]):
            while bag and bag[-1] == PADDING_ID:
                bag = bag[:-1]
            ids[row, : len(bag)] = torch.tensor(bag[-MAX_LEN:])
        mask = ids != PADDING_ID
        return fn.embedding(ids, self.weight("embedding", KEYS, DIM)) * mask[..., None], mask

    def flat(self) -> Tensor:
        return torch.cat([*self.pooled(), self.history()[0].flatten(1), self.dense()], 1)

    def probability(self, head: str, x: Tensor) -> Tensor:
        return self.linear(head, x, 1).sigmoid().squeeze(1)


def dcn_v2(net: Net) -> Outputs:
    x = first = net.flat()
    for layer in range(net.settings["cross_layers"]):
        rank = net.settings.get("cross_rank")
        thin = net.linear(f"cross{layer}.down", x, rank) if rank else x
        x = first * net.linear(f"cross{layer}", thin, first.shape[1]) + x
    return {"click": net.probability("head", torch.cat([x, net.mlp("fc", first, HIDDEN)], 1))}


def dlrm(net: Net) -> Outputs:
    bottom = net.mlp("bottom", net.dense(), [*net.settings["bottom_hidden"], DIM])
    fields = torch.stack([bottom, *net.pooled(), *net.history()[0].unbind(1)], 1)
    rows, columns = torch.tril_indices(fields.shape[1], fields.shape[1], -1)
    pairs = torch.bmm(fields, fields.transpose(1, 2))[:, rows, columns]
    return {"click": net.probability("head", net.mlp("fc", torch.cat([bottom, pairs], 1), HIDDEN))}


def din(net: Net) -> Outputs:
    pooled, (history, mask), name = net.pooled(), net.history(), "attention.history"
    query, (first, *rest) = pooled[1][:, None].expand_as(history), net.settings["attention_hidden"]
    x = net.linear(f"{name}.fc0", torch.cat([history, history * query], 2), first)
    x = x + net.linear(f"{name}.candidate", query, first)
    for at, size in enumerate([*rest, 1]):
        x = net.linear(f"{name}.fc{at + 1}", net.prelu(f"{name}.fc{at}", x), size)
    shares = x.squeeze(2).masked_fill(~mask, -1e30).softmax(1) * mask
    interest = torch.einsum("bl,bld->bd", shares, history)
    x = torch.cat([*pooled, interest, interest * pooled[1], net.dense()], 1)
    return {"click": net.probability("head", net.mlp("fc", x, HIDDEN))}


def mmoe(net: Net) -> Outputs:
    x, count, outputs = net.flat(), net.settings["experts"], {}
    experts = [net.mlp(f"expert{at}.fc", x, HIDDEN) for at in range(count)]
    gates = net.linear("gates", x, len(LABELS) * count).split(count, 1)
    for task, label in enumerate(LABELS):
        mixture = torch.einsum("be,ebh->bh", gates[task].softmax(1), torch.stack(experts))
        top = net.mlp(f"tower{task}.fc", mixture, net.settings["tower_hidden"])
        outputs[label] = net.probability(f"tower{task}.head", top)
    return outputs


def esmm(net: Net) -> Outputs:
    x = net.flat()
    click, given_click = (
        net.probability(f"tower{task}.head", net.mlp(f"tower{task}.fc", x, HIDDEN))
        for task in range(2)
    )
    return {"click": click, "buy": click * given_click, "buy_given_click": given_click}


CASES: dict[str, tuple[Callable[[Net], Outputs], dict[str, Any]]] = {
    "dcn_v2": (dcn_v2, {"cross_layers": 2, "norm": "batch"}),
    "dcn_v2_low_rank": (dcn_v2, {"cross_layers": 3, "cross_rank": 2, "data_norm": True}),
    "dlrm": (dlrm, {"bottom_hidden": [4]}),
    "din": (din, {"attention_hidden": [4, 3], "activation": "prelu", "norm": "batch"}),
    "mmoe": (mmoe, {"experts": 3, "tower_hidden": [6], "norm": "layer"}),
    "esmm": (esmm, {"activation": "prelu", "loss_weights.buy": 2.5}),
}


def numbers(tensors: dict[str, Tensor]) -> dict[str, list[float]]:
    return {
        name: [float(f"{value:.6g}") for value in tensor.flatten().tolist()]
        for name, tensor in tensors.items()
    }


def record(model: Callable[[Net], Outputs], settings: dict[str, Any]) -> dict[str, Any]:
    net = Net(settings)
    training = model(net)
    labels = {name: torch.tensor(LABELS[name]).double() for name in LABELS if name in training}
    losses = [
        settings.get(f"loss_weights.{name}", 1) * fn.binary_cross_entropy(training[name], label)
        for name, label in labels.items()
    ]
    loss = torch.stack(losses).mean()
    loss.backward()
    gradients = {name: each.grad for name, each in net.weights.items() if each.grad is not None}
    net.training = False
    job = JOB.format(
        labels="".join(f'\n  {{ name = "{name}", kind = "label" }},' for name in labels),
        candidate=', candidate = "item"' if model is din else "",
    )
    settings = {"kind": model.__name__} | settings
    return {
        "torch": torch.__version__,
        "job": job + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items()),
        "ids": IDS,
        "floats": numbers(labels | {"price": net.price}),
        "weights": numbers(net.weights),
        "training": numbers(training),
        "loss": float(f"{loss.item():.6g}"),
        "gradients": numbers(gradients),
        "running": numbers(net.running),
        "inference": numbers(model(net)),
    }


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, (model, settings) in CASES.items():
        entries = record(model, settings).items()
        lines = [f'"{key}": {json.dumps(value, separators=(",", ":"))}' for key, value in entries]
        (FOLDER / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
