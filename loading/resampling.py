"""Resizing along one axis as a matrix, with the filters that Pillow and torch use on the host."""

import math
from itertools import count

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .batches import upload

Spans = NDArray[np.int64]
"""For each image: its crop's length, its start and length in the input, and 1 if it is mirrored."""
NEARBY = 32


def working_type(device: torch.device) -> torch.dtype:
    return torch.float16 if device.type == "cuda" else torch.float32


class Filters:
    """Crops come in few lengths, so each matrix is computed once and then looked up."""

    def __init__(
        self, side: int, longest: int, interpolation: str, most_kept: int, device: torch.device
    ) -> None:
        self._side, self._kernel, self._most_kept = side, KERNELS[interpolation], most_kept
        self._matrices = torch.empty(0, side, longest, dtype=working_type(device), device=device)
        self._rows: dict[int, int] = {}
        self._bounds = longest + 1, side + 1, side + 1, 2  # Of a span, which they make one number.

    def of(self, spans: Spans, source_side: int) -> Tensor:
        """(images, side, source_side)."""
        keys = np.ravel_multi_index(tuple(spans.T), self._bounds)
        distinct, which = np.unique(keys, return_inverse=True)
        if len(self._rows) > self._most_kept:
            self._matrices, self._rows = self._matrices[:0], {}
        if new := [key for key in distinct.tolist() if key not in self._rows]:
            self._add(np.array(new))
        rows = np.array([self._rows[key] for key in distinct.tolist()])
        wanted = upload(rows[which], self._matrices.device)
        return self._matrices[..., :source_side].index_select(0, wanted)

    def _add(self, keys: NDArray[np.int64]) -> None:
        """With nearby lengths if there is room, or else the rare ones would come one by one."""
        lengths, step = self._bounds[0], math.prod(self._bounds[1:])
        nearby = np.unique(keys[:, None] + step * np.arange(-NEARBY, NEARBY + 1))
        nearby = nearby[(nearby >= step) & (nearby < step * lengths)]
        nearby = np.setdiff1d(nearby, np.fromiter(self._rows, np.int64))
        keys = nearby if len(self._rows) + len(nearby) <= self._most_kept else keys
        spans = np.column_stack(np.unravel_index(keys, self._bounds))
        self._matrices = torch.cat([self._matrices, self._compute(spans)])
        self._rows |= zip(keys.tolist(), count(len(self._rows)), strict=False)

    def _compute(self, spans: Spans) -> Tensor:
        source_length, start, length, mirrored = spans.T[..., None]
        pixels, scale = np.arange(self._side), source_length / length
        place = np.where(mirrored, pixels[::-1], pixels) - start
        is_inside = (place >= 0) & (place < length)
        columns = (place + 0.5) * scale - 0.5, scale.clip(min=1), source_length * is_inside
        table = np.stack(np.broadcast_arrays(*columns), dtype=np.float32)[..., None]
        centres, widening, ends = upload(table, self._matrices.device)
        sources = torch.arange(self._matrices.shape[2], device=self._matrices.device)
        weights = self._kernel((sources - centres).abs_().div_(widening)) * (sources < ends)
        weights /= weights.sum(2, keepdim=True).clamp_(min=1e-6)
        matrices: Tensor = weights.to(self._matrices.dtype)
        return matrices


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance).clamp_(min=0)


def _cubic(distance: Tensor) -> Tensor:
    """Keys's kernel with a = -0.5."""
    x = distance.clamp(max=2)
    return torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)


KERNELS = {"bilinear": _triangle, "bicubic": _cubic}
