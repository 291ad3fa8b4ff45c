"""The smallest Fleet program: logistic regression on one input, from fed batches.

python3 smallest.py
oarlock launch --server-num 2 --trainer-num 2 smallest.py
"""

import numpy as np

import oarlock as paddle
import oarlock.distributed.fleet as fleet
import oarlock.nn.functional as F

fleet.init()

x = paddle.static.data("x", [None, 1], "float32")
label = paddle.static.data("label", [None, 1], "int64")
chance = F.sigmoid(paddle.static.nn.fc(x, size=1))
loss = paddle.mean(F.log_loss(chance, paddle.cast(label, "float32")))
fleet.distributed_optimizer(paddle.optimizer.Adam(0.1), fleet.DistributedStrategy()).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    fleet.init_worker()
    random = np.random.default_rng(fleet.worker_index())
    for step in range(201):
        values = random.normal(size=(32, 1))
        (batch_loss,) = executor.run(feed={"x": values, "label": values > 0.5}, fetch_list=[loss])
        if step % 50 == 0:
            print(f"step {step}: loss {batch_loss:.4f}")
    fleet.stop_worker()
