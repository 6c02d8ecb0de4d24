"""Dealing images into folds, so that no duplicate and no group is in two."""

from collections.abc import Sequence

import numpy as np

from ..common.errors import UserError
from ..common.logging import log
from .duplicates import connect
from .fingerprints import copies
from .shards.reader import PreparedData, Samples
from .shards.subsets import Ids, Pick, PickedData

VALUE_RANGES = 10


def folds_by_split(data: PreparedData, count: int) -> dict[str, Ids]:
    """A validation split that the user gave is in no fold, so that it can score the ensemble."""
    splits = ["train", "val"] if data.manifest.has_drawn_val else ["train"]
    folds = assign_folds(data, splits, count, follows_column=True)
    sizes = [data.manifest.splits[name].samples for name in splits]
    return dict(zip(splits, np.split(folds, np.cumsum(sizes)[:-1]), strict=True))


def fold_of(data: PreparedData, count: int, number: int) -> PreparedData:
    """The data with one fold as `val`, and the others as `train`."""
    by_split = folds_by_split(data, count)

    def picks(is_held_out: bool) -> list[Pick]:
        return [
            Pick(data, name, np.flatnonzero((own == number) == is_held_out))
            for name, own in by_split.items()
        ]

    return PickedData(data, {"train": picks(False), "val": picks(True)})


def assign_folds(
    data: PreparedData, splits: Sequence[str], count: int, follows_column: bool
) -> Ids:
    """A fold for each sample of the splits, with each class shared out as evenly as it can be."""
    samples = [data.split(name) for name in splits]
    _, firsts, families, sizes = np.unique(_families(samples), True, True, True)
    strata = _strata(data, splits)[firsts]
    by_family = np.full(len(firsts), -1)
    if follows_column:
        given = np.concatenate([each.folds() for each in samples])
        np.maximum.at(by_family, families, given)
        if moved := ((given >= 0) & (given != by_family[families])).sum():
            log.warning("Moved %d images to the fold of their duplicates or their group.", moved)
    filled, totals = np.zeros((strata.max() + 1, count), np.int64), np.zeros(count, np.int64)
    # Large families first, so that small ones can even the folds out. The shards are shuffled.
    for family in np.lexsort((firsts, -sizes, by_family < 0)).tolist():
        if by_family[family] < 0:
            by_family[family] = np.lexsort((totals, filled[strata[family]]))[0]
        filled[strata[family], by_family[family]] += sizes[family]
        totals[by_family[family]] += sizes[family]
    if not totals.all():
        raise UserError(
            f"With duplicates and groups kept together, the images fill only "
            f"{np.count_nonzero(totals)} of {count} folds. Add images, or use fewer folds."
        )
    return np.asarray(by_family[families])


def _families(samples: list[Samples]) -> Ids:
    """Version 1 stored none, so there copies make a family."""
    if samples[0].manifest.format_version > 1:
        return np.concatenate([each.families() for each in samples])
    fingerprints = np.concatenate([each.fingerprints() for each in samples])
    return connect(len(fingerprints), copies(fingerprints, fingerprints).tolist())


def _strata(data: PreparedData, splits: Sequence[str]) -> Ids:
    """Each sample's class, its rarest tag, or the range that its value lies in."""
    samples = (data.split(name) for name in splits)
    targets = np.concatenate([each.targets(np.arange(len(each))) for each in samples])
    if data.manifest.task == "regression":
        edges = np.quantile(targets, np.linspace(0, 1, VALUE_RANGES, endpoint=False))
        return np.digitize(targets, edges)
    if data.manifest.task == "multilabel":
        rarest_first = targets[:, targets.sum(0).argsort(kind="stable")]
        return np.where(targets.any(1), rarest_first.argmax(1) + 1, 0)
    return targets
