"""Writes the public data sets as Parquet, each with a column `label`, for `bench quality`."""

import sys
from pathlib import Path
from typing import Any

import pandas as pd

ADULT = """age workclass fnlwgt education education_num marital_status occupation relationship race
sex capital_gain capital_loss hours_per_week native_country label""".split()


def read(folder: Path, name: str, **options: Any) -> Any:
    """The file may be compressed."""
    files = sorted(folder.glob(f"{name}*")) or sys.exit(f"{folder / name} is missing")
    return pd.read_csv(files[0], **options)


def main() -> None:
    source, out = map(Path, sys.argv[1:])
    tables = {}
    for part, adult in [("train", "adult.data"), ("test", "adult.test")]:
        table = read(source / "adult", adult, names=ADULT, skipinitialspace=True, comment="|")
        tables["adult", part] = table.assign(label=table.label.str.startswith(">").astype(int))
        table = read(source / "bank", f"{part}.csv", sep=";")
        # `duration` is known only after the outcome.
        labelled = table.assign(label=(table.y == "yes").astype(int))
        tables["bank", part] = labelled.drop(columns=["y", "duration"])
        tables["flights", part] = pd.read_parquet(source / "flights" / f"{part}.parquet")
    flights = tables["flights", "train"]
    is_held_out = flights.index.isin(flights.sample(frac=0.2, random_state=1).index)
    tables["flights-random", "train"] = flights[~is_held_out]
    tables["flights-random", "test"] = flights[is_held_out]
    for (name, part), table in tables.items():
        table.to_parquet(out / f"{name}-{part}.parquet", index=False)


if __name__ == "__main__":
    main()
