"""Decoding each image once, and keeping what will be stored until its place is known."""

import io
import os
from collections.abc import Iterator
from contextlib import suppress
from enum import IntFlag
from itertools import batched, compress
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ..common.errors import UserError, some_of
from ..common.logging import progress
from ..common.machine import usable_cores
from .fingerprints import FINGERPRINT, fingerprints_of, short_hash, thumbnail
from .images import (
    OutOfMemory,
    UnreadableImage,
    decode,
    has_further_bands,
    is_plain,
    lenience,
    open_file,
    opened,
)
from .shards.reader import read_range
from .sources.listing import Content, Listing
from .tones import Decoding, Window, is_deep, value_range
from .workers import WorkerKilled, parallel_map

JPEG_QUALITY = 90
JPEG_LONGEST_SIDE = 65_500
MOST_IMAGES_PER_TASK = 128
LARGE_PIXELS = 20_000_000

FACTS = np.dtype(
    [
        ("spool", "<u4"),
        ("offset", "<u8"),
        ("size", "<u4"),  # 0 for an image that is not stored.
        ("width", "<u4"),
        ("height", "<u4"),
        ("source_width", "<u4"),
        ("source_height", "<u4"),
        ("source_size", "<u8"),
        ("source_hash", "<u8"),
        ("pixel_hash", "<u8"),
        ("traits", "u1"),
    ]
)
RECORD = np.dtype([*FACTS.descr, ("fingerprint", FINGERPRINT), ("upside_down", FINGERPRINT)])
Records = NDArray[np.void]
Numbers = NDArray[np.int64]


class Trait(IntFlag):
    DEEP = 1
    MORE_FRAMES = 2
    MORE_BANDS = 4


class Job(NamedTuple):
    number: int
    content: Content
    is_scored: bool
    """JPEG, even at quality 95, changes some answers."""


class Spool:
    """A folder with one file for each worker, to which it appends images."""

    def __init__(self, folder: Path, stored_size: int, decoding: Decoding | None) -> None:
        """Without a `decoding`, deep grey is passed over until one is set."""
        folder.mkdir()
        self.folder, self.stored_size, self.decoding = str(folder), stored_size, decoding

    def fill(
        self, listing: Listing, numbers: Numbers, is_scored: NDArray[np.bool_]
    ) -> tuple[Records, dict[int, str]]:
        """A record for each of these entries, and by entry the reasons of the unreadable."""
        records, done = np.zeros(len(numbers), RECORD), 0
        reasons: dict[int, str] = {}
        jobs = map(Job, map(int, numbers), _contents(listing, numbers), map(bool, is_scored))
        per_task = min(MOST_IMAGES_PER_TASK, max(4, len(numbers) // (16 * usable_cores())))
        try:
            with progress("Reading", len(numbers)) as bar:
                for batch, failed in parallel_map(self._append, batched(jobs, per_task)):
                    records[done : done + len(batch)] = batch
                    reasons |= failed
                    done += len(batch)
                    bar.update(len(batch))
        except (OutOfMemory, WorkerKilled) as error:
            suspects = sorted(int(path.stem) for path in Path(self.folder).glob("*.reading"))
            if not suspects:
                raise
            raise UserError(
                f"Memory ran out while reading {some_of(listing.entries[n].path for n in suspects)}"
                ". Give the job more memory or fewer cores, or leave it out with --exclude."
            ) from error
        return records, reasons

    def read(self, spool: int, offset: int, size: int) -> bytes:
        return read_range(f"{self.folder}/{spool}", offset, size)

    def image(self, record: np.void) -> Image.Image:
        return Image.open(io.BytesIO(self.read(record["spool"], record["offset"], record["size"])))

    def _append(self, jobs: tuple[Job, ...]) -> tuple[Records, dict[int, str]]:
        facts, reasons, thumbnails = np.zeros(len(jobs), FACTS), {}, {}
        with Path(self.folder, str(os.getpid())).open("ab") as spool, lenience:
            offset = spool.tell()
            for row, job in enumerate(jobs):
                try:
                    converted = self._convert(job)
                except OutOfMemory:
                    self._mark(job).touch()
                    raise
                except UnreadableImage as error:
                    reasons[job.number] = str(error)
                    self._mark(job).unlink(missing_ok=True)
                    continue
                if converted is None:
                    facts["traits"][row] = Trait.DEEP
                else:
                    stored, thumbnails[row], fields = converted
                    facts[row] = (os.getpid(), offset, len(stored), *fields)
                    offset += spool.write(stored)
        records, rows = np.zeros(len(jobs), RECORD), list(thumbnails)
        records[list(FACTS.fields or ())] = facts
        records["fingerprint"][rows], records["upside_down"][rows] = fingerprints_of(
            list(thumbnails.values()), facts["source_hash"][rows]
        )
        return records, reasons

    def _mark(self, job: Job) -> Path:
        """Lies there while a large image is read, and so names the one that a worker died of."""
        return Path(self.folder, f"{job.number}.reading")

    def _convert(self, job: Job) -> tuple[bytes, bytes, tuple[int, ...]] | None:
        """The bytes to store, the thumbnail, and the fields of the record from `width` on."""
        decoding = self.decoding or Decoding()
        with _open(job.content) as file, opened(file) as image:
            if is_deep(image) and not self.decoding:
                return None
            source_size = image.size
            if is_large := image.width * image.height > LARGE_PIXELS:
                self._mark(job).touch()
            rgb = decode(image, self.stored_size, decoding)
            is_shrunk = min(rgb.size) < min(source_size)
            is_usual = image.format in ("JPEG", "PNG")
            can_stay = not is_shrunk and is_usual and is_plain(image, decoding)
            traits = _traits(image)
            file.seek(0)
            original = file.read()
        if is_large:
            self._mark(job).unlink()
        stored = original if can_stay else _encode(rgb, lossless=job.is_scored or not is_shrunk)
        upright_size = sorted(source_size, reverse=rgb.width > rgb.height)
        hashes = short_hash(original), short_hash(b"%d " % rgb.width + rgb.tobytes())
        return stored, thumbnail(rgb), (*rgb.size, *upright_size, len(original), *hashes, traits)


def value_ranges(listing: Listing, numbers: Numbers) -> list[Window]:
    """Of these entries, which are deep grey."""
    return list(filter(None, parallel_map(_value_range, _contents(listing, numbers))))


def _value_range(content: Content) -> Window | None:
    with suppress(UnreadableImage), _open(content) as file, opened(file) as image:
        return value_range(image)
    return None  # It is reported when its turn comes to be stored.


def _contents(listing: Listing, numbers: Numbers) -> Iterator[Content]:
    return compress(listing.contents(), np.bincount(numbers))


def _traits(image: Image.Image) -> int:
    if image.format in ("JPEG", "MPO"):  # A phone's further frames are previews or depth maps.
        return 0
    frames = Trait.MORE_FRAMES if getattr(image, "is_animated", False) else 0
    return frames | (Trait.MORE_BANDS if has_further_bands(image) else 0)


def _open(content: Content) -> BinaryIO:
    if isinstance(content, np.ndarray):
        return io.BytesIO(_encode(Image.fromarray(content), lossless=True))
    return io.BytesIO(content) if isinstance(content, bytes) else open_file(content)


def _encode(rgb: Image.Image, lossless: bool) -> bytes:
    content = io.BytesIO()
    rgb.info.clear()
    if lossless or max(rgb.size) > JPEG_LONGEST_SIDE:
        rgb.save(content, "PNG", compress_level=1)
    else:
        rgb.save(content, "JPEG", quality=JPEG_QUALITY)
    return content.getvalue()
