"""`heter_job.py OUTPUT DEVICE`: a sync job over part-*, whose hidden layer is guarded for a GPU.

DEVICE is the strategy's `heter_worker_device_guard`.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import oarlock as paddle
from oarlock import fleet, static

sys.path.append(str(Path(__file__).parents[1]))
from programs import IDS, dataset  # noqa: E402

fleet.init(output=sys.argv[1], recovery_timeout_seconds=60)
with static.device_guard("cpu"):
    click, dense = static.data("click", [None, 1], "int64"), static.data("dense", [None, 2])
    slots = [static.data(f"C{at + 1}", [None, 1], "int64", lod_level=1) for at in range(3)]
    rows = [static.nn.sparse_embedding(ids, [IDS, 4], param_attr="rows") for ids in slots]
    x = paddle.concat([*(static.nn.sequence_pool(each, "sum") for each in rows), dense], axis=1)
with static.device_guard("gpu"):
    hidden = static.nn.fc(x, 8, activation="relu")
with static.device_guard("cpu"):
    chance = static.nn.fc(hidden, 1, activation="sigmoid")
    loss = paddle.nn.functional.log_loss(chance, paddle.cast(click, "float32")).mean()
strategy = fleet.DistributedStrategy()
strategy.a_sync = False
strategy.a_sync_configs = {"heter_worker_device_guard": sys.argv[2]}
fleet.distributed_optimizer(paddle.optimizer.Adam(0.02), strategy).minimize(loss)

if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
elif fleet.is_heter_worker():
    fleet.run_heter_worker()
else:
    executor = static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    fleet.init_worker()
    line = [click, dense, *slots]
    data = dataset(SimpleNamespace(line=line), sorted(Path().glob("part-*")))
    executor.train_from_dataset(dataset=data)
    fleet.save_inference_model(executor, f"{sys.argv[1]}/model", [x.name for x in line], chance)
    fleet.stop_worker()
