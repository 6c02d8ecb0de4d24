"""32 bytes that recognise an image, and its resized, re-saved or mirrored copies.

A thumbnail, freed of its brightness and contrast, is a vector. A fingerprint holds its coarsest
waves, to sort by, and the last four bits of some random projections of it. Those tell how far apart
two close images are, and nothing of what either shows. Distances are shares of an image's contrast.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

FINGERPRINT = np.dtype(
    [
        ("file", "<u8"),  # A hash of the file's bytes.
        ("reach", "u1"),  # An image that is closer than this, in thousandths, is a copy.
        ("outline", "i1", 7),
        ("detail", "u1", 16),
    ]
)
PAIR = np.dtype([("ours", "i4"), ("theirs", "i4"), ("is_mirrored", "?"), ("distance", "f4")])
Fingerprints = NDArray[np.void]
Pairs = NDArray[np.void]
Floats = NDArray[np.float64]

# These define the stored format.
SIDE = 16
REACH = 60
DETAIL_STEP = 0.035
OUTLINE_STEP = 1 / 127
WAVES = ((0, 1), (1, 0), (0, 2), (2, 0), (1, 1), (3, 0))  # Half periods down, and across.
LEVELS_OF_BRIGHTNESS, LEVELS_OF_COLOUR = 64, 100  # What counts as a distance of 1.
_COSINES = np.cos(np.pi * np.outer(range(4), np.arange(SIDE) + 0.5) / SIDE)
_COSINES /= np.linalg.norm(_COSINES, axis=1, keepdims=True)
_WAVES = np.array([np.outer(_COSINES[down], _COSINES[across]) for down, across in WAVES])
# RandomState's stream is the same in every version of NumPy.
_EVEN, _ODD = np.random.RandomState(0).choice([-1, 1], (2, 16, 24, 8)) / np.sqrt(2)
_TONE = np.random.RandomState(1).choice([-1.0, 1.0], (16, 2))
# Below the 16 rows of grey are 8 of colour: blue, between the halves of red, so that both mirror.
_NESTED = np.r_[0:4, 8:16, 4:8]
_UPRIGHT, _UPSIDE_DOWN = np.arange(24), np.r_[15:-1:-1, 23:15:-1]
_MIRRORED_OUTLINE = np.array([*((-1) ** across for _, across in WAVES), 1], np.int8)
_MIRRORED_DETAIL = np.array([byte & 0xF0 | -byte & 0x0F for byte in range(256)], np.uint8)

ORDERINGS = 8
NEIGHBOURS_IN_ORDER = np.arange(-3, 3)
NEAREST_KEPT = 4
ROWS_AT_ONCE = 4096
UNCLEAR_LEAN = 3
"""Images are turned to lean one way before they are sorted. One that hardly leans is tried both."""


def short_hash(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def thumbnail(rgb: Image.Image) -> bytes:
    return rgb.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=4).tobytes()


def fingerprints_of(thumbnails: list[bytes], file_hashes: Any) -> tuple[Fingerprints, Fingerprints]:
    """Those of the images, and those that they would have upside down."""
    pixels = np.frombuffer(b"".join(thumbnails), np.uint8).reshape(-1, SIDE, SIDE, 3)
    # Images go last, so that each step runs along long rows. Small whole numbers keep it exact.
    red, green, blue = pixels.transpose(3, 1, 2, 0).astype(np.int16, order="C")
    luma = (38 * red + 75 * green + 15 * blue + 64) >> 7
    colours = [
        _blurred(_halved(band - luma)) / (2 * SIDE * LEVELS_OF_COLOUR) for band in (red, blue)
    ]
    shape = _blurred(luma)
    brightness = shape.mean(axis=(0, 1))
    shape -= brightness
    contrast = np.maximum(1, np.sqrt(np.einsum("yxn,yxn->n", shape, shape)) / SIDE)
    shape /= SIDE * contrast
    tone = np.stack([brightness / LEVELS_OF_BRIGHTNESS, np.log(contrast) / 2])
    # Mirroring leaves the even part of an image alone, and negates the odd part.
    planes = np.concatenate([shape, np.concatenate(colours, axis=1)[:, _NESTED]])
    left, right = planes[:, : SIDE // 2], planes[:, : SIDE // 2 - 1 : -1]
    even, odd = left + right, left - right
    both = np.zeros((2, len(pixels)), FINGERPRINT)
    both["file"], both["reach"] = file_hashes, np.where(contrast > 1, REACH, 0)
    # Unlike `@`, einsum starts no threads, of which each worker would have one for every core.
    for each, rows in zip(both, (_UPRIGHT, _UPSIDE_DOWN), strict=True):
        waves = np.einsum("wyx,yxn->nw", _WAVES[:, rows[:SIDE]], shape) / OUTLINE_STEP
        each["outline"] = np.column_stack([waves, brightness - 128]).round()
        high = np.einsum("kyx,yxn->kn", _EVEN[:, rows], even) + np.einsum("kt,tn->kn", _TONE, tone)
        low = np.einsum("kyx,yxn->kn", _ODD[:, rows], odd)
        high, low = (np.rint(part.T / DETAIL_STEP).astype(int) % 16 for part in (high, low))
        each["detail"] = high << 4 | low
    return both[0], both[1]


def _halved(planes: NDArray[np.int16]) -> NDArray[np.int16]:
    rows = planes[::2] + planes[1::2]
    return rows[:, ::2] + rows[:, 1::2]


def _blurred(planes: NDArray[np.int16]) -> Floats:
    """The finest detail is what a small copy loses."""
    wide = np.pad(planes, ((1, 1), (1, 1), (0, 0)), mode="edge")
    rows = wide[:-2] + wide[1:-1] + wide[2:]
    return np.asarray((rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]) / 9)


def distinct(fingerprints: Fingerprints) -> Fingerprints:
    """One for each file."""
    return fingerprints[np.unique(fingerprints["file"], return_index=True)[1]]


def copies(ours: Fingerprints, theirs: Fingerprints) -> NDArray[np.int64]:
    """Rows of two places: of one of ours, and of its file or a copy of it among theirs."""
    order = theirs["file"].argsort()
    same = np.flatnonzero(np.isin(ours["file"], theirs["file"]))
    files = order[theirs["file"][order].searchsorted(ours["file"][same])]
    pairs = near_pairs(ours, theirs, REACH / 1000)
    our_reach, their_reach = ours["reach"][pairs["ours"]], theirs["reach"][pairs["theirs"]]
    pairs = pairs[pairs["distance"] < np.minimum(our_reach, their_reach) / 1000]
    return np.column_stack([np.r_[same, pairs["ours"]], np.r_[files, pairs["theirs"]]])


def matches(fingerprints: Fingerprints, known: Fingerprints) -> NDArray[np.bool_]:
    """Which of the images are known ones, or copies of known ones."""
    return np.isin(np.arange(len(fingerprints)), copies(fingerprints, known)[:, 0])


def tell_apart(fingerprints: Fingerprints, pairs: Pairs, identities: NDArray[Any]) -> None:
    """Where distinct images lie close, as under a fixed camera, a copy must be closer still."""
    is_distinct = identities[pairs["ours"]] != identities[pairs["theirs"]]
    lookalikes = pairs[is_distinct]
    halfway = (lookalikes["distance"] * 1000 / 2).astype(np.uint8)
    for side in ("ours", "theirs"):
        np.minimum.at(fingerprints["reach"], lookalikes[side], halfway)


def near_pairs(ours: Fingerprints, theirs: Fingerprints, within: float) -> Pairs:
    """For each of ours, the nearest few of theirs, however many are alike."""
    found = [np.empty(0, PAIR)]
    if not len(theirs):
        return found[0]
    is_turned = theirs["outline"][:, 0] < 0
    theirs = _mirrored(theirs, is_turned)
    outlines = np.ascontiguousarray(theirs["outline"])
    orderings = []
    for keys in _sort_keys(theirs):
        order = keys.argsort(kind="stable").astype(np.int32)
        orderings.append((keys[order], order))
    for start in range(0, len(ours), ROWS_AT_ONCE):
        lean = ours["outline"][start : start + ROWS_AT_ONCE, 0]
        numbers, turns = np.nonzero(np.stack([lean >= -UNCLEAR_LEAN, lean <= UNCLEAR_LEAN], axis=1))
        asked = _mirrored(ours[start + numbers], turns == 1)
        neighbours = np.hstack(
            [
                order.take(keys.searchsorted(key)[:, None] + NEIGHBOURS_IN_ORDER, mode="clip")
                for (keys, order), key in zip(orderings, _sort_keys(asked), strict=True)
            ]
        )
        neighbours.sort(axis=1)
        gaps = outlines.take(neighbours, axis=0) - asked["outline"][:, None].astype(np.float32)
        is_close = np.einsum("nkw,nkw->nk", gaps, gaps) <= (within / OUTLINE_STEP) ** 2
        rows, columns = np.nonzero(is_close & (np.diff(neighbours, prepend=-1) > 0))
        pairs = np.empty(len(rows), PAIR)
        pairs["ours"], pairs["theirs"] = start + numbers[rows], neighbours[rows, columns]
        pairs["is_mirrored"] = (turns[rows] == 1) != is_turned[pairs["theirs"]]
        pairs["distance"] = _distance(asked["detail"][rows], theirs["detail"][pairs["theirs"]])
        found.append(_nearest(pairs[pairs["distance"] <= within]))
    return np.concatenate(found)


def _mirrored(fingerprints: Fingerprints, which: NDArray[np.bool_]) -> Fingerprints:
    turned = fingerprints.copy()
    turned["outline"][which] *= _MIRRORED_OUTLINE
    turned["detail"][which] = _MIRRORED_DETAIL[turned["detail"][which]]
    return turned


def _sort_keys(fingerprints: Fingerprints) -> Iterator[NDArray[np.uint64]]:
    """Places on Z-order curves, each shifted so that it parts other neighbours than the rest."""
    spread = sum((np.arange(256, dtype=np.uint64) >> bit & 1) << 7 * bit for bit in range(8))
    outlines = fingerprints["outline"].view(np.uint8).T
    for number, shifts in enumerate(np.random.RandomState(0).randint(256, size=(ORDERINGS, 7))):
        keys = fingerprints["detail"][:, number].astype(np.uint64)
        for place, (values, shift) in enumerate(zip(outlines, shifts, strict=True), start=8):
            keys |= np.roll(spread << place, shift).take(values)
        yield keys


def _distance(ours: NDArray[np.uint8], theirs: NDArray[np.uint8]) -> Floats:
    steps = np.hstack([(ours >> 4) - (theirs >> 4), ours - theirs]) & 15
    squares = np.minimum(steps, 16 - steps) ** 2
    return np.asarray(DETAIL_STEP * np.sqrt(squares.sum(axis=1) / len(_EVEN)))


def _nearest(pairs: Pairs) -> Pairs:
    owners = 2 * pairs["ours"].astype(np.int64) + pairs["is_mirrored"]
    order = np.lexsort((pairs["distance"], owners))
    ranks = np.arange(len(order)) - owners[order].searchsorted(owners[order])
    return np.asarray(pairs[order[ranks < NEAREST_KEPT]])
