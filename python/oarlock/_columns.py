"""Lays one column of any library out as the flat arrays that the native module reads.

No number passes through a narrower type, and one that has to become text is spelt as the Parquet
reader spells it.
"""

import dataclasses
import datetime
import decimal
import itertools
import sys
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from oarlock.errors import UsageError

_LISTS = (list, tuple, np.ndarray)


@dataclasses.dataclass(frozen=True)
class Column:
    """See crates/python/src/table/mod.rs."""

    name: str
    kind: str
    values: NDArray[Any]
    text_offsets: NDArray[np.int64] | None = None
    is_null: NDArray[np.bool_] | None = None
    list_offsets: NDArray[np.int64] | None = None


def columns_of(name: str, values: Any) -> list[Column]:
    """One column, or one for each field of a struct."""
    pandas, arrow = sys.modules.get("pandas"), sys.modules.get("pyarrow")
    if pandas and isinstance(values, pandas.Series | pandas.Index | pandas.Categorical):
        return _from_pandas(name, pandas.Series(values), pandas)
    if arrow and isinstance(values, arrow.Array | arrow.ChunkedArray):
        return _from_arrow(name, values, arrow)
    if isinstance(values, list | tuple | range):
        # numpy would turn a mix of large and small ids into floats.
        return _from_objects(name, values)
    if isinstance(values, np.ma.MaskedArray):
        return _from_numpy(name, values.data, np.ma.getmaskarray(values))
    return _from_numpy(name, np.asarray(values))


def _from_numpy(name: str, array: NDArray[Any], is_null: Any = None) -> list[Column]:
    if array.ndim not in (1, 2):
        raise UsageError(
            f"column `{name}` has {array.ndim} axes; give one value, or one list, for each row"
        )
    if array.dtype.names:
        parts = [(f, None if is_null is None else is_null[f]) for f in array.dtype.names]
        return [c for f, nulls in parts for c in _from_numpy(f"{name}.{f}", array[f], nulls)]
    if array.ndim == 2:
        items = _from_numpy(name, array.ravel(), None if is_null is None else is_null.ravel())
        return _as_lists(items, np.full(len(array), array.shape[1]))
    match array.dtype.kind:
        case "b":
            kind, array = "bool", array.astype(np.uint8)
        case "i":
            kind, array = "int", array.astype(np.int64, copy=False)
        case "u":
            kind, array = "uint", array.astype(np.uint64, copy=False).view(np.int64)
        case "f":
            is_null = _either(is_null, np.isnan(array))
            kind, array = "float", array.astype("f4" if array.itemsize <= 4 else "f8", copy=False)
        case "M" if np.datetime_data(array.dtype)[0] in ("Y", "M", "W", "D"):
            days = array.astype("M8[D]").astype(str)
            return _from_numpy(name, days, _either(is_null, np.isnat(array)))
        case "M":
            kind = "ns" if np.datetime_data(array.dtype)[0] == "ns" else "us"
            is_null = _either(is_null, np.isnat(array))
            array = array.astype(f"M8[{kind}]").view(np.int64)
        case "O" | "S" | "T" | "U":
            objects = array if is_null is None else np.where(is_null, np.array(None), array)
            return _from_objects(name, objects.tolist())
        case _:
            raise _unreadable(name, array.dtype)
    is_null = None if is_null is None else np.ascontiguousarray(is_null)
    return [Column(name, kind, np.require(array, requirements=["C", "A"]), is_null=is_null)]


def _from_pandas(name: str, series: Any, pandas: Any) -> list[Column]:
    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(name, series.to_numpy())
    if isinstance(series.array, pandas.arrays.ArrowExtensionArray):
        return columns_of(name, series.array.__arrow_array__())
    if isinstance(dtype, pandas.DatetimeTZDtype):
        return _from_numpy(name, series.dt.tz_convert(None).to_numpy())
    if isinstance(dtype, pandas.CategoricalDtype):
        values, codes = dtype.categories.array, series.cat.codes.to_numpy()
        if len(values) and dtype.categories.dtype.kind in "biuf":
            return _from_numpy(name, np.asarray(values)[codes], codes < 0)
    elif hasattr(dtype, "numpy_dtype"):
        values = series.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return _from_numpy(name, values, series.isna().to_numpy())
    return _from_numpy(name, series.to_numpy(object), series.isna().to_numpy())


def _from_arrow(name: str, array: Any, arrow: Any) -> list[Column]:
    kind, types = array.type, arrow.types
    if types.is_dictionary(kind):
        return _from_arrow(name, array.cast(kind.value_type), arrow)
    if types.is_struct(kind):
        fields = zip(kind, array.flatten(), strict=True)
        return [c for f, part in fields for c in _from_arrow(f"{name}.{f.name}", part, arrow)]
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        import pyarrow.compute as compute

        lengths = np.asarray(compute.list_value_length(array).fill_null(0))
        return _as_lists(_from_arrow(name, compute.list_flatten(array), arrow), lengths)
    is_null = np.asarray(array.is_null(), dtype=bool) if array.null_count else None
    if kind in (arrow.string(), arrow.large_string(), arrow.binary(), arrow.large_binary()):
        if len(array) == 0:
            return _from_objects(name, [])
        array = array.cast(arrow.large_binary())
        array = array.combine_chunks() if isinstance(array, arrow.ChunkedArray) else array
        _, offsets, text = array.buffers()
        offsets = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
        return [Column(name, "text", np.frombuffer(text or b"", np.uint8), offsets, is_null)]
    if types.is_integer(kind) or types.is_boolean(kind):
        filled = array.fill_null(False if types.is_boolean(kind) else 0)
        return _from_numpy(name, np.asarray(filled), is_null)
    if types.is_floating(kind) or types.is_timestamp(kind) or types.is_date32(kind):
        return _from_numpy(name, np.asarray(array))
    return _from_objects(name, array.to_pylist())


def _from_objects(name: str, items: Sequence[Any]) -> list[Column]:
    kinds = set(map(type, items))
    if kinds == {str}:
        return [_text(name, items, None)]
    if dtype := _exact_dtype(kinds, items):
        return _from_numpy(name, np.array(items, dtype))
    is_null = np.fromiter(map(_is_null, items), bool, len(items))
    present = list(itertools.compress(items, (~is_null).tolist()))
    kinds = set(map(type, present))
    if any(issubclass(kind, _LISTS) for kind in kinds):
        lists = [item if isinstance(item, _LISTS) else [item] for item in present]
        if any(isinstance(item, np.ndarray) and item.ndim != 1 for item in lists):
            raise _unreadable(name, "arrays that are not flat")
        lengths = np.zeros(len(items), np.int64)
        lengths[~is_null] = list(map(len, lists))
        if kinds == {np.ndarray} and len({item.dtype for item in present}) == 1:
            return _as_lists(_from_numpy(name, np.concatenate(present)), lengths)
        return _as_lists(_from_objects(name, list(itertools.chain.from_iterable(lists))), lengths)
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        rows: list[Any] = [{} if null else item for item, null in zip(items, is_null, strict=True)]
        fields = dict.fromkeys(itertools.chain.from_iterable(present))
        return [c for f in fields for c in _from_objects(f"{name}.{f}", [r.get(f) for r in rows])]
    if dtype := _exact_dtype(kinds, present):
        values = np.zeros(len(items), dtype)
        values[~is_null] = np.array(present, dtype)
        return _from_numpy(name, values, is_null)
    texts = ["" if null else _spell(name, item) for item, null in zip(items, is_null, strict=True)]
    return [_text(name, texts, is_null)]


def _exact_dtype(kinds: set[type], items: Sequence[Any]) -> str | None:
    if kinds == {int}:
        low, high = min(items), max(items)
        if -(2**63) <= low and high < 2**63:
            return "i8"
        return "u8" if 0 <= low and high < 2**64 else None
    return "f8" if kinds == {float} else "?" if kinds == {bool} else None


def _is_null(item: Any) -> bool:
    if isinstance(item, float | np.floating | np.datetime64):
        return bool(item != item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _spell(name: str, item: Any) -> str | bytes:
    match item:
        case str() | bytes():
            return item
        case bool() | np.bool_():
            return "true" if item else "false"
        case int() | np.integer() | uuid.UUID():
            return str(item)
        case float() | np.floating():
            return np.format_float_positional(item, trim="-")
        case decimal.Decimal():
            return format(item, "f")
        case datetime.datetime() | datetime.time():
            if isinstance(item, datetime.datetime) and item.tzinfo:
                item = item.astimezone(datetime.timezone.utc)
            text = str(item.replace(tzinfo=None))
            return text.removesuffix("000") if "." in text else text
        case datetime.date():
            return str(item)
    raise _unreadable(name, type(item).__name__)


def _text(name: str, texts: Sequence[str | bytes], is_null: Any) -> Column:
    try:
        encoded = [text.encode() if isinstance(text, str) else text for text in texts]
    except UnicodeEncodeError as error:
        raise UsageError(
            f"column `{name}` holds {error.object!a:.60}, which is not Unicode; give it as bytes"
        ) from None
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    text = np.frombuffer(b"".join(encoded), np.uint8)
    return Column(name, "text", text, _offsets(lengths), is_null)


def _as_lists(items: list[Column], lengths: NDArray[Any]) -> list[Column]:
    """Lists within lists become one list, as in Parquet."""
    offsets = _offsets(lengths)
    inner = (offsets if c.list_offsets is None else c.list_offsets[offsets] for c in items)
    return [dataclasses.replace(c, list_offsets=at) for c, at in zip(items, inner, strict=True)]


def _offsets(lengths: NDArray[Any]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _either(is_null: Any, more: Any) -> Any:
    return more if is_null is None else is_null | more


def _unreadable(name: str, what: object) -> UsageError:
    return UsageError(
        f"column `{name}` holds {what}; convert it to numbers, text or lists of them, or drop it"
    )
