"""Images that are like no others, and images that are too like one in another split."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...classifier.familiarity import Gaussians
from ...data_prep.fingerprints import Fingerprints, copies
from ...reports.audit import Duplicate, Outlier

MOST_REFERENCE_SAMPLES = 2048
OUTLIER_DEVIATIONS = 4
DEVIATIONS_PER_MAD = 1.4826
DUPLICATE_SIMILARITY = 0.95
SIMILARITIES_AT_ONCE = 2**24


def find_outliers(features: Tensor, groups: Tensor, folds: Tensor) -> list[Outlier]:
    """By the distance that tells unfamiliar images, from the other folds. The farthest first."""
    distances = torch.empty(len(features))
    for fold in folds.unique():
        others = (folds != fold).nonzero()[:, 0]
        others = others[:: 1 + len(others) // MOST_REFERENCE_SAMPLES]
        fitted = Gaussians.fit(features[others], groups[others])
        distances[folds == fold] = fitted(features[folds == fold]).sqrt()
    excess = distances - distances.median()
    deviations = excess / (DEVIATIONS_PER_MAD * excess.abs().median()).clamp(min=1e-6)
    farthest = deviations.argsort(descending=True)[: int((deviations > OUTLIER_DEVIATIONS).sum())]
    return list(map(Outlier, farthest.tolist(), deviations[farthest].tolist()))


def find_duplicates_across(
    features: Tensor, fingerprints: Fingerprints, split_sizes: list[int]
) -> list[Duplicate]:
    """Fingerprints know copies, and features also know crops and edits. The closest first."""
    points, found = normalize(features - features.mean(0)), []
    for start, stop in pairwise(np.cumsum(split_sizes).tolist()):
        parts = points[start:stop].split(max(1, SIMILARITIES_AT_ONCE // start))
        nearest = [(part @ points[:start].T).max(1) for part in parts]
        similarities, partners = (torch.cat(each).numpy() for each in zip(*nearest, strict=True))
        originals = {
            row: partners[row] for row in np.flatnonzero(similarities >= DUPLICATE_SIMILARITY)
        }
        originals |= copies(fingerprints[start:stop], fingerprints[:start]).tolist()
        found += [
            Duplicate(
                start + int(row), int(original), float(points[start + row] @ points[original])
            )
            for row, original in sorted(originals.items())
        ]
    return sorted(found, key=lambda each: -each.similarity)
