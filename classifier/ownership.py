"""Telling the files that shardtune wrote, which it may replace, from everyone else's."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..data_prep.atomic import replacing
from ..data_prep.errors import UserError

MARK = "Written by shardtune"
"""Each format has a place for it, such as a PNG's text or an ONNX file's metadata."""


def is_marked(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(MARK.encode()) >= 0


def check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Name a file to write.")
    if path.exists() and not is_marked(path):
        raise UserError(f"{path} exists, and shardtune did not write it. Choose another name.")


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Like `replacing`, for a path that the user chose."""
    check_replaceable(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as partial:
        yield partial
