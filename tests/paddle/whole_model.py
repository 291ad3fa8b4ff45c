"""One process of a job with a table and dense layers, under whichever package `paddle` is.

`whole_model.py save` trains, saves to `checkpoint` and `inference`, and writes its scores to
`save.json`. `whole_model.py load FOLDER` writes the scores of that folder's weights to `load.json`,
and then its losses as it trains on. Without role variables, `save` uses `static.save`.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn, static
from paddle.distributed import fleet
from sparse_table import await_servers

KEYS, DIM = 40, 4
IS_CLUSTER = "TRAINING_ROLE" in os.environ


def build() -> tuple[list[Any], Any, Any]:
    ids, numbers = static.data("ids", [-1, 1], "int64"), static.data("numbers", [-1, 3], "float32")
    label = static.data("label", [-1, 1], "float32")
    # Made in one order, named in another and used in a third.
    last = nn.Linear(6, 1, paddle.ParamAttr("middle"), paddle.ParamAttr("zero"))
    hidden = nn.Sequential(nn.Linear(DIM + 3, 6), nn.Tanh(), nn.Linear(6, 6), nn.ReLU())
    table = nn.Embedding(KEYS, DIM, sparse=True, weight_attr=paddle.ParamAttr("embedding"))
    x = paddle.concat([paddle.reshape(table(ids), [-1, DIM]), numbers], 1)
    score = nn.functional.sigmoid(last(hidden(x)))
    return [ids, numbers, label], score, nn.functional.log_loss(score, label).mean()


def feed(step: int) -> dict[str, Any]:
    ids, numbers = np.arange(KEYS).reshape(-1, 1), np.random.default_rng(step).random((KEYS, 3))
    return {"ids": ids, "numbers": numbers.astype("float32"), "label": (ids % 2).astype("float32")}


def main(action: str, folder: str = "") -> None:
    paddle.enable_static()
    inputs, score, loss = build()
    optimizer = paddle.optimizer.Adam(0.02, lazy_mode=True)
    if IS_CLUSTER:
        fleet.init()
        strategy = fleet.DistributedStrategy()
        strategy.a_sync = True
        optimizer = fleet.distributed_optimizer(optimizer, strategy)
    optimizer.minimize(loss)
    if IS_CLUSTER and fleet.is_server():
        fleet.init_server()
        return fleet.run_server()

    program, executor = static.default_main_program(), static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    if IS_CLUSTER:
        await_servers()
        fleet.init_worker()

    def train(steps: int) -> list[float]:
        return [float(executor.run(program, feed(at), [loss])[0]) for at in range(steps)]

    if action == "load":
        fleet.load_model(folder, 0) if IS_CLUSTER else static.load(program, folder)
    elif IS_CLUSTER:
        train(20)
        # Paddle sends gradients in the background.
        time.sleep(1)
        fleet.save_persistables(executor, "checkpoint", mode=0)
        fleet.save_inference_model(executor, "inference", [x.name for x in inputs[:2]], score)
    else:
        train(20)
        static.save(program, "static")
    # What is fetched comes from before the step's update.
    found = {"scores": executor.run(program, feed(99), [score])[0].ravel().tolist()}
    Path(f"{action}.json").write_text(json.dumps(found | {"losses": train(40)}))
    if IS_CLUSTER:
        fleet.stop_worker()


if __name__ == "__main__":
    main(*sys.argv[1:])
