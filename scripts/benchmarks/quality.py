"""How good a model `init` and `train` give, with no tuning."""

import gzip
import json
import os
import random
import shutil
import subprocess
import time
import urllib.request
from pathlib import Path
from statistics import mean, median
from typing import Any

from .harness import PEER, ROOT, Bench, output_of, reap, table
from .serving import SERVED_AT, serving, wrk

TABLES = ("adult", "bank", "flights", "flights-random")
ITEMS, ITEMS_OF_A_KIND, QUERIES = 1_000_000, 100, 200


def public_data() -> Path:
    return Path(os.environ.get("OARLOCK_DATA", ROOT / "examples" / "data")).resolve()


def from_init(bench: Bench, train: Path, flags: list[str], *settings: str) -> dict[str, Any]:
    """The summary of `init`'s job, with the seconds of both commands."""
    job, started = train.with_suffix(".toml"), time.monotonic()
    job.unlink(missing_ok=True)
    shutil.rmtree(bench.work / "output", ignore_errors=True)
    init = [bench.oarlock, "init", str(train), f"--out={job}", *flags]
    subprocess.run(init, check=True, capture_output=True)
    reap([bench.start(job, list(settings), {})], bench.work / "log")
    summary = json.loads((bench.work / "output" / "summary.json").read_text())
    return {**summary, "seconds": time.monotonic() - started}


def quality(bench: Bench) -> None:
    """Adult, Bank and flights from OARLOCK_DATA, a seed a round, beside two baselines."""
    folder, rows = bench.work / "public", []
    folder.mkdir(exist_ok=True)
    output_of([bench.package_python, str(PEER / "make_real.py"), str(public_data()), str(folder)])
    for name in TABLES:
        train, test = (folder / f"{name}-{part}.parquet" for part in ("train", "test"))
        runs = [
            from_init(bench, train, ["--label=label"], f"data.test={test}", f"seed={seed}")
            for seed in range(1, bench.rounds + 1)
        ]
        aucs = [run["test"]["auc"] for run in runs]
        means = [run["test"]["predicted_mean"] / run["test"]["actual_mean"] - 1 for run in runs]
        cells = [name, f"{mean(aucs):.4f}", f"{min(aucs):.4f} to {max(aucs):.4f}"]
        cells += [f"{min(means):+.1%} to {max(means):+.1%}"]
        cells += [f"{median(run['seconds'] for run in runs):.1f}"]
        baselines = [bench.package_python, str(PEER / "baselines.py"), str(train), str(test)]
        for found in json.loads(output_of(baselines)).values():
            cells += [f"{found['auc']:.4f}", f"{found['seconds']:.1f}"]
        rows.append(" | ".join(cells))
    own = "Test AUC | By seed | Predicted mean's error | s"
    table(f"Data | {own} | LightGBM | s | Logistic regression | s", rows)


def beauty(bench: Bench) -> None:
    """Retrieval of each user's last item, on Amazon Beauty from OARLOCK_DATA."""
    train, test = bench.work / "beauty.csv", bench.work / "beauty-test.csv"
    with gzip.open(public_data() / "beauty" / "sequences.txt.gz", "rt") as lines:
        users = [line.split() for line in lines]
    for file, last in [(train, -2), (test, -1)]:
        rows = (f"{user[0]},{'|'.join(user[1:last])},{user[last]}\n" for user in users)
        file.write_text("user,history,item\n" + "".join(rows))
    flags, found = ["--label=item", "--task=retrieval"], []
    for seed in range(1, bench.rounds + 1):
        run = from_init(bench, train, flags, f"data.test={test}", f"seed={seed}")
        scores = f"{run['test']['recall']:.4f} | {run['test']['ndcg']:.4f}"
        found.append(f"{seed} | {scores} | {run['seconds']:.0f}")
    table("Seed | Recall@10 | NDCG@10 | s", found)


def recommend(bench: Bench) -> None:
    """/recommend among a million items, and how many of the exact best it finds."""
    folder, chance = bench.work / "items", random.Random(1)
    folder.mkdir(exist_ok=True)

    def history(item: int) -> list[str]:
        first = item - item % ITEMS_OF_A_KIND
        return [f"i{first + chance.randrange(ITEMS_OF_A_KIND)}" for _ in range(4)]

    train, users, requests = (folder / name for name in ("train.csv", "users.csv", "requests"))
    rows = (f"{'|'.join(history(item))},i{item}\n" for item in range(ITEMS))
    train.write_text("history,item\n" + "".join(rows))
    asked = [history(chance.randrange(ITEMS)) for _ in range(QUERIES)]
    users.write_text("history,item\n" + "".join(f"{'|'.join(it)},\n" for it in asked))
    requests.write_text("".join(json.dumps({"rows": [{"history": it}]}) + "\n" for it in asked))
    short = ["data.validation=[]", "train.early_stopping=0", "train.refit=false", "train.epochs=1"]
    from_init(bench, train, ["--label=item", "--task=retrieval"], "model.kind=two_tower", *short)

    model, files = str(bench.work / "output" / "model"), [folder / f"{n}.tsv" for n in "vqf"]
    files[0].unlink(missing_ok=True)
    output_of([bench.oarlock, "export", model, f"--vectors={files[0]}"])
    files[1].write_text(output_of([bench.oarlock, "predict", model, str(users)]))
    with serving(bench, Path(model)):
        client = subprocess.run(wrk("recommend", requests, 1), check=True, capture_output=True)
        url, bodies = f"http://{SERVED_AT}/recommend", requests.read_bytes().splitlines()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        answers = (json.load(opener.open(url, body, timeout=60)) for body in bodies)
        files[2].write_text("".join(" ".join(it["items"][0]) + "\n" for it in answers))
    share = float(output_of([bench.package_python, str(PEER / "exact_top.py"), *map(str, files)]))
    found = json.loads(client.stdout.splitlines()[-1])
    row = f"{ITEMS:,} | {found['p50']:.2f} | {found['p99']:.2f} | {found['failed']} | {share:.1%}"
    table("Items | p50 ms | p99 ms | Failed requests | Of the exact top 10", [row])
