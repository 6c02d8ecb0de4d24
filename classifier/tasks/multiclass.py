"""One class for each image."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from ...data_prep.shards.manifest import Manifest
from ..metrics.multiclass import MulticlassScores
from . import WEIGHT_POWERS, Calibration, Loss, OutOfFoldProbe, Task

CANDIDATE_TEMPERATURES = tuple(np.geomspace(0.1, 10, 41).round(3).tolist())
SOFTENING = 2.0  # Distillation's temperature, which brings out the teacher's second choices.
PRIOR_IMAGES, PRIOR_NOISE = 20, 0.2
EVEN_RATIO = 2  # Of the commonest class to the rarest.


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

    def scores(self, classes: list[str], temperatures: Sequence[float]) -> MulticlassScores:
        """At the temperature, of those given to `of`, that fits the labels best."""
        # As in Platt scaling: a few samples that are all right are no ground for certainty.
        doubt = 1 / (len(self.labels) + 2)
        gap = torch.lerp(self.label_gaps, self.mean_gaps, doubt).mean()
        best = int((self.top_losses.mean(0) + gap / torch.tensor(temperatures)).argmin())
        top_losses, temperature = self.top_losses[:, best], temperatures[best]
        return MulticlassScores(
            classes=classes,
            labels=self.labels.numpy(),
            predictions=self.predictions.numpy(),
            label_ranks=self.label_ranks.numpy(),
            confidences=(-top_losses).exp().numpy(),
            losses=(top_losses + self.label_gaps / temperature).numpy(),
            temperature=temperature,
        )


class Multiclass(Task):
    name = "multiclass"
    metrics = ("accuracy", "balanced_accuracy", "macro_f1")
    training_metric = "accuracy"
    answer_fields = ("label", "confidence")

    def loss(
        self, manifest: Manifest, label_smoothing: float, class_weights: str, device: torch.device
    ) -> Loss:
        counts = torch.tensor(manifest.splits["train"].class_counts).clamp(min=1).float()
        weighted_counts = counts ** (1 - WEIGHT_POWERS[class_weights])
        # Their mean over the samples is 1.
        weights = (counts.mean() / weighted_counts.mean() * weighted_counts / counts).to(device)

        def losses(logits: Tensor, labels: Tensor) -> Tensor:
            plain = cross_entropy(logits, labels, reduction="none", label_smoothing=label_smoothing)
            return plain * weights[labels]

        return losses

    def measure(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits.argmax(1) == targets).float()

    def _converted(self, stored: Tensor, own_ids: Tensor) -> Tensor:
        return own_ids.take(stored)

    def groups(self, targets: Tensor) -> Tensor:
        return targets

    def outcomes(
        self, logits: Tensor, targets: Tensor, calibration: Calibration | None
    ) -> Outcomes:
        return Outcomes.of(logits, targets, _temperatures(calibration))

    def scores(
        self, outcomes: Sequence[Tensor], calibration: Calibration | None
    ) -> MulticlassScores:
        return Outcomes(*outcomes).scores(self.classes, _temperatures(calibration))

    def quality(self, summary: Mapping[str, float]) -> float:
        return min(summary["accuracy"], summary["balanced_accuracy"])

    def _default_selection(self, manifest: Manifest) -> str:
        """Among even classes none can be ignored cheaply, and plain accuracy is less noisy."""
        splits = (manifest.splits[name].class_counts for name in ("train", "val"))
        is_even = all(max(each) <= EVEN_RATIO * min(filter(None, each)) for each in splits)
        return "accuracy" if is_even else "balanced_accuracy"

    def outputs(self, logits: Tensor, calibration: Calibration) -> Tensor:
        temperature: float = calibration["temperature"]
        return (logits / temperature).softmax(1)

    def logits_of(self, outputs: Tensor) -> Tensor:
        return outputs.clamp(min=torch.finfo(outputs.dtype).tiny).log()

    def pooled(self, calibrations: Sequence[Calibration]) -> Calibration:
        return {"temperature": 1.0}

    def imitation_loss(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        own, wanted = ((each / SOFTENING).log_softmax(1) for each in (logits, teacher_logits))
        return SOFTENING**2 * kl_div(own, wanted, reduction="none", log_target=True).sum(1)

    def evidence(self, logits: Tensor, outputs: Tensor) -> Tensor:
        return logits.gather(1, outputs.argmax(1, keepdim=True))[:, 0] - logits.mean(1)

    def doubt(self, probe: OutOfFoldProbe, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A first probe shows which classes get which labels by mistake. The second allows for that
        (forward correction), and Bayes' rule weighs its answer against the label."""
        guesses = probe(partial(cross_entropy, reduction="none"))
        chances = _label_chances(guesses.softmax(1), targets)

        def corrected(logits: Tensor, labels: Tensor) -> Tensor:
            return -(logits.log_softmax(1) + chances[labels]).logsumexp(1)

        posterior = (probe(corrected) + chances[targets]).double().softmax(1)
        others = posterior.scatter(1, targets[:, None], 0)
        return others.sum(1), others.argmax(1)

    def label_of(self, target: Tensor) -> str:
        return self.classes[int(target)]

    def affine(self, calibration: Calibration) -> tuple[Tensor, Tensor]:
        ones = torch.ones(self.head_width)
        return ones / calibration["temperature"], 0 * ones

    def grade(self, outputs: Tensor, targets: Tensor) -> float:
        return float(self.measure(outputs, targets).mean())

    def answer(self, outputs: Tensor, calibration: Calibration, top_k: int) -> dict[str, Any]:
        top = self._likeliest(outputs, top_k)
        label = next(iter(top))
        return {"label": label, "confidence": top[label], "top": top}


def _temperatures(calibration: Calibration | None) -> Sequence[float]:
    return [calibration["temperature"]] if calibration else CANDIDATE_TEMPERATURES


def _label_chances(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The log of the chance of each label (rows), given each true class (columns)."""
    classes = probabilities.shape[1]
    counts = (labels * classes + probabilities.argmax(1)).bincount(minlength=classes**2)
    # A few imagined images, mostly labelled rightly, stand in where a class has few.
    imagined = PRIOR_IMAGES * torch.eye(classes).lerp(torch.tensor(1 / classes), PRIOR_NOISE)
    counts = counts.view(classes, classes) + imagined
    return (counts / counts.sum(0)).log()
