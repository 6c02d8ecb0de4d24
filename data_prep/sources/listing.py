"""What every kind of source is reduced to: labelled images, and files that were left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...common.logging import log
from ..settings import Task

Content = str | bytes | NDArray[np.uint8]
"""The path of an image file, the bytes of one, or pixels."""
BETWEEN_TAGS = "\n"


class Entry(NamedTuple):
    path: str
    label: str
    """A class, tags with `BETWEEN_TAGS` between them, or a number."""
    split: str | None
    group: str = ""
    fold: str = ""


class Cause(Enum):
    UNREADABLE = "unreadable"
    MISSING = "missing"
    NO_LABEL = "no label"
    CONFLICT = "conflicting labels"
    SHARED_GROUP = "group is in another split"
    DUPLICATE = "copy is in another split"
    UNLABELLED = "unlabelled"
    MASK = "mask"
    EXCLUDED = "excluded"
    NOT_AN_IMAGE = "not an image"

    @property
    def is_fault(self) -> bool:
        """Whether many of these mean that the source is broken or was misread."""
        harmless = Cause.DUPLICATE, Cause.UNLABELLED, Cause.MASK, Cause.EXCLUDED, Cause.NOT_AN_IMAGE
        return self not in harmless


class Skipped(NamedTuple):
    path: str
    cause: Cause
    detail: str = ""

    @property
    def reason(self) -> str:
        return f"{self.cause.value}: {self.detail}" if self.detail else self.cause.value


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    contents: Callable[[], Iterable[Content]] = tuple
    """Starts a pass over the source, which gives one item for each entry."""
    class_order: list[str] = field(default_factory=list)
    """For a source that numbers its classes. Other classes are sorted by name."""
    task: Task = "multiclass"
    is_from_table: bool = False
    label_heading: str = ""

    def classes(self) -> list[str]:
        """Or tags."""
        place = {name: number for number, name in enumerate(self.class_order)}
        labels = {entry.label for entry in self.entries}
        names = {name for label in labels for name in self.names_in(label)}
        return sorted(names, key=lambda name: (place.get(name, len(place)), _natural(name), name))

    def folds(self) -> list[str]:
        """What a fold column calls the folds of the training images."""
        names = {entry.fold for entry in self.entries if entry.split in ("train", None)}
        return sorted(names - {""}, key=_natural)

    def names_in(self, label: str) -> list[str]:
        if self.task == "multiclass":
            return [label]
        return label.split(BETWEEN_TAGS) if label and self.task == "multilabel" else []

    def unify_spellings(self, exact: bool) -> None:
        """Make one class of labels that differ only as typing does: case, width, a final stop."""
        usual: dict[str, str] = {}
        spelling = {}
        uses: Counter[str] = Counter()
        for label, count in Counter(entry.label for entry in self.entries).items():
            uses.update(dict.fromkeys(self.names_in(label), count))
        for label, _ in uses.most_common():
            name = unicodedata.normalize("NFC", printable(label))
            case_matters = exact or len(name) <= 2  # Letters and symbols: A and a, Co and CO.
            plain = unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")
            spelling[label] = usual.setdefault(name if case_matters else plain, name)
            if spelling[label] != name:
                log.info("Reading %r as %r. --exact-labels keeps both.", name, spelling[label])
        self.rename(spelling)

    def rename(self, spelling: dict[str, str]) -> None:
        """Give classes or tags other names."""
        if any(old != new for old, new in spelling.items()):
            labels = {
                label: BETWEEN_TAGS.join(sorted({spelling[name] for name in self.names_in(label)}))
                for label in {entry.label for entry in self.entries}
            }
            self.entries = [entry._replace(label=labels[entry.label]) for entry in self.entries]


def _natural(name: str) -> tuple[float, str]:
    """Puts -1 before 2, 2 before 10, and `grade 2` before `grade 10`."""
    if re.fullmatch(r"-?\d+(\.\d+)?", name):
        return float(name), ""
    return float("inf"), re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def printable(name: str) -> str:
    """A file name need not be valid UTF-8."""
    return name.encode(errors="backslashreplace").decode()
