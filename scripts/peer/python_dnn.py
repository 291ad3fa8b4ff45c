"""Trains the `dnn` of a job file as a Python-built program, to set its speed beside the CLI's.

    python3 python_dnn.py dnn.toml
    oarlock launch --server-num 1 --trainer-num 1 python_dnn.py light.toml

It reads the keys that dnn.toml and light.toml use, and leaves `summary.json` and `model` in
`<output>-python`. The weights have the job's names, so in sync both give one digest.
"""

import argparse
import glob
from pathlib import Path
from typing import Any

import tomllib

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import fleet, nn, static


def optimizer(settings: dict[str, Any]) -> paddle.optimizer.Optimizer:
    rate = settings["learning_rate"]
    if settings["kind"] == "adagrad":
        return paddle.optimizer.Adagrad(rate, per_row=True)
    return {"adam": paddle.optimizer.Adam, "sgd": paddle.optimizer.SGD}[settings["kind"]](rate)


def layer(name: str, x: static.Variable, size: int) -> static.Variable:
    return nn.Linear(x.shape[1], size, f"{name}.w", f"{name}.b")(x)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", type=Path)
    parser.add_argument("--mode", choices=["sync", "async"], help="in place of the job's")
    args = parser.parse_args()
    job, folder = tomllib.loads(args.job.read_text()), args.job.parent
    output, threads = folder / f"{job['output']}-python", job["train"]["threads"]
    fleet.init(output=output, threads=threads)

    _, numbers, ids = job["data"]["slots"]
    click = static.data("click", [None, 1], "int64")
    dense = static.data("dense", [None, numbers["width"]], "float32")
    slots = [static.data(f"C{at + 1}", [None, 1], "int64") for at in range(ids["count"])]
    dim, start = job["model"]["embedding_dim"], nn.initializer.Uniform(-0.01, 0.01)
    table = nn.Embedding(2**63, dim, weight_attr=paddle.ParamAttr("embedding", start))
    rows = [paddle.reshape(table(slot), [-1, dim]) for slot in slots]
    x = paddle.concat(rows if numbers["kind"] == "ignore" else [*rows, dense], axis=1)
    for at, size in enumerate(job["model"]["hidden"]):
        x = F.relu(layer(f"fc{at}", x, size))
    logit = layer("head", x, 1)
    auc, _, _ = static.auc(F.sigmoid(logit), click)
    loss = F.binary_cross_entropy_with_logits(logit, click.astype("float32"))

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = (args.mode or job["strategy"]["mode"]) == "async"
    rules = [optimizer(job["optimizer"][part]) for part in ("dense", "sparse")]
    fleet.distributed_optimizer(rules[0], strategy, sparse_optimizer=rules[1]).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    fleet.init_worker()
    line, data = [click, dense, *slots], paddle.distributed.InMemoryDataset()
    data.init(use_var=line, batch_size=job["train"]["batch_size"], thread_num=threads)
    patterns = (str(folder / pattern) for pattern in job["data"]["train"])
    data.set_filelist(file for pattern in patterns for file in sorted(glob.glob(pattern)))
    data.load_into_memory(is_shuffle=True)
    executor = static.Executor()
    for _ in range(job["train"]["epochs"]):
        executor.train_from_dataset(dataset=data)
    fleet.save_inference_model(executor, output / "model", line, auc)
    fleet.stop_worker()


if __name__ == "__main__":
    main()
