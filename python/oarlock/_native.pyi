# The types of crates/python, in one section for each of its files.

import os

# lib.rs

__version__: str

def verify(folder: str | os.PathLike[str]) -> None: ...
