"""`replicated_job.py OUTPUT [kill]`: a sync job over part-0, with collectives after each epoch.

After the first epoch it waits for the file `go on`, and with `kill` has server 0 killed.
"""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np

import oarlock as paddle
import oarlock.distributed.fleet as fleet

sys.path.append(str(Path(__file__).parents[1]))
from programs import dataset, model  # noqa: E402

output, kills = Path(sys.argv[1]), sys.argv[2:] == ["kill"]
fleet.init(output=output, replicas=2, recovery_timeout_seconds=60)
net, strategy = model(), fleet.DistributedStrategy()
strategy.a_sync = False
fleet.distributed_optimizer(paddle.optimizer.Adam(0.02), strategy).minimize(net.loss)
if fleet.is_server():
    Path(f"server-{fleet.server_index()}.pid").write_text(str(os.getpid()))
    fleet.init_server()
    fleet.run_server()
    sys.exit()

executor = paddle.static.Executor()
executor.run(paddle.static.default_startup_program())
fleet.init_worker()
data, sums = dataset(net, [Path("part-0")]), []
for epoch in range(3):
    executor.train_from_dataset(dataset=data)
    fleet.barrier_worker()
    if epoch == 0 and fleet.is_first_worker():
        (output / "waiting").touch()
        while not Path("go on").exists():
            time.sleep(0.005)
        if kills:
            # By now the other trainer waits in the store that is about to be lost.
            time.sleep(1)
            os.kill(int(Path("server-0.pid").read_text()), signal.SIGKILL)
    mine = np.array([(1 + epoch) * (1 + fleet.worker_index())])
    sums.append(int(fleet.util.all_reduce(mine)[0]))
fleet.save_inference_model(executor, output / "model", [x.name for x in net.line], net.auc)
print("sums", sums)
fleet.stop_worker()
