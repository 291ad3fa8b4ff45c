"""Generate Criteo-shaped click data with a planted signal, as Paddle MultiSlot text.

Each line is `1 label 13 d1 .. d13 1 id1 .. 1 id26`. An id is `(slot + 1) << 32 | hash32(rank)`:
unique across slots, never 0 (Paddle's padding id) and below 2**63.
"""

import argparse
import json
from pathlib import Path

import numpy as np

CARDINALITIES = (
    1460, 583, 1_000_000, 220_000, 305, 24, 12_517, 633, 3, 93_145, 5683, 830_000, 3194,
    27, 14_992, 550_000, 10, 5652, 2173, 4, 700_000, 18, 15, 286_000, 105, 142_000,
)  # fmt: skip
PAIRS = ((0, 1), (4, 5), (7, 13), (8, 16), (19, 24), (21, 22))
DENSE, RANK, CHUNK, POSITIVE_RATE = 13, 4, 50_000, 0.25


class World:
    """The ground truth: id popularity and the weights that decide the click probability."""

    def __init__(self, rng: np.random.Generator, zipf: float) -> None:
        mass = [np.cumsum(np.arange(1, n + 1) ** -zipf) for n in CARDINALITIES]
        self.cdfs = [m / m[-1] for m in mass]
        self.weights = [rng.normal(0, 0.25, n) for n in CARDINALITIES]
        self.factors = {s: rng.normal(0, 0.4, (CARDINALITIES[s], RANK)) for p in PAIRS for s in p}
        self.dense_weights = rng.normal(0, 0.6, DENSE)
        self.bias = 0.0
        logits = self.sample(rng, 100_000)[2]
        for _ in range(50):  # Newton steps towards the wanted positive rate.
            p = sigmoid(logits + self.bias)
            self.bias -= (p.mean() - POSITIVE_RATE) / max((p * (1 - p)).mean(), 0.1)

    def sample(self, rng: np.random.Generator, n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return dense features (in thousandths), per-slot id ranks and true logits."""
        milli = (rng.beta(1.2, 3.0, (n, DENSE)) * 1000).astype(np.uint64).clip(0, 999)
        ranks = np.stack([np.searchsorted(cdf, rng.random(n)) for cdf in self.cdfs], axis=1)
        x = milli / 1000
        logits = self.bias + x @ self.dense_weights + 2 * x[:, 0] * x[:, 1]
        logits += sum(w[ranks[:, s]] for s, w in enumerate(self.weights))
        for a, b in PAIRS:
            logits += (self.factors[a][ranks[:, a]] * self.factors[b][ranks[:, b]]).sum(axis=1)
        return milli, ranks, logits


def sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def auc(labels: np.ndarray, scores: np.ndarray) -> float:
    """Area under the ROC curve; ties count one half."""
    negatives, positives = np.sort(scores[labels == 0]), scores[labels == 1]
    wins = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(wins / (2 * len(negatives) * len(positives)))


def to_ids(ranks: np.ndarray) -> np.ndarray:
    """Scatter ranks with a 32-bit bijection, so that popular ids do not share a shard."""
    slot = np.arange(1, len(CARDINALITIES) + 1, dtype=np.uint32)
    h = (ranks.astype(np.uint32) + slot * np.uint32(1 << 24)) * np.uint32(0x9E3779B1)
    return slot.astype(np.uint64) << np.uint64(32) | (h ^ h >> np.uint32(15))


def fields(prefix: bytes, values: np.ndarray, width: int, pad: bool = True) -> np.ndarray:
    """Render each value as prefix + decimal digits; NUL bytes stand for dropped leading zeros."""
    out = np.empty((*values.shape, len(prefix) + width), np.uint8)
    out[..., : len(prefix)] = np.frombuffer(prefix, np.uint8)
    for place in range(1, width + 1):
        rest, digit = np.divmod(values, np.uint64(10))
        out[..., -place] = (digit.astype(np.uint8) + 48) * (pad or values > 0)
        values = rest
    return out.reshape(len(out), -1)


def render(labels: np.ndarray, milli: np.ndarray, ranks: np.ndarray) -> bytes:
    def literal(text: bytes) -> np.ndarray:
        return np.tile(np.frombuffer(text, np.uint8), (len(labels), 1))

    head = [fields(b"1 ", labels[:, None], 1), literal(b" %d" % DENSE), fields(b" 0.", milli, 3)]
    line = np.hstack([*head, fields(b" 1 ", to_ids(ranks), 12, pad=False), literal(b"\n")])
    return line.tobytes().replace(b"\0", b"")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=1_000_000, help="training rows")
    parser.add_argument("--test-rows", type=int, default=100_000)
    parser.add_argument("--parts", type=int, default=8)
    parser.add_argument("--zipf", type=float, default=1.05, help="id popularity exponent")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.parts < 1 or args.rows < args.parts or args.test_rows < 100:
        parser.error("need --rows >= --parts >= 1 and --test-rows >= 100")

    world = World(np.random.default_rng([args.seed, 0]), args.zipf)
    seen = [np.zeros(n, bool) for n in CARDINALITIES]
    args.out.mkdir(parents=True, exist_ok=True)
    for stale in args.out.glob("part-*.txt"):
        stale.unlink()

    def write(name: str, rows: int, stream: int) -> tuple[np.ndarray, np.ndarray]:
        rng, chunks = np.random.default_rng([args.seed, stream]), []
        with open(args.out / name, "wb") as file:
            for start in range(0, rows, CHUNK):
                milli, ranks, logits = world.sample(rng, min(CHUNK, rows - start))
                labels = (rng.random(len(logits)) < sigmoid(logits)).astype(np.uint64)
                file.write(render(labels, milli, ranks))
                chunks.append((labels, logits))
                for flags, column in zip(seen, ranks.T, strict=True):
                    flags[column] = True
        labels, logits = map(np.concatenate, zip(*chunks, strict=True))
        return labels, logits

    for part in range(args.parts):
        write(f"part-{part:03}.txt", len(range(part, args.rows, args.parts)), 2 + part)
    distinct = int(sum(flags.sum() for flags in seen))
    labels, logits = write("test.txt", args.test_rows, 1)
    summary = json.dumps({
        "rows": args.rows, "test_rows": args.test_rows, "parts": args.parts, "seed": args.seed,
        "zipf": args.zipf, "distinct_train_ids": distinct,
        "positive_rate": round(float(labels.mean()), 4), "bayes_auc": round(auc(labels, logits), 4),
    })  # fmt: skip
    (args.out / "meta.json").write_text(summary + "\n")
    print(summary)


if __name__ == "__main__":
    main()
