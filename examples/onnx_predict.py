"""Predict with the files of `oarlock export --onnx`, and without Oarlock.

    pip install onnxruntime safetensors xxhash
    python onnx_predict.py model.onnx request.json

It takes a request as `oarlock serve` does, and prints lines as `oarlock predict` does.
This is the reference for ports to other languages. It does not check the request.
"""

import bisect
import itertools
import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from safetensors.numpy import load_file
from xxhash import xxh3_64_intdigest as xxh3

MISSING = {"", "?", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "\\N", "nan", "NaN"}
SPACES, LIST_SEPARATOR = " \t\n\f\r", "\x1f"
U32, U64 = 2**32 - 1, 2**64 - 1

Json = dict[str, Any]
Bag = list[tuple[int, float]]  # Keys with their factors.


def fold(name: str) -> bytes:
    return name.strip(SPACES).encode().lower()


def key_of(column: str, value: bytes) -> int:
    return xxh3(value, seed=xxh3(column.encode().lower()))


def items(value: Any) -> list[Any]:
    return [item for item in (value if isinstance(value, list) else [value]) if item is not None]


def text_of(value: Any) -> str:
    def spell(item: Any) -> str:
        if isinstance(item, float):
            return np.format_float_positional(item, trim="-")
        return item if isinstance(item, str) else json.dumps(item)

    return LIST_SEPARATOR.join(map(spell, items(value))).strip(SPACES)


def outer_buckets(feature: dict[str, Any], value: float) -> list[str]:
    """Past the outermost edges, an open column has eight more to each doubling of the distance."""
    edges = feature["edges"] or [feature["center"]]
    distance = max(value - edges[-1], edges[0] - value, 0) / feature["scale"]
    fraction, exponent = math.frexp(1 + distance)
    bucket = 8 * (exponent - 2) + int(16 * fraction)
    sign = "+" if value > edges[-1] else "-"
    return [f"#{sign}{bucket}"] if feature.get("is_open") and bucket else []


def table_columns(features: Json, row: dict[bytes, Any]) -> Json:
    """For csv and parquet."""
    columns: Json = {}
    for feature in features["features"]:
        text = text_of(row[fold(feature["name"])])
        if feature["kind"] == "number":
            scaled, values = 0.0, []
            if text not in MISSING:
                scaled = (float(text) - feature["center"]) / feature["scale"]
                values = [f"#{bisect.bisect_right(feature['edges'], float(text))}"]
                values += outer_buckets(feature, float(text))
            columns.setdefault("dense", []).append(min(max(scaled, -3), 3))
        else:
            listed = text.replace(feature.get("separator", LIST_SEPARATOR), LIST_SEPARATOR)
            parts = [part.strip(SPACES) for part in listed.split(LIST_SEPARATOR)]
            values = [part for part in parts if part not in MISSING and text not in MISSING]
        name = feature.get("keys_of", feature["name"])
        columns[feature["name"]] = [(key_of(name, value.encode()), 1.0) for value in values or [""]]
    return columns


def criteo_columns(row: dict[bytes, Any]) -> Json:
    counts = [float(text_of(row[b"i%d" % n]) or 0) for n in range(1, 14)]
    columns: Json = {"dense": [math.copysign(math.log1p(abs(count)), count) for count in counts]}
    for name in (f"C{n}" for n in range(1, 27)):
        columns[name] = [(key_of(name, text_of(row[fold(name)]).encode()), 1.0)]
    return columns


def id_columns(columns: list[Json], row: dict[bytes, Any]) -> Json:
    """For multislot, slot, libsvm and libffm, whose ids are the keys."""
    found: Json = {}
    for column in columns:
        values = items(row.get(fold(column["name"])))
        if column["kind"] == "sparse":
            pairs = (str(value).partition(":") for value in values)
            found[column["name"]] = [(int(key), float(factor or 1)) for key, _, factor in pairs]
        elif isinstance(column["kind"], dict) and "dense" in column["kind"]:
            found[column["name"]] = [float(value) for value in values]
    return found


def columns_of(description: Json, given: Json) -> Json:
    """A row's numbers and bags, by column."""
    features, row = description["features"], {fold(name): value for name, value in given.items()}
    if features["format"] == "csv":
        columns = table_columns(features, row)
    elif features["format"] == "criteo":
        columns = criteo_columns(row)
    else:
        columns = id_columns(description["columns"], row)
    spelled = {fold(name): name for name in columns}
    for cross in features.get("crosses", []):
        parts = [spelled[fold(part)] for part in cross]
        name = "*".join(parts)
        columns[name] = [
            (
                key_of(name, b"".join(key.to_bytes(8, "little") for key, _ in pairs)),
                math.prod(factor for _, factor in pairs),
            )
            for pairs in itertools.product(*(columns[part] for part in parts))
        ]
    # What is left is labels and the weight.
    return {c["name"]: [float(c["kind"] == "weight")] for c in description["columns"]} | columns


def starting_value(kind: str, setting: Any, draw: int) -> float:
    """`draw` is from -2**23 to below 2**23."""
    if kind == "uniform":
        return draw * setting / 2**23
    if kind == "between":
        return setting["low"] + (draw + 2**23) * (setting["high"] - setting["low"]) / 2**24
    cut = 0.02275 if setting["truncated"] else 0.0
    t = math.sqrt(-2 * math.log(cut + (1 - abs(draw + 0.5) / 2**23) * (0.5 - cut)))
    distance = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (
        1 + t * (1.432788 + t * (0.189269 + t * 0.001308))
    )
    distance = min(distance, 2.0) if cut else distance
    return setting["mean"] + setting["std"] * math.copysign(distance, draw + 0.5)


class Table:
    def __init__(self, name: str, description: Json, tensors: Json) -> None:
        self.keys, self.weights = tensors[f"{name}.keys"], tensors[f"{name}.weights"]
        self.dim, self.init = description["dim"], description["init"]

    def row(self, key: int) -> np.ndarray:
        at = np.searchsorted(self.keys, np.uint64(key))
        if at < len(self.keys) and int(self.keys[at]) == key:
            return self.weights[at]
        return np.array(self.starting_row(key), np.float32)

    def starting_row(self, key: int) -> list[float]:
        ((kind, setting),) = self.init["distribution"].items()
        if kind == "constant":
            return [setting] * self.dim
        if kind == "values":
            return setting[key * self.dim : (key + 1) * self.dim] or [0.0] * self.dim
        mixed = (key + 0x9E3779B97F4A7C15) & U64 ^ self.init["stream"]
        mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9 & U64
        mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB & U64
        mixed ^= mixed >> 31
        row = []
        for at in range(self.dim):
            bits = (mixed + (mixed >> 32 | 1) * at) & U32
            bits = (bits ^ bits >> 16) * 0x85EBCA6B & U32
            bits = (bits ^ bits >> 13) * 0xC2B2AE35 & U32
            row.append(starting_value(kind, setting, (bits - (bits >> 31 << 32)) >> 8))
        return row

    def pool(self, bag: Bag, slot: Json) -> np.ndarray:
        rows = [self.row(key) * factor for key, factor in bag if key != slot["padding_id"]]
        total = sum(rows, np.zeros(self.dim, np.float32))
        return total / max(len(rows), 1) if slot["pooling"] == "mean" else total

    def lay_out(self, bag: Bag, feed: Json) -> np.ndarray:
        length, padding = feed["max_len"], feed["padding_id"]
        while len(bag) > length and bag[-1][0] == padding:
            bag = bag[:-1]
        rows, mask = np.zeros((length, self.dim)), np.zeros(length)
        for place, (key, factor) in enumerate(bag[-length:]):
            if key != padding:
                rows[place], mask[place] = self.row(key) * factor, 1
        return mask if feed["kind"] == "mask" else rows


def input_of(feed: Json, tables: dict[str, Table], columns: Json) -> Any:
    if feed["kind"] == "numbers":
        return columns[feed["column"]]
    table = tables[feed["table"]]
    if feed["kind"] == "pooled":
        return np.concatenate([table.pool(columns[slot["column"]], slot) for slot in feed["slots"]])
    return table.lay_out(columns[feed["column"]], feed)


def main(network: Path, request_file: Path) -> None:
    description = json.loads(network.with_suffix(".json").read_bytes())
    tensors = load_file(network.with_suffix(".safetensors"))
    tables = {name: Table(name, table, tensors) for name, table in description["tables"].items()}
    request = json.loads(request_file.read_bytes())
    rows = [columns_of(description, request.get("context", {}) | row) for row in request["rows"]]
    inputs = {
        feed["name"]: np.array([input_of(feed, tables, row) for row in rows], np.float32)
        for feed in description["inputs"]
    }
    session = onnxruntime.InferenceSession(network, providers=["CPUExecutionProvider"])
    outputs = session.run([output["name"] for output in description["outputs"]], inputs)
    for values in np.hstack([output.reshape(len(rows), -1) for output in outputs]):
        print(*values, sep="\t")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
