"""The rows and cells of a file: delimited text, a plain list, JSON or a workbook."""

import csv
import io
import json
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ....common.errors import UserError, some_of
from ....common.spreadsheet import from_text
from ...images import IMAGE_SUFFIX
from ..files import check_file, read_text

ROWS_SAMPLED = 1000
WORKBOOKS = (".xlsx", ".xlsm")
NAME_FIRST, WHOLE_LINES = "name first", "whole lines"
LAYOUTS = (",", ";", "\t", "|", NAME_FIRST, " ", WHOLE_LINES)
LEADING_NAME = re.compile(rf"(.*?{IMAGE_SUFFIX.pattern.removesuffix('$')})(?:\s|$)", re.I)


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]

    def cell(self, column: int | None) -> str:
        return self.cells[column] if column is not None and column < len(self.cells) else ""


class Grid(NamedTuple):
    rows: list[Row]
    delimiter: str = ""
    headings: tuple[str, ...] = ()
    """Where the format itself has them."""


def read_grid(path: Path, encoding: str, is_image: Callable[[str], bool]) -> Grid:
    """Text is parted in the way that shows the most names of the source's images."""

    def fit(rows: Iterable[Row]) -> tuple[int, int, int]:
        sample = [row.cells for row in islice(rows, ROWS_SAMPLED)]
        found = [cells for cells in sample if any(map(is_image, cells))]
        likely = found or [cells for cells in sample if any(map(IMAGE_SUFFIX.search, cells))]
        return len(found), sum(len(cells) > 1 for cells in likely or sample), len(likely)

    suffix = path.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers", ".parquet", ".mat"):
        raise UserError(f"{path} is a {suffix} file, which is not read. Save it as .xlsx or CSV.")
    if suffix in WORKBOOKS:
        sheets = _sheets(path)
        if len(fitting := [name for name, rows in sheets.items() if fit(rows)[0]]) > 1:
            raise UserError(
                f"The sheets {some_of(fitting)} of {path} all name images. Save each that you "
                "mean as a file of its own, and give each to --labels."
            )
        return Grid(sheets[fitting[0]] if fitting else [])
    text = read_text(path, encoding)
    if re.match(r"\s*(\[\s*)?\{\s*\"", text):
        return _from_json(path, text)
    layout = max(LAYOUTS, key=lambda layout: fit(_from_text(path, text, layout, strict=False)))
    delimiter = {NAME_FIRST: " ", WHOLE_LINES: ""}.get(layout, layout)
    return Grid(list(_from_text(path, text, layout, strict=True)), delimiter)


def _rows(lines: Iterable[tuple[int, Iterable[str]]]) -> Iterator[Row]:
    rows = (
        Row(n, tuple(sys.intern(from_text(cell.strip())) for cell in cells)) for n, cells in lines
    )
    return (row for row in rows if any(row.cells))


def _from_text(path: Path, text: str, layout: str, strict: bool) -> Iterator[Row]:
    lines = io.StringIO(text)
    if layout == WHOLE_LINES:
        return _rows(enumerate(([line] for line in lines), 1))
    if layout == NAME_FIRST:
        return _rows(enumerate(map(_name_and_words, lines), 1))
    reader = csv.reader(lines, delimiter=layout, skipinitialspace=True, strict=strict)

    def numbered() -> Iterator[tuple[int, list[str]]]:
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            if strict:
                raise UserError(
                    f"{path}, line {line}: {error}. Check its quotation marks."
                ) from error

    return _rows(numbered())


def _name_and_words(line: str) -> list[str]:
    name = LEADING_NAME.match(line)
    return [name[1], *line[name.end() :].split()] if name else line.split()


def _from_json(path: Path, text: str) -> Grid:
    """An object on each line, or one array of them."""
    columns: dict[str, None] = {}
    lines = []
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else io.StringIO(text), 1):
        try:
            value = json.loads(line.strip() or "{}")
            for place, record in enumerate(value if is_array else [value], number):
                columns |= dict.fromkeys(record)
                lines.append((place, tuple(_as_text(record.get(name)) for name in columns)))
        except (ValueError, RecursionError, AttributeError, TypeError) as error:
            raise UserError(
                f"{path}, line {getattr(error, 'lineno', 1) + number - 1}: this is not JSON with "
                "one object for each image, each on a line or all in an array."
            ) from error
    return Grid(list(_rows(lines)), headings=tuple(columns))


def _as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value)


def _sheets(path: Path) -> dict[str, list[Row]]:
    import openpyxl  # It takes a tenth of a second.

    def shown(cell: Any) -> str:
        if isinstance(cell.value, int) and set(cell.number_format) == {"0"}:
            return str(cell.value).zfill(len(cell.number_format))  # 7, shown as 007.
        return _as_text(cell.value)

    check_file(path)
    sheets = {}
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # Of styles that it does not know.
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Some programs misstate them.
                lines = enumerate((map(shown, row) for row in sheet.iter_rows()), 1)
                sheets[sheet.title] = list(_rows(lines))
    except Exception as error:  # Its readers of zip and XML each have errors of their own.
        raise UserError(f"{path} is not a whole workbook. Save it again, or as CSV.") from error
    return sheets
