import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

import oarlock
from oarlock.direct import Client, Server

SGD = {"kind": "sgd", "learning_rate": 1.0}


@pytest.fixture
def serve():
    """Starts servers, and gives their addresses."""
    with ExitStack() as stack:
        yield lambda count, **options: [
            stack.enter_context(Server(**options)).address for _ in range(count)
        ]


def digest(command, run, folder):
    return json.loads(run(command, "inspect", folder).stdout)["digest"]


def train(client, steps, first=0):
    client.create_dense("w", np.ones((200, 100)), optimizer={"kind": "adam"})
    client.create_dense("b", 0.5, optimizer={"kind": "momentum"})
    client.create_sparse("rows", 16)
    for step in range(first, first + steps):
        random = np.random.default_rng(step)
        keys = random.integers(2**63, size=1000) % 5000
        rows = (keys, random.normal(size=(1000, 16)))
        client.push({"w": random.normal(size=(200, 100)), "b": 1.0, "rows": rows})


def test_rmsprop_follows_its_formula(serve):
    client, weights, squares = Client(serve(3)), np.linspace(-1, 1, 30_000).reshape(3, -1), 0
    client.create_dense("w", weights, optimizer={"kind": "rmsprop", "learning_rate": 0.1})
    for step in range(3):
        gradient = np.sin(weights + step)
        client.push({"w": gradient}, rate_factor=0.5)
        squares = 0.95 * squares + 0.05 * gradient**2
        weights = weights - 0.05 * gradient / np.sqrt(squares + 1e-6)
    np.testing.assert_allclose(client.get_weights()["w"], weights, atol=1e-4)
    assert client.updates == 3


def test_rows_are_seeded_and_repeated_keys_add_up(serve):
    client, keys = Client(serve(2)), [[7, 2**64 - 1], [7, 0]]
    client.create_sparse("rows", 3, optimizer=SGD)
    before = client.pull("rows", keys)
    assert before.shape == (2, 2, 3) and 0 < np.abs(before).max() <= 0.01
    np.testing.assert_array_equal(client.pull("rows", np.array([-1])), before[:1, 1])
    client.push({"rows": (keys, np.ones((2, 2, 3)))})
    np.testing.assert_allclose((before - client.pull("rows", keys))[..., 0], [[2, 1], [2, 1]])
    client.set_weights({"rows": ([7, 7], [[1, 1, 1], [1, 2, 3]])})
    assert client.pull("rows", 7).tolist() == [1, 2, 3]
    assert client.pull("rows", []).shape == (0, 3)
    assert client.tables() == {"rows": (None, 3)}


def test_a_key_is_admitted_after_enough_sightings():
    client = Client()
    client.create_sparse("rows", 1, optimizer=SGD, initial_range=0, admit_after=2)
    client.push({"rows": ([1, 2, 2], np.ones((3, 1)))})
    assert client.pull("rows", [1, 2]).ravel().tolist() == [0, -2]


def test_the_update_takes_the_first_two_of_three(serve):
    servers = serve(2)
    clients = [Client(servers, worker=worker, workers=3, quorum=2) for worker in range(3)]
    for client in clients:
        client.create_dense("w", np.zeros(20_000), optimizer=SGD)

    def push(worker):
        return clients[worker].push({"w": np.full(20_000, 10.0**worker)})

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(push, [0, 2])) == [True, True]
        assert push(1) is False
        assert (clients[1].pull("w") == -50.5).all()
        assert list(pool.map(push, [1, 2])) == [True, True]
    assert (clients[0].get_weights()["w"] == -105.5).all() and clients[0].updates == 2


def test_waits_end_and_name_who_is_missing(serve):
    client = Client(serve(1), worker=1, workers=3, recovery_timeout_seconds=1)
    with pytest.raises(oarlock.Error, match="needs 3 of 3, and lacks worker 0, worker 2"):
        client.push({})
    with Server() as gone:
        pass
    with pytest.raises(oarlock.Error, match=rf"for server 1 \({gone.address}\)"):
        Client([*serve(1), gone.address], recovery_timeout_seconds=1)


def test_a_save_goes_on_to_the_same_weights_on_any_servers(serve, command, run, tmp_path):
    unbroken, first, second = Client(), Client(serve(2)), Client(serve(3))
    train(unbroken, 6)
    unbroken.save(tmp_path / "unbroken")
    train(first, 3)
    first.save(tmp_path / "saved")
    second.load(tmp_path / "saved")
    train(second, 3, first=3)
    second.save(tmp_path / "saved")
    assert digest(command, run, "saved") == digest(command, run, "unbroken")
    assert second.updates == 6 and len(list((tmp_path / "saved").iterdir())) == 4


def test_a_table_outgrows_the_memory_limit(serve, command, run, tmp_path):
    limited = serve(1, memory_limit="48MiB", disk=tmp_path / "disk")
    for name, client in [("free", Client()), ("limited", Client(limited))]:
        client.create_sparse("rows", 64)
        for step in range(60):
            keys = np.arange(2000) + step % 50 * 2000
            client.push({"rows": (keys, client.pull("rows", keys) + 1)})
        client.save(tmp_path / name)
    assert sum(file.stat().st_size for file in (tmp_path / "disk").rglob("rows-*")) > 10e6
    assert digest(command, run, "limited") == digest(command, run, "free")


@pytest.mark.parametrize("others", [0, 1])
def test_a_restarted_server_is_never_passed_over(others, serve, command, tmp_path):
    def start(listen):
        process = subprocess.Popen(
            [command, "table-server", "--listen", listen], stderr=subprocess.PIPE, text=True
        )
        stack.callback(process.kill)
        return process, process.stderr.readline().split()[-1]

    with ExitStack() as stack:
        process, address = start("127.0.0.1:0")
        servers = [*serve(others), address]
        client, other, idle = Client(servers), Client(servers), Client(servers)
        train(client, 1)
        client.save(tmp_path / "saved")
        saved = client.pull("w")
        train(client, 1)
        process.kill()
        process.wait()
        process, _ = start(address)
        for stale in [client, other, *[Client(servers)] * others]:
            with pytest.raises(oarlock.Error, match=f"server {others} was restarted.*`load`"):
                stale.pull("w")
        client.load(tmp_path / "saved")
        np.testing.assert_array_equal(other.pull("w"), saved)
        np.testing.assert_array_equal(idle.pull("w"), saved)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0


def test_mistakes_are_refused_and_change_nothing(serve, tmp_path):
    servers = serve(2)
    client = Client(servers)
    client.create_dense("w", [[1, 2, 3]], optimizer=SGD)
    client.save(tmp_path / "early")
    client.create_sparse("rows", 2)
    client.save(tmp_path / "damaged")
    (tmp_path / "damaged/part-0001.bin").write_bytes(b"x")
    ones = np.ones((1, 3))
    mistakes = {
        "no table `v`.*rows, w": lambda: client.pull("v"),
        "is sparse; give its keys": lambda: client.pull("rows"),
        "is dense, and has no keys": lambda: client.pull("w", [1]),
        "whole numbers, not float64": lambda: client.pull("rows", [1.5]),
        r"takes the shape \(1, 3\)": lambda: client.push({"w": ones.T}),
        "`rows` is not finite": lambda: client.push({"w": ones, "rows": ([1], [[np.nan, 0]])}),
        "`rate_factor` is -1": lambda: client.push({"w": ones}, rate_factor=-1),
        "already exists": lambda: client.create_sparse("rows", 3),
        "did you mean `learning_rate`": lambda: client.create_dense("v", 1, optimizer={"lr": 1}),
        "1 to 4096 numbers": lambda: client.create_sparse("v", 0),
        "lacks table `rows`": lambda: client.load(tmp_path / "early"),
        "part-0001.bin is damaged": lambda: client.load(tmp_path / "damaged"),
        "holds nothing": lambda: client.load(tmp_path),
        "in the same order": lambda: Client(servers[::-1]).tables(),
        "of one server": lambda: Client(servers[:1] * 2),
        "`quorum` is 3": lambda: Client(servers, worker=0, workers=2, quorum=3),
        "HOST:PORT": lambda: Client("localhost"),
        "cannot listen": lambda: Server(servers[0]),
        "raise it": lambda: Server(memory_limit="1MiB"),
    }
    for words, mistake in mistakes.items():
        with pytest.raises(oarlock.Error, match=words):
            mistake()
    assert client.pull("w").tolist() == [[1, 2, 3]] and client.updates == 0


def test_a_client_needs_the_token(serve, monkeypatch):
    monkeypatch.setenv("OARLOCK_TOKEN", "one")
    servers = serve(1)
    assert Client(servers).tables() == {}
    monkeypatch.setenv("OARLOCK_TOKEN", "another")
    with pytest.raises(oarlock.UsageError, match="OARLOCK_TOKEN"):
        Client(servers)
