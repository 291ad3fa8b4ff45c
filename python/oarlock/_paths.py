"""Folders, which may be in S3."""

import os


def is_s3(folder: str | os.PathLike[str]) -> bool:
    return os.fspath(folder).startswith(("s3://", "s3a://"))


def absolute(folder: str | os.PathLike[str]) -> str:
    return os.fspath(folder) if is_s3(folder) else os.path.abspath(folder)
