"""The script that wrote tests/fixtures/v2/python. Run there again, it finds its batches trained."""

import numpy as np

import oarlock as paddle
from oarlock import fleet, nn, static

fleet.init(output="out", resume=True)
user, click = static.data("user", [None, 1], "int64"), static.data("click", [None, 1], "int64")
starts = nn.initializer.Normal(), nn.initializer.TruncatedNormal(), nn.initializer.Uniform(0.1, 0.3)
rows = [
    nn.Embedding(100, 2, weight_attr=paddle.ParamAttr(f"rows{at}", start))(user)
    for at, start in enumerate(starts)
]
chance = nn.functional.sigmoid(static.nn.fc(paddle.concat(rows, axis=-1), 1))
loss = nn.functional.log_loss(chance, click.astype("float32")).mean()
fleet.distributed_optimizer(paddle.optimizer.Adam(0.1), fleet.DistributedStrategy()).minimize(loss)
executor, users = static.Executor(), np.arange(4).reshape(-1, 1)
fleet.init_worker()
for _ in range(3):
    executor.run(feed={"user": users, "click": users % 2})
fleet.save_inference_model(executor, "model", ["user"], chance)
fleet.stop_worker()
