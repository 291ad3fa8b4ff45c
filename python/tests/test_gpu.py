"""These need a GPU or a software Vulkan driver, and fail without one."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from programs import model, new_programs, rows, weights, write

import oarlock as paddle
from oarlock import UsageError, static

HETER_JOB = Path(__file__).parent / "scripts" / "heter_job.py"


def trained(*places):
    """The losses of a step on each place, and then the weights of the last layer."""
    with new_programs():
        net = model()
        paddle.optimizer.SGD(0.5).minimize(net.loss)
        static.Executor().run(static.default_startup_program())
        steps = [
            static.Executor(p).run(feed=rows(64, at), fetch_list=[net.losses])
            for at, p in enumerate(places)
        ]
        return np.array(steps), weights(static.default_main_program().all_parameters()[-1].name)


def test_executors_of_either_place_train_one_set_of_weights():
    cpu, gpu = paddle.CPUPlace(), paddle.CUDAPlace(0)
    for wanted, found in zip(trained(*[cpu] * 4), trained(gpu, "gpu", cpu, gpu), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_gpu_that_is_not_there_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="there is no GPU 99"):
        trained(paddle.CUDAPlace(99))
    monkeypatch.setenv("FLAGS_selected_gpus", "98")
    try:
        paddle.set_device("gpu")
        assert paddle.get_device() == "gpu"
        with pytest.raises(UsageError, match="there is no GPU 98"):
            trained(None)
    finally:
        paddle.set_device("cpu")
    with pytest.raises(UsageError, match="'gpu:N'"):
        static.Executor("xpu")


def test_a_job_trains_and_a_model_predicts_on_a_gpu(job, tmp_path):
    assert paddle.train(job, train={"device": "gpu"})["device"] != "cpu"
    folder, rows = tmp_path / "run/model", tmp_path / "test.csv"
    on_gpu = pickle.loads(pickle.dumps(paddle.load(folder, device="gpu")))
    np.testing.assert_allclose(on_gpu.predict(rows), paddle.load(folder).predict(rows), atol=1e-5)
    with pytest.raises(UsageError, match="there is no GPU 99"):
        paddle.load(folder, device="gpu:99")


def test_bf16_is_for_training_alone(run, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, oarlock as paddle\n"
        "from oarlock import fleet, static\n"
        "fleet.init(precision=sys.argv[1])\n"
        "y = static.nn.fc(static.data('x', [None, 3]), 1)\n"
        "test = static.default_main_program().clone(for_test=True)\n"
        "paddle.optimizer.SGD(0.1).minimize(y.mean())\n"
        "executor, feed = static.Executor('gpu'), {'x': [[0.123456, 0.654321, 0.987654]]}\n"
        "print(*(executor.run(program, feed, [y])[0].item() for program in (test, None)))\n"
    )
    exact, rounded = (run(sys.executable, "script.py", p).stdout.split() for p in ("f32", "bf16"))
    assert exact[0] == exact[1] == rounded[0] != rounded[1]


def test_a_forked_child_is_refused_its_parents_gpu(job, run, tmp_path):
    paddle.train(job)
    (tmp_path / "script.py").write_text(
        "import os, oarlock\n"
        "model = oarlock.load('run/model', device='gpu')\n"
        "model.predict('test.csv')\n"
        "if os.fork():\n"
        "    os._exit(os.waitstatus_to_exitcode(os.wait()[1]))\n"
        "model.predict('test.csv')\n"
    )
    assert "start it with `spawn`" in run(sys.executable, "script.py", code=1).stderr


def test_device_guards_decide_the_heter_stages(command, run, launch, tmp_path):
    write(tmp_path / "part-0", rows(700, 0))
    assert "runs on the CPU" in run(sys.executable, HETER_JOB, "alone", "cpu").stderr

    def predictions(output):
        return np.array(run(command, "predict", f"{output}/model", "part-0").stdout.split(), float)

    for output, workers, strategy in [("two", "1;1", "gpu"), ("one", "1", "cpu")]:
        launch("--heter-worker-num", workers, HETER_JOB, output, strategy)
        logs = sorted(tmp_path.glob("log/heterlog.*"))
        assert [log.name for log in logs if "computing on GPU" in log.read_text()] == ["heterlog.0"]
        assert json.loads((tmp_path / output / "summary.json").read_text())["device"] != "cpu"
        assert "computing on GPU" not in (tmp_path / "log/workerlog.0").read_text()
        np.testing.assert_allclose(predictions(output), predictions("alone"), atol=1e-4)
    refused = launch("--heter-worker-num", "1;1;1", HETER_JOB, "many", "cpu", code=1)
    assert "no `device_guard` puts an op on stage 3" in refused.stderr
