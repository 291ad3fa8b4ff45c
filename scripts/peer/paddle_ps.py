"""Benchmark PaddlePaddle's parameter-server mode on loopback and print one JSON line.

Needs Linux, Python 3.11, paddlepaddle==2.6.2, protobuf==4.25.8, numpy<2 and data from
make_clicks.py. The driver moves into a network namespace holding only loopback and starts the
servers and trainers through the PADDLE_* variables. It times three phases: start-up, loading
(parsing the text into memory) and the training loop, which ends when every trainer has finished
and, in sync and async mode, flushed its gradients. Evaluation is outside every reported figure.
"""

import argparse
import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddle_roles import HIDDEN, POLL_S, post, run_child


def parse_args() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--mode", choices=("sync", "async", "geo", "local"), required=True)
    add("--model", choices=tuple(HIDDEN), required=True)
    add("--data", type=lambda p: Path(p).resolve(), required=True)
    add("--servers", type=int, default=1)
    add("--trainers", type=int, default=1)
    add("--threads", type=int, default=2, help="Hogwild threads per trainer")
    add("--batch", type=int, default=512, help="examples per step per thread")
    add("--epochs", type=int, default=1)
    add("--dim", type=int, default=8)
    add("--dataset", choices=("queue", "memory"), default="memory")
    add("--lookup", choices=("slot", "fused"), default="fused", help="26 lookups, or just one")
    add("--lr", type=float, default=1e-3, help="Adam rate")
    add("--sparse-optimizer", choices=("adagrad", "adam", "sgd"), default="adagrad")
    add("--sparse-lr", type=float, default=0.05)
    add("--shards", type=int, default=2, help="shards of the sparse table")
    add("--geo-steps", type=int, default=100)
    add("--hash-rows", type=int, default=1_000_003, help="table height in geo and local mode")
    add("--blas-threads", type=int, default=1)
    add("--ps-flags", default="", help="native flags, e.g. '-pserver_push_sparse_merge_limit=4'")
    add("--env", action="append", default=[], metavar="NAME=VALUE", help="an empty value unsets")
    add("--stock-sync", action="store_true", help="sync mode as shipped (crashes on 2.6.2)")
    add("--audit", action="store_true", help="dump the server table; count rows and updates")
    add("--kill", metavar="NAME", help="SIGKILL this child (trainer1, server0) and watch the rest")
    add("--kill-after", type=float, default=2.0, help="seconds into the training loop")
    add("--timeout", type=float, default=600.0)
    add("--work", type=lambda p: Path(p).resolve(), help="keep logs in this new directory")
    add("--child", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.mode == "local":
        args.servers, args.trainers = 0, 1
    elif args.servers < 1:
        parser.error("--servers must be at least 1")
    if min(args.trainers, args.threads, args.batch, args.epochs) < 1:
        parser.error("--trainers, --threads, --batch and --epochs must be at least 1")
    names = [f"server{i}" for i in range(args.servers)]
    names += [f"trainer{i}" for i in range(1, args.trainers)]  # trainer0 evaluates.
    if args.kill and args.kill not in names:
        parser.error(f"--kill must be one of {names}")
    args.files = sorted(str(path) for path in args.data.glob("part-*"))
    if not args.child and len(args.files) < args.trainers * args.threads:
        parser.error("need at least one part-* file in --data per trainer thread")
    return args


@dataclass
class Child:
    name: str
    process: subprocess.Popen
    cpu_s: float = 0.0
    rss_mb: float = 0.0
    peak_mb: float = 0.0

    def sample(self) -> None:
        """Refresh CPU time (with reaped `cat` readers) and memory; a dead child keeps its last."""
        if self.process.poll() is not None:
            return
        proc = Path("/proc", str(self.process.pid))
        ticks = (proc / "stat").read_text().rpartition(")")[2].split()[11:15]
        self.cpu_s = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
        if "VmRSS" in status:
            self.rss_mb, self.peak_mb = (
                int(status[k].split()[0]) / 1024 for k in ("VmRSS", "VmHWM")
            )


def isolate_network() -> None:
    """Paddle's RPC ports have no authentication, so keep them off every real interface."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        if os.environ.get("PADDLE_PS_ISOLATED"):
            sys.exit("the new network namespace has interfaces other than loopback")
        os.environ["PADDLE_PS_ISOLATED"] = "1"
        flags, script = "-n" if os.geteuid() == 0 else "-rn", 'ip link set lo up && exec "$@"'
        os.execvp(
            "unshare", ["unshare", flags, "sh", "-c", script, "sh", sys.executable, *sys.argv]
        )


def amd_avx2() -> bool:
    """Paddle's bundled MKL skips its AVX2 kernels on AMD unless it is told to use them."""
    cpu = Path("/proc/cpuinfo").read_text()
    return "AuthenticAMD" in cpu and " avx2" in cpu


def spawn(args: argparse.Namespace, work: Path, role: str, index: int) -> Child:
    servers = [f"127.0.0.1:{7100 + i}" for i in range(args.servers)]
    trainers = [f"127.0.0.1:{7300 + i}" for i in range(args.trainers)]
    endpoint = (servers if role == "server" else trainers)[index]
    env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | {
        "TRAINING_ROLE": "PSERVER" if role == "server" else "TRAINER",
        "PADDLE_PSERVERS_IP_PORT_LIST": ",".join(servers),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(trainers),
        "PADDLE_TRAINERS_NUM": str(args.trainers),
        "PADDLE_TRAINER_ID": str(index),
        "POD_IP": "127.0.0.1",
        "PADDLE_PORT": endpoint.split(":")[1],
        "PADDLE_WITH_GLOO": "0",  # The driver holds trainers back until all are ready.
        "FLAGS_LAUNCH_BARRIER": "0",  # See await_servers.
        "CPU_NUM": str(args.threads),
        "OMP_NUM_THREADS": str(args.blas_threads),
        "MKL_NUM_THREADS": str(args.blas_threads),
        "FLAGS_paddle_num_threads": str(args.blas_threads),
        "MKL_DEBUG_CPU_TYPE": "5" if amd_avx2() else "",
        "OPENBLAS_NUM_THREADS": "1",
        "HOME": str(work),
        "PYTHONUNBUFFERED": "1",
    }
    env |= dict(pair.split("=", 1) for pair in args.env)
    env = {key: value for key, value in env.items() if value}
    name = f"{role}{index}"
    script = str(Path(__file__).resolve())
    with open(work / f"{name}.log", "wb") as log:
        process = subprocess.Popen(
            [sys.executable, script, *sys.argv[1:], "--data", str(args.data), "--child", name],
            env=env, cwd=work, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(1, signal.SIGKILL),  # Die with the driver.
        )  # fmt: skip
    return Child(name, process)


def machine_cpu_s() -> float:
    """CPU seconds the whole machine has spent busy or had stolen by its host."""
    user, nice, system, _, _, irq, softirq, steal = Path("/proc/stat").read_text().split()[1:9]
    return sum(map(int, (user, nice, system, irq, softirq, steal))) / os.sysconf("SC_CLK_TCK")


def count_lines(path: str) -> int:
    with open(path, "rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))


def supervise(args: argparse.Namespace, work: Path, children: list[Child], out: dict) -> None:
    """Step the children through their phases, adding to `out` as figures become known."""
    examples = sum(map(count_lines, args.files)) * args.epochs
    start, kill_at = time.monotonic(), float("inf")
    for role, count in (("server", args.servers), ("trainer", args.trainers)):
        children.extend(spawn(args, work, role, i) for i in range(count))
    trainers, exits = children[args.servers :], out.setdefault("exits", {})

    def wait(phase: str, finished: Any) -> float:
        nonlocal kill_at
        while not finished():
            now = time.monotonic()
            if now >= kill_at:
                next(c for c in children if c.name == args.kill).process.kill()
                kill_at = float("inf")
            for child in children:
                if child.process.poll() and child.name not in exits:
                    exits[child.name] = {
                        "code": child.process.returncode,
                        "at_s": round(now - start, 1),
                    }
            if exits and (not args.kill or all(t.process.poll() is not None for t in trainers)):
                raise RuntimeError(f"{', '.join(exits)} died during {phase}")
            if now - start > args.timeout:
                raise RuntimeError(f"timeout during {phase}")
            time.sleep(POLL_S)
        for child in children:
            child.sample()
        return time.monotonic()

    def all_posted(event: str) -> Any:
        return lambda: all(
            (work / f"{t.name}.{event}.json").exists() or (t.name == args.kill and t.name in exits)
            for t in trainers
        )

    def read(event: str) -> dict:
        return json.loads((work / f"{event}.json").read_text())

    def cpu() -> dict[str, float]:
        return {child.name: child.cpu_s for child in children}

    ready = wait("start-up", all_posted("ready"))
    out |= {"paddle": read("trainer0.ready")["version"], "startup_s": round(ready - start, 2)}
    cpu_ready = cpu()
    post(str(work / "load"))
    begin = wait("loading", all_posted("loaded"))
    cpu_begin, rss_begin = cpu(), {child.name: child.rss_mb for child in children}
    machine_begin = machine_cpu_s()
    if args.kill:
        kill_at = begin + args.kill_after
    post(str(work / "train"))
    end = wait("training", all_posted("trained"))
    loop_cpu = {name: round(value - cpu_begin[name], 2) for name, value in cpu().items()}
    out |= {
        "examples": examples,
        "examples_per_s": round(examples / (end - begin)),
        "examples_per_s_with_load": round(examples / (end - ready)),
        "examples_per_s_wall": round(examples / (end - start)),
        "load_s": round(begin - ready, 2),
        "train_s": round(end - begin, 2),
        "trainer_train_s": {
            t.name: round(read(f"{t.name}.trained")["at"] - begin, 2)
            for t in trainers if t.name not in exits
        },
        "cpu_s_total": round(sum(cpu().values()), 2),
        "cpu_s_loop": loop_cpu,
        "other_cpu_s_loop": round(machine_cpu_s() - machine_begin - sum(loop_cpu.values()), 2),
        "cpu_s_per_million": round(
            (sum(cpu().values()) - sum(cpu_ready.values())) / examples * 1e6, 2
        ),
        "peak_rss_mb": {child.name: round(child.peak_mb) for child in children},
        "server_rss_growth_mb": round(
            sum(c.rss_mb - rss_begin[c.name] for c in children[: args.servers]), 1
        ),
    }  # fmt: skip
    post(str(work / "evaluate"))
    wait("evaluation", (work / "result.json").exists)
    out |= {key: value for key, value in read("result").items() if key != "at"}
    # Paddle 2.6 servers outlive stop_worker(), so only trainers are expected to exit.
    wait("shutdown", lambda: all(t.process.poll() == 0 or t.name in exits for t in trainers))
    if exits:
        raise RuntimeError(f"{', '.join(exits)} died")


def run_driver(args: argparse.Namespace) -> int:
    isolate_network()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    work = args.work or Path(tempfile.mkdtemp(prefix="paddle_ps_"))
    work.mkdir(parents=True, exist_ok=not args.work)
    shown = ("mode", "model", "servers", "trainers", "threads", "batch", "epochs", "dim", "dataset")
    out: dict[str, Any] = {"status": "ok"} | {key: getattr(args, key) for key in shown}
    if args.mode == "sync":
        out["sync_repaired"] = not args.stock_sync
    children: list[Child] = []
    try:
        supervise(args, work, children, out)
    except RuntimeError as error:
        out["status"] = str(error)
        out["still_running"] = [c.name for c in children if c.process.poll() is None]
        for child in children:
            tail = (work / f"{child.name}.log").read_text(errors="replace")[-1200:]
            print(f"--- {child.name}\n{tail}", file=sys.stderr)
    finally:
        for child in children:
            if child.process.poll() is None:
                os.killpg(child.process.pid, signal.SIGKILL)  # The child and its `cat` readers.
                child.process.wait()
        if not args.work:
            shutil.rmtree(work)
    print(json.dumps(out))
    return int(out["status"] != "ok")


if __name__ == "__main__":
    arguments = parse_args()
    if arguments.child:
        run_child(arguments)
    else:
        sys.exit(run_driver(arguments))
