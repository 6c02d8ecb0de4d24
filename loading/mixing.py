"""MixUp and CutMix, for any kind of target."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from .batches import Batch

WeightedTargets = list[tuple[Tensor, Tensor]]
"""Targets with their weights. A mixed image has one of each for both of its sources."""


@dataclass(frozen=True)
class Mixing:
    """Each field is its method's alpha, or 0 for off. Draws come from torch's generator."""

    mixup: float = 0.0
    cutmix: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.mixup or self.cutmix)

    def apply(self, batch: Batch, weights: Tensor) -> tuple[Tensor, WeightedTargets]:
        """`weights` are what the batch's labels count for."""
        if not self:
            return batch.inputs, [(batch.targets, weights)]
        methods = [pair for pair in ((_blend, self.mixup), (_paste, self.cutmix)) if pair[1]]
        method, alpha = methods[int(torch.randint(len(methods), ()))]
        # Fillers come last, so the ring of partners closes before them.
        counted = batch.weights.count_nonzero().clamp(min=1)
        partners = (torch.arange(len(batch.ids), device=counted.device) - 1) % counted
        share = float(torch.distributions.Beta(alpha, alpha).sample())
        images, share = method(batch.inputs.float(), batch.inputs[partners].float(), share)
        theirs = batch.targets[partners], weights[partners] * (1 - share) * (batch.weights > 0)
        return images, [(batch.targets, weights * share), theirs]


def _blend(images: Tensor, partners: Tensor, share: float) -> tuple[Tensor, float]:
    return partners.lerp(images, share), share


def _paste(images: Tensor, partners: Tensor, share: float) -> tuple[Tensor, float]:
    """Also returns the share of each image that is left, since the patch is cut at the edges."""
    spans, covered = [], 1.0
    for side in images.shape[1:3]:
        centre, reach = int(torch.randint(side, ())), int(side * math.sqrt(1 - share) / 2)
        spans.append(slice(max(0, centre - reach), min(side, centre + reach)))
        covered *= (spans[-1].stop - spans[-1].start) / side
    images[:, *spans] = partners[:, *spans]
    return images, 1 - covered
