"""What a table says of the images of a source, given where it lies and what it is called."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ....common.errors import some_of
from ...settings import PrepSettings
from ..listing import Cause, Skipped
from ..split_names import SplitFolders, split_named, splits_among
from .file_index import FileIndex
from .table import Table

SHARE_AT_HOME = 0.75


class Mention(NamedTuple):
    path: str
    label: str | None
    """None in a list without labels."""
    split: str | None
    group: str
    fold: str


class TableReader:
    def __init__(self, root: Path, paths: list[str], settings: PrepSettings) -> None:
        self.root, self.settings = root, settings
        self.folders = SplitFolders(paths, settings.split_folders)
        self.files = FileIndex(paths, self.folders)

    def open(self, path: Path) -> Table:
        return Table(path, self.files, self.settings)

    def split_of(self, path: Path) -> str | None:
        """What a table's name says, or else its folder."""
        if named := split_named(path.stem):
            return named
        if home := self._home(path):
            return self.folders.above(f"{home}/")
        folder = path.parent.resolve()
        if self.root.resolve().is_relative_to(folder):
            return None
        return splits_among([folder.name], self.settings.split_folders).get(folder.name)

    def mentions(self, table: Table) -> Iterator[Mention | Skipped]:
        home, own = self._home(table.path), self.split_of(table.path)
        # A lone `train.csv` often covers the folders train and val alike.
        gives_split = own != "train" or len(self.settings.labels) > 1
        keeps_to_home = self._keeps_to_home(table, home, own)
        for row in table.rows:
            name = row.cell(table.columns["file"])
            split = table.split(row) or (own if gives_split else None)
            paths = self.files.find(name, split, home)
            if keeps_to_home and "/" not in name.replace("\\", "/").removeprefix("./"):
                paths = [path for path in paths if self._is_at(path, home, own)]
            if len(paths) > 1:
                raise table.error(row, f"{name!r} could be {some_of(paths)}. Write its whole path.")
            if paths:
                label = sys.intern(table.label(row))
                group = sys.intern(row.cell(table.columns["group"]).casefold())
                fold = table.fold(row)
                yield Mention(paths[0], label if table.has_labels else None, split, group, fold)
            else:
                detail = f"no such image, on line {row.line} of {table.path.name}"
                yield Skipped(name, Cause.MISSING, detail)

    def _home(self, path: Path) -> str:
        """The folder of the source that a table lies in."""
        for resolve in (Path.absolute, Path.resolve):  # A split's folder may be a link.
            with suppress(ValueError):
                parts = resolve(path.parent).relative_to(resolve(self.root)).parts
                if ".." not in parts:
                    return "/".join(parts)
        return ""

    def _is_at(self, image: str, home: str, split: str | None) -> bool:
        return image.startswith(f"{home}/") or (self.folders.above(image) or "") == split

    def _keeps_to_home(self, table: Table, home: str, split: str | None) -> bool:
        """Then a namesake in another split must not get the label of an image that is missing."""
        if not self.files.has_namesakes or table.columns["split"] is not None:
            return False
        names = (row.cell(table.columns["file"]) for row in table.sample)
        found = [paths[0] for name in names if (paths := self.files.find(name, split, home))]
        return sum(self._is_at(path, home, split) for path in found) > SHARE_AT_HOME * len(found)
