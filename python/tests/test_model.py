"""`oarlock.load`, and what it makes of each kind of table."""

import datetime
import decimal
import json
import pickle
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import oarlock

TIME = datetime.datetime(2024, 1, 31, 13, 45)
# Neighbours differ only in what a careless conversion would lose.
AWKWARD = {
    "id": pa.array([2**64 - 1, 2**64 - 2, 7, None], pa.uint64()),
    "signed": pa.array([2**53 + 1, 2**53, None, -1]),
    "text": pa.array(['a,"b"', "two\nlines", "żółć", None]),
    "raw": pa.array([b"\xff\x00", b"ok", None, b"\xfe"]),
    "kind": pa.array(["x", None, "y", "x"]).dictionary_encode(),
    "single": pa.array([0.1, 3.0, None, 1e20], pa.float32()),
    "price": pa.array([0.1, float("nan"), None, 1 / 3]),
    "flag": pa.array([True, None, False, True]),
    "tags": pa.array([["a", "b,c"], [], None, ["a", None]]),
    "items": pa.array([[2**64 - 1, 3], [2**64 - 2], None, []], pa.list_(pa.uint64())),
    "day": pa.array([TIME.date(), None, datetime.date(1960, 1, 1), TIME.date()]),
    "time": pa.array([TIME, TIME.replace(microsecond=5000), None, TIME.replace(microsecond=1)]),
    "zoned": pa.array([0, 1, None, 10**9], pa.timestamp("s", "Asia/Tokyo")),
    "money": pa.array([decimal.Decimal("12.50"), None, decimal.Decimal("0.01"), None]),
    "user": pa.array([{"age": 3}, None, {"age": None}, {"age": 4}]),
    "clicked": pa.array([0, 1, 1, 0]),
}


@pytest.fixture
def predicted(command, run):
    def predicted(model, file):
        return np.loadtxt(run(command, "predict", model, file).stdout.splitlines(), np.float32)

    return predicted


@pytest.fixture
def model(job, tmp_path):
    oarlock.train(job)
    return oarlock.load(tmp_path / "run" / "model")


def test_every_kind_of_input_gives_the_commands_scores(model, predicted, command, run, tmp_path):
    file = tmp_path / "test.csv"
    frame, wanted = pd.read_csv(file), predicted("run/model", file)
    report = json.loads(run(command, "eval", "run/model", file).stdout)
    arrays = {name: frame[name].to_numpy() for name in frame}
    batch = pa.RecordBatch.from_pandas(frame)
    for data in [file, [str(file)], frame, pa.table(frame), batch, arrays, frame.to_records()]:
        assert np.array_equal(model.predict(data), wanted)
        assert model.evaluate(data) == report
    assert np.array_equal(model.predict(frame[model.columns].to_numpy()), wanted)
    assert np.array_equal(model.predict(frame.to_numpy(), columns=frame.columns), wanted)
    assert np.array_equal(model.predict(frame[::-3].assign(junk=object())), wanted[::-3])
    assert model.predict(frame[:0]).shape == (0,)


def test_awkward_values_mean_what_they_do_in_parquet(predicted, tmp_path):
    table, file = pa.table(AWKWARD), tmp_path / "rows.parquet"
    pq.write_table(pa.concat_tables([table] * 50), file)
    data = {"train": file, "format": "parquet", "label": "clicked", "dense": ["price"]}
    oarlock.train({"output": tmp_path / "run", "data": data})
    model, wanted = oarlock.load(tmp_path / "run" / "model"), predicted("run/model", file)[:4]
    assert len(set(wanted)) == 4

    objects = table.to_pydict()
    objects["single"] = [np.float32(value or "nan") for value in objects["single"]]
    nullable = {pa.uint64(): pd.UInt64Dtype(), pa.int64(): pd.Int64Dtype()}
    masked = np.ma.array(np.array([2**64 - 1, 2**64 - 2, 7, 0], ">u8"), mask=[0, 0, 0, 1])
    for data in [
        table,
        objects,
        table.to_pandas(types_mapper=pd.ArrowDtype),
        table.to_pandas(types_mapper=nullable.get),
        {**objects, "id": masked, "signed": [str(2**53 + 1), 2**53, float("nan"), -1.0]},
    ]:
        assert np.array_equal(model.predict(data), wanted)
    assert np.array_equal(model.predict(pa.concat_tables([table, table])[3:6]), wanted[[3, 0, 1]])
    assert np.array_equal(model.predict(table[1:]), wanted[1:])


def test_many_rows_keep_their_order(model, tmp_path):
    frame = pd.read_csv(tmp_path / "test.csv")
    frame["ad"] = [[ad] * (ad % 3) for ad in frame["ad"]]
    assert np.array_equal(
        model.predict(pd.concat([frame] * 300)), np.tile(model.predict(frame), 300)
    )


def test_a_model_of_slots_takes_arrays(predicted, tmp_path):
    random = np.random.default_rng(1)
    ids = random.integers(2**64 - 9, 2**64, (700, 2), np.uint64)
    dense = random.random((700, 2), np.float32)
    rows = enumerate(zip(ids, dense, strict=True))
    lines = [f"1 {at % 2} 1 {at % 3 // 2} 2 {a} {b} 2 {x} {y}\n" for at, ((a, b), (x, y)) in rows]
    (tmp_path / "rows.txt").write_text("".join(lines))
    slots = [{"name": name, "kind": "label"} for name in ("click", "buy")]
    slots += [{"name": "ids", "kind": "sparse"}, {"name": "dense", "kind": "dense", "width": 2}]
    data = {"train": tmp_path / "rows.txt", "format": "multislot", "slots": slots}
    oarlock.train({"output": tmp_path / "run", "data": data})

    model = oarlock.load(tmp_path / "run" / "model")
    scores = model.predict({"ids": ids, "dense": dense})
    assert scores.shape == (700, 2)
    assert np.array_equal(scores, predicted("run/model", "rows.txt"))
    dense[600, 1] = np.inf
    with pytest.raises(oarlock.UsageError, match="row 601: column `dense`"):
        model.predict({"ids": ids, "dense": dense})
    with pytest.raises(oarlock.UsageError, match="own format"):
        model.evaluate({"ids": ids, "dense": dense})


def test_numpy_is_enough(model, run):
    script = """
import sys
sys.modules.update(pandas=None, pyarrow=None)
import oarlock
print(float(oarlock.load("run/model").predict({"user": ["u1"], "ad": [2], "price": [3.5]})[0]))
"""
    wanted = model.predict(pd.DataFrame({"user": ["u1"], "ad": [2], "price": [3.5]}))
    assert float(run(sys.executable, "-c", script).stdout) == wanted[0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"user": ["a"], "ad": [1], "prize": [1]}, "the table.*`price`"),
        ({"user": ["a", "b"], "ad": [1, 2], "price": [1, "dear"]}, "the table.*2.*dear"),
        ({"user": ["a"], "ad": [1, 2], "price": [1]}, "`ad` has 2 rows"),
        ({"user": ["a"], "ad": [1j], "price": [1]}, "`ad` holds complex"),
        ({"user": ["\ud800"], "ad": [1], "price": [1]}, "`user`.*not Unicode"),
        ({"user": ["a"], "ad": 1, "price": [1]}, "`ad` has 0 axes"),
        (np.zeros((2, 5)), "one column for each of"),
        ([[1, 2, 3]], "cannot read"),
        (None, "cannot read"),
    ],
)
def test_bad_data_is_named(model, data, message):
    with pytest.raises(oarlock.Error, match=message):
        model.predict(data)


def test_errors_keep_their_kind(job, tmp_path):
    oarlock.train(job)
    with pytest.raises(oarlock.UsageError, match="is a job's output"):
        oarlock.load(tmp_path / "run")
    (tmp_path / "run" / "model" / "part-0000.bin").write_bytes(b"")
    with pytest.raises(oarlock.Error, match="part-0000.bin") as caught:
        oarlock.load(tmp_path / "run" / "model")
    assert type(caught.value) is oarlock.Error


def test_a_pickled_model_is_the_same_or_refused(tmp_path):
    frame = pd.DataFrame({"price": [1.0, 2.0], "user": ["a", "b"], "clicked": [0, 1]})
    data = {"train": frame, "label": "clicked", "dense": frame.columns[:1]}
    job = {"output": tmp_path / "run", "data": data}
    oarlock.train(job)
    model = oarlock.load(tmp_path / "run" / "model")
    pickled = pickle.dumps(model)
    assert (pickle.loads(pickled).predict(frame) == model.predict(frame)).all()
    oarlock.train(job, fresh=True, seed=2)
    with pytest.raises(oarlock.UsageError, match="another model"):
        pickle.loads(pickled)
