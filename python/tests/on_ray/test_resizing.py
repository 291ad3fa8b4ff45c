"""Clusters that change their size, and standbys that take a dead actor's place."""

import json
import os
import signal
import time

import numpy as np
import pytest
from conftest import DEADLINE, wait_until
from test_cluster import ENDLESS, in_background, is_gone, steps_saved

import oarlock
from oarlock.ray import Cluster, Resources

pytestmark = pytest.mark.usefixtures("local_ray")

OFTEN = {"checkpoint": {"every_steps": 50}}


def placement(cluster):
    answers = [oarlock.ray._member.gather([server], "placement")[0] for server in cluster.servers]
    return next((answer for answer in answers if answer and answer.is_settled), None)


def await_holders(cluster, count):
    holders = list(range(count))
    wait_until(lambda: (job := placement(cluster)) and job.holders == holders, "the shards")


def await_progress(output):
    step = steps_saved(output)
    wait_until(lambda: steps_saved(output) > step, "a checkpoint")


@pytest.fixture
def finish(job, cli_digest, tmp_path):
    """Stops an endless job, so that no test races with its end, and trains it to the next epoch.
    Gives the summary, after checking the digest."""

    def finish(cluster, training):
        cluster.servers[-1].end()
        with pytest.raises(oarlock.Interrupted, match="ended: server"):
            training.result(DEADLINE)
        cluster.resize(servers=len(cluster.servers))
        newest = max((tmp_path / "run").glob("checkpoints/*-step-*"))
        state = json.loads((newest / "manifest.json").read_text())["content"]["attachment"]
        epochs = 2 + max(cursor["epoch"] for cursor in state["position"]["cursors"])
        summary = cluster.train(job, train={"epochs": epochs})
        assert summary["examples"] == 4000 * epochs
        digest = oarlock.load(tmp_path / "run" / "model").digest
        assert digest == cli_digest(job, f"train.epochs={epochs}")
        return summary

    return finish


def test_a_job_grows_and_shrinks_while_it_trains(job, finish, tmp_path):
    with Cluster(2, 1) as cluster:
        training = in_background(cluster.train, job, **ENDLESS, **OFTEN)
        await_progress(tmp_path / "run")
        for servers, trainers in [(3, 2), (1, 1), (2, None)]:
            before = {member: member.pid for member in cluster.servers + cluster.trainers}
            cluster.resize(servers=servers, trainers=trainers)
            now = placement(cluster)
            assert (now.holders, now.trainers) == (list(range(servers)), trainers or 1)
            assert (len(cluster.servers), len(cluster.trainers)) == (servers, trainers or 1)
            for member, pid in before.items():
                if member in cluster.servers + cluster.trainers:
                    assert member.pid == pid
                else:
                    wait_until(lambda pid=pid: is_gone(pid), f"the end of {member}")
            await_progress(tmp_path / "run")
        assert finish(cluster, training)["rollbacks"] == 0


def test_standbys_take_over_and_the_dead_rejoin(job, finish, tmp_path, caplog):
    with Cluster(3, 1) as cluster:
        training = in_background(cluster.train, job, cluster={"replicas": 2}, **ENDLESS, **OFTEN)
        await_progress(tmp_path / "run")
        # Server 1 coordinates after server 0.
        for server in cluster.servers[:2]:
            await_holders(cluster, 3)
            time.sleep(1)
            address, turn = server.address, cluster.trainers[0]._turn
            os.kill(server.pid, signal.SIGKILL)
            wait_until(lambda s=server, a=address: s.address != a, "the restart")
            await_holders(cluster, 3)
            await_progress(tmp_path / "run")
            assert cluster.trainers[0]._turn == turn
        assert "server 0 died; restart 1 of 3" in caplog.text
        assert finish(cluster, training)["rollbacks"] == 0


def test_the_death_of_both_holders_goes_back_to_the_checkpoint(job, finish, tmp_path, caplog):
    settings = {"replicas": 2, "timeout_seconds": 3}
    with Cluster(3, 1) as cluster:
        training = in_background(cluster.train, job, cluster=settings, **ENDLESS, **OFTEN)
        await_progress(tmp_path / "run")
        await_holders(cluster, 3)
        time.sleep(1)
        pids = [server.pid for server in cluster.servers[:2]]
        for how in (signal.SIGSTOP, signal.SIGKILL):
            for pid in pids:
                os.kill(pid, how)
        wait_until(lambda: "all begin again" in caplog.text, "the driver to give up")
        await_holders(cluster, 3)
        await_progress(tmp_path / "run")
        # Once when all began again, and once for the last call.
        assert finish(cluster, training)["restarts"] == 2


def test_a_fleet_scripts_servers_come_and_go_but_not_its_trainers(tmp_path):
    def script(output, resized):
        import oarlock.distributed.fleet as fleet

        fleet.init(output=output, replicas=2)
        x = oarlock.static.data("x", [None, 1], "float32")
        error = oarlock.static.nn.fc(x, size=1) - 3 * x
        loss = oarlock.mean(error * error)
        strategy = fleet.DistributedStrategy()
        strategy.a_sync = False
        fleet.distributed_optimizer(oarlock.optimizer.SGD(0.1), strategy).minimize(loss)
        if fleet.is_server():
            fleet.init_server()
            return fleet.run_server()
        executor = oarlock.static.Executor()
        fleet.init_worker()
        random = np.random.default_rng(fleet.worker_index())
        for step in range(40):
            executor.run(feed={"x": random.normal(size=(8, 1))}, fetch_list=[loss])
            if step == 20:
                (output / "halfway").touch()
                while not resized.exists():
                    time.sleep(0.02)
        total = fleet.util.all_reduce(np.ones(1))
        fleet.stop_worker()
        return total[0]

    output, resized = tmp_path / "resized", tmp_path / "go on"
    with Cluster(2, 2) as cluster:
        running = in_background(cluster.run_fleet, script, output, resized)
        wait_until((output / "halfway").exists, "training")
        with pytest.raises(oarlock.UsageError, match="number cannot change"):
            cluster.resize(servers=3, trainers=3)
        assert (len(cluster.servers), len(cluster.trainers)) == (2, 2)
        cluster.resize(servers=3)
        cluster.resize(servers=1)
        resized.touch()
        assert running.result(DEADLINE) == [2, 2]
        assert json.loads((output / "summary.json").read_text())["rollbacks"] == 0
        weights = cluster.servers[0].weights()
        cluster.run_fleet(script, tmp_path / "calm", resized)
        np.testing.assert_equal(weights, cluster.servers[0].weights())


def test_a_shrink_that_would_not_fit_is_refused(job, tmp_path):
    rows = "".join(f"u{at},{at % 7},1.5,{at % 2}\n" for at in range(40_000))
    (tmp_path / "train.csv").write_text("user,ad,price,clicked\n" + rows)
    table = {"memory_limit": "56MiB", "when_full": "stop"}
    with Cluster(3, 1) as cluster:
        in_background(cluster.train, job, table=table, model={"embedding_dim": 256}, **ENDLESS)
        wait_until(lambda: (it := placement(cluster)) and it.table_bytes > it.room_bytes, "rows")
        time.sleep(1)
        with pytest.raises(oarlock.UsageError, match=r"hold about [\d.]+ MiB .* room for [\d.]+"):
            cluster.resize(servers=1, trainers=2)
        assert (len(cluster.servers), len(cluster.trainers)) == (3, 1)
        assert placement(cluster).holders == [0, 1, 2]


def test_between_calls_any_size_that_ray_can_place(tmp_path):
    def wait(worker):
        (tmp_path / "running").touch()
        while not (tmp_path / "go on").exists():
            time.sleep(0.02)
        return worker.count

    with Cluster(1, 1, trainer_resources=Resources(custom={"disk": 1}), timeout=15) as cluster:
        cluster.trainers[0].end()
        cluster.resize(trainers=2)
        running = in_background(cluster.run, wait)
        wait_until((tmp_path / "running").exists, "the function")
        with pytest.raises(oarlock.UsageError, match="between calls of `run`"):
            cluster.resize(trainers=1)
        (tmp_path / "go on").touch()
        assert running.result(DEADLINE) == [2, 2]
        with pytest.raises(oarlock.Error, match="not started trainer 2"):
            cluster.resize(trainers=3)
        with pytest.raises(oarlock.UsageError, match="hold tables"):
            cluster.resize(servers=2)
        with pytest.raises(oarlock.UsageError, match="`trainers` is 0"):
            cluster.resize(trainers=0)
        cluster.resize(servers=1, trainers=1)
        assert cluster.run(wait) == [1]
    with pytest.raises(oarlock.UsageError, match="has been stopped"):
        cluster.resize(trainers=1)
