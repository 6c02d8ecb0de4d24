"""The images that will be stored, as they are narrowed down, and the checks on what remains."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ..common.errors import UserError, some_of
from .sources.listing import Entry, Listing, Skipped
from .sources.split_names import SPLITS
from .splitting import TRAIN, VAL, members_by_key, split_validation
from .spool import Numbers, Records
from .targets import Targets

ARRAYS = ("records", "labels", "splits", "positions", "originals", "families")


@dataclass
class Selection:
    """`entries` and the arrays have one item for each image."""

    targets: Targets
    skipped: list[Skipped]
    entries: list[Entry]
    records: Records
    labels: Numbers
    """As `targets` numbers them."""
    splits: Numbers
    positions: Numbers
    """In the listing."""
    originals: Numbers
    """The same number for duplicates of one image."""
    families: Numbers
    """The same number for images that must stay on one side of a split."""
    folds: list[str]

    @classmethod
    def of(cls, listing: Listing, records: Records, splits: Numbers) -> "Selection":
        targets, entries = Targets(listing), listing.entries
        labels = np.array([targets.numbers[entry.label] for entry in entries])
        own = np.arange(len(entries))
        arrays = records, labels, splits, own, own, own
        return cls(targets, listing.skipped, entries, *arrays, listing.folds())

    def skip(self, gone: dict[int, Skipped]) -> None:
        if gone:
            self.skipped += gone.values()
            kept = np.delete(np.arange(len(self.entries)), list(gone))
            self.entries = [self.entries[number] for number in kept]
            for name in ARRAYS:
                setattr(self, name, getattr(self, name)[kept])

    def members(self) -> dict[str, Numbers]:
        """The images of each split that has any."""
        members = {name: np.flatnonzero(self.splits == n) for n, name in enumerate(SPLITS)}
        return {name: numbers for name, numbers in members.items() if len(numbers)}

    def class_counts(self, members: Numbers) -> list[int]:
        _, classes = self.targets.memberships(self.labels[members])
        return list(np.bincount(classes, minlength=len(self.targets.classes)).tolist())

    def conflicts(self) -> list[list[Entry]]:
        """Duplicates that remain under different classes, as only scored images can."""
        if self.targets.task != "multiclass":
            return []
        originals = (
            [self.entries[n] for n in duplicates] for duplicates in members_by_key(self.originals)
        )
        return [
            duplicates for duplicates in originals if len({entry.label for entry in duplicates}) > 1
        ]

    def add_validation(self, fraction: float) -> None:
        pool = np.flatnonzero(self.splits == TRAIN)
        entries = [self.entries[number] for number in pool]
        strata = self.targets.strata(self.labels[pool])
        chosen = split_validation(
            entries, self.records[pool], strata, self.families[pool], fraction
        )
        if not chosen.any():
            raise UserError(
                "Nothing can be set aside for validation: each class has only one image or group. "
                "Add images, or a val split."
            )
        self.splits[pool[chosen]] = VAL

    def check_classes_remain(self) -> None:
        train = np.flatnonzero(self.splits == TRAIN)
        counts = zip(self.targets.classes, self.class_counts(train), strict=True)
        empty = [name for name, count in counts if not count]
        if empty and self.targets.task == "multiclass":
            related = [each for each in self.skipped if empty[0] in each.path] or self.skipped
            raise UserError(
                f"No training image is left for {some_of(empty)}. {_example(related)} "
                "Mend the files, or remove the class."
            )
        if not len(train):
            raise UserError(f"No training image is left. {_example(self.skipped)} Mend the files.")


def check_listing(listing: Listing) -> None:
    """What would make training impossible, and shows before any image is read."""
    trained = {entry.label for entry in listing.entries if entry.split in ("train", None)}
    if not trained:
        raise UserError("The source has no training images. Add a train split beside the others.")
    if listing.task != "multiclass":
        if len(trained) < 2:
            raise UserError(f"Every training image has the label {some_of(trained)}. Add others.")
        return
    if strays := [entry for entry in listing.entries if entry.label not in trained]:
        raise UserError(
            f"There are no training images of {some_of(sorted({e.label for e in strays}))}, as in "
            f"{strays[0].path}. Add some, correct the name, or remove the class."
        )
    if len(trained) < 2:
        raise UserError(f"There is only one class, {some_of(trained)}. Training needs two or more.")


def check_share_skipped(skipped: list[Skipped], kept: int, most: float) -> None:
    faults = [each for each in skipped if each.cause.is_fault]
    total = kept + len(faults)
    if len(faults) > most * total or not kept:
        raise UserError(
            f"{len(faults):,} of {total:,} images would be left out. {_example(faults)} "
            "Mend the source, or allow it with --max-skipped 1."
        )


def _example(skipped: list[Skipped]) -> str:
    [(commonest, _)] = Counter(each.cause for each in skipped).most_common(1)
    example = next(each for each in skipped if each.cause is commonest)
    return f"For instance {example.path} ({example.reason})."
