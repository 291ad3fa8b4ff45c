"""Train PaddleRec's models for a few steps, under whichever package `import paddle` gives.

    python paddlerec_steps.py record PADDLEREC FOLDER                       # the real Paddle
    python -m oarlock.compat paddlerec_steps.py replay PADDLEREC FOLDER

`record` saves each model's starting weights and batches, and `replay` starts from those. Both
write their losses, and their seconds for a step, to FOLDER/MODEL.ACTION.json. Dropout and sampling
are turned off, since the two packages draw differently.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import paddle

STEPS = 5
VOCABULARIES = [f"hyper_parameters.{key}" for key in ("sparse_feature_number", "item_count")]


def turn_chance_off() -> None:
    paddle.nn.Dropout.forward = lambda self, input: input
    paddle.nn.functional.dropout = lambda x, *settings, **named: x
    paddle.multinomial = lambda x, num_samples, **named: paddle.arange(1, num_samples + 1)


def batches_of(config: dict[str, Any], count: int) -> list[list[Any]]:
    from utils.utils_single import create_data_loader

    # Some samples are shorter than five batches.
    batches = itertools.cycle(create_data_loader(config, paddle.CPUPlace())())
    found = [list(map(np.array, batch)) for batch in itertools.islice(batches, count)]
    # Paddle's recurrent layers fail when sequences become shorter from one batch to the next.
    return sorted(found, key=lambda batch: sum(array.size for array in batch))


def train(folder: Path, saved: Path, args: argparse.Namespace) -> dict[str, Any]:
    from utils.utils_single import load_static_model_class, load_yaml

    os.chdir(folder)
    config = load_yaml("config.yaml") | {"config_abs_dir": str(folder)}
    smaller = {key: args.most_ids for key in VOCABULARIES if config.get(key, 0) > args.most_ids}
    paddle.seed(1)
    model = load_static_model_class(config | smaller)
    names = [data.name for data in model.create_feeds()]
    program, scope = paddle.static.default_main_program(), paddle.static.global_scope()
    fetch = list(model.net([program.global_block().var(name) for name in names]).values())
    model.create_optimizer()
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(paddle.static.default_startup_program())
    weights = [each.name for each in program.all_parameters()]
    if args.action == "record":
        batches = batches_of(config, STEPS)
        arrays: dict[str, Any] = {
            name: np.array(scope.find_var(name).get_tensor()) for name in weights
        }
        for step, batch in enumerate(batches):
            for name, array in zip(names, batch, strict=False):
                if array.dtype.kind == "i":
                    # No other id becomes 0, which is padding.
                    array = np.where(array < args.most_ids, array, 1 + array % (args.most_ids - 1))
                arrays[f"{step}/{name}"] = array
        np.savez(saved, **arrays)
    arrays = dict(np.load(saved))
    if args.action == "replay":
        state = {name: array for name, array in arrays.items() if "/" not in name}
        paddle.static.set_program_state(program, state)
    feeds = [{name: arrays[f"{step}/{name}"] for name in names} for step in range(STEPS)]

    def run(feed: dict[str, Any]) -> float:
        return float(executor.run(program, feed=feed, fetch_list=[model._cost, *fetch])[0].sum())

    losses = [run(feed) for feed in feeds]
    times: list[float] = []
    while sum(times) < args.seconds or (args.seconds and len(times) < STEPS):
        start = time.perf_counter()
        run(feeds[-1])
        times.append(time.perf_counter() - start)
    seconds = statistics.median(times) if times else None
    return {"losses": losses, "seconds": seconds, "rows": len(feeds[-1][names[0]])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "replay"])
    parser.add_argument("paddlerec", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", help="default: all that have a config.yaml")
    parser.add_argument("--seconds", type=float, default=0, help="how long to time each model")
    parser.add_argument("--most-ids", type=int, default=2**31 - 1, help="for smaller embeddings")
    args = parser.parse_args()
    root, out, failed = args.paddlerec.resolve(), args.folder.resolve(), []
    sys.path.append(str(root / "tools"))
    paddle.enable_static()
    turn_chance_off()
    for folder in sorted(path.parent for path in root.glob("models/*/*/config.yaml")):
        if args.models and folder.name not in args.models:
            continue
        # Every model has a module called `net`, so each needs a process of its own.
        if not (child := os.fork()):
            try:
                found = train(folder, out / f"{folder.name}.npz", args)
                (out / f"{folder.name}.{args.action}.json").write_text(json.dumps(found))
            except Exception:
                traceback.print_exc()
                sys.exit(1)
            return
        failed += [folder.name] if os.waitpid(child, 0)[1] else []
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
