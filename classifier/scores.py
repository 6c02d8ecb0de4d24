"""How a model did on each sample, kept in memory that does not grow with the classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

CANDIDATE_TEMPERATURES = tuple(np.geomspace(0.1, 10, 41).round(3).tolist())


@dataclass(frozen=True)
class Scores:
    """Each array has one value for each sample of a split, in the split's order."""

    labels: NDArray[np.int64]
    predictions: NDArray[np.int64]
    label_ranks: NDArray[np.int64]
    """How many classes scored above the true one."""
    confidences: NDArray[np.float32]
    losses: NDArray[np.float32]
    temperature: float

    @property
    def accuracy(self) -> float:
        return float((self.labels == self.predictions).mean())

    @property
    def loss(self) -> float:
        return float(self.losses.mean(dtype=np.float64))

    def summary(self) -> dict[str, float]:
        return {"accuracy": self.accuracy, "loss": self.loss, "samples": len(self.labels)}


class Outcomes(NamedTuple):
    """What is needed of the logits to score them at any of a list of temperatures."""

    labels: Tensor
    predictions: Tensor
    label_ranks: Tensor
    label_gaps: Tensor
    """How far the true class's logit lies below the highest."""
    mean_gaps: Tensor
    top_losses: Tensor
    """Minus the log of the confidence, with a column for each temperature."""

    @classmethod
    def of(cls, logits: Tensor, labels: Tensor, temperatures: Sequence[float]) -> "Outcomes":
        highest, predictions = logits.max(1, keepdim=True)
        gaps = highest - logits
        label_gaps = gaps.gather(1, labels[:, None])
        return cls(
            labels=labels,
            predictions=predictions[:, 0],
            label_ranks=(gaps < label_gaps).sum(1),
            label_gaps=label_gaps[:, 0],
            mean_gaps=gaps.mean(1),
            top_losses=torch.stack([(gaps / -each).logsumexp(1) for each in temperatures], 1),
        )

    def scores(self, temperatures: Sequence[float]) -> Scores:
        """At the temperature, of those given to `of`, that fits the labels best."""
        # As in Platt scaling: a few samples that are all right are no ground for certainty.
        doubt = 1 / (len(self.labels) + 2)
        gap = torch.lerp(self.label_gaps, self.mean_gaps, doubt).mean()
        best = int((self.top_losses.mean(0) + gap / torch.tensor(temperatures)).argmin())
        top_losses, temperature = self.top_losses[:, best], temperatures[best]
        return Scores(
            labels=self.labels.numpy(),
            predictions=self.predictions.numpy(),
            label_ranks=self.label_ranks.numpy(),
            confidences=(-top_losses).exp().numpy(),
            losses=(top_losses + self.label_gaps / temperature).numpy(),
            temperature=temperature,
        )
