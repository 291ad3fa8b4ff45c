# The types of crates/python, in one section for each of its files.

import os

import numpy as np
from numpy.typing import NDArray

from oarlock._columns import Column

# lib.rs

__version__: str

# blocking.rs

def interrupt_all(is_set: bool) -> None: ...

# job.rs

class Job:
    def __init__(self, file: str | None, folder: str, settings: str, fresh: bool) -> None: ...
    def settings(self) -> str: ...
    def train(self, stand_alone: bool) -> str: ...

class Port:
    number: int

def dense_weights(folder: str | os.PathLike[str]) -> list[tuple[str, NDArray[np.float32]]]: ...
def run_command(args: list[str], python: str) -> int: ...

# model.rs

class Model:
    digest: str
    columns: list[str]
    reads_tables: bool
    width: int
    def __init__(self, folder: str | os.PathLike[str]) -> None: ...
    def predict(self, files: list[str]) -> NDArray[np.float32]: ...
    def predict_table(self, columns: list[Column]) -> NDArray[np.float32]: ...
    def evaluate(self, files: list[str]) -> str: ...

# table/mod.rs

def write_parquet(columns: list[Column], path: str) -> None: ...
