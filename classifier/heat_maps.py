"""Where in an image an answer comes from: late layers' activations times their gradients.

This is HiResCAM, with each activation taken against its mean over the image. The layers are found
by their shapes, so any convolutional network or ViT will do.
"""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ..common.errors import UserError
from .hardware import Hardware
from .network import Network
from .preprocessing import Box, Preprocessing

MOST_PREFIX_TOKENS = 8  # A class token, and registers.
COLOURS = np.array([[120, 20, 110], [230, 60, 40], [255, 240, 120]])  # From faint to strong.
MOST_OPACITY = 0.6


@dataclass(frozen=True, eq=False)
class HeatMap:
    pixels: NDArray[np.uint8]
    """The whole image, upright and at the size that the model stores images at."""
    heat: NDArray[np.float32]
    """For each pixel, from 0 to 1."""

    @classmethod
    def of(cls, whole: Tensor, heats: Sequence[Tensor]) -> Self:
        return cls(whole.numpy(), _scaled(torch.stack(list(heats)).sum(0)).numpy())

    def overlay(self) -> Image.Image:
        levels = np.linspace(0, 1, len(COLOURS))
        tint = np.stack([np.interp(self.heat, levels, channel) for channel in COLOURS.T], axis=2)
        opacity = MOST_OPACITY * np.sqrt(self.heat)[..., None]
        # Grey, so that the image's own reds and yellows are not taken for heat.
        grey = self.pixels.mean(2, keepdims=True)
        return Image.fromarray(((1 - opacity) * grey + opacity * tint).astype(np.uint8))


def heat_of(
    network: Network, hardware: Hardware, wholes: Sequence[Tensor], outputs: Tensor
) -> list[Tensor]:
    """For each image, a map of its own size that explains its row of `outputs`."""
    rule = network.spec.preprocessing
    with torch.inference_mode(False), torch.enable_grad():
        inputs = torch.stack([rule(each) for each in wholes]).to(hardware.device)
        with hardware.autocast():
            logits, layers = _recorded_pass(network, inputs.float().requires_grad_())
        evidence = network.spec.task.evidence(logits, outputs.clone().to(logits)).sum()
        cells = _contributions(evidence, layers, rule.shape).clamp(min=0).cpu()
    heats = interpolate(cells[:, None], rule.shape, mode="bilinear")[:, 0]
    return [_scaled(_on_image(*pair, rule)) for pair in zip(heats, wholes, strict=True)]


def _recorded_pass(network: Network, inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
    """The logits, and each output on the way that has a place for each part of the image."""
    layers: list[Tensor] = []
    thread, shape = threading.get_ident(), network.spec.preprocessing.shape

    def note(_layer: Any, _inputs: Any, output: Any) -> None:
        is_ours = threading.get_ident() == thread and isinstance(output, Tensor)
        is_of_batch = is_ours and output.requires_grad and output.shape[:1] == inputs.shape[:1]
        if is_of_batch and _as_grid(output, shape) is not None:
            layers.append(output)

    with ExitStack() as stack:
        for layer in network.body.modules():
            stack.enter_context(layer.register_forward_hook(note))
        return network(inputs), layers


def _contributions(evidence: Tensor, layers: list[Tensor], shape: tuple[int, int]) -> Tensor:
    """From the later half of the last stage, since a ViT's very last patches reach no answer."""
    if not layers:
        raise UserError("This model has no feature maps or patches to draw a heat map from.")
    stage = list({id(each): each for each in layers if each.shape == layers[-1].shape}.values())
    late = stage[len(stage) // 2 :]
    slopes = torch.autograd.grad(evidence, late, materialize_grads=True)
    values, weights = (
        _as_grid(torch.cat([each.detach().float() for each in tensors]), shape)
        for tensors in (late, slopes)
    )
    assert values is not None and weights is not None
    by_layer: Tensor = (weights * (values - values.mean((1, 2), keepdim=True))).sum(3)
    return torch.stack(by_layer.chunk(len(late))).sum(0)


def _as_grid(values: Tensor, shape: tuple[int, int]) -> Tensor | None:
    """(batch, rows, columns, channels), if these are feature maps or the tokens of patches."""
    height, width = shape
    if values.ndim == 3:
        grids = [(height // side, width // side) for side in range(1, min(shape) + 1)]
        for rows, columns in grids:
            if 0 <= (prefix := values.shape[1] - rows * columns) <= MOST_PREFIX_TOKENS:
                return values[:, prefix:].unflatten(1, (rows, columns)) if rows > 1 else None
    for grid in (values.permute(0, 2, 3, 1), values) if values.ndim == 4 else ():
        rows, columns = grid.shape[1:3]
        is_in_proportion = abs(rows * width - columns * height) <= height + width  # Within a cell.
        if rows * columns > 1 and is_in_proportion:
            return grid
    return None


def _on_image(heat: Tensor, whole: Tensor, rule: Preprocessing) -> Tensor:
    """Undo the framing. What a central crop left out had no say."""
    boxes = rule.boxes(np.array([whole.shape[:2]]))
    seen, placed = (Box(*each[0].tolist()) for each in (boxes, rule.placements(boxes[:, 2:])))
    canvas = torch.zeros(whole.shape[:2])
    resized = interpolate(placed.cut(heat)[None, None], seen[2:], mode="bilinear")
    seen.cut(canvas).copy_(resized[0, 0])
    return canvas


def _scaled(heat: Tensor) -> Tensor:
    return heat / heat.max().clamp(min=torch.finfo(heat.dtype).tiny)
