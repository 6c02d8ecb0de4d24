"""Predictions as a table, CSV or JSON lines, written as they come."""

import csv
import json
import os
import sys
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL.PngImagePlugin import PngInfo

from ..classifier.prediction import Prediction
from ..classifier.tasks import Task
from ..common.atomic import replacing
from ..common.ownership import MARK, writing
from ..common.spreadsheet import as_text
from .terminal import printable

GUESS_FIELDS = ("label", "confidence")
GATE_FIELDS = ("accepted", "reason", "accept_score")
WIDEST_LABEL = 30
LONGEST_STEM = 56  # At 4 bytes a letter, a file's name still has room for the rest.


@dataclass(frozen=True)
class Layout:
    task: Task
    top_k: int
    gated: bool
    tells_unfamiliar: bool = False

    @property
    def _verdict_fields(self) -> tuple[str, ...]:
        return GATE_FIELDS * self.gated + ("unfamiliar",) * self.tells_unfamiliar

    @property
    def _guesses(self) -> int:
        """How many of the likeliest classes get columns. One class alone is its own answer."""
        return self.top_k if self.top_k > 1 or self._answer_is_a_guess else 0

    @property
    def _answer_is_a_guess(self) -> bool:
        return self.task.answer_fields == GUESS_FIELDS

    def print_json(self, predictions: Iterable[Prediction]) -> None:
        names = [
            "path",
            *self.task.answer_fields,
            *["top"] * (self.top_k > 1),
            *self._verdict_fields,
        ]
        for each in predictions:
            row = {name: getattr(each, name) for name in names + ["error"] * bool(each.error)}
            print(json.dumps(row), flush=True)

    def print_csv(self, predictions: Iterable[Prediction]) -> None:
        suffixes = [f"_{place}" if place > 1 else "" for place in range(1, self._guesses + 1)]
        guesses = [name + suffix for suffix in suffixes for name in GUESS_FIELDS]
        names = ["path", *self.task.answer_fields, *guesses, *GATE_FIELDS * self.gated, "error"]
        names += ["unfamiliar"] * self.tells_unfamiliar  # Last, so that no other column moves.
        columns = list(dict.fromkeys(names))
        writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for prediction in predictions:
            row = dict(vars(prediction))
            if prediction.value is not None:  # All its digits, whatever its units.
                row["value"] = np.float32(prediction.value)
            for suffix, (label, share) in zip(suffixes, prediction.top.items(), strict=False):
                row |= {f"label{suffix}": label, f"confidence{suffix}": share}
            writer.writerow({key: csv_cell(value) for key, value in row.items()})
            sys.stdout.flush()

    def print_per_class(self, predictions: Iterable[Prediction], first_heading: str) -> None:
        """Only what a competition's submission wants. An unreadable file has empty cells."""
        classes, writer = self.task.classes, csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(map(csv_cell, [first_heading, *(classes or self.task.answer_fields)]))
        for each in predictions:
            values = [each.top.get(name) for name in classes] or [each.value]
            writer.writerow(
                [csv_cell(each.path), *(v if v is None else np.float32(v) for v in values)]
            )
            sys.stdout.flush()

    def print_table(self, predictions: Iterable[Prediction]) -> None:
        """The path comes last, so that the widths are known before the first row."""
        width = min(WIDEST_LABEL, max(map(len, [*self.task.classes, "unreadable"])))

        def show(verdict: str, answer: str, guesses: list[tuple[str, str]], path: str) -> None:
            guesses += [("", "")] * (self.top_k - len(guesses))
            cells = [verdict.ljust(width + len("reject: "))] if self.gated else []
            cells += [] if self._answer_is_a_guess else [answer.ljust(WIDEST_LABEL)]
            cells += [f"{label:{width}} {share:>10}" for label, share in guesses[: self._guesses]]
            print(printable("   ".join([*cells, path])))

        show(
            "Gate",
            self.task.answer_fields[0].title(),
            [("Label", "Confidence")] * self.top_k,
            "File",
        )
        for each in predictions:
            guesses = [(label, f"{share:.1%}") for label, share in each.top.items()]
            note = each.error or (each.unfamiliar and "unfamiliar")
            path = f"{each.path} ({note})" if note else str(each.path)
            show(verdict_of(each), each.in_words(), guesses or [("unreadable", "")], path)


def write_heat_map(folder: Path, prediction: Prediction) -> None:
    """A checksum of the image's path keeps namesakes from other folders apart."""
    assert prediction.path and prediction.heat_map
    image, about = Path(prediction.path), PngInfo()
    about.add_text("Software", MARK)
    name = f"{image.stem[:LONGEST_STEM]}-{zlib.crc32(os.fsencode(image.resolve())):08x}.png"
    with writing(folder / name) as partial:
        prediction.heat_map.overlay().save(partial, "PNG", pnginfo=about, compress_level=1)


def verdict_of(prediction: Prediction) -> str:
    if prediction.accepted is None:
        return "unfamiliar" if prediction.unfamiliar else ""
    return f"{'accept' if prediction.accepted else 'reject'}: {prediction.reason}"


def csv_cell(value: object) -> object:
    if isinstance(value, list):
        value = ";".join(value)
    if isinstance(value, str):
        return as_text(value.encode(errors="backslashreplace").decode())
    if isinstance(value, bool):
        return json.dumps(value)
    return f"{value:.6f}" if isinstance(value, float) else value


def write_table(path: Path, rows: Iterable[Iterable[object]]) -> None:
    """Numbers keep their digits, whatever their units."""
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        cells = ([c if isinstance(c, float) else csv_cell(c) for c in row] for row in rows)
        csv.writer(file, lineterminator="\n").writerows(cells)
