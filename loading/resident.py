"""A split that stays on the device as uint8, where whole batches are cropped and resized."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import groupby, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..classifier.prediction import read_ahead
from ..classifier.preprocessing import Preprocessing
from ..common.logging import progress
from ..data_prep.shards.prefetch import prefetch
from ..distributed.group import RankGroup
from ..distributed.sampler import Ids, share_of
from .augmentation import Augmentation, Crops
from .batches import Batch, Request, upload
from .images import ShardImages
from .resampling import Filters, working_type

ALIGNMENT = 8  # Tensor cores want multiples of it.
SCRATCH_BYTES_PER_PIXEL = 12
MOST_IMAGES_AT_ONCE = 4096
IMAGES_PER_UPLOAD = 256


class ResidentImages:
    def __init__(
        self,
        images: ShardImages,
        shape: tuple[int, int],
        augmentation: Augmentation,
        group: RankGroup,
        scratch_bytes: float,
    ) -> None:
        self._augmentation, self._device = augmentation, group.device
        ids = np.arange(len(images.samples))
        prefetch(images.samples, ids[share_of(len(ids), group.rank, group.size)])
        self._shapes = images.shapes(ids)
        self._starts = np.cumsum(np.append(0, 3 * self._shapes.prod(1)))
        self._targets = images.targets(ids).to(group.device)
        self._filters = cache(self._new_filters)
        self._largest = largest = np.maximum(self._shapes.max(0), shape) + ALIGNMENT
        fitting = int(scratch_bytes / (SCRATCH_BYTES_PER_PIXEL * largest.prod()))
        self._images_at_once = min(MOST_IMAGES_AT_ONCE, max(1, fitting))
        size = self._starts[-1] + 3 * largest[1]  # The last rows are read past their end.
        self._store = torch.zeros(size, dtype=torch.uint8, device=group.device)
        self._fill(images, group)

    def _fill(self, images: ShardImages, group: RankGroup) -> None:
        """Each rank decodes a share, and sends it to the others."""
        shares = [share_of(len(self._shapes), rank, group.size) for rank in range(group.size)]
        done = shares[group.rank].start

        def decode(sample: int) -> NDArray[np.uint8]:
            [pixels] = images.decode(np.array([sample]))
            return pixels.numpy().ravel()

        with progress("Decoding", len(shares[group.rank])) as bar:
            for decoded in read_ahead(decode, shares[group.rank], IMAGES_PER_UPLOAD):
                part = self._bytes_of(range(done, done + len(decoded)))
                part.copy_(torch.from_numpy(np.concatenate(decoded)))
                done += len(decoded)
                group.watchdog.note_progress()
                bar.update(len(decoded))
        for rank, share in enumerate(shares):
            if share:
                group.copy_from(rank, [self._bytes_of(share)])

    def _bytes_of(self, samples: range) -> Tensor:
        return self._store[self._starts[samples.start] : self._starts[samples.stop]]

    def load(self, requests: Iterable[Request]) -> Iterator[Batch]:
        """Several batches are made at once, which shares out the host's time."""
        for _, group in groupby(requests, lambda request: (request.preprocessing, request.epoch)):
            alike = iter(group)
            for first in alike:
                more = max(0, self._images_at_once // len(first.ids) - 1)
                yield from self._batches([first, *islice(alike, more)])

    def _batches(self, chunk: list[Request]) -> Iterator[Batch]:
        ids = np.concatenate([request.ids for request in chunk])
        weights = np.concatenate([request.weights for request in chunk])
        preprocessing, epoch = chunk[0].preprocessing, chunk[0].epoch
        inputs = self._store.new_empty(len(ids), *preprocessing.shape, 3)
        for at in range(0, len(ids), self._images_at_once):
            part = ids[at : at + self._images_at_once]
            crops = self._augmentation.crops(part, epoch, self._shapes[part], preprocessing)
            with _in_own_precision(self._device):
                inputs[at : at + len(part)] = self._resized_crops(part, crops, preprocessing)
        targets = self._targets[upload(ids, self._device)]
        columns = torch.from_numpy(ids), inputs, targets, upload(weights, self._device)
        sizes = [len(request.ids) for request in chunk]
        return map(Batch, *(column.split(sizes) for column in columns))

    def _resized_crops(self, ids: Ids, crops: Crops, preprocessing: Preprocessing) -> Tensor:
        """(images, height, width, 3), in floating point."""
        cuts = self._cut(ids, crops.boxes)
        placed = preprocessing.placements(crops.boxes[:, 2:])

        def matrices(axis: int, source_side: int) -> Tensor:
            spans = crops.boxes[:, 2 + axis], placed[:, axis::2], crops.mirrored * axis
            filters = self._filters(axis, preprocessing.shape[axis], preprocessing.interpolation)
            return filters.of(np.column_stack(spans), source_side)

        count, height, _, width = cuts.shape
        down, across = matrices(0, height), matrices(1, width)
        rows = torch.bmm(cuts.view(count, -1, width), across.mT).clamp_(0, 255)
        resized = torch.bmm(down, rows.view(count, height, -1)).round_().clamp_(0, 255)
        pixels: Tensor = resized.unflatten(2, (3, -1)).transpose(2, 3)
        if (placed[:, 2:] != preprocessing.shape).any():
            is_image = down.any(2)[:, :, None, None] & across.any(2)[:, None, :, None]
            fill = upload(np.array(preprocessing.fill, np.uint8), self._device)
            return torch.where(is_image, pixels, fill)
        return pixels

    def _cut(self, ids: Ids, boxes: NDArray[np.int64]) -> Tensor:
        """(images, height, 3, width), each box at the top left. The filters ignore the rest."""
        height, width = (-(-boxes[:, 2:].max(0) // ALIGNMENT) * ALIGNMENT).tolist()
        row_bytes, end = 3 * self._shapes[ids, 1], int(self._starts[-1])
        corners = self._starts[ids] + boxes[:, 0] * row_bytes + 3 * boxes[:, 1]
        rows = np.outer(row_bytes, np.arange(height))
        np.minimum(np.add(rows, corners[:, None], out=rows), end, out=rows)
        row_at = self._store.as_strided((end + 1, 3, width), (1, 1, 3))
        cuts = row_at[upload(rows, self._device)]
        return cuts.to(working_type(self._device), memory_format=torch.contiguous_format)

    def _new_filters(self, axis: int, side: int, interpolation: str) -> Filters:
        longest = int(self._largest[axis])
        return Filters(side, longest, interpolation, self._images_at_once, self._device)


def _in_own_precision(device: torch.device) -> AbstractContextManager[object]:
    """Evaluation asks for batches within autocast, and bf16 cannot tell 255 from 254.5."""
    has_autocast = torch.amp.is_autocast_available(device.type)
    return torch.autocast(device.type, enabled=False) if has_autocast else nullcontext()
