"""`oarlock.init`, the roles of a table's columns, and retrieval."""

import numpy as np
import pandas as pd
import pytest
import tomllib

import oarlock


@pytest.fixture(autouse=True)
def in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visits(rows=3000, seed=1):
    chance = np.random.default_rng(seed)
    price = chance.random(rows)
    return pd.DataFrame(
        {
            "at": pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(rows) * 7, "min"),
            "price": price,
            "city": chance.choice(["Oslo", "Rome"], rows),
            "share": chance.random(rows),
            "clicked": (chance.random(rows) < price).astype(int),
        }
    )


def resolved(tmp_path):
    return tomllib.loads((tmp_path / "run" / "job.toml").read_text())["data"]


def test_init_gives_a_job_that_trains():
    job = oarlock.init(visits(), "clicked")
    assert job["data"]["dense"] == ["price", "share"] and job["data"]["validation"]["time"] == "at"
    oarlock.train(job, output="run")
    report = oarlock.load("run/model").evaluate(visits(seed=2), by="city", importance=True)
    assert report["auc"] > 0.78 and set(report["segments"]) == {"Oslo", "Rome"}
    assert max(report["importance"], key=report["importance"].get) == "price"
    with pytest.raises(oarlock.UsageError, match="not a column"):
        oarlock.init(visits(), "click")


def test_columns_that_the_job_does_not_name_get_inits_roles(tmp_path):
    data = {"train": visits(), "test": visits(seed=2), "label": "clicked", "weight": "share"}
    summary = oarlock.train({"output": "run", "data": data})
    assert summary["test"]["auc"] > 0.78
    assert (resolved(tmp_path)["dense"], resolved(tmp_path)["times"]) == (["price"], ["at"])
    more = oarlock.train({"output": "run", "data": data}, train={"epochs": 2})
    assert more["examples"] == 2 * summary["examples"]


def test_a_run_keeps_the_roles_that_it_began_with(tmp_path):
    job = {"output": "run", "data": {"train": visits(), "label": "clicked"}}
    oarlock.train(job, data={"dense": []})
    assert oarlock.train(job, train={"epochs": 2})["examples"] == 6000
    assert not resolved(tmp_path).get("dense")


def test_retrieval_recommends_the_items_whose_vectors_are_nearest():
    starts = np.random.default_rng(1).integers(0, 100, 2000)
    walks = [[f"i{(start + step) % 100}" for step in range(4)] for start in starts]
    table = pd.DataFrame({"seen": [it[:3] for it in walks], "next": [it[3] for it in walks]})
    job = oarlock.init(table, "next", task="retrieval")
    model = {"kind": "two_tower", "embedding_dim": 16}
    oarlock.train(job, output="run", model=model, train={"epochs": 4})
    model, rows = oarlock.load("run/model"), table[["seen"]][:50]
    assert model.evaluate(table, top=5)["recall"] > 0.8
    items, vectors = model.item_vectors()
    nearest = (model.predict(rows) @ vectors.T).argmax(axis=1)
    assert model.recommend(rows, 1) == [[items[at]] for at in nearest]
    for seen, best in zip(rows["seen"], model.recommend(rows, exclude="seen"), strict=True):
        assert len(best) == 10 and not set(seen) & set(best)
    with pytest.raises(oarlock.UsageError, match="top"):
        model.recommend(rows, -1)
