"""Telling that an image is unlike the training images, by how far its features lie from theirs.

A distance is Mahalanobis', from features of unit length to the nearest class's mean, under one
covariance for all classes. That is shrunk towards a sphere, and kept as its longest axes.
Fine-tuning makes the last stage forget all but the classes, so the stage before it has a say too.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self, cast

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from ..common.atomic import replacing
from ..common.errors import UserError

FAMILIARITY_NAME = "familiarity.safetensors"
PARTS, LAYER_PREFIXES = ("axes", "centres", "offsets"), ("", "earlier_")
MOST_AXES = 256
SHRINKAGE = 0.3  # The sphere's variance, as a share of the features' mean variance.
LEAST_CLASS_SAMPLES = 4
MARKED_SHARE, MOST_MARKED_SHARE = 0.035, 0.05  # Of familiar images.
ENOUGH_FOR_A_QUANTILE = 100
FOLDS = 5
MARGIN = 1.5  # At most above the farthest validation image, and if it can, below a blank frame.
LEAST_DISTANCE = 1e-6  # Rounding errors are smaller.


class Gaussians(nn.Module):
    """Of one layer's features."""

    axes: Tensor
    centres: Tensor
    offsets: Tensor

    def __init__(self, axes: Tensor, centres: Tensor, offsets: Tensor) -> None:
        super().__init__()
        for name, part in zip(PARTS, (axes, centres, offsets), strict=True):
            self.register_buffer(name, part.float().contiguous())

    @classmethod
    def fit(cls, features: Tensor, groups: Tensor) -> Self:
        points = _unit(features.double())
        # The mean of a tiny class would be little more than one image's features.
        groups = groups.where(groups.bincount()[groups] >= LEAST_CLASS_SAMPLES, -1)
        names, groups = groups.unique(return_inverse=True)
        means = torch.stack([points[groups == each].mean(0) for each in range(len(names))])
        _, lengths, directions = torch.linalg.svd(points - means[groups], full_matrices=False)
        variances = lengths.square()
        sphere = SHRINKAGE * variances.sum() / points.shape[1] + 1e-12
        # Along an axis, this much of a squared distance is explained by the training images.
        axes = (directions.T * (variances / (variances + sphere)).sqrt())[:, :MOST_AXES]
        centres = 2 * (means.T - axes @ (means @ axes).T)
        return cls(axes, centres, means.square().sum(1) - (means @ axes).square().sum(1))

    def forward(self, features: Tensor) -> Tensor:
        """Squared distances, in operations that every export has."""
        points = _unit(features)
        along = points @ self.axes
        nearest = (self.offsets - points @ self.centres).amin(1)
        return (1 - (along * along).sum(1) + nearest).clamp(min=0)


class Familiarity(nn.Module):
    threshold: Tensor

    def __init__(self, layers: Sequence[Gaussians], threshold: Tensor) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.register_buffer("threshold", threshold.float())

    @classmethod
    def fit(
        cls,
        trained: Sequence[Tensor],
        groups: Tensor,
        held_out: Sequence[Tensor],
        blanks: Sequence[Tensor],
    ) -> Self:
        """From the embeddings of training images, of validation images and of blank frames."""
        fitted = cls._without_threshold(trained, groups)
        familiar = fitted.distances(held_out).clamp(min=LEAST_DISTANCE)
        highest = MARGIN * familiar.max()
        if len(familiar) < ENOUGH_FOR_A_QUANTILE and len(groups) >= FOLDS:
            # A few images show the level, which training may have lowered, but not the tail.
            crossed = cls._out_of_fold(trained, groups).clamp(min=LEAST_DISTANCE)
            level = (familiar.mean() / crossed.mean()).clamp(min=1)
            familiar = torch.cat([familiar, level * crossed])
        shares = torch.tensor([MARKED_SHARE, MOST_MARKED_SHARE])
        usual, lowest = familiar.quantile(((1 - shares) * (1 + 1 / len(familiar))).clamp(max=1))
        # To a model that knows blurred photos, a blank frame is only just unfamiliar.
        far = fitted.distances(blanks)
        catching = (far[far > lowest] / MARGIN).clamp(min=lowest)
        fitted.threshold = torch.stack([usual, highest, *catching]).min()
        return fitted

    @classmethod
    def _without_threshold(cls, trained: Sequence[Tensor], groups: Tensor) -> Self:
        return cls([Gaussians.fit(each, groups) for each in trained], torch.tensor(math.inf))

    @classmethod
    def _out_of_fold(cls, trained: Sequence[Tensor], groups: Tensor) -> Tensor:
        folds, distances = torch.arange(len(groups)) % FOLDS, []
        for is_held in (folds == fold for fold in range(FOLDS)):
            others = cls._without_threshold([each[~is_held] for each in trained], groups[~is_held])
            distances.append(others.distances([each[is_held] for each in trained]))
        return torch.cat(distances)

    def distances(self, embeddings: Sequence[Tensor]) -> Tensor:
        """The geometric mean over the layers, of which there are one or two."""
        pairs = zip(self.layers, embeddings, strict=False)  # Some models store only the first.
        first, *second = (layer(each) for layer, each in pairs)
        return cast(Tensor, (first * second[0]).sqrt() if second else first)

    def forward(self, embeddings: Sequence[Tensor]) -> Tensor:
        """Which images are unfamiliar."""
        if torch.compiler.is_exporting():
            return self.distances(embeddings) > self.threshold
        # A distance is a small difference of numbers near 1, which 16 bits would lose.
        with torch.autocast("cpu", enabled=False):
            distances = self.distances([each.cpu() for each in embeddings])
        return (distances > self.threshold).to(embeddings[0].device)


def _unit(features: Tensor) -> Tensor:
    return features / ((features * features).sum(1, keepdim=True) + 1e-12).sqrt()


def write_familiarity(folder: Path, familiarity: Familiarity) -> None:
    tensors = {"threshold": familiarity.threshold}
    for prefix, layer in zip(LAYER_PREFIXES, familiarity.layers, strict=False):
        tensors |= layer.state_dict(prefix=prefix)
    with replacing(folder / FAMILIARITY_NAME) as partial:
        partial.write_bytes(save(tensors))


def read_familiarity(folder: Path) -> Familiarity | None:
    """None for a model of version 1, and until its run has finished."""
    path = folder / FAMILIARITY_NAME
    if not path.exists():
        return None
    try:
        tensors = load_file(path)
        prefixes = LAYER_PREFIXES[: len(tensors) // len(PARTS)]
        layers = [Gaussians(*(tensors[prefix + name] for name in PARTS)) for prefix in prefixes]
        return Familiarity(layers, tensors["threshold"])
    except (SafetensorError, KeyError) as error:
        raise UserError(f"{path} is damaged. Copy the folder again.") from error
