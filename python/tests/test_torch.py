import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import oarlock
from oarlock.direct import Client, Server
from oarlock.torch import Embedding, EmbeddingBag, SparseOptimizer, prefetch

IDS, DIM, RATE = 50, 4, 0.5
SGD = {"kind": "sgd", "learning_rate": RATE}


@pytest.fixture
def client():
    with Server() as first, Server() as second, Client([first.address, second.address]) as client:
        yield client


def rows(module):
    return torch.from_numpy(module.client.pull(module.name, np.arange(IDS)))


def batches(count, shape=(6, 5)):
    generator = torch.Generator().manual_seed(1)
    return [torch.randint(IDS, shape, generator=generator) for _ in range(count)]


def assert_trains_alike(ours, theirs, calls):
    """Each call uses a module in its own way, and gives a loss."""
    ours.client.set_weights({ours.name: (np.arange(IDS), theirs.weight.detach().numpy())})
    optimizers = SparseOptimizer(ours), torch.optim.SGD(theirs.parameters(), lr=RATE)
    start = theirs.weight.detach().clone()
    for call in calls:
        losses = call(ours), call(theirs)
        torch.testing.assert_close(*losses)
        for loss, optimizer in zip(losses, optimizers, strict=True):
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    torch.testing.assert_close(rows(ours), theirs.weight.detach())
    assert (theirs.weight - start).abs().max() > 0.01


@pytest.mark.parametrize("padding", [None, 3])
def test_embedding_matches_torch_when_used_twice_in_a_step(client, padding):
    ours = Embedding(client, "rows", DIM, padding_idx=padding, optimizer=SGD)
    calls = [lambda rows, ids=ids: (rows(ids) * rows(ids[0]).sin()).mean() for ids in batches(20)]
    assert_trains_alike(ours, nn.Embedding(IDS, DIM, padding_idx=padding), calls)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("options", [{}, {"padding_idx": 3, "include_last_offset": True}])
def test_embedding_bag_matches_torch(client, mode, options):
    ours = EmbeddingBag(client, "rows", DIM, mode=mode, optimizer=SGD, **options)
    offsets = torch.tensor([0, 4, 4, 19, 30])
    weights = torch.linspace(0, 1, 30) if mode == "sum" else None
    calls = [lambda bag, ids=ids: bag(ids).tanh().mean() for ids in batches(10)]
    calls += [
        lambda bag, ids=ids: bag(ids, offsets, weights).square().mean()
        for ids in batches(10, (30,))
    ]
    assert_trains_alike(ours, nn.EmbeddingBag(IDS, DIM, mode=mode, **options), calls)


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_odd_bags_match_torch(client, mode):
    ours = EmbeddingBag(client, "rows", DIM, mode=mode, padding_idx=3, optimizer=SGD)
    ids, none = torch.tensor([[3, 3, 3], [7, 3, 7], [1, 2, 7]]), torch.empty(0, dtype=torch.int32)
    calls = [
        lambda bag: bag(ids).sum(),
        lambda bag: bag(ids.T).T.sin().sum(),
        lambda bag: bag(ids.int()).relu_().sum(),
        lambda bag: bag(ids.ravel().int(), torch.tensor([0, 0, 5, 9]).int()).cos().sum(),
        lambda bag: bag(none, torch.tensor([0, 0]).int()).sum(),
    ]
    assert_trains_alike(ours, nn.EmbeddingBag(IDS, DIM, mode=mode, padding_idx=3), calls)


def test_irregular_offsets_give_torchs_gradient_or_an_error(client):
    ours = EmbeddingBag(client, "rows", DIM, include_last_offset=True, optimizer=SGD)
    ids, short = torch.tensor([1, 2, 3, 3, 3, 4]), torch.tensor([0, 2, 4])
    theirs = nn.EmbeddingBag(IDS, DIM, include_last_offset=True)
    assert_trains_alike(ours, theirs, [lambda bag: bag(ids, short).sin().sum()])
    with pytest.raises(oarlock.UsageError, match="no bag"):
        ours(ids, short[:1])
    with pytest.raises(ValueError, match="1D or 2D"):
        ours(ids[0])


def test_a_bags_weights_get_their_gradient(client):
    ours = EmbeddingBag(client, "rows", DIM, mode="sum", optimizer=SGD)
    theirs, ids = nn.EmbeddingBag(IDS, DIM, mode="sum"), batches(1)[0]
    weights = {bag: torch.ones(ids.shape, requires_grad=True) for bag in (ours, theirs)}
    assert_trains_alike(ours, theirs, [lambda bag: bag(ids, None, weights[bag]).sin().sum()] * 2)
    torch.testing.assert_close(weights[ours].grad, weights[theirs].grad)


def test_gradients_accumulate_and_can_be_clipped_or_dropped(client):
    module = Embedding(client, "rows", DIM, optimizer=SGD, initial_range=0).double()
    optimizer, ids = SparseOptimizer(module), torch.tensor([1])
    module(ids).sum().backward()
    optimizer.zero_grad()
    with torch.no_grad():
        assert module(ids).dtype == torch.float64 and not module(ids).requires_grad
    module(ids)
    for _ in range(2):
        (10 * module(ids)).sum().backward()
    nn.utils.clip_grad_value_(optimizer.parameters(), 1)
    optimizer.step(rate_factor=3)
    assert rows(module)[1].tolist() == [-2 * 3 * RATE] * DIM and not module.state_dict()


@pytest.mark.parametrize("clips", [False, True])
def test_a_grad_scaler_unscales_rows_and_skips_a_step_that_overflowed(client, clips):
    ours, theirs = Embedding(client, "rows", DIM, optimizer=SGD), nn.Embedding(IDS, DIM)
    start = theirs.weight.detach().clone()
    client.set_weights({"rows": (np.arange(IDS), start.numpy())})
    optimizers = SparseOptimizer(ours), torch.optim.SGD(theirs.parameters(), lr=RATE)
    for module, optimizer in zip((ours, theirs), optimizers, strict=True):
        scaler = torch.amp.GradScaler("cpu")
        for step, ids in enumerate(batches(10)):
            theirs.zero_grad()
            scaler.scale(module(ids).sin().mean() * (1e38 if step == 3 else 1)).backward()
            if clips:
                scaler.unscale_(optimizer)
                nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 0.05)
            scaler.step(optimizer)
            scaler.update()
        assert scaler.get_scale() == 32768
    torch.testing.assert_close(rows(ours), theirs.weight.detach())
    assert (theirs.weight - start).abs().max() > 0.01


def test_prefetched_rows_are_those_of_the_moment_of_the_call(client):
    module = Embedding(client, "rows", DIM, optimizer=SGD, initial_range=0)
    optimizer, ids = SparseOptimizer(module), torch.tensor([1, 2])
    module(ids).sum().backward()
    module.prefetch(ids)
    optimizer.step()
    module.prefetch(ids)
    assert (module(ids[:1]) == -RATE).all()
    assert (module(ids.clone()) == 0).all()
    assert (module(ids) == -RATE).all()


def loss(values):
    return values.square().sum()


def test_modules_prefetch_together(client):
    modules = [Embedding(client, name, DIM, optimizer=SGD) for name in ("b", "a", "b")]
    inputs = dict(zip(modules, batches(3), strict=True))
    wanted = [module(ids).detach() for module, ids in inputs.items()]
    prefetch(inputs)
    sum(loss(module(ids + 1)) for module, ids in inputs.items()).backward()
    SparseOptimizer(modules).step()
    for (module, ids), rows in zip(inputs.items(), wanted, strict=True):
        assert torch.equal(module(ids), rows) and not torch.equal(module(ids), rows)
    with pytest.raises(oarlock.UsageError, match="dict from Oarlock modules"):
        prefetch({nn.Linear(1, 1): torch.tensor([1])})


def test_a_push_in_the_background_changes_no_result_and_hides_no_error(client):
    modules = [EmbeddingBag(client, name, DIM, initial_range=0) for name in "ab"]
    for module, wait in zip(modules, (True, False), strict=True):
        optimizer, all_ids = SparseOptimizer(module), batches(20)
        for at, ids in enumerate(all_ids[:-1]):
            if at % 3:
                module.prefetch(all_ids[at + 1])
            loss(module(ids) - 1).backward()
            assert optimizer.step(wait=wait)
    assert torch.equal(*map(rows, modules)) and rows(module).abs().max() > 0.01

    for finish in (client.tables, client.close):
        (module(ids).sum() * float("inf")).backward()
        optimizer.step(wait=False)
        with pytest.raises(oarlock.UsageError, match="not finite"):
            finish()


def test_a_last_push_in_the_background_cannot_fail_silently():
    script = (
        "import torch, oarlock.torch as ours, oarlock.direct\n"
        "module = ours.Embedding(oarlock.direct.Client(), 'rows', 2)\n"
        "(module(torch.tensor([1])).sum() * float('nan')).backward()\n"
        "ours.SparseOptimizer(module).step(wait=False)\n"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "not finite" in done.stderr


def test_mistakes_are_named(client):
    module = Embedding(client, "rows", DIM)
    with pytest.raises(oarlock.UsageError, match="whole numbers"):
        module(torch.ones(1))
    with pytest.raises(oarlock.UsageError, match="a table has no size"):
        Embedding(1000, "rows", DIM)
    with pytest.raises(oarlock.UsageError, match="not its parameters"):
        SparseOptimizer(nn.Linear(1, 1).parameters())
    with pytest.raises(oarlock.UsageError, match="never pushed"):
        for _ in range(2000):
            module(torch.tensor([1])).sum().backward()


DDP = """
import sys

import numpy as np
import torch
from torch import distributed, nn
from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

from oarlock.direct import Client
from oarlock.torch import EmbeddingBag, SparseOptimizer


def train(bag, rank):
    torch.manual_seed(1)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(bag, nn.Tanh(), nn.Linear(4, 1)))
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.5)]
    if isinstance(bag, EmbeddingBag):
        optimizers.append(SparseOptimizer(model))
    torch.manual_seed(rank)
    for _ in range(30):
        ids = torch.randint(50, (16, 3))
        (model(ids) - ids[:, :1] % 2).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return model.module[2].weight


def overflow_on_one_rank(bag, rank):
    scaler, sparse = ShardedGradScaler("cpu"), SparseOptimizer(bag)
    before = bag.client.pull("rows", [1])
    scaler.scale(bag(torch.tensor([[1]])).sum() * (1e38 if rank else 1)).backward()
    scaler.unscale_(sparse)
    assert not scaler.step(sparse)
    scaler.update()
    assert scaler.get_scale() == 32768 and (bag.client.pull("rows", [1]) == before).all()


def work(rank, servers, store):
    distributed.init_process_group("gloo", init_method=store, rank=rank, world_size=2)
    client = Client(servers, worker=rank, workers=2)
    sgd = {"kind": "sgd", "learning_rate": 0.5}
    ours = EmbeddingBag(client, "rows", 4, initial_range=1, optimizer=sgd)
    start = torch.from_numpy(client.pull("rows", np.arange(50)))
    theirs = nn.EmbeddingBag.from_pretrained(start.clone(), freeze=False)
    torch.testing.assert_close(train(ours, rank), train(theirs, rank))
    torch.testing.assert_close(torch.from_numpy(client.pull("rows", np.arange(50))), theirs.weight)
    assert (theirs.weight - start).abs().max() > 0.01
    overflow_on_one_rank(ours, rank)
    distributed.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(work, tuple(sys.argv[1:]), nprocs=2)
"""


def test_it_matches_torch_beside_distributed_data_parallel(run, tmp_path):
    (tmp_path / "ddp.py").write_text(DDP)
    with Server() as first, Server() as second:
        servers, store = f"{first.address},{second.address}", f"file://{tmp_path}/store"
        run(sys.executable, "ddp.py", servers, store, env={"GLOO_SOCKET_IFNAME": "lo"})
        client = Client(servers)
        assert client.tables() == {"rows": (None, 4)} and client.updates == 31


def test_frozen_rows_stay_while_the_rest_trains(client):
    module, scale = Embedding(client, "rows", DIM, optimizer=SGD), torch.ones(1, requires_grad=True)
    start = rows(module)
    for trains in (False, True):
        (module.requires_grad_(trains)(torch.tensor([1])) * scale).sum().backward()
        SparseOptimizer(module).step()
        assert torch.equal(rows(module), start) != trains
