"""Programs that run in one process, with no `fleet.init`."""

import copy
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from programs import IDS, dataset, model, new_programs, rows, weights, write

import oarlock as paddle
import oarlock.nn.functional as F
from oarlock import UsageError, nn, static
from oarlock.distributed import InMemoryDataset


@pytest.fixture(autouse=True)
def executor():
    with new_programs():
        yield static.Executor()


def start(executor):
    executor.run(static.default_startup_program())


def exact_auc(scores, labels):
    scores, labels = scores.ravel(), labels.ravel()
    return (scores[labels == 1][:, None] > scores[labels == 0]).mean()


def test_a_program_needs_no_optimizer_and_no_weights(executor):
    x = static.data("x", [None, 2])
    (doubled,) = executor.run(feed={"x": [[1, 2], [3, 4]]}, fetch_list=[x * 2])
    assert doubled.tolist() == [[2, 4], [6, 8]]
    layer = nn.Linear(2, 1, nn.initializer.Assign([[1], [10]]), nn.initializer.Constant(0.5))
    assert executor.run(feed={"x": [[1, 2]]}, fetch_list=[layer(x).name])[0].tolist() == [[21.5]]


def test_integers_too_large_to_compute_with_are_refused(executor):
    ids = static.data("ids", [None, 1], "int64")
    assert executor.run(feed={"ids": [[2**24]]}, fetch_list=[ids % 1000])[0] == 216
    large = {"ids": [[2**24 + 2]]}
    assert executor.run(feed=large, fetch_list=[ids.flatten().astype("float32")])[0] == 2**24 + 2
    for computed in (ids % 1000, ids.flatten() == 3):
        with pytest.raises(UsageError, match="exactly only up to 2"):
            executor.run(feed=large, fetch_list=[computed])


def test_fed_training_learns_and_the_start_up_program_starts_it_anew(executor):
    net = model()
    test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.Adam(0.03).minimize(net.loss)
    start(executor)
    first, held_out = weights("rows"), rows(1000, 999)
    for step in range(100):
        executor.run(feed=rows(64, step))
    trained = weights("rows")
    for total in net.histograms:
        static.global_scope().var(total.name).get_tensor().set(np.zeros(total.shape))
    chances, auc = executor.run(test, held_out, [net.chance, net.auc])
    assert auc > 0.85
    assert auc == pytest.approx(exact_auc(chances, held_out["click"]), abs=1e-3)
    assert (weights("rows") == trained).all()
    start(executor)
    assert (weights("rows") == first).all() and (first != trained).all()


def test_a_queue_dataset_trains_as_its_batches_would_if_fed(executor, tmp_path):
    net, columns = model(), rows(200, 1)
    paddle.optimizer.Adagrad(0.1).minimize(net.loss)
    start(executor)
    executor.train_from_dataset(dataset=dataset(net, [write(tmp_path / "part", columns)]))
    from_file = weights("rows")
    start(executor)
    for at in range(0, 200, 32):
        executor.run(feed={name: column[at : at + 32] for name, column in columns.items()})
    assert (weights("rows") == from_file).all()


def test_each_pass_over_a_shuffled_dataset_has_a_new_order(executor, tmp_path):
    # With this loss and rate, the weight becomes the last row's value.
    x, weight = static.data("x", [None, 1]), paddle.create_parameter([1], "float32")
    paddle.optimizer.SGD(0.5).minimize(paddle.square(x - weight))
    data = InMemoryDataset()
    data.init(use_var=[x])
    data.set_filelist([write(tmp_path / "part", {"x": np.arange(100)[:, None]})])
    data.load_into_memory()
    assert data.get_memory_data_size() == 100

    def last_row():
        executor.train_from_dataset(dataset=data)
        return round(weights(weight.name).item())

    assert last_row() == 99
    data.local_shuffle()
    assert len({last_row() for _ in range(4)}) > 2


GENERATOR = """
import oarlock.distributed.fleet as fleet

class Reader(fleet.MultiSlotDataGenerator):
    def generate_sample(self, line):
        click, a, b, *ids = line.strip().split(",")
        slots = [(f"C{at}", [int(key)]) for at, key in enumerate(ids)]
        return lambda: iter([[("click", [int(click)]), ("dense", [float(a), float(b)]), *slots]])

Reader().run_from_stdin()
"""


def test_a_data_generator_feeds_inference_through_a_pipe(executor, tmp_path, capsys):
    net, columns = model(), rows(100, 1)
    (tmp_path / "reader.py").write_text(GENERATOR)
    np.savetxt(tmp_path / "raw", np.hstack(list(columns.values())), "%g", ",")
    data = dataset(net, [tmp_path / "raw"], pipe_command=f"{sys.executable} {tmp_path}/reader.py")
    start(executor)
    executor.infer_from_dataset(
        None, data, fetch_list=[net.auc], fetch_info=["AUC"], print_period=4
    )
    assert weights(net.histograms[0].name).sum() == columns["click"].sum()
    start(executor)
    (auc,) = executor.run(feed=columns, fetch_list=[net.auc])
    assert capsys.readouterr().out == f"batch 4, AUC: {auc}\n"


def test_a_saved_model_predicts_what_the_program_does(executor, tmp_path, command, run):
    net, columns = model(), rows(300, 1)
    test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.Adam(0.03).minimize(net.loss)
    data = dataset(net, [write(tmp_path / "part", columns)])
    executor.train_from_dataset(dataset=data, fetch_list=[net.auc])
    assert weights(net.histograms[0].name).sum() == columns["click"].sum()
    for total in net.histograms:
        static.global_scope().var(total.name).get_tensor().set(np.zeros(total.shape))
    static.save_inference_model(tmp_path / "labelled", net.line, [net.auc], executor)
    static.save_inference_model(tmp_path / "bare", net.line[1:], [net.chance], executor)
    columns["C1"] += IDS // 2
    write(tmp_path / "new", columns)
    chances, auc = executor.run(test, columns, [net.chance, net.auc])
    assert json.loads(run(command, "eval", "labelled", "new").stdout)["auc"] == pytest.approx(
        auc, abs=1e-3
    )
    del columns["click"]
    printed = run(command, "predict", "bare", write(tmp_path / "new", columns)).stdout
    assert np.array(printed.split(), float) == pytest.approx(chances.ravel(), abs=1e-6)


def test_layers_and_joined_lookups_are_fused(executor, tmp_path):
    slots = [static.data(name, [None, 1], "int64") for name in "ab"]
    slots.append(static.data("history", [None, 3], "int64"))
    table = nn.Embedding(9, 2)
    rows = [table(slot) for slot in slots]
    joined = paddle.concat([rows[0].flatten(1), rows[1].flatten(1), rows[2].sum(1)], 1)
    hidden = nn.Linear(6, 4)(joined)
    chance = F.sigmoid(nn.Linear(4, 1)(F.relu(hidden)))
    paddle.optimizer.SGD(0.0).minimize(chance.mean())
    feed = {"a": [[1]], "b": [[2]], "history": [[3, 4, 5]]}
    before, after = executor.run(feed=feed, fetch_list=[hidden, F.relu(hidden)])
    assert before.min() < 0 and (after == before.clip(0)).all()
    static.save_inference_model(tmp_path / "model", slots, [chance], executor)
    manifest = (tmp_path / "model/manifest.json").read_text()
    ops = re.findall(r'"op": ?"(\w+)"', manifest)
    moves = ("recv", "data", "pull_sparse", "reshape")
    assert [op for op in ops if op not in moves] == ["embedding", "fc", "fc"]


def test_a_checkpoint_carries_training_on_and_loads_into_a_program_that_only_infers(
    executor, tmp_path
):
    net = model()
    paddle.optimizer.Adam(0.03).minimize(net.loss)
    executor.run(feed=rows(64, 1))
    static.save(static.default_main_program(), tmp_path / "saved")
    saved = weights("rows")
    executor.run(feed=rows(64, 2))
    unbroken = weights("rows")
    start(executor)
    static.load(static.default_main_program(), tmp_path / "saved")
    executor.run(feed=rows(64, 2))
    assert (weights("rows") == unbroken).all()
    # Adam's count of steps goes back with a load, and on through a second save.
    static.load(static.default_main_program(), tmp_path / "saved")
    static.save(static.default_main_program(), tmp_path / "again")
    start(executor)
    state = static.load_program_state(tmp_path / "again")
    static.set_program_state(static.default_main_program(), state)
    executor.run(feed=rows(64, 2))
    assert (weights("rows") == unbroken).all()
    with new_programs():
        model()
        start(executor)
        static.load(static.default_main_program(), tmp_path / "saved")
        assert (weights("rows") == saved).all()


def test_ids_of_any_number_are_pooled(executor):
    ids, values = static.data("ids", [None, 1], "int64", lod_level=1), np.arange(8.0).reshape(4, 2)
    found = nn.Embedding(4, 2, weight_attr=nn.initializer.Assign(values))(ids)
    pools = [static.nn.sequence_pool(found, kind) for kind in ("sum", "average")]
    total, mean = executor.run(feed={"ids": [[1, 3], [], [2]]}, fetch_list=pools)
    assert total[:, 0].tolist() == [[8, 10], [0, 0], [4, 5]]
    assert mean[:, 0].tolist() == [[4, 5], [0, 0], [4, 5]]


def test_weights_off_the_path_of_the_gradient_stay_as_they_are(executor):
    x, ids = static.data("x", [None, 2]), static.data("ids", [None], "int64")
    stopped, aside, trained = nn.Linear(2, 2), nn.Embedding(3, 2), nn.Linear(2, 1)
    hidden = stopped(x)
    loss, side = trained(hidden).mean(), aside(ids)
    hidden.stop_gradient = True
    paddle.optimizer.SGD(0.1, weight_decay=0.1).minimize(loss)
    start(executor)
    before = [weights(layer.weight.name) for layer in (stopped, aside, trained)]
    (found,) = executor.run(feed={"x": [[1, 2]], "ids": [2]}, fetch_list=[side])
    after = [weights(layer.weight.name) for layer in (stopped, aside, trained)]
    assert [(a == b).all() for a, b in zip(before, after, strict=True)] == [True, True, False]
    assert (found == before[1][2]).all()


def test_norms_and_dropout_differ_between_training_and_inference(executor):
    x, norm = static.data("x", [None, 2]), nn.BatchNorm1D(2)
    outputs = [norm(x), nn.Dropout(0.5)(x), static.nn.data_norm(x, name="summary")]
    test = static.default_main_program().clone(for_test=True)
    paddle.optimizer.SGD(0.0).minimize(paddle.add_n(outputs).mean())
    values = np.random.default_rng(1).normal(5, 2, (400, 2))
    normal, dropped, _ = executor.run(feed={"x": values}, fetch_list=outputs)
    assert normal.mean(0) == pytest.approx(0, abs=1e-4)
    assert (dropped == 0).mean() == pytest.approx(0.5, abs=0.1)
    mean, variance = weights("batch_norm_0.mean"), weights("batch_norm_0.variance")
    assert mean == pytest.approx(values.mean(0) / 10, rel=1e-4)
    assert (weights("summary.batch_sum") > 0).all()
    normal, kept, _ = executor.run(test, {"x": values}, outputs)
    assert normal == pytest.approx((values - mean) / np.sqrt(variance), abs=1e-3)
    assert kept == pytest.approx(values)


@pytest.mark.parametrize(
    "initializer, mean, std",
    [
        (nn.initializer.Uniform(1, 4), 2.5, 0.75**0.5),
        (nn.initializer.Normal(1, 2), 1, 2),
        (nn.initializer.TruncatedNormal(1, 2), 1, 1.759),
        (nn.initializer.XavierUniform(), 0, (2 / 300) ** 0.5),
        (nn.initializer.XavierNormal(fan_in=300), 0, (2 / 400) ** 0.5),
        (nn.initializer.KaimingNormal(), 0, 0.1),
        (nn.initializer.KaimingUniform(), 0, 0.1),
    ],
)
def test_initializers_have_their_moments(executor, initializer, mean, std):
    made = paddle.create_parameter([200, 100], "float32", default_initializer=initializer)
    (values,) = executor.run(static.default_startup_program(), fetch_list=[made])
    assert values.mean() == pytest.approx(mean, abs=std / 30)
    assert values.std() == pytest.approx(std, rel=0.02)


def test_a_data_loader_batches_and_shuffles():
    class Numbers(paddle.io.Dataset):
        def __len__(self):
            return 10

        def __getitem__(self, at):
            return [np.array([at]), np.float32(-at)]

    loader = paddle.io.DataLoader(Numbers(), batch_size=4, shuffle=True, drop_last=True)
    first, second = (np.concatenate([x[:, 0] for x, _ in loader()]) for _ in range(2))
    assert len(set(first)) == 8 and (first != second).any()


def test_a_schedule_that_the_script_steps_at_another_pace_is_refused(executor):
    net, schedule = model(), paddle.optimizer.lr.StepDecay(0.1, 1)
    paddle.optimizer.SGD(schedule).minimize(net.loss)
    for step in range(3):
        executor.run(feed=rows(4, step))
    with pytest.raises(UsageError, match="after 3 updates.*`period`"):
        schedule.step()


@pytest.mark.parametrize(
    "name",
    [
        "oarlock.fft",
        "oarlock.nn.Conv3D",
        "oarlock.nn.functional.ctc_loss",
        "oarlock.nn.initializer.Dirac",
        "oarlock.static.nn.continuous_value_model",
        "oarlock.optimizer.lr.ReduceOnPlateau",
        "oarlock.fleet.save_cache_model",
    ],
)
def test_what_is_missing_says_so_by_name(name):
    with pytest.raises(AttributeError, match=f"`{name}` is not in Oarlock"):
        eval(name, {"oarlock": paddle})


@pytest.mark.parametrize(
    "mistake, message",
    [
        (lambda x, ids: x.median(), "`Variable.median` is not in Oarlock"),
        (lambda x, ids: paddle.reshape(x, [-1, 5]), "cannot take a batch of 2 rows"),
        (lambda x, ids: paddle.concat([x, x[:5]]), "cannot be told from the rows of the batch"),
        (lambda x, ids: paddle.gather(x, ids[:, 0] + 1), "was given the index 2"),
        (lambda x, ids: paddle.einsum("ij,k", x), "one term of 'ij,k' for each operand"),
        (
            lambda x, ids: paddle.masked_select(x, x > 1).reshape([-1, 3]),
            "selects 0 values where the model needs 3",
        ),
        (lambda x, ids: x + x[:, :4], "`add` cannot broadcast"),
        (lambda x, ids: nn.Linear(5, 2)(x), "`matmul` cannot multiply"),
        (lambda x, ids: nn.Embedding(2**30, 2)(ids + 1), "looks up ids that are computed"),
        (lambda x, ids: paddle.shape(x[x > 0]), "only its mask tells the length"),
        (lambda x, ids: F.dropout(x, mode="other"), "mode"),
        (lambda x, ids: bool(x > 0), "has no value while a program is traced"),
        (lambda x, ids: copy.deepcopy(nn.Linear(6, 2)), "make a new layer"),
        (lambda x, ids: paddle.full_like(x, -np.inf), "mask with -1e9"),
        (lambda x, ids: x.astype("float64"), "float64 is not supported"),
        (lambda x, ids: paddle.optimizer.SGD().minimize(x.mean()), "depends on no parameter"),
        (lambda x, ids: paddle.optimizer.SGD().minimize([x, x]), "got 2 losses"),
        (lambda x, ids: static.data("y", [None, 2]), "the feed lacks `y`"),
        (lambda x, ids: InMemoryDataset().init(merge_size=2), "no setting `merge_size`"),
    ],
)
def test_mistakes_in_a_model_are_named(executor, mistake, message):
    x, ids = static.data("x", [None, 6]), static.data("ids", [None, 1], "int64")
    with pytest.raises((paddle.Error, AttributeError), match=re.escape(message)):
        executor.run(feed={"x": np.ones((2, 6)), "ids": [[1], [2]]}, fetch_list=[mistake(x, ids)])


@pytest.mark.parametrize(
    "change, message",
    [
        ({"dense": np.ones((4, 3))}, "was fed an array of shape [4, 3]"),
        ({"dense": np.ones((5, 2))}, "5 of `dense`"),
        ({"dense": np.full((4, 2), np.nan)}, "must be finite"),
        ({"dense": "text"}, "other than an array of numbers"),
        ({"C1": np.ones((4, 1))}, "feed integers"),
        ({"C9": np.ones((4, 1))}, "the feed has `C9`"),
    ],
)
def test_a_bad_feed_is_named_and_training_goes_on(executor, change, message):
    net = model()
    paddle.optimizer.SGD(0.1).minimize(net.loss)
    with pytest.raises(UsageError, match=re.escape(message)):
        executor.run(feed=rows(4, 1) | change)
    first, second = (executor.run(feed=rows(4, 1), fetch_list=[net.loss])[0] for _ in range(2))
    assert second < first


def test_after_a_bad_line_has_ended_the_job_it_can_start_anew(executor, tmp_path):
    net = model()
    paddle.optimizer.SGD(0.1).minimize(net.loss)
    (tmp_path / "bad").write_text("1 0 2 0.5 x\n")
    with pytest.raises(paddle.Error, match="bad.*1.*slot `dense`"):
        executor.train_from_dataset(dataset=dataset(net, [tmp_path / "bad"]))
    with pytest.raises(UsageError, match="an earlier error has ended the job"):
        executor.run(feed=rows(4, 1))
    start(executor)
    assert executor.run(feed=rows(4, 1), fetch_list=[net.loss])[0] > 0


def test_an_open_axis_is_sized_by_the_feed_and_saved_at_its_longest(executor, tmp_path):
    history = static.data("history", [None, -1], "int64")
    found = nn.Embedding(9, 2, padding_idx=0)(history)
    total = static.nn.fc((found * found).sum(1), 1) / (history > 0).astype("float32").sum(
        1, keepdim=True
    )
    paddle.optimizer.SGD(0.0).minimize(total)
    data = paddle.distributed.QueueDataset()
    data.init(use_var=[history])
    with pytest.raises(UsageError, match="only a feed can size"):
        executor.train_from_dataset(dataset=data)
    short, padded = (
        executor.run(feed={"history": [ids]}, fetch_list=[total])[0] for ids in ([3, 5], [3, 5, 0])
    )
    assert short == padded != 0
    static.save_inference_model(tmp_path / "model", [history], [total])
    (tmp_path / "rows").write_text("2 3 5\n")
    predicted = paddle.load(tmp_path / "model").predict(tmp_path / "rows")
    assert predicted.item() == pytest.approx(short.item())


def test_a_table_has_its_own_rate_and_decay(executor):
    attr = paddle.ParamAttr("rows", nn.initializer.Constant(1), 0.5, paddle.regularizer.L2Decay(3))
    found = nn.Embedding(2, 1, weight_attr=attr)(static.data("ids", [None], "int64"))
    paddle.optimizer.SGD(0.1, weight_decay=7.0).minimize(found)
    executor.run(feed={"ids": [1]})
    assert weights("rows").ravel() == pytest.approx([1, 1 - 0.1 * 0.5 * (1 + 3)])


def test_threads_train_the_same_weights(executor):
    layer = nn.Linear(1, 1, nn.initializer.Constant(0))
    paddle.optimizer.SGD(np.float32(1)).minimize(layer(static.data("x", [None, 1])).mean())
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda _: executor.run(feed={"x": [[1]]}), range(40)))
    assert weights(layer.weight.name).tolist() == [[-40]]


def test_a_feed_is_never_bent_to_fit(executor):
    grid, count = static.data("grid", [None, 2, 3]), static.data("count", [None, 1], "int64")
    for fits in [(1, 2, 3), (1, 6), (1, 2, 3, 1)]:
        assert executor.run(feed={"grid": np.ones(fits)}, fetch_list=[grid.sum()]) == [6]
    with pytest.raises(UsageError, match=re.escape("of shape [1, 3, 2]")):
        executor.run(feed={"grid": np.ones((1, 3, 2))}, fetch_list=[grid.sum()])
    assert executor.run(feed={"count": [[-2.0]]}, fetch_list=[abs(count).sum()]) == [2]
    with pytest.raises(UsageError, match="was fed fractions"):
        executor.run(feed={"count": [[0.7]]}, fetch_list=[count * 2])


@pytest.mark.parametrize("length", [-1, 3])
def test_a_list_of_ids_is_summed_whole_or_refused(executor, length):
    ids = static.data("ids", [None, length], "int64", lod_level=1)
    found = nn.Embedding(100, 1, weight_attr=nn.initializer.Constant(1))(ids)
    feed = {"ids": [list(range(100)), [1]]}
    assert executor.run(feed=feed, fetch_list=[found.sum(1)])[0].tolist() == [[100], [1]]
    with pytest.raises(UsageError, match="room for the 100"):
        executor.run(feed=feed, fetch_list=[found.exp()])


@pytest.mark.parametrize("lod_level", [0, 1])
def test_lists_of_ids_keep_all_64_bits(executor, lod_level):
    ids, fed = static.data("ids", [None, 2], "int64", lod_level), [[1, 2**63 + 1], [1, 2**63 + 2]]
    found = nn.Embedding(2**63, 1, weight_attr=nn.initializer.Normal())(ids).sum(1)
    listed, exact = (
        executor.run(feed={"ids": each}, fetch_list=[found])[0].ravel().tolist()
        for each in (fed, np.array(fed, np.uint64))
    )
    assert listed == exact and exact[0] != exact[1]


def test_values_are_those_of_their_dtype(executor):
    flag = static.data("flag", [None, 1], "bool")
    total = flag.astype("float32") + paddle.full_like(flag, 10.5, "int64")
    assert executor.run(feed={"flag": [[2]]}, fetch_list=[total])[0].tolist() == [[11]]


def test_a_constant_exponent_takes_a_negative_base(executor):
    square = static.data("x", [None, 1]) ** paddle.to_tensor(2.0)
    assert executor.run(feed={"x": [[-3]]}, fetch_list=[square])[0].tolist() == [[9]]


def test_an_optimizer_names_what_it_cannot_take():
    with pytest.raises(UsageError, match="`epsilon` is '1e-8'; give a number"):
        paddle.optimizer.Adam(epsilon="1e-8")
    with pytest.raises(AttributeError, match="call `minimize` once"):
        paddle.optimizer.Adam().step()


def test_fluid_keeps_its_own_shapes(executor, tmp_path):
    layers, ids = paddle.fluid.layers, static.data("ids", [None, 1], "int64", lod_level=1)
    x, ones = static.data("x", [None, 3]), paddle.ParamAttr(initializer=nn.initializer.Constant(1))
    pooled = layers.sequence_pool(layers.embedding(ids, [9, 2], param_attr=ones), "sum")
    total = pooled + layers.fill_constant_batch_size_like(x, [-1, 2], "float32", 10)
    feed = {"ids": [[1, 2], [3]], "x": np.ones((2, 3))}
    assert executor.run(feed=feed, fetch_list=[total])[0].tolist() == [[12, 12], [11, 11]]
    paddle.fluid.io.save_inference_model(tmp_path / "model", ["ids"], [pooled], executor)
    assert paddle.load(tmp_path / "model").predict({"ids": [[1, 2]]}).tolist() == [[2, 2]]
    with pytest.raises(AttributeError, match=re.escape("`oarlock.fluid.layers.lstm` is not in")):
        layers.lstm()


def test_a_loader_stacks_arrays_lists_and_dicts_by_row():
    samples, x = np.arange(6).reshape(3, 2), static.data("x", [None, 2])
    for shaped in (lambda row: row, lambda row: [row], lambda row: {"x": row}):
        loader = paddle.io.DataLoader(list(map(shaped, samples)), [x], None, False, batch_size=2)
        assert [feed["x"].tolist() for feed in loader] == [[[0, 1], [2, 3]], [[4, 5]]]
        assert len(loader) == 2


@pytest.mark.parametrize(
    "slip, message",
    [
        (lambda x: x.reshape(-1, 2), "takes a list of sizes"),
        (lambda x: x[:, :, :], "got 3 indices"),
        (lambda x: x.unsqueeze(1).flatten(2, 1), "cannot run from axis 2"),
        (lambda x: nn.LayerNorm(1)(x), "is over the last axes"),
        (lambda x: nn.PReLU(data_format="CN"), "it supports 'NC'"),
        (lambda x: x.clip(min=x), "give a number"),
        (lambda x: nn.Linear(2, 1, paddle.ParamAttr(None, nn.initializer.Normal)), "such as"),
    ],
)
def test_slips_of_type_are_usage_errors(slip, message):
    with pytest.raises(UsageError, match=message):
        slip(static.data("x", [None, 2]))


def test_a_load_names_the_weights_that_it_did_not_find(executor, tmp_path, capfd):
    for name, call in [("first", static.save), ("second", static.load)]:
        with new_programs():
            loss = nn.Linear(2, 1, name, "bias")(static.data("x", [None, 2])).mean()
            paddle.optimizer.SGD(0.1).minimize(loss)
            call(static.default_main_program(), tmp_path / "saved")
    assert "nothing of the name and size of second, which" in capfd.readouterr().err
