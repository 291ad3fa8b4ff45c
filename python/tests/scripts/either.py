"""`either.py PACKAGE FILE`: runs the same programs under `paddle` or `oarlock`, and saves their
outputs, and their weights after some training, to FILE."""

import importlib
import re
import sys
import zlib
from functools import partial

import numpy as np

paddle = importlib.import_module(sys.argv[1])
nn, F, static, optimizer = paddle.nn, paddle.nn.functional, paddle.static, paddle.optimizer
IDS, DIM, ROWS = 12, 4, 16
BLOCK = re.compile(r"(gru|lstm|simple_rnn)_\d")


def stack_of(sizes, activation):
    layers = []
    for inputs, outputs in zip(sizes, sizes[1:], strict=False):
        layers += [nn.Linear(inputs, outputs), activation()]
    return nn.Sequential(*layers[:-1])


class Dnn(nn.Layer):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(IDS, DIM, padding_idx=0)
        self.layers = stack_of([4 * DIM + 2, 8, 8, 2], nn.ReLU)

    def forward(self, slots, bag, numbers):
        rows = [paddle.reshape(self.table(slot), [-1, DIM]) for slot in slots]
        return self.layers(paddle.concat([*rows, self.table(bag).sum(1), numbers], axis=1))


class Mmoe(nn.Layer):
    def __init__(self):
        super().__init__()
        self.experts = nn.LayerList([nn.Linear(6, 5) for _ in range(3)])
        self.gates = nn.LayerList([nn.Linear(6, 3, bias_attr=False) for _ in range(2)])
        self.towers = nn.LayerList([stack_of([5, 4, 1], nn.Tanh) for _ in range(2)])

    def forward(self, x):
        opinions = paddle.stack([F.relu(expert(x)) for expert in self.experts], axis=1)
        shares = [F.softmax(gate(x)).unsqueeze(2) for gate in self.gates]
        pairs = zip(self.towers, shares, strict=True)
        return [F.sigmoid(tower(paddle.sum(opinions * share, axis=1))) for tower, share in pairs]


class Din(nn.Layer):
    def __init__(self):
        super().__init__()
        self.items = nn.Embedding(IDS, DIM, padding_idx=0)
        self.attention = stack_of([3 * DIM, 6, 1], nn.Sigmoid)
        self.head = stack_of([2 * DIM, 6, 1], nn.PReLU)
        self.offset = self.create_parameter([1], is_bias=True)

    def forward(self, item, history):
        wanted, seen = self.items(item), self.items(history)
        query = wanted.unsqueeze(1)
        scores = self.attention(paddle.concat([seen, seen - query, seen * query], axis=2))
        absent = paddle.cast(history == 0, "float32").unsqueeze(-1)
        shares = F.softmax(paddle.transpose(scores - 1e9 * absent, [0, 2, 1]) * DIM**-0.5)
        interest = paddle.reshape(paddle.matmul(shares, seen), [0, DIM])
        return self.head(paddle.concat([interest, wanted], axis=1)) + self.offset


def ids(name, *axes):
    return static.data(name, [None, *axes], "int64")


def dnn():
    slots, label = [ids(f"slot{at}", 1) for at in range(3)], ids("label", 1)
    logits = Dnn()(slots, ids("bag", 3), static.data("numbers", [None, 2], "float32"))
    auc, recent, _ = static.auc(F.softmax(logits), label, slide_steps=2)
    return F.cross_entropy(logits, label), [logits, auc, recent]


def mmoe():
    chances = Mmoe()(static.data("x", [None, 6], "float32"))
    labels = [ids(name, 1).astype("float32") for name in ("label", "label2")]
    losses = [F.log_loss(*pair).mean() for pair in zip(chances, labels, strict=True)]
    return losses[0] + 2 * losses[1], [*chances, *static.ctr_metric_bundle(chances[0], labels[0])]


def din():
    logit = Din()(ids("item"), ids("history", -1))
    label = static.data("label", [None, 1], "float32")
    return F.binary_cross_entropy_with_logits(logit, label), [logit]


def vector(*values):
    return paddle.assign(np.array(values, "float32"))


def images(x):
    return paddle.stack([x, x.tanh() * x], 1)


def causal():
    return paddle.assign(np.triu(np.full([3, 3], -1e4, "float32"), 1))


def joined(parts):
    if isinstance(parts, tuple | list):
        return paddle.concat([joined(part) for part in parts])
    return parts.flatten()


def every_layer_twice(x):
    """Weights are loaded by name, and a name depends on all the calls before it."""
    row, item, parts = x[:, 0], ids("item"), []
    for _ in range(2):
        parts += [
            nn.Linear(4, 2, name="own")(row),
            nn.Linear(4, 2)(row),
            static.nn.fc(row, 2),
            nn.Embedding(IDS, 2)(item),
            static.nn.embedding(item, [IDS, 2]),
            nn.Conv1D(3, 1, 2)(x),
            nn.Conv2D(2, 1, 2)(images(x)),
            nn.BatchNorm1D(4)(row),
            nn.BatchNorm(4)(row),
            static.nn.batch_norm(row),
            nn.LayerNorm(4)(row),
            static.nn.layer_norm(row),
            nn.PReLU()(row),
            nn.GRU(4, 2)(x),
            nn.GRUCell(4, 2)(row),
            nn.LSTMCell(4, 2)(row),
            nn.RNN(nn.GRUCell(4, 2))(x),
            nn.TransformerEncoderLayer(4, 1, 2, 0.0)(x),
        ]
    return joined(parts)


# Each takes a [batch, 3, 4] tensor that depends on a parameter.
FUNCTIONS = {
    "operators": lambda x: (2 - x) / (x * x + 1) + 3 / (x**2 + 2) - (-x) / 4,
    "unary": lambda x: paddle.log(paddle.exp(x) + 1) * paddle.sqrt(paddle.abs(x) + 1),
    "more unary": lambda x: paddle.rsqrt(paddle.square(x) + 1) * paddle.sign(x) + paddle.tanh(x),
    "clip and scale": lambda x: paddle.scale(paddle.clip(x, -0.3), 2.0, 0.5, False),
    "extremes": lambda x: paddle.maximum(x, x * x) + paddle.minimum(x, paddle.ones_like(x) / 4),
    "max and min": lambda x: x.max(1, keepdim=True) + paddle.min(x, [1, 2]).reshape([-1, 1, 1]),
    "places": lambda x: (
        x * (x.argmax(1, True) + paddle.argmin(x.sign(), -1, True)).astype("float32")
    ),
    "expand": lambda x: paddle.expand(x[:, :1], [-1, 3, 4]) * x,
    "logic": lambda x: (
        x * paddle.logical_or(x >= 0.2, paddle.logical_and(x < 0, x > -0.3)).astype("float32")
    ),
    "where": lambda x: paddle.where(x <= 0.1, x * 3, paddle.full_like(x, 2)),
    "rounding": lambda x: x * (x * 5).astype("int64").astype("float32"),
    "detach": lambda x: x * x.detach(),
    "constants": lambda x: x * vector(1, 2, 1, 4) + paddle.full([3, 1], 0.5),
    "reductions": lambda x: x.sum([1, 2], keepdim=True) + x.mean(-1, keepdim=True) + x.mean(0),
    "reshapes": lambda x: paddle.flatten(x.reshape([0, 2, -1, 1]).squeeze(3).unsqueeze([1, 3]), 2),
    "transpose": lambda x: paddle.transpose(x.reshape([-1, 2, 3, 2]), [0, 2, 3, 1]),
    "subscripts": lambda x: x[:, -1, None, 1:3] * x[..., :2] + paddle.slice(x, [2], [-2], [9]),
    "split": lambda x: paddle.concat(paddle.split(x, [1, -1], 2)[::-1], -1),
    "unbind and tile": lambda x: paddle.tile(paddle.add_n(paddle.unbind(x, 1)), [1, 2]),
    "products": lambda x: (
        paddle.matmul(x, x, transpose_y=True) @ paddle.matmul(x, x.tanh(), False, True)
    ),
    "vector products": lambda x: (
        paddle.matmul(x, vector(1, 2, 3, 4)).sum(1) + paddle.dot(x[:, 0], x[:, 1])
    ),
    "weights first": lambda x: paddle.matmul(paddle.create_parameter([2, 3], "float32"), x),
    "activations": lambda x: F.leaky_relu(x, 0.2) + F.elu(x) + F.silu(x) + F.log_sigmoid(x),
    "softplus": lambda x: F.softplus(x, 2),
    "softmax": lambda x: F.softmax(x, 1) + F.log_softmax(x * 5, 1) / 5,
    "normalize": lambda x: F.normalize(x, axis=2).sum(1) + F.cosine_similarity(x, x.exp()),
    "layer norm": lambda x: nn.LayerNorm([3, 4])(x),
    "prelu": lambda x: nn.PReLU(3)(x),
    "conv": lambda x: nn.Conv1D(3, 2, 2, stride=2, padding=1)(x),
    "fc": lambda x: static.nn.fc(x, 2, activation="tanh") + static.nn.fc(x, 2, 2).sum(1),
    "regression": lambda x: F.mse_loss(x, x.tanh()) + nn.L1Loss("sum")(x, x * 0.5),
    "bce": lambda x: F.binary_cross_entropy(F.sigmoid(x), (x > 0).astype("float32")),
    "weighted logits": lambda x: F.binary_cross_entropy_with_logits(
        x, (x > 0.1).astype("float32"), vector(1, 2, 3, 4), "none"
    ),
    # Paddle's gradient with `pos_weight` is not that of its loss.
    "weighted positives": lambda x: (
        x
        * F.binary_cross_entropy_with_logits(
            x, (x > 0.1).astype("float32"), pos_weight=vector(2, 1, 3, 1)
        ).detach()
    ),
    "soft labels": lambda x: F.cross_entropy(x, F.softmax(x * x).detach(), soft_label=True),
    "epsilon": lambda x: F.log_loss(
        F.sigmoid(x[:, 0, :1]), (x[:, 1, :1] > 0).astype("float32"), 0.01
    ),
    "sliced ids": lambda x: (
        x[:, :2] * nn.Embedding(IDS, 4)(paddle.concat([ids("slot0", 1), ids("bag", 3)], 1)[:, 1:3])
    ),
    "rows joined": lambda x: paddle.concat([x, x[5:] * 2], 0)[3:-1],
    "rows regrouped": lambda x: F.softmax(x.reshape([-1, 8])).reshape([3, -1, 4]),
    "rows last": lambda x: paddle.transpose(x, [2, 1, 0]).sum(1),
    "rows by rows": lambda x: F.softmax(paddle.matmul(x[:, 0], x[:, 1], transpose_y=True)),
    "rows split": lambda x: paddle.stack(paddle.split(x, 2), 1).mean(1),
    "heads in rows": lambda x: paddle.concat(
        paddle.split(paddle.concat(paddle.split(x, 2, 2), 0).tanh(), 2, 0), 2
    ),
    "rows tiled": lambda x: paddle.tile(x, [2, 1, 1]) * paddle.tile(x.mean(0), [2 * ROWS, 1, 1]),
    "shape": lambda x: (
        x.reshape([paddle.shape(x)[0], 12]) / paddle.shape(x)[0].astype("float32")
        + paddle.full([paddle.shape(x)[0], 1], 0.5)
    ),
    "arange": lambda x: (
        x[:, 0] * paddle.arange(0, paddle.shape(x)[0]).astype("float32").unsqueeze(1)
        + paddle.arange(1, 9, 2, "float32")
    ),
    # Paddle's gradient of a gather is right only along the first axis.
    "gather": lambda x: (
        paddle.gather(x, paddle.assign(np.array([2, 0, 2])), 1).detach()
        + paddle.gather(x, ids("slot0", 1).reshape([-1]))
    ),
    "index": lambda x: (
        paddle.index_sample(x.flatten(1), ids("bag", 3))
        + paddle.index_select(x[:, 0], paddle.assign(np.array([3, 3, 1])), 1)
    ),
    "triangles": lambda x: paddle.tril(x, -1) * 2 + paddle.triu(x, 2),
    "triangle of rows": lambda x: paddle.tril(paddle.matmul(x[:, 0], x[:, 1].t())),
    "masked select": lambda x: paddle.masked_select(
        x, paddle.triu(paddle.ones_like(x), 1).astype("bool")
    ).reshape([-1, 6]),
    "einsum": lambda x: (
        paddle.einsum("bij,bkj->bik", x, x.tanh())
        + paddle.einsum("bij,jk->bki", x, paddle.create_parameter([4, 3], "float32"))
        + paddle.einsum("...ij->...i", x).unsqueeze(1)
    ),
    "prod": lambda x: paddle.prod(x + 2, 1) + paddle.log1p(paddle.prod(x * x, -1, True)).sum(1),
    "topk": lambda x: (
        paddle.topk(x, 2)[0] * paddle.topk(x, 2, largest=False)[1].astype("float32")
        + paddle.topk(x, 1, 1)[0][..., :2]
    ),
    "sort": lambda x: paddle.sort(x, 1, True) + paddle.argsort(x).astype("float32"),
    "bool": lambda x: (
        x * (paddle.any(x > 1, 1, True) | ~paddle.all(x < 0.5, 2, True)).astype("float32")
    ),
    "sequence mask": lambda x: x * F.sequence_mask(ids("bag", 3) % 5, 4, "float32"),
    "accuracy": lambda x: x * static.accuracy(F.softmax(x.flatten(1)), ids("slot0", 1), k=3),
    "moments": lambda x: paddle.std(x, 1) + paddle.var(x, 1) + paddle.logsumexp(x, 1),
    "running sums": lambda x: paddle.cumsum(paddle.flip(x, [2]), 1) * paddle.norm(x, 2, 1, True),
    "one hot": lambda x: x.flatten(1) * F.one_hot(ids("item"), IDS),
    "gelu": lambda x: F.gelu(x) + F.relu6(x * 9),
    "conv 2d": lambda x: nn.Conv2D(2, 4, (2, 3), (1, 2), 1, groups=2)(images(x)),
    "same padding": lambda x: nn.Conv2D(2, 3, 2, padding="same")(images(x)),
    "dilation": lambda x: nn.Conv2D(4, 3, 2, dilation=(1, 2), data_format="NHWC")(images(x)),
    "max pool": lambda x: F.max_pool2d(images(x), 2, 2, "same") + nn.MaxPool2D(3, 1)(images(x)),
    "pool 1d": lambda x: nn.MaxPool1D(2)(x) + nn.AvgPool1D(3, 2, 1)(x),
    "pad": lambda x: F.pad(images(x), [1, 0, 0, 2], value=0.5),
    "batch norm": lambda x: nn.BatchNorm(3, act="relu")(x),
    "batch norm 2d": lambda x: nn.BatchNorm2D(2, momentum=0.5)(images(x)),
    "gru": lambda x: joined(nn.GRU(4, 5, 2)(x)),
    "gru both ways": lambda x: joined(nn.GRU(4, 2, direction="bidirectional")(x)),
    "lstm": lambda x: joined(nn.LSTM(4, 3, 2, "bidirect")(x)),
    "lstm by time": lambda x: joined(nn.LSTM(4, 3, time_major=True)(x.transpose([1, 0, 2]))),
    "lstm with lengths": lambda x: joined(nn.LSTM(4, 3)(x, None, ids("item") % 3 + 1)),
    "simple rnn": lambda x: joined(nn.SimpleRNN(4, 3)(x)),
    "cell": lambda x: joined(nn.GRUCell(4, 4)(x[:, 0], x[:, 1])),
    "rnn": lambda x: joined(nn.RNN(nn.LSTMCell(4, 2), is_reverse=True)(x)),
    "attention": lambda x: nn.MultiHeadAttention(4, 2)(x[:, :2], x, x.tanh(), causal()[:2]),
    "encoder": lambda x: nn.TransformerEncoderLayer(4, 2, 6, 0.0)(x, causal()),
    "encoders": lambda x: nn.TransformerEncoder(
        nn.TransformerEncoderLayer(4, 2, 6, 0.0, "gelu", normalize_before=True), 2
    )(x),
    "embedding as weights": lambda x: paddle.matmul(x, nn.Embedding(IDS, 4).weight, False, True),
    "count of a selection": lambda x: x * x[x > 0].sum() / x[x > 0].numel().astype("float32"),
    "masked fill": lambda x: paddle.masked_fill(x, x > 0.2, 0.5),
    "more losses": lambda x: (
        F.smooth_l1_loss(x, (x * 3).detach(), "none", 0.5)
        + F.margin_ranking_loss(x, x * x, x.sign().detach(), 0.1, "none")
    ),
    "batch norm and other names": every_layer_twice,
    "computed ids": lambda x: x * nn.Embedding(IDS, 4, padding_idx=1)(x.argmax(2)),
}

lr, decay = optimizer.lr, paddle.regularizer
OPTIMIZERS = {
    "momentum": lambda: optimizer.Momentum(0.1, 0.8, use_nesterov=True, weight_decay=0.1),
    "adagrad": lambda: optimizer.Adagrad(0.1, initial_accumulator_value=0.2),
    "adam": lambda: optimizer.Adam(0.1, 0.8, 0.9, weight_decay=decay.L1Decay(0.1)),
    "rmsprop": lambda: optimizer.RMSProp(0.05, momentum=0.5, centered=True),
    "clip by value": lambda: optimizer.SGD(0.1, grad_clip=nn.ClipGradByValue(0.05)),
    "clip by norm": lambda: optimizer.SGD(0.1, grad_clip=nn.ClipGradByNorm(0.1)),
    "clip together": lambda: optimizer.SGD(0.1, grad_clip=nn.ClipGradByGlobalNorm(0.1)),
    "exponential": lambda: optimizer.SGD(lr.ExponentialDecay(0.2, 0.5)),
    "natural": lambda: optimizer.SGD(lr.NaturalExpDecay(0.2, 0.5)),
    "inverse": lambda: optimizer.SGD(lr.InverseTimeDecay(0.2, 0.5)),
    "step": lambda: optimizer.SGD(lr.StepDecay(0.2, 2, 0.5)),
    "milestones": lambda: optimizer.SGD(lr.MultiStepDecay(0.2, [1, 3], 0.5)),
    "pieces": lambda: optimizer.SGD(lr.PiecewiseDecay([2], [0.1, 0.3])),
    "polynomial": lambda: optimizer.SGD(lr.PolynomialDecay(0.2, 3, 0.01, 2)),
    "cosine": lambda: optimizer.SGD(lr.CosineAnnealingDecay(0.2, 5, 0.01)),
    "warm-up": lambda: optimizer.SGD(lr.LinearWarmup(0.1, 2, 0.05, 0.3)),
}


def of_function(function):
    x = static.data("cube", [None, 3, 4], "float32") * paddle.create_parameter([3, 4], "float32")
    result = function(x)
    return paddle.mean(paddle.tanh(result / 4)), [result]


def with_own_settings():
    slow = paddle.ParamAttr(learning_rate=0.5, regularizer=decay.L2Decay(0.3))
    fixed = paddle.ParamAttr(trainable=False)
    layers = nn.Sequential(nn.Linear(6, 3, slow, fixed), nn.Linear(3, 1))
    return paddle.square(layers(static.data("x", [None, 6], "float32")) - 1).mean(), []


def with_embedding(is_sparse, regularizer=None):
    attr = paddle.ParamAttr(regularizer=regularizer)
    rows = nn.Embedding(5 * IDS, 2, sparse=is_sparse, weight_attr=attr)(ids("rare", 1))
    return paddle.square(rows - static.data("numbers", [None, 2], "float32")[:, None]).mean(), []


def feed_for(program, step):
    def values(data):
        random = np.random.default_rng([step, zlib.crc32(data.name.encode())])
        shape = [ROWS, *(3 + step if size < 0 else size for size in data.shape[1:])]
        dtype = "int64" if "int64" in str(data.dtype).lower() else "float32"
        if data.name == "rare":
            # Unless a batch has the last row, Paddle's sparse Adam reads past its list of rows.
            return np.append(random.integers(5 * IDS, size=ROWS - 1), 5 * IDS - 1).reshape(shape)
        if data.name.startswith("label"):
            return random.integers(2, size=shape).astype(dtype)
        return (
            random.integers(IDS, size=shape) if dtype == "int64" else random.normal(size=shape)
        ).astype(dtype)

    return {
        name: values(program.global_block().var(name))
        for name in INPUTS
        if program.global_block().has_var(name)
    }


INPUTS = "slot0 slot1 slot2 bag numbers label label2 x item history cube rare".split()


def run(build, make_optimizer, steps):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), paddle.utils.unique_name.guard():
        loss, outputs = build()
        # Paddle has a recurrent layer's weights a second time, joined in one block.
        weights = [each for each in main.all_parameters() if not BLOCK.match(each.name)]
        test, chosen = main.clone(for_test=True), make_optimizer()
        chosen.minimize(loss)
    with static.scope_guard(static.Scope()):
        executor, scope = static.Executor(paddle.CPUPlace()), static.global_scope()
        executor.run(startup)
        for each in weights:
            random = np.random.default_rng(zlib.crc32(each.name.encode()))
            start = random.normal(0, 0.5, each.shape).astype("float32")
            start = np.abs(start) if each.name.startswith("batch_norm") else start
            scope.find_var(each.name).get_tensor().set(start, paddle.CPUPlace())
        for step in range(steps):
            fetched = executor.run(main, feed_for(main, step), [loss, *outputs])
            yield from ((f"step {step}, output {at}", value) for at, value in enumerate(fetched))
            if isinstance(chosen._learning_rate, lr.LRScheduler):
                chosen._learning_rate.step()
        yield "test", executor.run(test, feed_for(main, steps), [loss])[0]
        yield from (
            (each.name, np.array(scope.find_var(each.name).get_tensor())) for each in weights
        )


def cases():
    for model in (dnn, mmoe, din):
        yield model.__name__, run(model, lambda: optimizer.SGD(0.3), 4)
    for name, function in FUNCTIONS.items():
        # Under its own name, Oarlock names a batch norm's weights as its saved models do.
        if sys.argv[1] == "paddle" or not name.startswith("batch norm"):
            yield name, run(lambda f=function: of_function(f), lambda: optimizer.SGD(1.0), 1)
    for name, make in OPTIMIZERS.items():
        yield name, run(with_own_settings, make, 5)
    # For the rows that a batch does not read, Paddle scales epsilon otherwise.
    lazy, eager = (
        partial(optimizer.Adam, 0.1, epsilon=1e-12, lazy_mode=it) for it in (True, False)
    )
    yield "lazy adam", run(lambda: with_embedding(True), lazy, 5)
    if sys.argv[1] == "paddle":
        # Under its own name, Oarlock moves only the rows that a batch reads.
        yield "all rows, sparse", run(lambda: with_embedding(True), eager, 5)
        yield "all rows, dense", run(lambda: with_embedding(False), lazy, 5)
        yield "all rows, l1", run(lambda: with_embedding(False, decay.L1Decay(0.1)), lazy, 5)
        yield "all rows, l2", run(lambda: with_embedding(True, decay.L2Decay(0.1)), eager, 5)


paddle.enable_static()
np.savez(sys.argv[2], **{f"{case}: {name}": x for case, found in cases() for name, x in found})
