"""A table as people and programs save it: which rows are data, and which column is which."""

import re
import unicodedata
from functools import cached_property, lru_cache
from pathlib import Path

from ....common.errors import UserError, some_of
from ...images import IMAGE_SUFFIX
from ...settings import PrepSettings
from ..numbers import has_value, is_number
from ..split_names import split_named, splits_among
from ..tags import as_list
from .file_index import FileIndex
from .grids import ROWS_SAMPLED, Grid, Row, read_grid

HEADINGS = {
    "file": re.compile(r"(image|img|photo|picture)?(file)?(name|path|id)?(?<=.)"),
    "label": re.compile(r"(label|class|category|target|species|breed|diagnosis)s?(name|id)?"),
    "split": re.compile(r"split|partition|isvalid"),
    "group": re.compile(r"(group|patient|subject|animal|individual|person|lesion|case)(id)?"),
    "fold": re.compile(r"(k|cv)?fold(id)?"),
}
LESSER_LABEL_HEADING = re.compile(r"(choice|tag)s?")
NO_TAG_HEADING = re.compile(r"^is.?valid$|^k?fold$|(?<![a-z])id$", re.I)
YES = re.compile(r"1([.,]0*)?(e\+?0+)?|true|yes|y|x", re.I)
NO = re.compile(r"0([.,]0*)?(e\+?0+)?|false|no|n|", re.I)
LEAST_SHARE_OF_FLAGS = 0.8
SPLIT_BY_IS_VALID = {"true": "val", "1": "val", "false": "train", "0": "train"}


class UnclearColumns(UserError):
    pass


def squeezed(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


@lru_cache(256)
def _flag(cell: str) -> bool | None:
    if cell in ("-1", "-1.0") or NO.fullmatch(cell):
        return False
    return True if YES.fullmatch(cell) else None


class Table:
    """Its layout is told from where the names of the source's images are in it."""

    def __init__(self, path: Path, files: FileIndex, settings: PrepSettings) -> None:
        self.path, self.files, self.task = path, files, settings.task
        grid = read_grid(path, settings.labels_encoding, lambda cell: bool(files.find(cell)))
        self.delimiter = grid.delimiter
        self.headings, self.rows = self._data(grid)
        self.sample = self.rows[:: 1 + len(self.rows) // ROWS_SAMPLED]
        self.width = len(self.headings) or self._width()

        roles = {role: getattr(settings, f"{role}_column") for role in HEADINGS}
        self.flags = self._given_flags(roles["label"] or "")
        """Columns of 0 and 1, each headed by a class or a tag."""
        self.columns: dict[str, int | None] = {"label": None} if self.flags else {}
        for role, name in roles.items():
            if name and role not in self.columns and (self.width > 1 or role == "file"):
                self.columns[role] = self._given(role, name)
        filled = [n for n in range(self.width) if any(row.cell(n) for row in self.rows)]
        self.free = [n for n in filled if n not in (*self.columns.values(), *self.flags)]
        for role in roles:
            if role not in self.columns:
                self.columns[role] = self._take_likely(role)
        self.has_labels = bool(self.flags) or self.columns["label"] is not None

    def describe(self) -> str:
        roles = [
            f"{role}: {self.heading(n)!r}" for role, n in self.columns.items() if n is not None
        ]
        for role, columns in (("labels", self.flags), ("unused", self.free)):
            roles += [f"{role}: {some_of(map(self.heading, columns))}"] if columns else []
        return f"Columns of {self.path}: {', '.join(roles)}"

    def error(self, row: Row, problem: str) -> UserError:
        return UserError(f"{self.path}, line {row.line}: {problem}")

    def heading(self, column: int | None) -> str:
        return "" if column is None else Row(0, self.headings).cell(column) or str(column + 1)

    def label(self, row: Row) -> str:
        column = self.columns["label"]
        if any(row.cells[self.width :]):
            runs_on = self.delimiter == " " or self.task in ("multilabel", "regression")
            if runs_on and column == self.width - 1:
                return (self.delimiter or ";").join(filter(None, row.cells[column:]))
            raise self.error(
                row,
                "there are more cells than headings. Quote a cell that has a comma or, if the "
                "cells are further tags, pass --task multilabel.",
            )
        if not self.flags:
            return row.cell(column)
        if not any(row.cell(n) for n in self.flags) and self.split(row) == "test":
            return ""
        names = []
        for place, n in enumerate(self.flags):
            cell = row.cell(n)
            # Beside 0, -1 means uncertain.
            if (flag := _flag(cell)) is None or (cell.startswith("-") and self._has_zeros):
                raise self.error(
                    row, f"{cell!r} under {self.heading(n)!r} is not 0 or 1. Correct it."
                )
            names += [self.heading(n) if self.headings else str(place)] if flag else []
        return "" if names == ["Unlabeled"] else as_list(names)  # Roboflow's word for none.

    def split(self, row: Row) -> str | None:
        column = self.columns["split"]
        if not (cell := row.cell(column)):
            return None
        is_flag = squeezed(self.heading(column)) == "isvalid"  # As fastai writes it.
        if split := SPLIT_BY_IS_VALID.get(cell.lower()) if is_flag else split_named(cell):
            return split
        raise self.error(row, f"{cell!r} is not train, val or test. Fix it, or --split-column off.")

    def fold(self, row: Row) -> str:
        """Empty for none. pandas writes 1 as 1.0 in a column that has a gap."""
        name = unicodedata.normalize("NFKC", row.cell(self.columns["fold"])).removesuffix(".0")
        return name if has_value(name) and name != "-1" else ""

    def _data(self, grid: Grid) -> tuple[tuple[str, ...], list[Row]]:
        rows = grid.rows
        is_list = 2 * sum(len(row.cells) == 1 for row in rows) > len(rows)
        starts = (n for n, row in enumerate(rows) if self._names_an_image(row, is_list))
        if (first := next(starts, None)) is None:
            raise UserError(
                f"No row of {self.path} names an image in the source. Check both paths."
            )
        if grid.headings:
            return grid.headings, rows
        if not (header := self._header(rows[:first])):
            return (), rows[first:]
        below = rows[rows.index(header) + 1 :]
        return header.cells, [row for row in below if row.cells != header.cells]

    def _names_an_image(self, row: Row, may_be_alone: bool) -> bool:
        return (may_be_alone or len(row.cells) > 1) and any(
            IMAGE_SUFFIX.search(cell) or self.files.find(cell) for cell in row.cells if cell
        )

    def _header(self, above: list[Row]) -> Row | None:
        """Titles and notes may come before the header, and rows without a file after it."""

        def likeness(row: Row) -> tuple[int, int]:
            cells = [squeezed(cell) for cell in row.cells if cell]
            known = sum(any(word.fullmatch(cell) for word in HEADINGS.values()) for cell in cells)
            return known, len(cells)

        return max((row for row in above if likeness(row)[1] > 1), key=likeness, default=None)

    def _width(self) -> int:
        """Without a header, all that follows the name may be one label: words, or tags."""
        widths = {len(row.cells) - (not row.cells[-1]) for row in self.rows}
        rest = {cell for row in self.sample for cell in row.cells[1:]}
        are_words = not any(is_number(cell) or splits_among([cell]) for cell in rest)
        may_run_on = self.delimiter == " " or self.task == "multilabel"
        if may_run_on and (len(widths) > 1 or are_words):
            return min(2, max(widths))
        return max(widths)

    def _numbered(self, name: str) -> list[int]:
        found = [n for n in range(self.width) if squeezed(self.heading(n)) == squeezed(name)]
        return found or [n for n in range(self.width) if str(n + 1) == name.strip()]

    def _given(self, role: str, name: str) -> int | None:
        if name == "off" and role != "file":
            return None
        if len(found := self._numbered(name)) != 1:
            raise self._unclear(role, f"has {len(found) or 'no'} columns called {name!r}", [])
        return found[0]

    def _given_flags(self, names: str) -> list[int]:
        if "," not in names or self._numbered(names) or self.width == 1:
            return []
        columns = [self._given("label", name) or 0 for name in names.split(",")]
        if others := [self.heading(n) for n in columns if not self._holds_flags(n)]:
            raise UserError(
                f"The column {others[0]!r} of {self.path} holds more than 0 and 1. "
                "Give --label-column one column, or several of 0 and 1."
            )
        return columns

    def _headed(self, pattern: re.Pattern[str]) -> list[int]:
        return [n for n in self.free if pattern.fullmatch(squeezed(self.heading(n)))]

    def _take_likely(self, role: str) -> int | None:
        named = self._headed(HEADINGS[role])
        if role == "file":
            likely = self._file_columns(named)
        elif role == "label":
            likely = named or self._headed(LESSER_LABEL_HEADING) or self._label_columns()
        elif role == "fold":
            likely = list(filter(self._holds_folds, named))[:1]
        else:
            likely = named or [n for n in self.free if role == "split" and self._holds_splits(n)]
        if len(likely) > 1:
            raise self._unclear(role, f"does not show which is its {role} column", likely)
        self.free = [n for n in self.free if n not in (*likely, *self.flags)]
        return likely[0] if likely else None

    def _label_columns(self) -> list[int]:
        """Where no heading says. Columns of 0 and 1 are taken together, as `flags`."""
        likely = [n for n in self.free if self._may_hold_labels(n)]
        named = (n for n in range(self.width) if squeezed(self.heading(n)) == "label")
        if likely and any(self._values(n) == {""} for n in named):
            raise self._unclear("label", "has nothing under its heading 'label'", likely)
        if self.task == "regression":
            return list(filter(self._holds_numbers, likely)) or likely
        unnamed = [n for n in self.free if not NO_TAG_HEADING.search(self.heading(n))]
        flags = list(filter(self._holds_flags, unnamed))
        is_one_hot = all(sum(bool(_flag(row.cell(n))) for n in flags) == 1 for row in self.sample)
        if len(flags) > 1 and (
            is_one_hot or set(likely) <= set(flags) or self.task == "multilabel"
        ):
            self.flags = flags
            return []
        if not self.headings:  # Tiny-ImageNet has boxes beside the names of its class folders.
            return list(filter(self._holds_folder_names, likely)) or likely
        return likely

    def _holds_numbers(self, column: int) -> bool:
        return all(map(is_number, filter(has_value, self._values(column))))

    def _holds_folds(self, column: int) -> bool:
        is_headed = HEADINGS["fold"].fullmatch(squeezed(self.heading(column)))
        return bool(is_headed) and any(map(is_number, self._values(column)))

    def _holds_folder_names(self, column: int) -> bool:
        names = set(map(str.casefold, self._values(column)))
        return names <= self.files.folder_names and not self._holds_numbers(column)

    def _values(self, column: int) -> set[str]:
        return {row.cell(column) for row in self.rows}

    def _holds_flags(self, column: int) -> bool:
        """Mostly: the odd other cell is a mistake, which is named when its row is read."""
        cells = [row.cell(column) for row in self.sample if row.cell(column)]
        return sum(_flag(cell) is not None for cell in cells) >= LEAST_SHARE_OF_FLAGS * len(cells)

    @cached_property
    def _has_zeros(self) -> bool:
        return any(row.cell(n).startswith("0") for row in self.sample for n in self.flags)

    def _may_hold_labels(self, column: int) -> bool:
        heading = squeezed(self.heading(column))
        is_row_number = bool(self.headings) and not self.headings[column]
        is_identity = HEADINGS["group"].fullmatch(heading) and heading not in ("group", "animal")
        is_split = HEADINGS["split"].fullmatch(heading) or self._holds_splits(column)
        return not (is_row_number or is_identity or is_split or self._holds_folds(column))

    def _file_columns(self, named: list[int]) -> list[int]:
        meant = {n: [self.files.find(row.cell(n))[:1] for row in self.sample] for n in self.free}
        counts = {n: len({paths[0] for paths in found if paths}) for n, found in meant.items()}
        most = max(counts.values(), default=0)
        if not most:
            raise UserError(f"{self.path} names no image that is in the source. Check both paths.")
        # Row numbers and numeric labels also look like names when the files are 1.jpg, 2.jpg ...
        likely = [n for n in self.free if counts[n] > most / 2]
        spelled_out = [n for n in likely if IMAGE_SUFFIX.search(self.sample[0].cell(n))]
        likely = spelled_out or [n for n in likely if n in named] or likely
        if not self.headings and len(likely) > 1:  # Only names differ in every row.
            likely = [n for n in likely if counts[n] == most]
        return likely[:1] if all(meant[n] == meant[likely[0]] for n in likely) else likely

    def _holds_splits(self, column: int) -> bool:
        values = self._values(column) - {""}
        return all(map(split_named, values)) and len(splits_among(values)) == len(values)

    def _unclear(self, role: str, problem: str, likely: list[int]) -> UserError:
        flags = [self.heading(n) for n in likely if role == "label" and self._holds_flags(n)]
        others = [
            name for name in map(self.heading, likely or range(self.width)) if name not in flags
        ]
        choices = some_of([*others, *([",".join(flags)] if flags else [])], most=12)
        return UnclearColumns(
            f"{self.path} {problem}. Pass --{role}-column with one of: {choices}."
        )
