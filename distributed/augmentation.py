"""A sample's augmentation, as a pure function of the seed, the epoch and the sample."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.transforms import v2

from ..classifier.preprocessing import Box, Preprocessing
from .cuts import Cuts
from .pictures import Pictures
from .plan import Ids

WIDEST_ASPECT = 4 / 3
DRAWS = 6


def draw(seed: int, epoch: int, ids: Ids) -> NDArray[np.float64]:
    """A row of uniform numbers for each sample: SplitMix64, which needs no generator for each."""
    start = np.random.SeedSequence((seed, epoch)).generate_state(1, np.uint64)
    counters = (ids[:, None] * DRAWS + np.arange(DRAWS)).astype(np.uint64)
    bits = start + counters * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return (bits >> np.uint64(11)) / 2.0**53


@dataclass(frozen=True)
class Augmentation:
    seed: int
    crop_scale: float
    flip: bool
    trivial_augment: bool
    on_device: bool = False

    def apply(
        self, pictures: Pictures, ids: Ids, epoch: int, preprocessing: Preprocessing
    ) -> Tensor | Cuts:
        draws = draw(self.seed, epoch, ids)
        mirrored = self._mirrored(ids, epoch)
        if self.crop_scale == 1:
            batch = pictures.squares(ids, preprocessing)
        else:
            pairs = zip(pictures.whole(ids), draws[:, :4].tolist(), strict=True)
            cuts = (self._box(pixels, *row).cut(pixels) for pixels, row in pairs)
            if self.on_device:
                return Cuts.of(list(cuts), mirrored, preprocessing.size)
            batch = torch.stack([preprocessing.resize(cut) for cut in cuts])
        _mirror(batch, mirrored)
        if self.trivial_augment:
            transform = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
            for planes, chance in zip(batch.permute(0, 3, 1, 2), draws[:, 4], strict=True):
                torch.default_generator.manual_seed(int(chance * 2**32))
                planes.copy_(transform(planes))
        return batch

    def _mirrored(self, ids: Ids, epoch: int) -> Tensor:
        """In every other epoch, so that even a short run sees each picture both ways."""
        at_first = draw(self.seed, 0, ids)[:, 5] < 0.5
        return torch.from_numpy((at_first ^ (epoch % 2 == 1)) & self.flip)

    def _box(self, pixels: Tensor, scale: float, aspect: float, down: float, across: float) -> Box:
        height, width, _ = pixels.shape
        area = height * width * (self.crop_scale + (1 - self.crop_scale) * scale)
        ratio = WIDEST_ASPECT ** (2 * aspect - 1)
        box_height, box_width = math.sqrt(area / ratio), math.sqrt(area * ratio)
        fit = min(1, height / box_height, width / box_width)
        rows, columns = max(1, int(box_height * fit)), max(1, int(box_width * fit))
        top, left = int(down * (height - rows + 1)), int(across * (width - columns + 1))
        return Box(top, left, rows, columns)


def _mirror(batch: Tensor, chosen: Tensor) -> None:
    numbers = chosen.nonzero()[:, 0]
    batch.index_copy_(0, numbers, batch.index_select(0, numbers).flip(2))
