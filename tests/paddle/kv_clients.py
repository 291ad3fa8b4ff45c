"""Drives a store on loopback with Paddle's own clients: `prefix PORT`, or `gloo PORT RANK`."""

import sys

from paddle.base import core
from paddle.distributed.launch.utils.kv_client import KVClient


def use_prefix_store(port: int) -> None:
    client = KVClient(f"127.0.0.1:{port}")
    assert client.wait_server_ready(timeout=60)
    assert all(client.put(key, value) for key, value in [("/job/a", "é"), ("/job/b", "2")])
    assert client.get("/job/a") == "é"
    print("listed", client.get_prefix("/job"))
    assert client.delete("/job/a") and not client.delete("/job/a")
    assert client.get("/job/a") == "error"


def meet_through_scoped_store(port: int, rank: int) -> None:
    gloo = core.Gloo()
    gloo.set_rank(rank)
    gloo.set_size(2)
    gloo.set_prefix("job")
    gloo.set_iface("lo")
    gloo.set_timeout_seconds(60, 60)
    gloo.set_http_store("127.0.0.1", port, "worker")
    gloo.init()
    print("sum", gloo.all_reduce([rank + 1.0], "sum"))
    gloo.barrier()


if __name__ == "__main__":
    if sys.argv[1] == "prefix":
        use_prefix_store(int(sys.argv[2]))
    else:
        meet_through_scoped_store(int(sys.argv[2]), int(sys.argv[3]))
