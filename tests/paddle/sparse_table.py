"""One process of a Paddle job with one sparse table.

`sparse_table.py ACCESSOR RULE save` trains and saves to `theirs`. With `load` in its place, it
loads `ours` and saves that to `again`. The weights that Paddle then pulls go to `save.json` or
`load.json`.
"""

import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import static
from paddle.distributed import fleet

DIM, SHARDS = 4, 5
KEYS = [*range(1, 60), 2**63 - 1]


def strategy(accessor: str, rule: str) -> Any:
    chosen = fleet.DistributedStrategy()
    chosen.a_sync = True
    table = chosen.sparse_table_configs.add()
    table.table_name, table.table_class, table.shard_num = "table", "MemorySparseTable", SHARDS
    table.accessor.accessor_class, table.accessor.embedx_threshold = accessor, 2
    table.accessor.embed_sgd_param.name = table.accessor.embedx_sgd_param.name = rule
    return chosen


def await_servers() -> None:
    for endpoint in os.environ["PADDLE_PSERVERS_IP_PORT_LIST"].split(","):
        host, port = endpoint.split(":")
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((host, int(port))) == 0:
                    break
            time.sleep(0.05)


def main(accessor: str, rule: str, action: str) -> None:
    paddle.enable_static()
    fleet.init()
    ids = static.data("ids", [-1, 1], "int64")
    # This accessor gives show and click before the weights.
    width = DIM + 2 * (accessor == "CtrCommonAccessor")
    rows = static.nn.sparse_embedding(ids, [100, width], param_attr=paddle.ParamAttr("table"))
    loss = paddle.mean(paddle.square(static.nn.fc(rows, 1) - 1))
    fleet.distributed_optimizer(paddle.optimizer.SGD(0.01), strategy(accessor, rule)).minimize(loss)
    if fleet.is_server():
        fleet.init_server()
        return fleet.run_server()

    program, executor = loss.block.program, static.Executor(paddle.CPUPlace())
    executor.run(static.default_startup_program())
    await_servers()
    fleet.init_worker()
    client = fleet.fleet._runtime_handle._worker
    if action == "save":
        # The first keys are seen too seldom to widen.
        for step in range(40):
            executor.run(program, {"ids": np.array(KEYS[step:]).reshape(-1, 1)})
            client.client_flush()
    else:
        client.load_one_table(0, "ours", 0)
    client.save_one_model(0, "theirs" if action == "save" else "again", 0)
    feed = {"ids": np.array(KEYS).reshape(-1, 1)}
    pulled = executor.run(program._prune([rows.name]), feed, [rows.name])[0].reshape(len(KEYS), -1)
    weights = dict(zip(map(str, KEYS), pulled[:, -DIM:].tolist(), strict=True))
    Path(f"{action}.json").write_text(json.dumps(weights))
    fleet.stop_worker()


if __name__ == "__main__":
    main(*sys.argv[1:])
