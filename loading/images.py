"""A split's images on the host: decoded as they are needed, or kept once for each node."""

import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor

from ..classifier.preprocessing import Box, Preprocessing, to_pixels
from ..classifier.spec import ModelSpec
from ..data_prep.images import read_image, shrunk_size
from ..data_prep.shards.reader import INDEXES_KEPT, PreparedData, Samples
from ..distributed.group import RankGroup
from ..distributed.sampler import Ids

SHARED_MEMORY = Path("/dev/shm")
LEAST_IMAGES_FOR_A_THREAD = 4
# Fields are written in order, so `is_filled` is last.
ENTRY = np.dtype([("start", "i8"), ("height", "u4"), ("width", "u4"), ("is_filled", "?")])


class ShardImages:
    """Images and targets as one model takes them, whatever the shards were prepared for."""

    def __init__(self, data: PreparedData, split: str, spec: ModelSpec) -> None:
        self._origin = data, split, spec
        self.samples = data.split(split)
        self._convert_targets = spec.task.target_converter(data.manifest, split)
        self._stored_size = spec.preprocessing.stored_size

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned loader worker opens the shards for itself."""
        return ShardImages, self._origin

    def targets(self, ids: Ids) -> Tensor:
        return self._convert_targets(torch.from_numpy(self.samples.targets(ids)))

    def shapes(self, ids: Ids) -> NDArray[np.int64]:
        """A row of height and width for each image."""
        shapes = _shapes(self.samples.rows(ids))
        for larger in np.flatnonzero(shapes.min(1) > self._stored_size):
            shapes[larger] = shrunk_size(shapes[larger].tolist(), self._stored_size)
        return shapes

    def decode(self, ids: Ids) -> Iterator[Tensor]:
        """One at a time, so that each is still in the processor's cache when it is cropped."""
        for place in self.samples.locate(ids):
            image = self.samples.image(*place)
            is_larger = min(image.size) > self._stored_size
            yield to_pixels(read_image(image, self._stored_size) if is_larger else image)

    def resized_crops(
        self, ids: Ids, boxes: NDArray[np.int64], preprocessing: Preprocessing
    ) -> Tensor:
        pairs = zip(self.decode(ids), boxes.tolist(), strict=True)
        return torch.stack([preprocessing.resize(Box(*box).cut(pixels)) for pixels, box in pairs])


class DecodedImages(ShardImages):
    """Filled as images are first read. Processes that race write the same bytes."""

    def __init__(self, data: PreparedData, split: str, spec: ModelSpec, group: RankGroup) -> None:
        super().__init__(data, split, spec)
        memory = _share_memory(decoded_bytes(self.samples), group)
        self._entries = np.frombuffer(memory, ENTRY, len(self.samples))
        self._store = np.frombuffer(memory, np.uint8, offset=self._entries.nbytes)
        self._shard_offsets = np.cumsum([0, *(3 * shard.pixels for shard in self.samples.shards)])
        self._offsets = lru_cache(INDEXES_KEPT)(self._lay_out)

    def shapes(self, ids: Ids) -> NDArray[np.int64]:
        return _shapes(self._filled(ids))

    def decode(self, ids: Ids) -> Iterator[Tensor]:
        for start, height, width, _ in self._filled(ids).tolist():
            pixels = self._store[start : start + 3 * height * width]
            yield torch.from_numpy(pixels.reshape(height, width, 3))

    def resized_crops(
        self, ids: Ids, boxes: NDArray[np.int64], preprocessing: Preprocessing
    ) -> Tensor:
        entries, (height, width) = self._filled(ids), preprocessing.shape
        if (np.hstack([_shapes(entries), boxes[:, 2:]]) != (height, width) * 2).any():
            return super().resized_crops(ids, boxes, preprocessing)
        # For tiny images, a line of Python for each would cost as much as the network does.
        rows = sliding_window_view(self._store, 3 * height * width)[entries["start"]]
        return torch.from_numpy(rows).view(-1, height, width, 3)

    def _filled(self, ids: Ids) -> NDArray[np.void]:
        missing = ids[~self._entries["is_filled"][ids]]
        # Without loader workers, the cores that the network uses are idle meanwhile.
        if (threads := min(torch.get_num_threads(), len(missing) // LEAST_IMAGES_FOR_A_THREAD)) > 1:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(self._fill, np.array_split(missing, threads)))
        elif len(missing):
            self._fill(missing)
        return self._entries[ids]

    def _fill(self, ids: Ids) -> None:
        places, decoded = self.samples.locate(ids), super().decode(ids)
        for sample, (shard, row), pixels in zip(ids, places, decoded, strict=True):
            start = self._offsets(shard)[row]
            self._store[start : start + pixels.numel()] = pixels.numpy().ravel()
            self._entries[sample] = (start, *pixels.shape[:2], True)

    def _lay_out(self, shard: int) -> NDArray[np.int64]:
        sizes = 3 * _shapes(self.samples.index(shard)).prod(1)
        starts: NDArray[np.int64] = self._shard_offsets[shard] + sizes.cumsum() - sizes
        return starts


def _shapes(rows: NDArray[np.void]) -> NDArray[np.int64]:
    return np.stack([rows["height"], rows["width"]], axis=1).astype(np.int64)


def decoded_bytes(samples: Samples) -> int:
    return ENTRY.itemsize * len(samples) + 3 * sum(shard.pixels for shard in samples.shards)


def fits_shared_memory(size: int) -> bool:
    # Loader workers pass their batches through the same file system.
    return SHARED_MEMORY.is_dir() and size <= shutil.disk_usage(SHARED_MEMORY).free / 2


def _share_memory(size: int, group: RankGroup) -> mmap.mmap:
    """The file loses its name once the node's ranks have mapped it, so a kill leaks nothing."""
    with ExitStack() as stack:
        name = ""
        if group.local_rank == 0:
            file = stack.enter_context(tempfile.NamedTemporaryFile(dir=SHARED_MEMORY))
            os.truncate(name := file.name, size)
        with Path(group.gather(name)[group.rank - group.local_rank]).open("r+b") as shared:
            memory = mmap.mmap(shared.fileno(), size)
        group.barrier()
    return memory
