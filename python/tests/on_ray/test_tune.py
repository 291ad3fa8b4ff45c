"""The trainable."""

import hashlib
import shutil
from pathlib import Path

import pandas as pd
import pytest
from ray import tune
from ray.tune.schedulers import ASHAScheduler, ResourceChangingScheduler

import oarlock
from oarlock.ray import trainable

pytestmark = pytest.mark.usefixtures("local_ray")


@pytest.fixture
def fit(tmp_path):
    def fit(trainable, space, **options):
        results = tune.Tuner(
            trainable,
            param_space=space,
            tune_config=tune.TuneConfig(metric="auc", mode="max", **options),
            run_config=tune.RunConfig(storage_path=str(tmp_path / "tune"), verbose=0),
        ).fit()
        assert not results.errors
        return results

    return fit


def digest(checkpoint):
    return oarlock.load(Path(checkpoint.path, "model")).digest


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_a_grid_reports_and_checkpoints_every_epoch(fit, job, cli_digest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {"model": {"embedding_dim": tune.grid_search([2, 4])}, "data.validation": 0.1}
    made = trainable("job.toml", train={"epochs": 2}, data={"test": "train.csv"})
    results = fit(made, space, reuse_actors=True, max_concurrent_trials=1)
    assert len(results) == 2
    for result in results:
        epochs = result.metrics_dataframe
        assert list(epochs["epoch"]) == list(epochs["saved_epoch"]) == [1, 2]
        assert list(epochs["auc"]) == list(epochs["validation/auc"])
        settings = [f"model.embedding_dim={result.config['model']['embedding_dim']}"]
        for checkpoint, metrics in result.best_checkpoints:
            epoch = f"train.epochs={metrics['epoch']}"
            assert digest(checkpoint) == cli_digest(job, *settings, "data.validation=0.1", epoch)
        assert len(result.best_checkpoints) == 2


def test_a_trial_may_be_a_cluster(fit, job, cli_digest):
    (result,) = fit(trainable(job, servers=1, trainers=1, train={"epochs": 2}), {})
    assert digest(result.checkpoint) == cli_digest(job, "train.epochs=2")


def test_asha_stops_a_poor_trial_on_a_large_table(fit, job, tmp_path):
    # Its 100 MiB could not travel inside the trainable.
    frame = pd.read_csv(tmp_path / "train.csv").assign(notes="x" * 27_000)
    data = {"format": "parquet", "label": "clicked", "dense": ["price"], "ignore": ["notes"]}
    made = trainable({"data": data, "train": {"epochs": 3, "batch_size": 64}})
    made = tune.with_parameters(made, data={"train": frame, "test": tmp_path / "test.csv"})
    optimizer = {"kind": "adam", "learning_rate": tune.grid_search([0.01, 1e-9])}
    space = {"optimizer": {"dense": optimizer, "sparse": {"kind": "sgd", "learning_rate": 1e-9}}}
    scheduler = ASHAScheduler(max_t=3, reduction_factor=2)
    results = fit(made, space, scheduler=scheduler, max_concurrent_trials=1)
    assert [result.metrics["epoch"] for result in results] == [3, 1]
    assert results[0].metrics["examples"] == 12_000


def test_resources_change_between_epochs(fit, job, cli_digest):
    def grow(controller, trial, result, scheduler):
        return tune.PlacementGroupFactory([{"CPU": 1 if result["epoch"] < 2 else 3}])

    scheduler = ResourceChangingScheduler(resources_allocation_function=grow)
    (result,) = fit(trainable(job), {"train.epochs": 4}, scheduler=scheduler)
    assert list(result.metrics_dataframe["threads"]) == [1, 1, 3, 3]
    assert digest(result.checkpoint) == cli_digest(job, "train.epochs=4")


def test_five_cycles_end_as_an_unbroken_run(job, cli_digest, tmp_path):
    made, saves, written = trainable(job, train={"epochs": 10}), [], []
    for _ in range(5):
        trial = made()
        if saves:
            trial.restore(saves[-1])
        results = [trial.train() for _ in range(2)]
        saves.append(trial.save())
        written.append(contents(saves[-1].checkpoint.path))
        with pytest.raises(oarlock.UsageError, match="already holds a checkpoint"):
            trial.save(saves[-1].checkpoint.path)
        trial.stop()
    assert [(r["training_iteration"], r["done"]) for r in results] == [(9, False), (10, True)]
    assert digest(saves[-1].checkpoint) == cli_digest(job, "train.epochs=10")
    assert len({save.checkpoint.path for save in saves}) == 5
    assert [contents(save.checkpoint.path) for save in saves] == written
    assert not list((tmp_path / "run").iterdir())
    for save in saves:
        shutil.rmtree(save.checkpoint.path)


def test_early_stopping_ends_a_trial_where_it_ends_the_job(job, tmp_path):
    settings = {"train": {"epochs": 200, "early_stopping": 2}, "data": {"validation": 0.2}}
    trial = trainable(job, output=None, **settings)()
    while not (result := trial.train())["done"]:
        pass
    trial.stop()
    summary = oarlock.train(job, **settings)
    assert result["epoch"] < 200
    assert all(result[key] == summary[key] for key in ("examples", "saved_epoch", "validation"))
