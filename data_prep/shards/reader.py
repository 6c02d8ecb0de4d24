"""Random access to the samples of a prepared folder, local or remote."""

import hashlib
import io
import json
import os
import zlib
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ...common.errors import UserError
from ..fingerprints import (
    REACH,
    Fingerprints,
    fingerprints_of,
    near_pairs,
    short_hash,
    tell_apart,
    thumbnail,
)
from .manifest import INDEX_ROW, MANIFEST_NAME, Manifest, Shard, meta_row

INDEXES_KEPT = 256
READ_BYTES = os.O_RDONLY | getattr(os, "O_BINARY", 0)  # Windows would translate line ends.


class Store(Protocol):
    """Where a prepared folder lies."""

    location: str
    """Safe to show: it holds no credentials."""
    prefetch_bytes: int
    """How far it pays to `prefetch`."""

    def read_file(self, name: str) -> bytes: ...

    def read_range(self, shard: Shard, offset: int, size: int) -> bytes: ...

    def check(self, shards: list[Shard]) -> None:
        """Refuse at once what is plainly missing or cut short."""

    def prefetch(self, shards: list[Shard]) -> None:
        """Begin to fetch shards that will be read soon, in that order, and return at once."""

    def cancel_prefetch(self) -> None: ...


def damaged(store: Store, name: str, how: str) -> UserError:
    return UserError(
        f"{name} in {store.location} {how}. Copy it again, or run `shardtune prep` again."
    )


class LocalStore:
    prefetch_bytes = 0

    def __init__(self, folder: Path) -> None:
        self.location = str(folder)

    def prefetch(self, shards: list[Shard]) -> None:
        pass

    def cancel_prefetch(self) -> None:
        pass

    def read_file(self, name: str) -> bytes:
        return Path(self.location, name).read_bytes()

    def read_range(self, shard: Shard, offset: int, size: int) -> bytes:
        return read_range(f"{self.location}/{shard.name}", offset, size)

    def check(self, shards: list[Shard]) -> None:
        for shard in shards:
            sizes = {shard.name: shard.size, shard.index_name: shard.samples * INDEX_ROW.itemsize}
            for name, size in sizes.items():
                path = Path(self.location, name)
                if not path.exists():
                    raise damaged(self, name, "is missing")
                if path.stat().st_size != size:
                    raise damaged(self, name, f"has {path.stat().st_size} bytes, not {size}")
            if shard.meta_sha256 and not Path(self.location, shard.meta_name).exists():
                raise damaged(self, shard.meta_name, "is missing")


def read_range(path: str | Path, offset: int, size: int) -> bytes:
    descriptor = os.open(path, READ_BYTES)  # A file object costs as much as the read.
    try:
        os.lseek(descriptor, offset, os.SEEK_SET)
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)


class PreparedData:
    def __init__(self, store: Store) -> None:
        self.store = store
        origin = f"{store.location}/{MANIFEST_NAME}"
        self.manifest = Manifest.parse(store.read_file(MANIFEST_NAME), origin)

    @property
    def whole(self) -> "PreparedData":
        """As it is stored."""
        return self

    def split(self, name: str) -> "Samples":
        if name not in self.manifest.splits:
            present = ", ".join(self.manifest.splits)
            raise UserError(f"{self.store.location} has no {name} split. It has: {present}.")
        return Samples(self.store, self.manifest, name)


class Samples:
    """One split. A sample's id is its place in it, counting through the shards in order."""

    def __init__(self, store: Store, manifest: Manifest, split: str) -> None:
        store.check(manifest.splits[split].shards)
        self._lay_out(store, manifest, manifest.splits[split].shards)

    def _lay_out(self, store: Store, manifest: Manifest, shards: list[Shard]) -> None:
        self.store, self.manifest, self.shards = store, manifest, shards
        self.shard_starts = np.cumsum([0, *(shard.samples for shard in shards)])
        self.index = lru_cache(INDEXES_KEPT)(self._read_index)
        self._targets = lru_cache(INDEXES_KEPT)(self._read_targets)

    def __len__(self) -> int:
        return int(self.shard_starts[-1])

    def locate(self, ids: NDArray[np.int64]) -> list[tuple[int, int]]:
        """Each sample's shard number, and its row in that shard's index."""
        numbers = self.shard_starts.searchsorted(ids, side="right") - 1
        return list(zip(numbers.tolist(), (ids - self.shard_starts[numbers]).tolist(), strict=True))

    def stored_shards(self, ids: NDArray[np.int64]) -> list[Shard]:
        """Those of the store that hold these samples."""
        numbers = np.unique(self.shard_starts.searchsorted(ids, side="right") - 1)
        return [self.shards[number] for number in numbers]

    def rows(self, ids: NDArray[np.int64]) -> NDArray[np.void]:
        """Each sample's row of its shard's index."""
        numbers = self.shard_starts.searchsorted(ids, side="right") - 1
        rows = np.empty(len(ids), INDEX_ROW)
        for number in np.unique(numbers).tolist():
            inside = numbers == number
            rows[inside] = self.index(number)[ids[inside] - self.shard_starts[number]]
        return rows

    def label(self, number: int, row: int) -> int:
        if self.manifest.task != "multiclass":
            raise UserError(f"{self.store.location} is for {self.manifest.task}, not for classes.")
        return int(self.index(number)["label"][row])

    def targets(self, ids: NDArray[np.int64]) -> NDArray[Any]:
        """By the task: class ids, a row of booleans for each image, or numbers as written."""
        numbers = self.shard_starts.searchsorted(ids, side="right") - 1
        rows = ids - self.shard_starts[numbers]
        like = self._targets(int(numbers[0]) if len(ids) else 0)
        found = np.empty((len(ids), *like.shape[1:]), like.dtype)
        order = numbers.argsort()
        present, starts = np.unique(numbers[order], return_index=True)
        for number, places in zip(present.tolist(), np.split(order, starts[1:]), strict=False):
            found[places] = self._targets(number)[rows[places]]
        if self.manifest.task == "multilabel":
            return np.unpackbits(found, axis=1, count=len(self.manifest.classes)).view(bool)
        return found

    def image(self, number: int, row: int) -> Image.Image:
        image = Image.open(io.BytesIO(self._image_file(number, row)), formats=("JPEG", "PNG"))
        image.info.pop("icc_profile", None)  # Its colours are final.
        return image if image.mode == "RGB" else image.convert("RGB")

    def source_path(self, number: int, row: int) -> str:
        shard, entry = self.shards[number], self.index(number)[row]
        content = self.store.read_range(shard, entry["json_offset"], entry["json_size"])
        return str(json.loads(content)["path"])

    def fingerprints(self) -> Fingerprints:
        """One for each sample. Version 1 stored none, so there every image is read."""
        if self.manifest.format_version > 1:
            return self._meta_column("fingerprint")
        found = np.concatenate([self._fingerprint(number) for number in range(len(self.shards))])
        pairs = near_pairs(found, found, 2 * REACH / 1000)
        tell_apart(found, pairs, found["file"])
        return found

    def families(self) -> NDArray[np.int64]:
        """A number for each sample, which duplicates, siblings and the images of a group share."""
        return self._meta_column("family").astype(np.int64)

    def folds(self) -> NDArray[np.int64]:
        """Each sample's place in the manifest's `folds`, or -1."""
        if not self.manifest.folds:
            return np.full(len(self), -1)
        return self._meta_column("fold").astype(np.int64)

    def _image_file(self, number: int, row: int) -> bytes:
        shard, entry = self.shards[number], self.index(number)[row]
        content = self.store.read_range(shard, entry["image_offset"], entry["image_size"])
        if zlib.crc32(content) != entry["image_crc32"]:
            raise damaged(self.store, shard.name, "is damaged: an image fails its checksum")
        return content

    def _fingerprint(self, number: int) -> Fingerprints:
        rows = range(self.shards[number].samples)
        hashes = [short_hash(self._image_file(number, row)) for row in rows]
        thumbnails = [thumbnail(self.image(number, row)) for row in rows]
        return fingerprints_of(thumbnails, np.array(hashes, np.uint64))[0]

    def _meta_column(self, name: str) -> NDArray[Any]:
        return np.concatenate([self._read_meta(shard)[name].copy() for shard in self.shards])

    def _read_targets(self, number: int) -> NDArray[Any]:
        if self.manifest.task == "multiclass":
            return self.index(number)["label"].astype(np.int64)
        return self._read_meta(self.shards[number])["target"].copy()

    def _read_index(self, number: int) -> NDArray[np.void]:
        shard = self.shards[number]
        return np.frombuffer(self._read_checked(shard.index_name, shard.index_sha256), INDEX_ROW)

    def _read_meta(self, shard: Shard) -> NDArray[np.void]:
        row = meta_row(self.manifest.task, len(self.manifest.classes), bool(self.manifest.folds))
        return np.frombuffer(self._read_checked(shard.meta_name, shard.meta_sha256), row)

    def _read_checked(self, name: str, sha256: str | None) -> bytes:
        content = self.store.read_file(name)
        if hashlib.sha256(content).hexdigest() != sha256:
            raise damaged(self.store, name, "is damaged: it fails its checksum")
        return content
