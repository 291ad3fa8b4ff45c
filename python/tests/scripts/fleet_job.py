"""`fleet_job.py OUTPUT [MODEL]`: a sync job over part-*, in any role, that starts from MODEL.

The process whose role `KILL` names dies once, after the first epoch has been saved.
"""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import oarlock as paddle
import oarlock.distributed.fleet as fleet
import oarlock.distributed.fleet.base.role_maker as role_maker

sys.path.append(str(Path(__file__).parents[1]))
from programs import dataset, model  # noqa: E402

output, start = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None
fleet.init(role_maker.PaddleCloudRoleMaker(), output=output, recovery_timeout_seconds=60)
net, strategy = model(), fleet.DistributedStrategy()
strategy.a_sync = False
fleet.distributed_optimizer(paddle.optimizer.Adam(0.02), strategy).minimize(net.loss)
killed = output / "killed"


def die_after_an_epoch():
    while not (output / "epoch-0" / "manifest.json").exists():
        time.sleep(0.005)
    killed.touch()
    os.kill(os.getpid(), signal.SIGKILL)


role = f"{'server' if fleet.is_server() else 'worker'} {fleet.worker_index()}"
if os.environ.get("KILL") == role and not killed.exists():
    threading.Thread(target=die_after_an_epoch, daemon=True).start()
if fleet.is_server():
    fleet.init_server(start)
    fleet.run_server()
    sys.exit()

executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
if start and not fleet.server_endpoints():
    fleet.load_model(start, mode=0)
files = fleet.util.get_file_shard(sorted(Path().glob("part-*")))
data = dataset(net, files, paddle.distributed.InMemoryDataset)
data.load_into_memory()
data.global_shuffle(fleet)
for epoch in range(3):
    executor.train_from_dataset(dataset=data)
    if fleet.is_first_worker():
        fleet.save_persistables(executor, output / f"epoch-{epoch}")
    while "KILL" in os.environ and not killed.exists():
        time.sleep(0.005)
fleet.save_inference_model(executor, output / "model", [x.name for x in net.line], net.auc)
for total in net.histograms:
    paddle.static.global_scope().var(total.name).get_tensor().set(np.zeros(total.shape))
executor.infer_from_dataset(dataset=data)
print(fleet.metrics.auc(*net.histograms), fleet.metrics.sum(net.histograms[0]).sum())
fleet.stop_worker()
