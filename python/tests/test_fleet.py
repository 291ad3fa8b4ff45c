"""Scripts under `oarlock launch`, and Fleet's calls in one process."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
from conftest import DEADLINE, ROOT
from programs import dataset, model, new_programs, rows, weights, write

import oarlock as paddle
from oarlock import UsageError, fleet, static
from oarlock._trace import program
from oarlock._trace.process import Process, process
from oarlock.regularizer import L1Decay

JOB = Path(__file__).parent / "scripts" / "fleet_job.py"
EXAMPLES = ROOT / "examples" / "python"
TABLE = "table_parameters.rows.accessor."


@pytest.fixture
def parts(tmp_path):
    return [write(tmp_path / f"part-{at}", rows(700, at)) for at in range(3)]


@pytest.fixture
def inspect(command, run):
    return lambda folder: json.loads(run(command, "inspect", folder).stdout)


@pytest.fixture
def executor():
    """In a process that has not called `fleet.init`."""
    with new_programs():
        yield static.Executor()
    for job in list(process.jobs):
        process.close(job)
    vars(process).update(vars(Process()))


def test_a_sync_script_gives_one_model_alone_on_a_cluster_and_after_kills(
    parts, run, launch, inspect, tmp_path
):
    alone = run(sys.executable, JOB, "alone").stdout.split()
    digest = inspect("alone/model")["digest"]
    assert float(alone[0]) > 0.8
    for output, kill in [("whole", None), ("worker", "worker 1"), ("server", "server 0")]:
        launch(JOB, output, servers=2, trainers=2, env={"KILL": kill} if kill else {})
        assert inspect(f"{output}/model")["digest"] == digest
        assert inspect(f"{output}/epoch-1") == inspect("alone/epoch-1")
        assert (tmp_path / "log/workerlog.0").read_text().split()[-2:] == alone
        summary = json.loads((tmp_path / output / "summary.json").read_text())
        assert (summary["examples"], summary["restarts"] > 0) == (3 * 2100, bool(kill))


def test_a_rerun_trains_anew_and_a_server_starts_from_a_checkpoint(
    parts, run, launch, inspect, tmp_path
):
    launch(JOB, "run")
    shutil.copytree(tmp_path / "run/epoch-0", tmp_path / "start")
    first = inspect("run/model")["digest"]
    launch(JOB, "run", "start")
    run(sys.executable, JOB, "alone", "start")
    assert inspect("run/model")["digest"] == inspect("alone/model")["digest"] != first


def test_a_python_built_dnn_is_the_job_files(parts, command, run, inspect, tmp_path):
    job = (ROOT / "scripts/peer/light.toml").read_text()
    for old, new in [("width = 13", "width = 2"), ("count = 26", "count = 3"), ("512", "64")]:
        job = job.replace(old, new)
    (tmp_path / "job.toml").write_text(job.replace('"async"', '"sync"'))
    write(tmp_path / "test.txt", rows(10, 9))
    for part in parts:
        part.rename(part.with_suffix(".txt"))
    run(command, "train", "job.toml")
    run(sys.executable, ROOT / "scripts/peer/python_dnn.py", "job.toml")
    ours, theirs = inspect("run-light-python/model"), inspect("run-light/model")
    assert (ours["digest"], ours["tables"]) == (theirs["digest"], theirs["tables"])

    def ops(output):
        manifest = (tmp_path / output / "model/manifest.json").read_text()
        return [op for op in re.findall(r'"op": *"(\w+)"', manifest) if op != "reshape"]

    # The speed is the job file's only while the ops are.
    assert sorted(ops("run-light-python")) == sorted(ops("run-light"))
    assert (ops("run-light").count("embedding"), ops("run-light").count("fc")) == (1, 3)


def test_the_smallest_example_learns_on_a_cluster(launch):
    printed = launch(EXAMPLES / "smallest.py", servers=2, trainers=2).stdout
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", printed)]
    assert len(losses) == 5 and losses[-1] < 0.2 < losses[0]


def test_the_wide_and_deep_example_learns_and_is_served(parts, command, run, tmp_path):
    columns = rows(500, 9)
    sizes = ["--numbers", 2, "--slots", 3, "--epochs", 4, "--batch-size", 16]
    files = ["--train", *parts, "--test", write(tmp_path / "test", columns)]
    printed = run(sys.executable, EXAMPLES / "wide_deep.py", *files, *sizes).stdout
    assert float(printed.split()[-1]) > 0.85
    expected = float(run(command, "predict", "model", "test").stdout.split()[0])
    row = {name: column[0].tolist() for name, column in columns.items() if name != "click"}
    arguments = [command, "serve", tmp_path / "model", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(
        arguments, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        try:
            found = (re.search(r"127\.0\.0\.1:\d+", line) for line in server.stdout)
            url = f"http://{next(filter(None, found))[0]}/predict"
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(url, json.dumps({"rows": [row]}).encode(), DEADLINE) as reply:
                assert json.load(reply)["scores"] == pytest.approx([expected])
        finally:
            server.kill()


COLLECTIVES = """
import numpy as np
from oarlock import fleet, optimizer, static
from oarlock._trace.process import process

fleet.init(fleet.GeneralRoleMaker(path="store"))
loss = static.nn.fc(static.data("x", [None, 1]), 1)
strategy = fleet.DistributedStrategy()
strategy.a_sync_configs = {"k_steps": 2}
fleet.distributed_optimizer(optimizer.SGD(0.1), strategy).minimize([loss], [static.Scope()])
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
else:
    fleet.init_worker()
    own = fleet.worker_index() + 1
    assert fleet.util.all_gather(own) == [1, 2]
    assert fleet.util.all_reduce(np.array([[own, -own]]), "max").tolist() == [[2, -1]]
    assert fleet.util.get_file_shard(["a", "b", "c"]) == [["a", "b"], ["c"]][own - 1]
    shards = [fleet.util.get_file_shard([name]) for name in ("train", "test")]
    assert [process.unsharded(shard) for shard in shards] == [["train"], ["test"]]
    assert fleet.metrics.rmse(np.array([own * 9.0]), own) == 3
    fleet.barrier_worker()
    for _ in range(4):
        static.Executor().run(feed={"x": [[own]]})
    fleet.stop_worker()
"""


def test_pslibs_calls_and_the_collectives_work_in_geo(launch, tmp_path):
    (tmp_path / "script.py").write_text(COLLECTIVES)
    launch("script.py", trainers=2)
    summary = json.loads((tmp_path / "oarlock_output/summary.json").read_text())
    assert (summary["mode"], summary["examples"]) == ("geo", 8)


OWN_FILES = """
import sys

import oarlock as paddle
from oarlock import fleet, static

sys.path.append(sys.argv[1])
from programs import dataset, model, weights

fleet.init()
net, executor = model(), static.Executor()
fleet.distributed_optimizer(paddle.optimizer.SGD()).minimize(net.loss)
if fleet.is_server():
    fleet.init_server()
    fleet.run_server()
    sys.exit()

def scored(files):
    executor.run(static.default_startup_program())
    executor.infer_from_dataset(dataset=dataset(net, files))
    return sum(weights(total.name).sum() for total in net.histograms)

own = [f"part-{fleet.worker_index()}"]
counts = [scored(own), scored(fleet.util.get_file_shard(["part-2"])), scored(["part-2"])]
assert counts == [700, [700, 0][fleet.worker_index()], 700], counts
fleet.barrier_worker()
executor.train_from_dataset(dataset=dataset(net, own))
"""


def test_workers_with_lists_of_their_own_score_every_row_and_cannot_train(parts, launch, tmp_path):
    (tmp_path / "script.py").write_text(OWN_FILES)
    launch("script.py", Path(__file__).parent, trainers=2, code=1)
    assert "the fingerprint of the data files" in (tmp_path / "log/serverlog.0").read_text()


def test_resume_goes_on_from_the_last_run(executor, parts, tmp_path):
    def train(output, epochs, resume):
        with new_programs():
            fleet.init(output=tmp_path / output, resume=resume)
            net, strategy = model(), fleet.DistributedStrategy()
            strategy.a_sync = False
            fleet.distributed_optimizer(paddle.optimizer.Adam(0.02), strategy).minimize(net.loss)
            for _ in range(epochs):
                executor.train_from_dataset(dataset=dataset(net, parts))
            trained = weights("rows")
            fleet.stop_worker()
            return trained

    first, unbroken = train("run", 1, False), train("other", 2, False)
    assert (train("run", 1, True) == first).all()
    assert (train("run", 2, True) == unbroken).all()


def test_under_compat_a_dense_and_a_sparse_embedding_share_a_slot(executor, monkeypatch, tmp_path):
    monkeypatch.setattr(program._state, "is_paddle", True)
    fleet.init()
    line = [static.data(name, [None, 1], "int64") for name in ("shared", "own")]
    tables = [paddle.nn.Embedding(9, 2, sparse=at == 0) for at in range(3)]
    loss = (tables[0](line[0]) + tables[1](line[0]) + tables[2](line[1])).mean()
    fleet.distributed_optimizer(paddle.optimizer.SGD(1.0)).minimize(loss)
    executor.run(static.default_startup_program())
    before = [weights(table.weight.name) for table in tables]
    data = paddle.base.DatasetFactory().create_dataset()
    data.set_use_var(line)
    data.set_filelist([write(tmp_path / "part", {"shared": [[3]], "own": [[5]]})])
    executor.train_from_dataset(dataset=data)
    for table, start, row in zip(tables, before, (3, 3, 5), strict=True):
        start[row] -= 0.5
        assert weights(table.weight.name) == pytest.approx(start)


def test_bases_and_deltas_hold_what_their_modes_say(executor, inspect, tmp_path):
    fleet.init()
    net, strategy = model(), fleet.DistributedStrategy()
    thresholds = ("embedx_", "ctr_accessor_param.base_", "ctr_accessor_param.delta_")
    strategy.sparse_table_configs = {f"{TABLE}{name}threshold": 0 for name in thresholds}
    fleet.distributed_optimizer(paddle.optimizer.Adam(0.1), strategy).minimize(net.loss)
    saved = {}
    for name, mode, count in [("1/base", 2, 200), ("1/delta-1", 1, 1), ("2/delta-1", 1, 1)]:
        executor.run(feed=rows(count, len(saved)))
        fleet.save_inference_model(executor, tmp_path / name, net.line, net.chance, mode=mode)
        saved[name] = weights("rows")
    sizes = [(tmp_path / name / "000/part-0000.bin").stat().st_size for name in saved]
    assert sizes[0] > max(sizes[1:]) + 40 * 16
    for name, wanted in saved.items():
        assert inspect(name)["tables"][0]["rows"] == len(wanted)
        fleet.load_model(tmp_path / name, 0)
        assert (weights("rows") == wanted).all()


def test_an_unreduced_loss_is_summed(executor):
    def trained(loss_of):
        with new_programs():
            fleet.init()
            fleet.distributed_optimizer(paddle.optimizer.SGD(0.1), {}).minimize([loss_of(model())])
            executor.run(feed=rows(8, 1))
            fleet.confirm()
            return weights("rows")

    assert (trained(lambda net: net.losses) == trained(lambda net: net.losses.sum())).all()


def test_weights_are_reverted_cleared_and_loaded_by_table(executor, tmp_path):
    fleet.init()
    fleet.distributed_optimizer(paddle.optimizer.SGD(0.5)).minimize(model().loss)
    executor.run(static.default_startup_program())

    def state():
        return [weights(name).tolist() for name in ("rows", "fc_0.w_0")]

    first = state()
    executor.run(feed=rows(64, 1))
    fleet.confirm()
    fleet.save_one_table(0, tmp_path / "saved", 0)
    confirmed = state()
    executor.run(feed=rows(64, 2))
    fleet.revert()
    assert state() == confirmed != first
    fleet.clear_model()
    assert state() == first
    fleet.load_one_table(0, tmp_path / "saved", 0)
    assert state() == [confirmed[0], first[1]]
    fleet.load_one_table(1, tmp_path / "saved", 0)
    assert state() == confirmed


def test_entries_and_table_configs_decide_which_rows_live(executor, inspect, tmp_path):
    fleet.init()
    net, strategy = model(paddle.distributed.CountFilterEntry(3)), fleet.DistributedStrategy()
    strategy.sparse_table_configs = {
        "table_parameters.rows.shard_num": 10,
        TABLE + "embed_sgd_param.name": "SparseAdaGradSGDRule",
        TABLE + "embedx_sgd_param.name": "SparseAdamSGDRule",
        TABLE + "embedx_sgd_param.adam.beta1_decay_rate": 0.8,
        TABLE + "embedx_sgd_param.adam.weight_bounds": [-1, 1],
        TABLE + "ctr_accessor_param.nonclk_coeff": 1,
        TABLE + "ctr_accessor_param.delete_threshold": 4.5,
    }
    fleet.distributed_optimizer(paddle.optimizer.Adam(), strategy).minimize(net.loss)
    columns = rows(50, 1)
    shows = np.bincount(np.hstack([columns[f"C{at}"] for at in (1, 2, 3)]).ravel())
    executor.run(feed=columns)
    for least in (3, 5):
        fleet.save(tmp_path / "model", net.line, [net.chance])
        assert inspect("model")["tables"][0]["rows"] == (shows >= least).sum()
        fleet.shrink()


def configured(**settings):
    strategy = fleet.DistributedStrategy()
    for name, value in settings.items():
        setattr(strategy, name, value)
    fleet.distributed_optimizer(paddle.optimizer.SGD(), strategy).minimize(model().loss)
    fleet.confirm()


def rule(key, value):
    return {f"{TABLE}embedx_sgd_param.{key}": value}


def sparse(optimizer):
    fleet.distributed_optimizer(paddle.optimizer.SGD(), sparse_optimizer=optimizer)


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda: configured(amp=True), "`DistributedStrategy.amp` is not in Oarlock"),
        (lambda: configured(a_sync_configs={"k_step": 1}), "has no `k_step`"),
        (lambda: configured(a_sync_configs={"use_ps_gpu": 1}), "supports only use_ps_gpu=0"),
        (lambda: configured(a_sync=False, a_sync_configs={"k_steps": 5}), "needs `a_sync`"),
        (lambda: configured(sparse_table_configs={TABLE + "size": 1}), "no `accessor.size`"),
        (lambda: configured(sparse_table_configs={"rows": 1}), "the tables are rows"),
        (lambda: configured(sparse_table_configs={"rows": {TABLE + "a": 1}}), "no `accessor.a`"),
        (lambda: configured(sparse_table_configs=rule("adagrad.learning_rate", 1)), "`adam.*`"),
        (lambda: configured(sparse_table_configs=rule("weight_bounds", [1])), "[lowest, highest]"),
        (
            lambda: sparse(paddle.optimizer.SGD(weight_decay=L1Decay(0.1))),
            "to a table's `ParamAttr`",
        ),
        (lambda: configured(is_fl_ps_mode=True), "supports only is_fl_ps_mode=False"),
        (lambda: fleet.save_persistables(None, "saved", mode=4), "got mode=4"),
        (lambda: fleet.init(is_collective=True), "supports only is_collective=False"),
        (lambda: fleet.init(folder="x"), "has no option `folder`"),
        (lambda: fleet.init(resume=True), "needs the `output`"),
        (lambda: fleet.init(timeout_seconds=-1), "`timeout_seconds` is -1"),
        (lambda: fleet.init(memory_limit="2GiB"), "give a whole number of bytes"),
        (lambda: fleet.init(disk="rows"), "beyond a `memory_limit`"),
        (lambda: fleet.init(threads=-1), "`threads` is -1"),
        (lambda: fleet.init(tls={"key": "own.key"}), "give authority, certificate and key"),
        (lambda: fleet.util.all_gather(2**53 + 1), "rounds integers above 2^53"),
        (lambda: fleet.util.all_reduce([1, -(2**60)]), "rounds integers above 2^53"),
        (lambda: fleet.revert(), "there has been none"),
        (lambda: fleet.util.barrier("trainer"), "use worker, server or all"),
        (lambda: fleet.UserDefinedRoleMaker(worker_num=1), "`server_endpoints`"),
    ],
)
def test_settings_are_honoured_or_refused(executor, mistake, message):
    fleet.init()
    with pytest.raises((UsageError, AttributeError), match=re.escape(message)):
        mistake()


def test_a_user_defined_role_is_taken_as_given(executor):
    servers = ["127.0.0.1:1", "127.0.0.1:2"]
    role = {"role": fleet.Role.SERVER, "current_id": 1, "worker_num": 3}
    fleet.init(fleet.UserDefinedRoleMaker(server_endpoints=servers, **role))
    assert (fleet.is_server(), fleet.is_first_worker(), fleet.server_index()) == (True, False, 1)
    assert (fleet.worker_num(), fleet.server_endpoints(True)) == (3, ",".join(servers))
    with pytest.raises(UsageError, match="distributed_optimizer"):
        fleet.init_server()


def test_a_strategy_as_paddlerec_fills_it_in_trains(executor):
    fleet.init()
    with pytest.warns(UserWarning, match="`adam_d2sum` is not in Oarlock"):
        configured(
            adam_d2sum=True,
            is_with_coordinator=False,
            trainer_desc_configs={"local_sparse": [], "remote_sparse": []},
            sparse_table_configs={"rows": {TABLE + "ctr_accessor_param.click_coeff": 2}},
        )
    assert process.program._goal.training.tables["rows"].numbers == {"click_coeff": 2}


def test_a_table_rule_with_no_name_is_adam_as_in_paddle(executor):
    fleet.init()
    configured(sparse_table_configs=rule("adam.learning_rate", 0.5))
    chosen = process.program._goal.training.tables["rows"].optimizer
    assert (chosen.kind, chosen.rate) == ("pslib_adam", 0.5)


def test_the_short_name_has_the_same_submodules():
    import oarlock.fleet.base.role_maker as short

    assert short is paddle.distributed.fleet.base.role_maker
