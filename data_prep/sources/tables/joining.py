"""One listing from what several tables say, and from what folders or names say of the rest."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby, product
from operator import attrgetter
from pathlib import Path

from ....common.errors import UserError, some_of
from ....common.logging import log
from ...settings import PrepSettings
from ..listing import Cause, Entry, Listing, Skipped
from ..numbers import is_number, is_whole
from ..split_names import SPLITS, SplitFolders
from ..tags import as_list, listed
from ..task import ask_for_task
from .mentions import Mention, TableReader

ByNames = Callable[[list[str]], Listing]
"""Labels images by their folders, or by their own names."""

LEAST_SHARE_WITH_TAGS = 0.05


def by_tables(
    root: Path, paths: list[str], settings: PrepSettings, by_names: ByNames, for_scoring: bool
) -> Listing:
    reader, listing = TableReader(root, paths, settings), Listing()
    folders, mentions = reader.folders, _read(reader, listing)
    del reader  # Its index is the largest thing in memory.
    bare = _merge(mentions, listing, folders, is_task_given=bool(settings.task))
    listing.is_from_table = bool(listing.entries)

    seen = {each.path for each in mentions}
    rest = [Entry(path, "", folders.above(path)) for path in paths if path not in seen]
    covered = set() if settings.label_pattern and not bare else _splits(listing.entries + bare)
    uncovered = [entry for entry in rest if (entry.split or "train") not in covered]
    is_wanted = bool(settings.label_pattern) or not for_scoring
    _label_by_names(bare + uncovered * is_wanted, listing, by_names)
    if not listing.is_from_table and len(listing.classes()) < (1 if for_scoring else 2):
        raise UserError(
            f"{settings.labels[0]} has no column of labels, and the images' folders are no "
            "classes. Pass --label-column, another --labels, or --label-pattern."
        )
    if len(settings.labels) == 1 and not for_scoring and "train" not in _splits(listing.entries):
        # All that there is to learn from is not for testing, whatever its file is called.
        listing.entries = [
            e._replace(split=folders.above(e.path, e.label)) for e in listing.entries
        ]

    labelled = {entry.path for entry in listing.entries} if bare or uncovered else seen
    for path, _, split, *_ in (entry for entry in bare if entry.path not in labelled):
        cause = Cause.UNLABELLED if split == "test" else Cause.NO_LABEL
        listing.skipped.append(Skipped(path, cause, "listed without one"))
    unlisted = (entry.path for entry in rest if entry.path not in labelled)
    listing.skipped += [Skipped(path, Cause.UNLABELLED, "not in the table") for path in unlisted]
    listing.entries.sort(key=attrgetter("path"))
    return listing


def _splits(entries: list[Entry]) -> set[str]:
    return {entry.split or "train" for entry in entries}


def _read(reader: TableReader, listing: Listing) -> list[Mention]:
    """In the order of their images, so that the order of the rows changes no shard."""
    mentions = []
    for path in dict.fromkeys(reader.settings.labels):
        table = reader.open(path)
        log.info("%s", table.describe())
        if table.headings and table.columns["label"] is not None:
            listing.label_heading = table.heading(table.columns["label"])
        for found in reader.mentions(table):
            if isinstance(found, Skipped):
                listing.skipped.append(found)
            else:
                mentions.append(found)
    return sorted(mentions, key=attrgetter("path"))


def _merge(
    mentions: list[Mention], listing: Listing, folders: SplitFolders, is_task_given: bool
) -> list[Entry]:
    """Add the images that have labels to the listing, and return those that are only listed."""
    bare: list[Entry] = []
    several: list[Entry] = []
    repeats = 0
    has_training_list = any(each.label is None and each.split == "train" for each in mentions)
    for path, rows in groupby(mentions, attrgetter("path")):
        said = list(rows)
        lists = [each for each in said if each.label is None]
        splits: list[str | None] = [*(_given_splits(lists) or _given_splits(said))]
        if has_training_list and not lists and not splits:
            listing.skipped.append(Skipped(path, Cause.UNLABELLED, "in no split's list"))
            continue
        written = [each.label for each in said if each.label]
        labels = set(written)
        label = _together(labels) if len(labels) > 1 else "".join(labels)
        groups = sorted({each.group for each in said if each.group})
        places = product(splits or [folders.above(path, label)], groups or [""])
        fold = max(each.fold for each in said)
        entries = [Entry(path, label, *place, fold) for place in places]
        (bare if lists == said else listing.entries).extend(entries)
        several += entries[:1] if len(labels) > 1 else []
        repeats += len(written) > len(labels)
    if several and not is_task_given:
        _check_rows_are_tags(several, max(2, repeats, LEAST_SHARE_WITH_TAGS * len(listing.entries)))
    return bare


def _given_splits(mentions: list[Mention]) -> list[str]:
    return sorted({each.split for each in mentions if each.split})


def _together(labels: set[str]) -> str:
    return as_list(sorted({tag for label in labels for tag in listed(label) or [label]}))


def _check_rows_are_tags(several: list[Entry], most_by_chance: float) -> None:
    """Rows also differ by mistake, or because several people labelled each image."""
    tags = {tag for entry in several for tag in listed(entry.label) or ()}
    doubt = f"{several[0].path} has several labels, {some_of(listed(several[0].label) or ())}"
    if any(is_number(tag) and not is_whole(tag) for tag in tags):
        raise UserError(f"{doubt}. Give each image one number.")
    if len(several) <= most_by_chance:
        raise ask_for_task(doubt, "multilabel", "multiclass")


def _label_by_names(entries: list[Entry], listing: Listing, by_names: ByNames) -> None:
    """A split's folders may be mere batches, so they count only if they hold a known class."""
    by_split = defaultdict(list)
    for entry in entries:
        by_split[entry.split or "train"].append(entry)
    for split in filter(by_split.__contains__, SPLITS):
        members, known = by_split[split], {entry.label for entry in listing.entries}
        is_needed = not known or members[0].split == "train"
        try:
            found = by_names([entry.path for entry in members]).entries
        except UserError:
            if is_needed:
                raise
            continue
        labels = {entry.path: entry.label for entry in found}
        if is_needed or known.intersection(labels.values()):
            labelled = (entry for entry in members if entry.path in labels)
            listing.entries += [entry._replace(label=labels[entry.path]) for entry in labelled]
