"""A split's decoded pictures, kept once for each node when they fit in memory."""

import mmap
import os
import shutil
import tempfile
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..classifier.preprocessing import to_pixels
from ..data_prep.machine import usable_memory_bytes
from ..data_prep.shards import INDEXES_KEPT, Samples
from .plan import Ids
from .team import Team

SHARED_MEMORY = Path("/dev/shm")


class Pictures:
    def __init__(self, samples: Samples) -> None:
        self.samples = samples

    def read(self, ids: Ids) -> tuple[list[Tensor], list[int]]:
        """Each sample's pixels and label."""
        places = self.samples.locate(ids)
        pictures = [self._pixels(*place) for place in places]
        return pictures, [self.samples.label(*place) for place in places]

    def _pixels(self, shard: int, row: int) -> Tensor:
        return to_pixels(self.samples.image(shard, row))


class CachedPictures(Pictures):
    """Filled as pictures are first read. Processes that race write the same bytes."""

    def __init__(self, samples: Samples, team: Team) -> None:
        super().__init__(samples)
        memory = np.frombuffer(_share_memory(cache_bytes(samples), team), np.uint8)
        self._filled, self._store = memory[: len(samples)], memory[len(samples) :]
        self._shard_offsets = np.cumsum([0, *(3 * shard.pixels for shard in samples.shards)])
        self._layout = lru_cache(INDEXES_KEPT)(self._lay_out)

    def _lay_out(self, shard: int) -> NDArray[np.int64]:
        index = self.samples.index(shard)
        sizes = 3 * index["height"].astype(np.int64) * index["width"]
        ends = self._shard_offsets[shard] + sizes.cumsum()
        ids = self.samples.shard_starts[shard] + np.arange(len(index))
        return np.stack([ids, ends - sizes, ends, index["height"]], axis=1)

    def _pixels(self, shard: int, row: int) -> Tensor:
        sample, start, end, height = self._layout(shard)[row].tolist()
        pixels = torch.from_numpy(self._store[start:end].reshape(height, -1, 3))
        if not self._filled[sample]:
            pixels.copy_(super()._pixels(shard, row))
            self._filled[sample] = 1
        return pixels


def cache_bytes(samples: Samples) -> int:
    return len(samples) + 3 * sum(shard.pixels for shard in samples.shards)


def fits_cache(splits: list[Samples], share: float, team: Team) -> bool:
    room = 0.0
    if SHARED_MEMORY.is_dir():
        # Loader workers pass their batches through the same file system.
        room = min(share * usable_memory_bytes(), shutil.disk_usage(SHARED_MEMORY).free / 2)
    return all(team.gather(sum(map(cache_bytes, splits)) <= room))


def _share_memory(size: int, team: Team) -> mmap.mmap:
    """The file loses its name once the node's ranks have mapped it, so a kill leaks nothing."""
    with ExitStack() as stack:
        name = ""
        if team.local_rank == 0:
            file = stack.enter_context(tempfile.NamedTemporaryFile(dir=SHARED_MEMORY))
            os.truncate(name := file.name, size)
        with Path(team.gather(name)[team.rank - team.local_rank]).open("r+b") as shared:
            memory = mmap.mmap(shared.fileno(), size)
        team.barrier()
    return memory
