"""Jobs and functions on actors."""

import concurrent.futures
import json
import os
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import ray
from conftest import DEADLINE, wait_until

import oarlock
from oarlock.ray import Cluster, Resources

pytestmark = pytest.mark.usefixtures("local_ray")

ENDLESS = {"train": {"epochs": 1_000_000}}


@pytest.fixture(scope="module")
def cluster(local_ray):
    with Cluster(2, 2) as cluster:
        yield cluster


def in_background(function, *args, **kwargs):
    return concurrent.futures.ThreadPoolExecutor(1).submit(function, *args, **kwargs)


def is_gone(pid):
    try:
        return "State:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return True


def generation_of_newest_checkpoint(output):
    return max(int(path.name[:6]) for path in output.glob("checkpoints/*"))


def steps_saved(output):
    return max((int(path.name.split("-")[-1]) for path in output.glob("checkpoints/*")), default=0)


def test_a_sync_job_gives_one_digest_everywhere(cluster, job, cli_digest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summary = cluster.train("job.toml", output="on-ray")
    assert summary["test"] == oarlock.train(job)["test"]
    digests = {oarlock.load(f"{output}/model").digest for output in ("on-ray", "run")}
    assert digests == {cli_digest(job)}
    assert "threads = 1" in Path("on-ray/job.toml").read_text()

    wanted = dict(oarlock._native.dense_weights("run/model"))
    for member in (cluster.servers[1], cluster.trainers[0]):
        np.testing.assert_equal(member.weights(), wanted)
    assert len(wanted) > 1 and all(values.any() for values in wanted.values())

    data = {"train": pd.read_csv("train.csv")}
    cluster.train(job, output="on-ray", data=data, fresh=True)
    oarlock.train(job, data=data, fresh=True)
    assert oarlock.load("on-ray/model").digest == oarlock.load("run/model").digest


def test_errors_keep_their_kind_and_the_cluster_goes_on(cluster, job):
    with pytest.raises(oarlock.UsageError, match="did you mean"):
        cluster.train(job, epochs=2)
    with pytest.raises(oarlock.UsageError, match="absent.csv") as caught:
        cluster.train(job, data={"test": "absent.csv"})
    assert type(caught.value) is oarlock.UsageError
    assert cluster.train(job)["examples"] == 4000


def test_a_script_plays_every_role(cluster, job, cli_digest, tmp_path):
    def script(job, *, epochs):
        summary = oarlock.train(job, train={"epochs": epochs})
        return os.environ.get("PADDLE_TRAINER_ID") if summary is None else summary["examples"]

    assert cluster.run_fleet(script, job, epochs=2) == [8000, "1"]
    assert oarlock.load(tmp_path / "run" / "model").digest == cli_digest(job, "train.epochs=2")


def test_a_fleet_script_outlasts_a_servers_death(cluster, tmp_path):
    def script(output, victim_file):
        import oarlock.distributed.fleet as fleet

        fleet.init(output=output)
        x = oarlock.static.data("x", [None, 1], "float32")
        error = oarlock.static.nn.fc(x, size=1) - 3 * x
        loss = oarlock.mean(error * error)
        strategy = fleet.DistributedStrategy()
        strategy.a_sync = False
        fleet.distributed_optimizer(oarlock.optimizer.SGD(0.1), strategy).minimize(loss)
        if fleet.is_server():
            if fleet.server_index() == 1 and not victim_file.exists():
                victim_file.write_text(str(os.getpid()))
            fleet.init_server()
            return fleet.run_server()
        executor = oarlock.static.Executor()
        fleet.init_worker()
        random = np.random.default_rng(fleet.worker_index())
        for step in range(40):
            executor.run(feed={"x": random.normal(size=(8, 1))}, fetch_list=[loss])
            if step == 20 and fleet.is_first_worker() and (pid := victim_file.read_text()):
                victim_file.write_text("")
                os.kill(int(pid), signal.SIGKILL)
        fleet.stop_worker()
        return fleet.worker_index()

    weights = []
    for output in ("disturbed", "calm"):
        assert cluster.run_fleet(script, tmp_path / output, tmp_path / "victim") == [0, 1]
        weights.append(cluster.servers[0].weights())
    assert json.loads((tmp_path / "disturbed" / "run.json").read_text())["generation"] > 1
    np.testing.assert_equal(*weights)
    assert max(values[0] for values in weights[0].values()) == pytest.approx(3, abs=0.01)


def test_deaths_leave_the_digest_unchanged(cluster, job, cli_digest, tmp_path):
    output = tmp_path / "run"
    settings = {"train": {"epochs": 100}, "checkpoint": {"every_steps": 20}, "fresh": True}
    # The job cannot go on without these, so it cannot end while they are away.
    rounds = [cluster.trainers, cluster.servers[:1], cluster.servers[1:]]
    training, step = in_background(cluster.train, job, **settings), 0
    for victims in rounds:
        wait_until(lambda s=step: steps_saved(output) > s + 60, "progress")
        pids = {victim: victim.pid for victim in victims}
        for pid in pids.values():
            os.kill(pid, signal.SIGKILL)
        step = steps_saved(output)
        assert all(victim.pid != pid for victim, pid in pids.items())
    summary = training.result(DEADLINE)
    assert summary["examples"] == 400_000 and summary["restarts"] >= 2
    assert oarlock.load(output / "model").digest == cli_digest(job, "train.epochs=100")
    assert not (output / "earlier").exists()


def test_a_trainer_that_is_back_after_the_end_gets_its_result(cluster, job, tmp_path):
    def script():
        summary = oarlock.train(job)
        if summary and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return summary and summary["examples"]

    assert cluster.run_fleet(script) == [4000, None]


def test_ctrl_c_on_the_driver_checkpoints(cluster, job, tmp_path):
    def press():
        wait_until((tmp_path / "run" / "metrics.jsonl").exists, "training to begin")
        os.kill(os.getpid(), signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        in_background(press)
        cluster.train(job, **ENDLESS)
    signal.signal(signal.SIGINT, earlier)
    assert generation_of_newest_checkpoint(tmp_path / "run") == 1


def test_members_can_be_ended(job, tmp_path):
    with Cluster(1, 2) as cluster:
        pid, output = cluster.trainers[0].pid, tmp_path / "run"
        training = in_background(cluster.train, job, train={"epochs": 50})
        wait_until((output / "metrics.jsonl").exists, "training to begin")
        cluster.trainers[0].end()
        assert training.result(DEADLINE)["examples"] == 200_000
        wait_until(lambda: is_gone(pid), "the trainer's end")
        with pytest.raises(oarlock.UsageError, match="trainer 0 has been ended"):
            cluster.trainers[0].weights()

        training = in_background(cluster.train, job, **ENDLESS)
        wait_until(lambda: '"generation":2' in (output / "metrics.jsonl").read_text(), "more steps")
        cluster.servers[0].end()
        with pytest.raises(oarlock.Interrupted):
            training.result(DEADLINE)
        assert generation_of_newest_checkpoint(output) == 2


def test_actors_get_their_resources_and_leave_nothing_behind(job, tmp_path):
    free = ray.available_resources()
    for start in range(2):
        cluster = Cluster(
            server_resources=Resources(cpus=0.5, memory=2**26, custom={"disk": 1}),
            trainer_resources=Resources(cpus=2, gpus=1),
        )
        server, trainer = members = [*cluster.servers, *cluster.trainers]
        assert server.resources == {"CPU": 0.5, "memory": 2**26, "disk": 1}
        assert trainer.resources == {"CPU": 2, "GPU": 1}
        assert [(m.role, m.index) for m in members] == [("server", 0), ("trainer", 0)]
        assert server.host == trainer.host == ray.util.get_node_ip_address()
        assert server.address != trainer.address
        socket.create_server((server.host, int(server.address.split(":")[1]))).close()
        if start == 0:
            with pytest.warns(UserWarning, match="leaves idle"):
                summary = cluster.train(job, train={"epochs": 1})
        else:
            summary = cluster.train(job, train={"epochs": 2, "device": "gpu"})
        assert (summary["examples"], summary["device"] != "cpu") == (4000 * (start + 1), start == 1)

        pids = [member.pid for member in members]
        cluster.stop()
        cluster.stop()
        wait_until(lambda pids=pids: all(map(is_gone, pids)), "the actors' ends")
        wait_until(lambda: ray.available_resources()["disk"] == free["disk"], "the resources")


def test_what_cannot_start_is_named():
    with pytest.raises(oarlock.Error, match="not started trainer 0.*'tape': 1"):
        Cluster(0, 1, trainer_resources=Resources(custom={"tape": 1}), timeout=0.5)
    with pytest.raises(oarlock.UsageError, match="`gpus` is -1"):
        Resources(gpus=-1)
    with pytest.raises(oarlock.UsageError, match="`servers` is '2'"):
        Cluster("2")


def test_restarts_have_a_limit():
    with Cluster(0, 1, max_restarts=1) as cluster:
        with pytest.raises(oarlock.Error, match="trainer 0 died, after 1 restarts"):
            cluster.run(lambda worker: os.kill(os.getpid(), signal.SIGKILL))
        with pytest.raises(ZeroDivisionError):
            cluster.run(lambda worker: 1 / worker.index)


def test_trainers_join_a_process_group_and_again_after_a_death(tmp_path):
    def work(worker, scale):
        import torch

        if worker.index == 1 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        total = torch.tensor([scale * (worker.index + 1.0)])
        worker.report_weights({"total": total})
        torch.distributed.all_reduce(total)
        return torch.distributed.get_rank(), worker.count

    with Cluster(0, 2) as cluster:
        assert cluster.run(work, 10, process_group="gloo") == [(0, 2), (1, 2)]
        assert [trainer.weights()["total"][0] for trainer in cluster.trainers] == [30, 30]


def test_servers_hold_tables_from_run_to_run_and_a_loss_is_told(job):
    def push(worker):
        from oarlock.direct import Client

        with Client(worker.servers, worker=worker.index, workers=worker.count) as client:
            client.create_dense("w", np.zeros(2), optimizer={"kind": "sgd", "learning_rate": 1})
            return client.push({"w": np.full(2, 1.0 + worker.index)})

    def lose_a_server(worker, pid):
        if worker.index == 0:
            os.kill(pid, signal.SIGKILL)
        push(worker)

    with Cluster(2, 2) as cluster:
        assert cluster.serve_tables(memory_limit="1GiB") == [s.address for s in cluster.servers]
        assert cluster.run(push) == cluster.run(push) == [True, True]
        assert list(cluster.trainers[1].weights()["w"]) == [-3, -3]
        with pytest.raises(oarlock.UsageError, match="hold tables"):
            cluster.train(job)
        with pytest.raises(oarlock.Error, match="server 1 died, and its part of the tables"):
            cluster.run(lose_a_server, cluster.servers[1].pid)


def test_a_function_that_exits_is_not_taken_for_dead(local_ray):
    with Cluster(servers=0, trainers=1, max_restarts=0) as cluster:
        assert cluster.run(lambda worker: sys.exit()) == [None]
        with pytest.raises(oarlock.Error, match=r"called `sys.exit\(3\)`"):
            cluster.run(lambda worker: sys.exit(3))
