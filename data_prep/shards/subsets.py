"""Splits that are made of chosen samples of others, with no copy of the shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..fingerprints import Fingerprints
from .manifest import Manifest, Shard, Split
from .reader import PreparedData, Samples

Ids = NDArray[np.int64]


class Pick(NamedTuple):
    data: PreparedData
    split: str
    ids: Ids
    """In rising order."""
    is_labelled: bool = True
    """Picks without labels come last."""


class _Part(NamedTuple):
    """What a pick takes of one shard."""

    samples: Samples
    number: int
    rows: Ids
    is_labelled: bool

    def shard(self) -> Shard:
        index = self.samples.index(self.number)[self.rows]
        pixels = int(index["width"].astype(np.int64) @ index["height"])
        return replace(self.samples.shards[self.number], samples=len(self.rows), pixels=pixels)


@dataclass(frozen=True)
class _PickedSplit(Split):
    unlabelled: int

    @property
    def labelled(self) -> int:
        return self.samples - self.unlabelled


class PickedData(PreparedData):
    """`base`, with some of its splits replaced."""

    def __init__(self, base: PreparedData, picks: Mapping[str, Sequence[Pick]]) -> None:
        self.store, self._base, self._picks = base.store, base, picks
        splits = {name: _describe(each, base.manifest) for name, each in picks.items()}
        self.manifest = replace(base.manifest, splits=base.manifest.splits | splits)

    @property
    def whole(self) -> PreparedData:
        return self._base.whole

    def split(self, name: str) -> Samples:
        if name not in self._picks:
            return self._base.split(name)
        return _PickedSamples(self, name, self._picks[name])


class _PickedSamples(Samples):
    def __init__(self, data: PreparedData, split: str, picks: Sequence[Pick]) -> None:
        self._picks, self._parts = picks, _parts(picks)
        self._lay_out(data.store, data.manifest, data.manifest.splits[split].shards)

    def stored_shards(self, ids: Ids) -> list[Shard]:
        numbers = np.unique(self.shard_starts.searchsorted(ids, side="right") - 1)
        return [
            shard
            for samples, number, *_ in (self._parts[each] for each in numbers)
            if samples.store is self.store
            for shard in samples.stored_shards(samples.shard_starts[[number]])
        ]

    def source_path(self, number: int, row: int) -> str:
        part = self._parts[number]
        return part.samples.source_path(part.number, part.rows[row])

    def fingerprints(self) -> Fingerprints:
        picks = self._picks
        return np.concatenate([p.data.split(p.split).fingerprints()[p.ids] for p in picks])

    def _image_file(self, number: int, row: int) -> bytes:
        part = self._parts[number]
        return part.samples._image_file(part.number, part.rows[row])

    def _read_index(self, number: int) -> NDArray[np.void]:
        part = self._parts[number]
        return part.samples.index(part.number)[part.rows]

    def _read_targets(self, number: int) -> NDArray[Any]:
        part = self._parts[number]
        if part.is_labelled:
            return np.asarray(part.samples._targets(part.number)[part.rows])
        return self._targets(0)[:1].repeat(len(part.rows), axis=0)  # No loss counts them.


def _parts(picks: Sequence[Pick]) -> list[_Part]:
    parts = []
    for data, split, ids, is_labelled in picks:
        samples = data.split(split)
        by_shard = np.split(ids, ids.searchsorted(samples.shard_starts[1:-1]))
        parts += [
            _Part(samples, number, inside - samples.shard_starts[number], is_labelled)
            for number, inside in enumerate(by_shard)
            if len(inside)
        ]
    return parts


def _describe(picks: Sequence[Pick], manifest: Manifest) -> Split:
    parts, counts = _parts(picks), np.zeros(len(manifest.classes), np.int64)
    for samples, number, rows, is_labelled in parts:
        if is_labelled and manifest.classes:
            targets = samples.targets(samples.shard_starts[number] + rows)
            counts += (
                np.bincount(targets, None, len(counts)) if targets.ndim == 1 else targets.sum(0)
            )
    return _PickedSplit(
        samples=sum(len(pick.ids) for pick in picks),
        class_counts=counts.tolist(),
        longest_short_side=max(p.data.manifest.splits[p.split].longest_short_side for p in picks),
        shards=[part.shard() for part in parts],
        unlabelled=sum(len(pick.ids) for pick in picks if not pick.is_labelled),
    )
