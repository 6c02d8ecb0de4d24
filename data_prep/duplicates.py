"""Finding duplicate images: the same pixels, or resized, or saved again, and their mirror images.

Fingerprints propose pairs, in time that grows almost linearly. The stored images then decide,
because distinct images of one scene, or of one cut of trousers, have nearly the same fingerprint.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
from PIL import Image, ImageOps

from ..common.logging import progress
from .fingerprints import Pairs, near_pairs, tell_apart
from .spool import Numbers, Records, Spool
from .workers import parallel_map

PAIRS_PER_TASK = 256
PROPOSED_WITHIN = 0.1
TURNED_WITHIN = 0.07  # Or symmetric things, such as clothes, would double the comparisons.

# Differences in levels of 255. Images that were resized or saved at JPEG quality 40 stay below
# these. Two hoodies of Fashion-MNIST that differ only in their print do not.
COMPARED_SIDE = 64
GREY_RMS_PER_CONTRAST = 0.1
COLOUR_RMS = 8
PEAK_IF_SAVED_AGAIN = 12
PEAK_IF_RESIZED = 28


def find_duplicates(records: Records, spool: Spool) -> tuple[Numbers, Numbers]:
    """A number that each image shares with its duplicates, and one that mirror images share too.

    The fingerprints of images that only look alike are made to reach less far.
    """
    _, distinct, same = np.unique(records["pixel_hash"], return_index=True, return_inverse=True)
    fingerprints = records["fingerprint"][distinct]
    upright = _once_each(near_pairs(fingerprints, fingerprints, PROPOSED_WITHIN))
    flipped = _once_each(near_pairs(records["upside_down"][distinct], fingerprints, TURNED_WITHIN))
    pairs = np.concatenate([upright, flipped])
    is_flipped = np.arange(len(pairs)) >= len(upright)
    ends = np.stack([pairs["ours"], pairs["theirs"]], axis=1)
    turns = np.stack([pairs["is_mirrored"], is_flipped], axis=1)
    parts = (slice(n, n + PAIRS_PER_TASK) for n in range(0, len(pairs), PAIRS_PER_TASK))
    places = distinct[ends]
    tasks = ((records[places[part]], turns[part].tolist()) for part in parts)
    confirmed: list[bool] = []
    with progress("Comparing", len(pairs), unit="pair") as bar:
        for answers in parallel_map(partial(_confirm, spool), tasks):
            confirmed += answers
            bar.update(len(answers))
    is_copy = np.array(confirmed, bool)
    originals = connect(len(distinct), ends[is_copy & ~turns.any(axis=1)].tolist())
    motifs = connect(len(distinct), ends[is_copy].tolist())
    tell_apart(fingerprints, upright, motifs)
    records["fingerprint"]["reach"] = fingerprints["reach"][same]
    return originals[same], motifs[same]


def _once_each(pairs: Pairs) -> Pairs:
    is_near = ~pairs["is_mirrored"] | (pairs["distance"] <= TURNED_WITHIN)
    pairs = pairs[is_near & (pairs["ours"] != pairs["theirs"])]
    low, high = np.sort([pairs["ours"], pairs["theirs"]], axis=0).astype(np.int64)
    _, firsts = np.unique(low << 32 | high << 1 | pairs["is_mirrored"], return_index=True)
    return np.asarray(pairs[firsts])


def connect(count: int, pairs: Iterable[Iterable[int]]) -> Numbers:
    """For each number below `count`, the lowest that a chain of pairs leads to."""
    parent: dict[int, int] = {}

    def root(number: int) -> int:
        while (above := parent.get(number, number)) != number:
            parent[number] = number = parent.get(above, above)
        return number

    for pair in pairs:
        low, high = sorted(map(root, pair))
        parent[high] = low
    roots = np.arange(count)
    roots[list(parent)] = [root(number) for number in list(parent)]
    return roots


def _confirm(spool: Spool, task: tuple[Records, list[list[bool]]]) -> list[bool]:
    answers = []
    for (one, other), (is_mirrored, is_flipped) in zip(*task, strict=True):
        image = ImageOps.mirror(spool.image(one)) if is_mirrored else spool.image(one)
        answers.append(
            is_duplicate(ImageOps.flip(image) if is_flipped else image, spool.image(other))
        )
    return answers


def is_duplicate(one: Image.Image, other: Image.Image) -> bool:
    """Compared at half the smaller one's size, where resampling and JPEG leave little trace."""
    sides = zip(one.size, other.size, strict=True)
    width, height = (max(1, min(COMPARED_SIDE, a // 2, b // 2)) for a, b in sides)
    small = (
        i.convert("RGB").resize((width, height), Image.Resampling.BILINEAR) for i in (one, other)
    )
    first, second = (np.asarray(image.convert("YCbCr"), float).reshape(-1, 3) for image in small)
    squares = (first - second) ** 2
    if (
        squares[:, 0].max()
        > (PEAK_IF_SAVED_AGAIN if one.size == other.size else PEAK_IF_RESIZED) ** 2
    ):
        return False
    contrast = min(first[:, 0].std(), second[:, 0].std())
    return bool(
        np.sqrt(squares[:, 0].mean()) < GREY_RMS_PER_CONTRAST * contrast
        and np.sqrt(squares[:, 1:].mean()) < min(COLOUR_RMS, contrast)
    )
