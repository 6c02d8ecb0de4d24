"""A sample's augmentation, as a pure function of the seed, the epoch and the sample."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torchvision.transforms import v2

from ..classifier.preprocessing import Preprocessing
from ..common.errors import UserError
from ..distributed.sampler import Ids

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


class Crops(NamedTuple):
    boxes: NDArray[np.int64]
    """A row of top, left, height and width for each image."""
    mirrored: NDArray[np.bool_]


@dataclass(frozen=True)
class Augmentation:
    seed: int = 0
    crop_scale: float = 1.0
    flip: bool = False
    trivial_augment: bool = False
    transform: Callable[[Tensor], Tensor] | None = None

    @property
    def varies_images(self) -> bool:
        return self.crop_scale < 1 or self.flip or self.needs_host

    @property
    def needs_host(self) -> bool:
        return self.trivial_augment or self.transform is not None

    def crops(
        self, ids: Ids, epoch: int | None, shapes: NDArray[np.int64], preprocessing: Preprocessing
    ) -> Crops:
        """`shapes` has a row of height and width for each image."""
        if epoch is None:
            return Crops(preprocessing.boxes(shapes), np.zeros(len(ids), bool))
        boxes = preprocessing.boxes(shapes)
        if self.crop_scale < 1:
            boxes = self._random_boxes(ids, epoch, shapes, preprocessing.framing == "center")
        # In every other epoch, so that even a short run sees each image both ways.
        mirrored = (draw(self.seed, 0, ids)[:, 5] < 0.5) ^ (epoch % 2 == 1)
        return Crops(boxes, mirrored & self.flip)

    def distort(self, images: Tensor, ids: Ids, epoch: int | None) -> None:
        """Change colour or shape, in place and on the host."""
        if epoch is None or not self.needs_host:
            return
        trivial = v2.TrivialAugmentWide(interpolation=v2.InterpolationMode.BILINEAR)
        transforms: list[Any] = [
            each for each in (self.trivial_augment and trivial, self.transform) if each
        ]
        chances = draw(self.seed, epoch, ids)[:, 4]
        for planes, chance in zip(images.permute(0, 3, 1, 2), chances, strict=True):
            torch.default_generator.manual_seed(int(chance * 2**32))
            for transform in transforms:
                changed = transform(planes)
                if (changed.dtype, changed.shape) != (planes.dtype, planes.shape):
                    raise UserError("The transform must keep an image uint8, and keep its size.")
                planes.copy_(changed.clone())

    def _random_boxes(
        self, ids: Ids, epoch: int, shapes: NDArray[np.int64], are_square: bool
    ) -> NDArray[np.int64]:
        """Roughly square, for a model that sees a central square; else shaped like the image."""
        scale, aspect, place = np.split(draw(self.seed, epoch, ids)[:, :4], [1, 2], axis=1)
        share = self.crop_scale + (1 - self.crop_scale) * scale
        # Not `**`: its last bit differs on processors with AVX-512, which can move a crop's edge.
        if are_square:
            area = shapes.prod(1, keepdims=True) * share
            ratio = np.float_power(WIDEST_ASPECT, 2 * aspect - 1)
            sides = np.sqrt(np.hstack([area / ratio, area * ratio]))
            sides *= (shapes / sides).min(1, keepdims=True).clip(max=1)
        else:
            sides = shapes * np.float_power(share, np.hstack([aspect, 1 - aspect])) + 0.5
        whole_sides = sides.astype(np.int64).clip(min=1)
        return np.hstack([(place * (shapes - whole_sides + 1)).astype(np.int64), whole_sides])
