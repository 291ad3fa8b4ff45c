"""PyTorch modules whose rows live on Oarlock servers. See docs/torch.md."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

from oarlock import _native
from oarlock.direct import Client, _keys, _Pulled
from oarlock.errors import UsageError

__all__ = ["Embedding", "EmbeddingBag", "SparseOptimizer", "prefetch"]

_MAX_PREFETCHED = 8
_MAX_UNPUSHED = 1024


@dataclass(eq=False)
class _Prefetched:
    ids: NDArray[np.uint64]
    request: Future[list[_Pulled]]
    place: int
    age: int = 0


@dataclass
class _Used:
    """The distinct rows of one forward pass, once they have a gradient."""

    keys: NDArray[np.uint64]
    places: NDArray[np.uint32]
    padding: int | None
    rows: Tensor


@dataclass
class _Bags:
    """Which rows each sum or mean is made of, as `_native.scatter_bags` reads it."""

    places: NDArray[np.int32]
    bounds: NDArray[np.int64]
    padding: int | None
    weights: NDArray[np.float32] | None = None
    is_mean: bool = False


class _Pooled(torch.autograd.Function):
    """The bags that `pool` makes of `rows` on a CPU, with a faster gradient than torch's."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, pool: Callable[[Tensor], Tensor], bags: _Bags) -> Tensor:
        ctx.bags, ctx.shape = bags, rows.shape
        return pool(rows.detach())

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        sums = _native.scatter_bags(ctx.bags, _floats(gradient).ravel(), ctx.shape)
        return torch.from_numpy(sums).view(ctx.shape), None, None


def _floats(values: Tensor) -> NDArray[np.float32]:
    return values.detach().to("cpu", torch.float32).numpy()


class _Rows(nn.Module):
    """Pulls each batch's distinct rows as a small weight matrix, and keeps their gradient."""

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        padding_idx: int | None,
        device: torch.device | str | None,
        dtype: torch.dtype | None,
        options: dict[str, Any],
    ) -> None:
        super().__init__()
        if not isinstance(client, Client):
            raise UsageError(
                "the first argument is an `oarlock.direct.Client`; a table has no size"
            )
        if not isinstance(name, str):
            raise UsageError(f"the second argument is the table's name, not {name!r}")
        if not isinstance(padding_idx, Integral | None):
            raise UsageError(f"`padding_idx` is {padding_idx!r}; give an id")
        client.create_sparse(name, embedding_dim, **options)
        self.client, self.name = client, name
        self.embedding_dim, self.padding_idx = embedding_dim, padding_idx
        # Not a buffer, which DistributedDataParallel would broadcast before every batch.
        self._like = torch.empty(0, device=device, dtype=dtype)
        self._prefetched: deque[_Prefetched] = deque(maxlen=_MAX_PREFETCHED)
        self._unpushed: dict[int, _Used] = {}
        self._trains = True

    def prefetch(self, input: Tensor) -> None:
        """Starts pulling the rows for a later call with these ids, as they are now."""
        prefetch({self: input})

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        """Freezes or thaws the rows. The same call on a parent module does not reach them."""
        self._trains = requires_grad
        return self

    def extra_repr(self) -> str:
        return f"{self.name!r}, {self.embedding_dim}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self._like = fn(self._like)
        return super()._apply(fn, recurse)

    def _ids(self, input: Tensor) -> NDArray[np.uint64]:
        if not isinstance(input, Tensor) or input.is_floating_point():
            raise UsageError(f"table `{self.name}` takes a tensor of whole numbers")
        return _keys(self.name, input.cpu().numpy()).ravel()

    def _look_up(self, input: Tensor) -> tuple[Tensor, Tensor, int | None]:
        """Arguments for torch's own functions: indices, a weight matrix, and its padding row."""
        if len(self._unpushed) >= _MAX_UNPUSHED:
            raise UsageError(
                f"table `{self.name}` has {_MAX_UNPUSHED} gradients that were never pushed; call"
                " `SparseOptimizer(model).step()` beside your own optimizer's"
            )
        keys, places, values = self._pull(self._ids(input))
        values, padding = values.reshape(-1, self.embedding_dim), None
        if self.padding_idx is not None:
            padding = next(
                iter(np.flatnonzero(keys == int(self.padding_idx) % 2**64).tolist()), None
            )
        if padding is not None:
            values[padding] = 0
        rows = torch.from_numpy(values).to(self._like)
        if self._trains and torch.is_grad_enabled():

            def keep(rows: Tensor) -> None:
                self._unpushed[id(rows)] = _Used(keys, places, padding, rows)

            rows.requires_grad_().register_post_accumulate_grad_hook(keep)
        indices = torch.from_numpy(places.view(np.int32)).view(input.shape)
        return indices.to(self._like.device), rows, padding

    def _pull(self, ids: NDArray[np.uint64]) -> _Pulled:
        for prefetched in self._prefetched:
            if np.array_equal(prefetched.ids, ids):
                self._prefetched.remove(prefetched)
                return prefetched.request.result()[prefetched.place]
        return self.client._pull_distinct(self.name, ids)

    def _end_step(self) -> None:
        for prefetched in list(self._prefetched):
            prefetched.age += 1
            if prefetched.age > _MAX_PREFETCHED:
                self._prefetched.remove(prefetched)

    def _gradients(self) -> Iterator[tuple[NDArray[np.uint64], NDArray[np.uint32], NDArray[Any]]]:
        for used in self._unpushed.values():
            if used.rows.grad is None:
                continue
            shows = np.bincount(used.places, minlength=len(used.keys)).astype(np.uint32)
            kept = slice(None) if used.padding is None else np.arange(len(shows)) != used.padding
            yield used.keys[kept], shows[kept], _floats(used.rows.grad)[kept]


class Embedding(_Rows):
    """As `torch.nn.Embedding`, with a row for any 64-bit id.

    `options` are those of `Client.create_sparse`. The ids may stay on the CPU: the result is on the
    module's device.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        *,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        super().__init__(client, name, embedding_dim, padding_idx, device, dtype, options)

    def forward(self, input: Tensor) -> Tensor:
        indices, rows, padding = self._look_up(input)
        if padding is not None or not rows.is_cpu:
            return functional.embedding(indices, rows, padding)
        # The same rows, with a gradient that takes a third of the time.
        return rows.index_select(0, indices.view(-1).long()).view(*input.shape, self.embedding_dim)


class EmbeddingBag(_Rows):
    """As `torch.nn.EmbeddingBag`, and otherwise as `Embedding`."""

    def __init__(
        self,
        client: Client,
        name: str,
        embedding_dim: int,
        *,
        mode: str = "mean",
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        **options: Any,
    ) -> None:
        if mode not in ("sum", "mean", "max"):
            raise UsageError(f"`mode` is {mode!r}; it must be 'sum', 'mean' or 'max'")
        super().__init__(client, name, embedding_dim, padding_idx, device, dtype, options)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        indices, rows, padding = self._look_up(input)
        weights = None if per_sample_weights is None else per_sample_weights.to(rows)
        pool = partial(
            functional.embedding_bag,
            indices,
            offsets=None if offsets is None else offsets.to(indices),
            mode=self.mode,
            per_sample_weights=weights,
            include_last_offset=self.include_last_offset,
            padding_idx=padding,
        )
        bounds = self._bounds(input, offsets)
        is_usual = self.mode != "max" and (weights is None or not weights.requires_grad)
        if bounds is None or not (is_usual and rows.is_cpu and rows.requires_grad):
            return pool(rows)
        floats = None if weights is None else _floats(weights).flatten()
        bags = _Bags(indices.numpy().ravel(), bounds, padding, floats, self.mode == "mean")
        pooled: Tensor = _Pooled.apply(rows, pool, bags)
        return pooled

    def _bounds(self, input: Tensor, offsets: Tensor | None) -> NDArray[np.int64] | None:
        """Where each bag's ids begin, and where the last end. None leaves the case to torch."""
        if offsets is None:
            return np.arange(len(input) + 1) * input.shape[1] if input.dim() == 2 else None
        if offsets.numel() <= self.include_last_offset and input.numel() > 0:
            # Torch would crash the process.
            raise UsageError(f"`offsets` gives table `{self.name}` no bag for its ids")
        if not offsets.is_cpu:
            return None
        bounds = offsets.numpy().astype(np.int64).ravel()
        if not self.include_last_offset:
            return np.append(bounds, input.numel())
        return bounds if bounds[-1:].tolist() == [input.numel()] else None


def prefetch(inputs: Mapping[Any, Tensor]) -> None:
    """As each module's `prefetch` with its ids, but in one request to each server."""
    if not isinstance(inputs, Mapping) or not all(isinstance(key, _Rows) for key in inputs):
        raise UsageError("`prefetch` takes a dict from Oarlock modules to their ids")
    if not inputs:
        return
    client = _client_of(inputs)
    ids = [module._ids(input).copy() for module, input in inputs.items()]
    request = client._pull_later([(it.name, own) for it, own in zip(inputs, ids, strict=True)])
    for place, module in enumerate(inputs):
        module._prefetched.append(_Prefetched(ids[place], request, place))


def _client_of(modules: Iterable[_Rows]) -> Client:
    clients = {module.client for module in modules}
    if len(clients) != 1:
        raise UsageError("the model needs Oarlock modules, and all of them on one client")
    return clients.pop()


class SparseOptimizer:
    """Sends the gradients of a model's Oarlock modules to the servers, as one update."""

    # `GradScaler` then sets `grad_scale` and `found_inf`, and calls `step` even after an overflow.
    # Otherwise such gradients would stay, and the other workers would wait for this one's push.
    _step_supports_amp_scaling = True

    def __init__(self, model: nn.Module | Iterable[nn.Module]) -> None:
        models = [model] if isinstance(model, nn.Module) else list(model)
        if not all(isinstance(model, nn.Module) for model in models):
            raise UsageError("`SparseOptimizer` takes the model itself, not its parameters")
        self._modules = [
            part for part in nn.ModuleList(models).modules() if isinstance(part, _Rows)
        ]
        self._client = _client_of(self._modules)

    def parameters(self) -> list[Tensor]:
        """The rows whose gradients await `step`, such as for `clip_grad_norm_`."""
        return [used.rows for module in self._modules for used in module._unpushed.values()]

    @property
    def param_groups(self) -> list[Mapping[str, Any]]:
        """As a torch optimizer's, for `GradScaler`. A learning rate is its table's setting."""
        return [MappingProxyType({"params": self.parameters()})]

    def zero_grad(self) -> None:
        """Drops the gradients that await `step`, which also does so."""
        for module in self._modules:
            for used in module._unpushed.values():
                used.rows.grad = None
            module._unpushed.clear()

    def step(self, *, rate_factor: float = 1.0, wait: bool = True) -> bool:
        """As `Client.push`, with all gradients since the last step.

        Through `GradScaler.step`, it unscales them, or drops them if they have overflowed.
        Unless it is to `wait`, the push goes on in the background, before the client's next call.
        """
        if not wait and self._client._has_rounds:
            raise UsageError("with `workers`, a step must wait to hear whether its round counts it")
        # An earlier push's error shows here, while this step's gradients are still kept.
        client = self._client._client
        scale, has_overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", False)
        if has_overflowed:
            self.zero_grad()
        by_table: dict[str, list[Any]] = {}
        for module in self._modules:
            module._end_step()
            by_table.setdefault(module.name, []).extend(module._gradients())
        gradients: list[_native.DirectValues] = []
        for name, parts in by_table.items():
            if parts:
                keys, shows, values = (np.concatenate(part) for part in zip(*parts, strict=True))
                if scale is not None:
                    values /= float(scale)
                gradients.append((name, keys, shows, values.ravel()))
        self.zero_grad()
        if not wait:
            self._client._push_later(gradients, rate_factor)
            return not has_overflowed
        # So that how old prefetched rows are depends on the order of the calls, not on timing.
        futures.wait([it.request for module in self._modules for it in module._prefetched])
        return client.push(gradients, rate_factor) and not has_overflowed
