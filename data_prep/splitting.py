"""Which split each image goes to, so that no image and no group is on both sides of one."""

from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from .duplicates import connect
from .fingerprints import short_hash
from .sources.listing import Cause, Entry, Skipped
from .sources.split_names import SPLITS
from .spool import Numbers, Records

TRAIN, VAL, TEST = range(len(SPLITS))


def members_by_key(keys: Numbers) -> list[list[int]]:
    """The images that share each key, for the keys that are shared."""
    members = defaultdict(list)
    for number in np.flatnonzero(np.bincount(keys)[keys] > 1).tolist():
        members[keys[number]].append(number)
    return list(members.values())


def find_leaks(
    entries: list[Entry], splits: Numbers, originals: Numbers, motifs: Numbers, has_classes: bool
) -> dict[int, Skipped]:
    """The images that have to go. The later split keeps its own, so a test set stays whole."""
    leaks = {}
    latest_of_group: dict[str, int] = defaultdict(int)
    grouped = [number for number, entry in enumerate(entries) if entry.group]
    for number in grouped:
        group = entries[number].group
        latest_of_group[group] = max(latest_of_group[group], splits[number])
    for number in grouped:
        path, group = entries[number].path, entries[number].group
        if splits[number] < (latest := latest_of_group[group]):
            leaks[number] = Skipped(path, Cause.SHARED_GROUP, f"{group} is in {SPLITS[latest]}")

    for duplicates in members_by_key(originals):
        last = max(duplicates, key=lambda number: splits[number])
        one_per_label = {entries[number].label: entries[number] for number in duplicates}
        for number in duplicates:
            path, label, *_ = entries[number]
            if has_classes and len(one_per_label) > 1 and splits[number] == TRAIN:
                rival = next(entry for entry in one_per_label.values() if entry.label != label)
                detail = f"the same image as {rival.path}, which is {rival.label}"
                leaks[number] = Skipped(path, Cause.CONFLICT, detail)
            elif splits[number] < splits[last]:
                leaks[number] = Skipped(path, Cause.DUPLICATE, entries[last].path)

    for mirrored in members_by_key(motifs):  # Under another label, as with arrows, it is no copy.
        latest_of_label = {entries[n].label: n for n in sorted(mirrored, key=lambda n: splits[n])}
        for number in mirrored:
            path, label, *_ = entries[number]
            if splits[number] < splits[last := latest_of_label[label]]:
                leaks.setdefault(number, Skipped(path, Cause.DUPLICATE, entries[last].path))
    return leaks


def find_families(entries: list[Entry], motifs: Numbers, siblings: list[list[int]]) -> Numbers:
    """For each image, the first of those that must stay with it."""
    first_of_group: dict[str, int] = {}
    pairs = [(kin[0], number) for kin in (*members_by_key(motifs), *siblings) for number in kin[1:]]
    pairs += [
        (first_of_group.setdefault(entry.group, number), number)
        for number, entry in enumerate(entries)
        if entry.group
    ]
    return connect(len(entries), pairs)


def split_validation(
    entries: list[Entry],
    records: Records,
    memberships: tuple[Numbers, Numbers],
    families: Numbers,
    fraction: float,
) -> NDArray[np.bool_]:
    """Which of these training images to validate on. `memberships` pairs images with strata.

    A family gets a hash of its content, and is chosen if that is below `fraction`, so new images do
    not move old ones. Only a stratum (a class or a tag) whose share would be under half or over
    twice `fraction` is put right, with the families nearest to the line.
    """
    _, firsts, inverse = np.unique(families, return_index=True, return_inverse=True)
    families = firsts[inverse]
    hash_scores = _hash_scores(entries, records, families)
    chosen = hash_scores < fraction  # By family.
    owners, strata = families[memberships[0]], memberships[1]
    sizes = np.bincount(strata)
    in_val = np.bincount(strata[chosen[owners]], minlength=len(sizes))
    fewest = np.maximum(1, np.floor(sizes * fraction / 2))
    most = np.minimum(sizes - 1, np.ceil(sizes * fraction * 2))
    by_stratum = np.split(owners[np.lexsort((hash_scores[owners], strata))], sizes.cumsum()[:-1])
    by_owner = owners.argsort(kind="stable")
    starts = owners[by_owner].searchsorted(np.arange(len(entries) + 1))

    def move(family: int, to_val: bool) -> None:
        counts = Counter(strata[by_owner[starts[family] : starts[family + 1]]].tolist())
        if to_val and any(in_val[each] + count >= sizes[each] for each, count in counts.items()):
            return  # That would leave a class with nothing to learn from.
        chosen[family] = to_val
        for each, count in counts.items():
            in_val[each] += count if to_val else -count

    for stratum in np.flatnonzero(in_val > most):
        for family in by_stratum[stratum][::-1]:
            if chosen[family] and in_val[stratum] > most[stratum]:
                move(family, to_val=False)
    for stratum in np.flatnonzero(in_val < fewest):
        for family in by_stratum[stratum]:
            if not chosen[family] and in_val[stratum] < fewest[stratum]:
                move(family, to_val=True)
    return chosen[families]


def _hash_scores(entries: list[Entry], records: Records, families: Numbers) -> NDArray[np.float64]:
    """From 0 to 1, by family: from its group's name, or else from its most original file."""
    hash_scores: NDArray[np.float64] = records["source_hash"] / 2**64
    for members in members_by_key(families):
        # Ties go by the hash's low bits: the highest hash would be no fair draw.
        files = records[members][["source_width", "source_size", "source_hash"]].tolist()
        hash_scores[members[0]] = (
            max(files, key=lambda file: (*file[:2], file[2] % 2**32))[2] / 2**64
        )
    named: dict[int, str] = {}
    for family, entry in zip(families.tolist(), entries, strict=True):
        if entry.group:
            named[family] = min(entry.group, named.get(family, entry.group))
    for family, group in named.items():
        hash_scores[family] = short_hash(group.encode()) / 2**64
    return hash_scores
