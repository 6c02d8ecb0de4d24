"""The one definition of how a picture becomes the network's input."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate


class Box(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    def cut(self, pixels: Tensor) -> Tensor:
        return pixels[self.top : self.top + self.height, self.left : self.left + self.width]


def to_pixels(image: Image.Image) -> Tensor:
    """An RGB picture as uint8 (height, width, 3)."""
    return torch.from_numpy(np.array(image))


@dataclass(frozen=True)
class Preprocessing:
    size: int
    """The side of the square that the network sees."""
    crop: float
    """The share of a picture's shorter side that the central square covers."""
    interpolation: Literal["bilinear", "bicubic"]
    mean: list[float]
    std: list[float]
    stored_size: int
    """Larger photos are first shrunk to this shorter side, as the training images were."""

    def centre(self, height: int, width: int) -> Box:
        side = max(1, int(min(height, width) * self.crop + 0.5))
        return Box((height - side) // 2, (width - side) // 2, side, side)

    def resize(self, cut: Tensor) -> Tensor:
        """uint8 (height, width, 3) as (size, size, 3), antialiased."""
        square = (self.size, self.size)
        if cut.shape[:2] == square:
            return cut
        planes = cut.contiguous()[None].permute(0, 3, 1, 2)  # Channels last: the vectorised kernel.
        planes = interpolate(planes, square, mode=self.interpolation, antialias=True)
        return planes[0].permute(1, 2, 0)

    def __call__(self, pixels: Tensor) -> Tensor:
        return self.resize(self.centre(*pixels.shape[:2]).cut(pixels))
