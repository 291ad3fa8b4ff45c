"""The servers and trainers that paddle_ps.py starts. Only they import Paddle, never the driver."""

import argparse
import gzip
import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from make_clicks import CARDINALITIES, DENSE, auc

SLOTS = len(CARDINALITIES)
HIDDEN = {"dnn": (400, 400, 400), "light": (64, 32)}
POLL_S = 0.01


def post(event: str, **values: Any) -> None:
    """Publish an event as a file in the work directory, which is the current directory."""
    Path(f"{event}.tmp").write_text(json.dumps({"at": time.monotonic(), **values}))
    os.replace(f"{event}.tmp", f"{event}.json")


def await_event(event: str) -> None:
    while not os.path.exists(f"{event}.json"):
        time.sleep(POLL_S)


def build_network(args: argparse.Namespace) -> tuple[list, Any, Any]:
    """Return the inputs in file order, the click probability and the loss."""
    import paddle
    from paddle import static

    label = static.data("label", [-1, 1], "int64")
    dense = static.data("dense", [-1, DENSE], "float32")
    slots = [static.data(f"slot{i}", [-1, 1], "int64") for i in range(SLOTS)]
    table = paddle.ParamAttr("table", paddle.nn.initializer.Uniform(-0.01, 0.01))
    size = [args.hash_rows, args.dim]

    def lookup(ids: Any) -> Any:
        if args.mode in ("sync", "async"):
            return static.nn.sparse_embedding(ids, size, param_attr=table)
        # These modes hold a fixed-height table in the trainer, so ids must be folded into it.
        rows = paddle.remainder(ids, paddle.full([1], args.hash_rows, "int64"))
        rows.stop_gradient = True
        return static.nn.embedding(rows, size, is_sparse=True, param_attr=table)

    if args.lookup == "fused":
        ids = paddle.reshape(paddle.concat(slots, axis=1), [-1, 1])
        ids.stop_gradient = True
        parts = [paddle.reshape(lookup(ids), [-1, SLOTS * args.dim])]
    else:
        parts = [lookup(ids) for ids in slots]
        parts = [p if len(p.shape) == 2 else paddle.reshape(p, [-1, args.dim]) for p in parts]
    if args.model == "dnn":
        parts.append(dense)
    x = paddle.concat(parts, axis=1) if len(parts) > 1 else parts[0]
    for width in HIDDEN[args.model]:
        x = static.nn.fc(x, width, activation="relu")
    logit = static.nn.fc(x, 1)
    probability = paddle.nn.functional.sigmoid(logit)
    target = paddle.cast(label, "float32")
    target.stop_gradient = True
    loss = paddle.nn.functional.binary_cross_entropy_with_logits(logit, target)
    return [label, dense, *slots], probability, loss


def build_strategy(args: argparse.Namespace) -> Any:
    from paddle.distributed import fleet

    strategy = fleet.DistributedStrategy()
    strategy.a_sync = args.mode != "sync"
    if args.mode == "geo":
        strategy.a_sync_configs = {"k_steps": args.geo_steps}
        return strategy
    config = strategy.sparse_table_configs.add()
    config.table_name, config.table_class = "table", "MemorySparseTable"
    config.shard_num = args.shards
    name, field = {
        "adagrad": ("SparseAdaGradSGDRule", "adagrad"),
        "adam": ("SparseAdamSGDRule", "adam"),
        "sgd": ("SparseNaiveSGDRule", "naive"),
    }[args.sparse_optimizer]
    for rule in (config.accessor.embed_sgd_param, config.accessor.embedx_sgd_param):
        rule.name = name
        getattr(rule, field).learning_rate = args.sparse_lr
        getattr(rule, field).initial_range = 0.01
    return strategy


def await_servers() -> None:
    """Stand in for Paddle's launch barrier, which sleeps 3 s between probes."""
    for endpoint in os.environ["PADDLE_PSERVERS_IP_PORT_LIST"].split(","):
        host, port = endpoint.split(":")
        while True:
            with socket.socket() as probe:
                if probe.connect_ex((host, int(port))) == 0:
                    break
            time.sleep(POLL_S)


def repair_sync(args: argparse.Namespace, runtime: Any, program: Any, rank: int) -> Any:
    """Start the SyncCommunicator that Paddle 2.6 ships but never creates, and feed it.

    Without it the send_barrier op crashes. With it dense steps run in lockstep across all
    trainer threads; sparse gradients still travel through the asynchronous push queue.
    """
    from paddle.distributed.communicator import Communicator

    config = runtime.context["trainer"]
    options = {
        "pserver_endpoints": runtime.endpoints,
        "trainers": args.trainers,
        "trainer_id": rank,
        "need_global_step": "0",
        "barrier_table_id": runtime.ps_desc_builder.barrier_table_id,
    }
    communicator = Communicator(config.mode, options, config.get_communicator_flags())
    sends = {name: ctx for name, ctx in runtime._send_ctx.items() if not ctx.is_sparse()}
    communicator.init_with_ctx(sends, dense_tables(runtime), "", runtime.string_hosts)
    communicator.start()
    for op in program.global_block().ops:
        if op.type == "send":
            op._set_attr("is_sparse", 1)  # Only so marked does a send go to the communicator.
    program._is_distributed = True  # A thread that runs out of data leaves the local barrier.
    return communicator


def dense_tables(runtime: Any) -> dict:
    from paddle.distributed.ps.utils.public import get_the_one_recv_context

    return get_the_one_recv_context(runtime.context)


def test_auc(args: argparse.Namespace, executor: Any, program: Any, output: str) -> float:
    layout = [("head", "i8", 3), ("dense", "f4", DENSE), ("ids", "i8", (SLOTS, 2))]
    rows = np.loadtxt(args.data / "test.txt", dtype=layout)
    program, scores = program._prune([output]), []
    for chunk in np.array_split(rows, max(1, len(rows) // 4096)):
        feed = {f"slot{i}": chunk["ids"][:, i, 1:].copy() for i in range(SLOTS)}
        if args.model == "dnn":
            feed["dense"] = chunk["dense"].copy()
        scores.append(executor.run(program, feed, [output])[0].ravel())
    return round(auc(rows["head"][:, 1], np.concatenate(scores)), 4)


def audit_table(client: Any) -> dict:
    """Each id occurrence that reaches a server adds one to its row's show count."""
    client.save_one_model(0, "dump", 0)
    rows, shows, floats = 0, 0.0, 0
    for path in Path("dump").rglob("part-*"):
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
            for line in file:
                cells = line.split()
                rows, shows, floats = rows + 1, shows + float(cells[4]), floats + len(cells) - 1
    shutil.rmtree("dump")
    return {
        "table_rows": rows,
        "floats_per_row": round(floats / max(rows, 1), 2),
        "examples_applied": round(shows / SLOTS, 1),
    }


def run_child(args: argparse.Namespace) -> None:
    import paddle
    from paddle.distributed import fleet

    paddle.enable_static()
    paddle.seed(1)
    distributed = args.mode != "local"
    if distributed:
        if not hasattr(paddle.base.core, "DistFleetWrapper"):
            sys.exit(f"paddle {paddle.__version__} was built without the parameter server")
        fleet.init()
    inputs, probability, loss = build_network(args)
    optimizer = paddle.optimizer.Adam(args.lr, lazy_mode=True)
    if distributed:
        optimizer = fleet.distributed_optimizer(optimizer, build_strategy(args))
    optimizer.minimize(loss)
    if distributed:
        runtime = fleet.fleet._runtime_handle
        if args.ps_flags:  # Setting this field drops Paddle's defaults, so restate the size limits.
            limits = "-max_body_size=314217728 -socket_max_unwritten_bytes=2048000000"
            runtime.ps_desc_builder.ps_desc.init_gflags = f"{limits} {args.ps_flags}"
        if fleet.is_server():
            fleet.init_server()
            fleet.run_server()
            return

    rank = int(os.environ["PADDLE_TRAINER_ID"])
    program = loss.block.program
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    if distributed:
        await_servers()
        fleet.init_worker()
    repaired = args.mode == "sync" and not args.stock_sync
    communicator = repair_sync(args, runtime, program, rank) if repaired else None
    in_memory = args.dataset == "memory"
    dataset = (
        paddle.distributed.InMemoryDataset() if in_memory else paddle.distributed.QueueDataset()
    )
    dataset.init(batch_size=args.batch, thread_num=args.threads, use_var=inputs, pipe_command="cat")
    dataset.set_filelist(args.files[rank :: args.trainers])
    post(f"{args.child}.ready", version=paddle.__version__)
    await_event("load")
    if in_memory:
        dataset.load_into_memory()
    post(f"{args.child}.loaded")
    await_event("train")
    for _ in range(args.epochs):
        executor.train_from_dataset(program, dataset)
    if args.mode in ("sync", "async"):
        runtime._worker.client_flush()
    post(f"{args.child}.trained")
    await_event("evaluate")

    if rank == 0:
        result: dict[str, Any] = {}
        if args.mode in ("sync", "async"):
            if args.audit:
                result |= audit_table(runtime._worker)
            runtime._pull_all_dense(runtime.scopes, runtime._send_ctx, dense_tables(runtime))
        result["auc"] = test_auc(args, executor, program, probability.name)
        post("result", **result)
    await_event("result")
    if communicator:
        communicator.stop()
    if distributed:
        fleet.stop_worker()
