"""Tables on Oarlock servers, for gradients that are computed elsewhere. See docs/torch.md."""

from __future__ import annotations

import json
import numbers
import os
import socket
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from oarlock import _native
from oarlock._ids import id_array
from oarlock.errors import UsageError

__all__ = ["Client", "Server"]

_Path = str | os.PathLike[str]
_T = TypeVar("_T")
_Floats = NDArray[np.float32]
_Pulled = tuple[NDArray[np.uint64], NDArray[np.uint32], _Floats]
# A dense table's values, or a sparse one's keys and rows.
_Values = Mapping[str, ArrayLike | tuple[ArrayLike, ArrayLike]]


class Server:
    """Holds its share of the tables, and serves from background threads until it is closed.

    Port 0 takes a free one. The other arguments are the job keys of those names.
    """

    address: str
    """The `host:port` to give to clients."""

    def __init__(
        self,
        listen: str = "127.0.0.1:0",
        *,
        memory_limit: int | str | None = None,
        disk: _Path | None = None,
        server_threads: int | None = None,
        timeout_seconds: float | None = None,
        tls: Mapping[str, _Path] | None = None,
    ) -> None:
        settings = _json(
            table={"memory_limit": memory_limit, "disk": disk},
            cluster={
                "server_threads": server_threads,
                "timeout_seconds": timeout_seconds,
                "tls": tls,
            },
        )
        self._server = _native.DirectServer(listen, settings)
        host = listen.rpartition(":")[0]
        host = socket.gethostname() if host in ("0.0.0.0", "[::]") else host
        self.address = f"{host}:{self._server.port}"

    def close(self) -> None:
        """Stops serving, and frees the tables."""
        self._server.close()

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Client:
    """Creates, reads and updates tables. All clients list the same servers in the same order.

    With no `servers` it has one of its own, in this process. With `workers`, pushes go in rounds:
    the servers apply the mean of the first `quorum` workers' (by default, all), and `worker` is
    this one's number. Otherwise each push is applied on arrival.
    """

    def __init__(
        self,
        servers: str | Sequence[str] | None = None,
        *,
        worker: int | None = None,
        workers: int | None = None,
        quorum: int | None = None,
        timeout_seconds: float | None = None,
        recovery_timeout_seconds: float | None = None,
        tls: Mapping[str, _Path] | None = None,
    ) -> None:
        addresses = [] if servers is None else _addresses(servers)
        cluster = {
            "timeout_seconds": timeout_seconds,
            "recovery_timeout_seconds": recovery_timeout_seconds,
            "tls": tls,
        }
        membership = _membership(worker, workers, quorum)
        if servers is None and (any(cluster.values()) or (membership and membership[1] > 1)):
            raise UsageError("a client with its own server is alone; give it `servers`")
        self._connected = _native.DirectClient(addresses, membership, _json(cluster=cluster))
        self._pid = os.getpid()
        self._background = ThreadPoolExecutor(1, "oarlock-client")
        self._has_rounds = membership is not None and membership[1] > 1
        self._pushes: deque[Future[bool]] = deque()
        # So that the last push of a client that is never closed cannot fail silently.
        weakref.finalize(self, _finish, self._pushes, self._pid)

    def create_dense(
        self, name: str, initial: ArrayLike, *, optimizer: Mapping[str, Any] | None = None
    ) -> None:
        """Makes a table of this shape and these values. One that exists keeps its own values.

        `optimizer` is as a job's `optimizer.dense`, such as `{"kind": "sgd", "learning_rate": 1}`.
        """
        values = _floats(name, initial)
        settings = _json(table={"optimizer": optimizer})
        self._client.create(name, values.shape, None, settings, values.ravel())

    def create_sparse(
        self,
        name: str,
        dim: int,
        *,
        optimizer: Mapping[str, Any] | None = None,
        seed: int = 1,
        initial_range: float = 0.01,
        admit_after: int | None = None,
        admit_probability: float | None = None,
        half_precision: bool | None = None,
    ) -> None:
        """Makes a table with a row of `dim` floats for any 64-bit key, unless it exists.

        `optimizer` is as a job's `optimizer.sparse`, and the later arguments as in its `[table]`.
        """
        table = {
            "optimizer": optimizer,
            "initial_range": initial_range,
            "admit_after": admit_after,
            "admit_probability": admit_probability,
            "half_precision": half_precision,
        }
        shape, nothing = [_whole("dim", dim)], np.empty(0, np.float32)
        self._client.create(name, shape, _whole("seed", seed, 64), _json(table=table), nothing)

    def tables(self) -> dict[str, tuple[int | None, ...]]:
        """Each table's shape. A sparse one's is `(None, dim)`."""
        tables = self._client.tables()
        return {name: (None, *shape) if sparse else tuple(shape) for name, sparse, shape in tables}

    def pull(self, name: str, keys: ArrayLike | None = None) -> _Floats:
        """A dense table, or a sparse one's row for each of `keys`. It creates no rows."""
        shape = self._client.shape(name)
        if keys is None:
            return self._client.pull([(name, None)])[0][2].reshape(shape)
        keys = _keys(name, keys)
        _, places, rows = self._pull_distinct(name, keys.ravel())
        return rows.reshape(-1, *shape)[places.reshape(keys.shape)]

    def get_weights(self) -> dict[str, _Floats]:
        """All dense tables, as they were between the same two rounds."""
        shapes = {name: shape for name, sparse, shape in self._client.tables() if not sparse}
        pulled = self._client.pull([(name, None) for name in shapes])
        pairs = zip(shapes.items(), pulled, strict=True)
        return {name: values.reshape(shape) for (name, shape), (_, _, values) in pairs}

    def push(self, gradients: _Values, *, rate_factor: float = 1.0) -> bool:
        """Updates the named tables, each from a gradient or from a `(keys, gradients)` tuple.

        Returns once the update is made: False if a round closed without this push. A repeated
        key's gradients are summed. `rate_factor` multiplies the learning rates, for a schedule.
        """
        return self._client.push(self._flat(gradients), rate_factor)

    def set_weights(self, weights: _Values) -> None:
        """Overwrites the named tables, each with an array or with a `(keys, rows)` tuple."""
        self._client.set(self._flat(weights))

    @property
    def updates(self) -> int:
        """How many updates the servers had made when this client last heard from them."""
        return self._client.updates()

    def save(self, folder: _Path) -> None:
        """Has the servers write all tables and optimizer state to a folder that they share."""
        self._client.save(folder)

    def load(self, folder: _Path) -> None:
        """Takes all servers back to a save. One client calls it, while no other pushes."""
        self._client.load(folder)

    def close(self) -> None:
        """Hangs up. The servers keep their tables."""
        if os.getpid() == self._pid:
            try:
                _finish(self._pushes, self._pid)
            finally:
                self._background.shutdown(wait=False, cancel_futures=True)
                self._connected.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self._pushes.clear()
        self.close()

    def __reduce__(self) -> Any:
        raise UsageError("a client cannot be pickled or copied; make a new one from the addresses")

    @property
    def _client(self) -> _native.DirectClient:
        self._check_process()
        _finish(self._pushes, self._pid)
        return self._connected

    def _check_process(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("a client does not survive a fork; make a new one in this process")

    def _pull_distinct(self, name: str, keys: NDArray[np.uint64]) -> _Pulled:
        """The distinct keys, each given key's place among them, and their rows, all flat."""
        return self._client.pull([(name, keys)])[0]

    def _pull_later(self, wanted: list[tuple[str, Any]]) -> Future[list[_Pulled]]:
        client = self._connected
        return self._later(lambda: client.pull(wanted))

    def _push_later(self, gradients: list[_native.DirectValues], rate_factor: float) -> None:
        client = self._client
        self._pushes.append(self._later(lambda: client.push(gradients, rate_factor)))

    def _later(self, call: Callable[[], _T]) -> Future[_T]:
        """One thread makes these calls, in the order in which they were asked for."""
        self._check_process()
        try:
            return self._background.submit(call)
        except RuntimeError:
            raise UsageError("this client is closed") from None

    def _flat(self, tables: _Values) -> list[_native.DirectValues]:
        if not isinstance(tables, Mapping):
            raise UsageError(f"give a dict by table name, not {type(tables).__name__}")
        flat: list[_native.DirectValues] = []
        for name, given in tables.items():
            shape, keys = tuple(self._client.shape(name)), None
            if isinstance(given, tuple) and len(given) == 2:
                keys = _keys(name, given[0])
                shape, given = (*keys.shape, *shape), given[1]
            values = _floats(name, given)
            if values.shape != shape:
                raise UsageError(
                    f"table `{name}` takes the shape {shape} here, not {values.shape}; give an"
                    " array for a dense table, and a (keys, rows) tuple for a sparse one"
                )
            flat.append((name, None if keys is None else keys.ravel(), None, values.ravel()))
        return flat


def _finish(pushes: deque[Future[bool]], pid: int) -> None:
    """Waits for the pushes that this process has in the background, and raises their errors."""
    for push in list(pushes) if os.getpid() == pid else []:
        wait([push])
        with suppress(ValueError):  # Another thread has been waiting too.
            pushes.remove(push)
        push.result()


def _addresses(servers: str | Iterable[str]) -> list[str]:
    listed = servers.split(",") if isinstance(servers, str) else servers
    addresses = list(listed) if isinstance(listed, Iterable) else [listed]
    if not addresses:
        raise UsageError("`servers` is empty; list their addresses, or leave it out")
    if not all(isinstance(address, str) for address in addresses):
        raise UsageError("`servers` takes addresses, such as each server's `address`")
    return addresses


def _membership(
    worker: int | None, workers: int | None, quorum: int | None
) -> tuple[int, int, int] | None:
    if worker is None and workers is None and quorum is None:
        return None
    if worker is None or workers is None:
        raise UsageError("rounds need both `worker`, this one's number, and `workers`")
    quorum = workers if quorum is None else quorum
    return _whole("worker", worker), _whole("workers", workers), _whole("quorum", quorum)


def _whole(name: str, value: object, bits: int = 32) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**bits:
        raise UsageError(f"`{name}` is {value!r}; it must be a whole number from 0 to 2^{bits} - 1")
    return int(value)


def _keys(name: str, given: ArrayLike) -> NDArray[np.uint64]:
    """A negative key keeps its bits."""
    keys = id_array(given)
    if keys.dtype.kind not in "iu":
        raise UsageError(
            f"the keys of table `{name}` must be 64-bit whole numbers, not {keys.dtype}"
        )
    return keys.view(np.uint64) if keys.dtype == np.int64 else keys.astype(np.uint64, copy=False)


def _floats(name: str, given: Any) -> _Floats:
    try:
        return np.asarray(given, dtype=np.float32)
    except (RuntimeError, TypeError, ValueError) as error:
        raise UsageError(
            f"the values for table `{name}` are no array of numbers: {error}"
        ) from None


def _json(**sections: Mapping[str, Any]) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, np.generic | Mapping):
            return value.item() if isinstance(value, np.generic) else dict(value)
        raise UsageError(f"{value!r} cannot be a setting; give numbers, text, flags or a dict")

    given = {
        name: {key: value for key, value in section.items() if value is not None}
        for name, section in sections.items()
    }
    return json.dumps(given, default=plain)
