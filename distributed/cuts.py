"""Random crops that are resized and mirrored on the device, a whole batch at once."""

from typing import NamedTuple, Self

import torch
from torch import Tensor
from torchvision.ops import roi_align


class Cuts(NamedTuple):
    canvas: Tensor
    """uint8 (batch, height, width, 3), with each cut in the top left corner of its own layer."""
    regions: Tensor
    """A row of layer, left, top, right and bottom for each cut."""
    mirrored: Tensor
    size: int

    @classmethod
    def of(cls, cuts: list[Tensor], mirrored: Tensor, size: int) -> Self:
        height, width = (1 + max(cut.shape[axis] for cut in cuts) for axis in (0, 1))
        canvas = torch.zeros(len(cuts), height, width, 3, dtype=torch.uint8)
        regions = []
        for number, (layer, cut) in enumerate(zip(canvas, cuts, strict=True)):
            rows, columns, _ = cut.shape
            layer[:rows, :columns] = cut
            # Interpolation reaches up to a pixel beyond the edge.
            layer[rows], layer[:, columns] = layer[rows - 1], layer[:, columns - 1]
            layer[rows, columns] = cut[-1, -1]
            regions.append([number, 0, 0, columns, rows])
        return cls(canvas, torch.tensor(regions, dtype=torch.float32), mirrored, size)

    def to(self, device: torch.device, non_blocking: bool) -> Tensor:
        """The finished squares. Each pixel is the mean of the area that it covers."""
        canvas, regions, mirrored = (
            part.to(device, non_blocking=non_blocking)
            for part in (self.canvas, self.regions, self.mirrored)
        )
        planes: Tensor = roi_align(
            canvas.permute(0, 3, 1, 2).float(), regions, self.size, aligned=True
        )
        squares = planes.permute(0, 2, 3, 1).round().to(torch.uint8).contiguous()
        return torch.where(mirrored[:, None, None, None], squares.flip(2), squares)
