"""`make_tables.py CLICKS OUT`: the clicks as one csv, and as pyarrow's default Parquet."""

import sys
from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

source, out = map(Path, sys.argv[1:])
# A line is `1 LABEL 13`, 13 numbers, and `1 ID` for each slot.
places = {"click": 1} | {f"I{at}": 3 + at for at in range(13)}
places |= {f"C{at}": 17 + 2 * at for at in range(26)}
reading = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
parsing = pyarrow.csv.ParseOptions(delimiter=" ")
parts = [pyarrow.csv.read_csv(part, reading, parsing) for part in sorted(source.glob("part-*"))]
table = pyarrow.concat_tables(parts).select(list(places.values())).rename_columns(list(places))
pyarrow.csv.write_csv(table, out / "clicks.csv")
pyarrow.parquet.write_table(table, out / "clicks.parquet")
