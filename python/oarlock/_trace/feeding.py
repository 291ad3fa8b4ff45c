"""Turns what is fed into batches, and a program's inputs into the slots of a line."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oarlock._ids import id_array
from oarlock._native import Batch
from oarlock._trace.lookup import Part
from oarlock._trace.lower import Lowering, Sizes
from oarlock._trace.program import Program
from oarlock._trace.variable import Variable
from oarlock.errors import UsageError

# A name, a kind and the width of a dense slot.
Slot = tuple[str, str, int]

_LAST_EXACT = 2**24
_INEXACT = "integers are computed exactly only up to 2^24; hash or subtract them in the reader"


def sizes_of(program: Program, feed: Mapping[str, Any]) -> Sizes:
    """Checks the feed's names, and reads the open axes from it."""
    sizes = {}
    for name, value in feed.items():
        data = program.vars.get(name)
        if data is None or data._op != "data":
            inputs = ", ".join(each.name for each in program.vars.values() if each._op == "data")
            raise UsageError(f"the feed has `{name}`, but the program's inputs are {inputs}")
        if -1 in data.shape[1:] and not data.lod_level:
            shape = _array(data, value).shape
            pairs = zip(data.shape[1:], shape[1:], strict=False)
            if len(shape) != data.ndim or any(
                own not in (-1, fed) or not fed for own, fed in pairs
            ):
                raise UsageError(f"input {data!r} was fed an array of shape {list(shape)}")
            sizes[name] = shape[1:]
    return sizes


def batch_of(lowering: Lowering, feed: Mapping[str, Any]) -> Batch:
    inputs = {data.name: data for data in (lowering.numbers | lowering.ids).values()}
    sources = [data._detail.whole.name if data._detail else name for name, data in inputs.items()]
    if absent := [name for name in dict.fromkeys(sources) if name not in feed]:
        raise UsageError(f"the feed lacks {', '.join(f'`{name}`' for name in absent)}")
    parts = {name: _part(data._detail, feed) for name, data in inputs.items() if data._detail}
    feed = {**feed, **parts}
    rows = {name: _rows(inputs[name], feed[name]) for name in inputs}
    if len(set(rows.values())) > 1:
        few, many = min(rows, key=rows.__getitem__), max(rows, key=rows.__getitem__)
        raise UsageError(f"the feed has {rows[few]} rows of `{few}` but {rows[many]} of `{many}`")
    batch = Batch(next(iter(rows.values()), 1))
    for name, data in lowering.numbers.items():
        values = _flat(data, _array(data, feed[data.name]), math.prod(lowering.dims(data)))
        if data.dtype != "float32" and values.dtype.kind == "f" and (values % 1 > 0).any():
            raise UsageError(f"input {data!r} was fed fractions; declare it as float32")
        if data.name in lowering.integers and np.abs(values).max(initial=0) > _LAST_EXACT:
            raise UsageError(f"input {data!r} was fed {np.abs(values).max()}, but {_INEXACT}")
        values = values != 0 if data.dtype == "bool" else values
        batch.floats(name, np.ascontiguousarray(values, np.float32))
    for name, data in lowering.ids.items():
        if data.lod_level and not isinstance(feed[data.name], np.ndarray):
            bags = [_keys(data, _array(data, bag, are_ids=True).ravel()) for bag in feed[data.name]]
            keys = np.concatenate([np.zeros(0, np.uint64), *bags])
            offsets = np.cumsum([0, *map(len, bags)])
        else:
            array = _array(data, feed[data.name], are_ids=True)
            is_open = data.lod_level or -1 in data.shape[1:]
            width = math.prod(array.shape[1:] if is_open else data.shape[1:])
            keys = _keys(data, _flat(data, array, width))
            offsets = np.arange(batch.rows + 1) * width
        if data.lod_level and data.name in lowering.places:
            _check_room(lowering, data, np.diff(offsets).max(initial=0))
        batch.ids(name, offsets.astype(np.uint32), keys)
    return batch


def slots_of(lowering: Lowering, program: Program, line: Sequence[Variable]) -> list[Slot]:
    """`line` holds the inputs in the order of a MultiSlot line."""
    names = [data.name for data in line]
    for name, data in (lowering.numbers | lowering.ids).items():
        if name != data.name:
            raise UsageError(
                f"input {data!r} is both looked up and computed with, so files must have it twice,"
                " under two names. If two embeddings share it, give both `sparse=True`"
            )
        if name not in names:
            raise UsageError(f"the program reads `{name}`, which is not among {', '.join(names)}")
    # Files' values are not seen here, and hashing is the usual work on large ones.
    for name in (name for name, op in lowering.integers.items() if op in ("multiply", "subtract")):
        warnings.warn(f"the program computes with `{name}`, and {_INEXACT}", stacklevel=2)
    if lowering.guessed:
        raise UsageError(
            f"input {lowering.guessed[0]!r} has an axis that only a feed can size; to read it from"
            " files, give that axis a length in `static.data`"
        )

    def slot(data: Variable) -> Slot:
        if data.name in lowering.ids:
            return data.name, "sparse", 0
        if data.name not in lowering.numbers:
            return data.name, "ignore", 0
        is_label = data.name in program._labels or data.name == program._click
        return data.name, "label" if is_label else "dense", math.prod(lowering.dims(data))

    return [slot(data) for data in line]


def _part(part: Part, feed: Mapping[str, Any]) -> Any:
    data = part.whole
    array = _array(data, feed[data.name], are_ids=True)
    _rows(data, array)
    return part.cut(_flat(data, array, math.prod(data.shape[1:])))


def _check_room(lowering: Lowering, data: Variable, longest: int) -> None:
    if -1 in data.shape[1:] or longest > lowering.places[data.name]:
        raise UsageError(
            f"input {data!r} has `lod_level=1`, and its ids are not pooled, so its shape must have"
            f" room for the {longest} of an example; or drop `lod_level` and pad the feed"
        )


def _rows(data: Variable, value: Any) -> int:
    try:
        return len(value)
    except TypeError:
        raise UsageError(f"input {data!r} was fed {value!r}; give an array of rows") from None


def _array(data: Variable, value: Any, are_ids: bool = False) -> Any:
    try:
        array = id_array(value) if are_ids else np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise UsageError(
            f"input {data!r} was fed something other than an array of numbers; lists of different"
            " lengths are for ids with `lod_level=1`"
        )
    return array


def _flat(data: Variable, array: Any, width: int) -> Any:
    # Axes of 1 may come and go, and an example may be flat, but its axes may not change places.
    fed, own = ([size for size in shape[1:] if size != 1] for shape in (array.shape, data.shape))
    is_turned = len(fed) > 1 and len(own) > 1 and -1 not in own and fed != own
    if is_turned or array.size != len(array) * width:
        raise UsageError(f"input {data!r} was fed an array of shape {list(array.shape)}")
    return array.ravel()


def _keys(data: Variable, array: Any) -> Any:
    if array.size and array.dtype.kind not in "iu":
        raise UsageError(f"input {data!r} holds ids, but was fed {array.dtype}; feed integers")
    return array.astype(np.uint64)
