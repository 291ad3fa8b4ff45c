"""Wide & Deep on MultiSlot files whose lines hold a click, some numbers and slots of ids.

    python3 wide_deep.py --train part-*.txt --test test.txt
    oarlock launch --server-num 2 --trainer-num 2 wide_deep.py --train part-*.txt --test test.txt
    oarlock predict model test.txt

`scripts/peer/make_clicks.py` writes such files.
"""

import argparse

import oarlock as paddle
import oarlock.distributed.fleet as fleet
import oarlock.nn as nn
import oarlock.nn.functional as F
from oarlock.static import Variable

ANY_ID = 2**63
WIDTH = 8


class WideDeep(nn.Layer):
    def __init__(self, slots: int, numbers: int) -> None:
        super().__init__()
        self.wide = nn.Embedding(ANY_ID, 1, weight_attr=nn.initializer.Constant(0.0))
        self.rows = nn.Embedding(ANY_ID, WIDTH, weight_attr=nn.initializer.Uniform(-0.01, 0.01))
        self.deep = nn.Sequential(
            nn.Linear(slots * WIDTH + numbers, 64),
            nn.ReLU(),
            nn.Linear(64, 32),
            nn.ReLU(),
            nn.Linear(32, 1),
        )

    def forward(self, slots: list[Variable], numbers: Variable) -> Variable:
        ids = paddle.concat(slots, axis=1)
        features = paddle.concat([self.rows(ids).flatten(1), numbers], axis=1)
        return F.sigmoid(self.wide(ids).sum(axis=1) + self.deep(features))


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains Wide & Deep, and prints its test AUC.")
    parser.add_argument("--train", nargs="+", required=True)
    parser.add_argument("--test", nargs="+", required=True)
    parser.add_argument("--numbers", type=int, default=13)
    parser.add_argument("--slots", type=int, default=26)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--model", default="model", help="the folder to save to")
    args = parser.parse_args()

    fleet.init()
    click = paddle.static.data("click", [None, 1], "int64")
    numbers = paddle.static.data("dense", [None, args.numbers], "float32")
    slots = [paddle.static.data(f"C{at + 1}", [None, 1], "int64") for at in range(args.slots)]
    line = [click, numbers, *slots]
    chance = WideDeep(args.slots, args.numbers)(slots, numbers)
    _, _, (*_, positives, negatives) = paddle.static.auc(chance, click)
    loss = F.log_loss(chance, click.astype("float32")).mean()

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = False
    dense, sparse = paddle.optimizer.Adam(0.003), paddle.optimizer.Adagrad(0.05)
    fleet.distributed_optimizer(dense, strategy, sparse_optimizer=sparse).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        fleet.run_server()
        return

    executor = paddle.static.Executor()
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    train, test = paddle.distributed.InMemoryDataset(), paddle.distributed.QueueDataset()
    for dataset, files in [(train, args.train), (test, args.test)]:
        dataset.init(use_var=line, batch_size=args.batch_size)
        dataset.set_filelist(fleet.util.get_file_shard(files))
    train.load_into_memory()
    train.global_shuffle(fleet)
    for _ in range(args.epochs):
        executor.train_from_dataset(dataset=train)
    fleet.save_inference_model(executor, args.model, [each.name for each in line], [chance])
    executor.infer_from_dataset(dataset=test)
    print(f"test AUC {fleet.metrics.auc(positives, negatives):.4f}")
    fleet.stop_worker()


if __name__ == "__main__":
    main()
