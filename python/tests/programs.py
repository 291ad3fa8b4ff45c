"""A small model and its data, for the tests of `oarlock.static` and `oarlock.fleet`."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import nn, static

IDS = 50


@contextmanager
def new_programs():
    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
        paddle.utils.unique_name.guard(),
    ):
        yield


def rows(count, seed):
    """Columns in the order of a line: a click, two numbers and three slots of one id."""
    random, liking = np.random.default_rng(seed), np.random.default_rng(0).normal(0, 1.5, IDS)
    ids, dense = random.integers(IDS, size=(count, 3)), random.normal(size=(count, 2)).round(2)
    chances = 1 / (1 + np.exp(-liking[ids].sum(1) - dense[:, 0]))
    click = (random.random(count) < chances).astype(int)[:, None]
    return {"click": click, "dense": dense, **{f"C{at + 1}": ids[:, [at]] for at in range(3)}}


def write(path, columns):
    lines = (
        " ".join(f"{len(values)} {' '.join(map(str, values))}" for values in row) + "\n"
        for row in zip(*columns.values(), strict=True)
    )
    path.write_text("".join(lines))
    return path


def model(entry=None):
    click, dense = static.data("click", [None, 1], "int64"), static.data("dense", [None, 2])
    slots = [static.data(f"C{at + 1}", [None, 1], "int64", lod_level=1) for at in range(3)]
    attr = paddle.ParamAttr("rows", nn.initializer.Normal(std=0.01))
    found = [
        static.nn.sparse_embedding(ids, [IDS, 4], entry=entry, param_attr=attr) for ids in slots
    ]
    x = paddle.concat([*(static.nn.sequence_pool(each, "sum") for each in found), dense], axis=1)
    chance = static.nn.fc(static.nn.fc(x, 8, activation="relu"), 1, activation="sigmoid")
    auc, _, (*_, positives, negatives) = static.auc(paddle.concat([1 - chance, chance], 1), click)
    losses = F.log_loss(chance, paddle.cast(click, "float32"))
    return SimpleNamespace(
        line=[click, dense, *slots],
        chance=chance,
        auc=auc,
        histograms=(positives, negatives),
        losses=losses,
        loss=losses.mean(),
    )


def dataset(net, files, kind=paddle.distributed.QueueDataset, **settings):
    data = kind()
    data.init(use_var=net.line, batch_size=32, **settings)
    data.set_filelist(files)
    return data


def weights(name):
    return np.array(static.global_scope().find_var(name).get_tensor())
