"""Any number of tags for each image, each with a probability and a threshold of its own."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ...data_prep.shards.manifest import Manifest
from ..metrics.multilabel import MultilabelScores, average_precisions
from . import WEIGHT_POWERS, Calibration, Loss, OutOfFoldProbe, Task

CALIBRATION_ITERATIONS = 100
PRIOR_DEVIATIONS = (1.0, 3.0)  # Of a tag's log scale and of its bias, which few images barely fix.
LOWEST_THRESHOLD = 0.1  # Below it, a tag that the model cannot see would be given to every image.


class Multilabel(Task):
    name = "multilabel"
    metrics = ("mean_average_precision", "macro_f1")
    training_metric = "exact_match"
    answer_fields = ("labels",)

    def loss(
        self, manifest: Manifest, label_smoothing: float, class_weights: str, device: torch.device
    ) -> Loss:
        train = manifest.splits["train"]
        present = torch.tensor(train.class_counts, device=device).float()
        # Smoothing towards a half would drown a rare tag.
        shares = present / train.labelled
        odds_against = (train.labelled - present).clamp(min=1) / present.clamp(min=1)
        weights = odds_against ** WEIGHT_POWERS[class_weights]

        def losses(logits: Tensor, tags: Tensor) -> Tensor:
            smoothed = tags.lerp(shares, label_smoothing)
            return binary_cross_entropy_with_logits(
                logits, smoothed, pos_weight=weights, reduction="none"
            ).sum(1)

        return losses

    def measure(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits > 0) == targets.bool()).all(1).float()

    def _converted(self, stored: Tensor, own_ids: Tensor) -> Tensor:
        return torch.zeros(len(stored), self.head_width).index_add_(1, own_ids, stored.float())

    def scores(
        self, outcomes: Sequence[Tensor], calibration: Calibration | None
    ) -> MultilabelScores:
        logits, tags = outcomes
        calibration = calibration or _calibrate(logits, tags)
        calibrated = _calibrated(logits, calibration)
        answers = calibrated.sigmoid() >= torch.tensor(calibration["thresholds"])
        return MultilabelScores(
            self.classes, tags.bool().numpy(), calibrated.numpy(), answers.numpy(), calibration
        )

    def outputs(self, logits: Tensor, calibration: Calibration) -> Tensor:
        return _calibrated(logits, calibration).sigmoid()

    def grade(self, outputs: Tensor, targets: Tensor) -> float:
        tags = targets.bool().numpy()
        return float(average_precisions(outputs.numpy(), tags).sum() / max(1, tags.any(0).sum()))

    def answer(self, outputs: Tensor, calibration: Calibration, top_k: int) -> dict[str, Any]:
        is_present = outputs >= torch.tensor(calibration["thresholds"])
        labels = list(self._likeliest(outputs * is_present, int(is_present.sum())))
        return {"labels": labels, "top": self._likeliest(outputs, top_k)}

    def description(self, calibration: Calibration) -> dict[str, Any]:
        return super().description(calibration) | {"thresholds": calibration["thresholds"]}

    def logits_of(self, outputs: Tensor) -> Tensor:
        return outputs.logit(torch.finfo(outputs.dtype).eps)

    def pooled(self, calibrations: Sequence[Calibration]) -> Calibration:
        thresholds = torch.tensor([each["thresholds"] for each in calibrations]).mean(0)
        unchanged = {"scales": [1.0] * self.head_width, "biases": [0.0] * self.head_width}
        return unchanged | {"thresholds": thresholds.tolist()}

    def imitation_loss(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        wanted = teacher_logits.sigmoid()
        return binary_cross_entropy_with_logits(logits, wanted, reduction="none").sum(1)

    def evidence(self, logits: Tensor, outputs: Tensor) -> Tensor:
        return (logits * outputs).sum(1)

    def doubt(self, probe: OutOfFoldProbe, targets: Tensor) -> tuple[Tensor, Tensor]:
        """That of the image's most doubtful tag, present or absent."""
        logits = probe(lambda logits, tags: self.imitation_loss(logits, tags.logit()))
        doubts = (self.outputs(logits, _calibrate(logits, targets)) - targets).abs()
        highest = doubts.amax(1, keepdim=True)
        return highest[:, 0], (targets - (doubts >= highest.clamp(max=0.5)).float()).abs()

    def label_of(self, target: Tensor) -> list[str]:
        return list(compress(self.classes, target.tolist()))

    def affine(self, calibration: Calibration) -> tuple[Tensor, Tensor]:
        return torch.tensor(calibration["scales"]), torch.tensor(calibration["biases"])


def _calibrated(logits: Tensor, calibration: Calibration) -> Tensor:
    scales, biases = (
        torch.tensor(calibration[name], device=logits.device) for name in ("scales", "biases")
    )
    return logits * scales + biases


def _calibrate(logits: Tensor, tags: Tensor) -> Calibration:
    """Platt scaling for each tag. One that is always or never there keeps its logits."""
    present, absent = tags.sum(0), (1 - tags).sum(0)
    wanted = torch.where(tags.bool(), (present + 1) / (present + 2), 1 / (absent + 2))
    is_mixed = (present > 0) & (absent > 0)
    fitted = torch.zeros(2, tags.shape[1], requires_grad=True)
    deviations = torch.tensor(PRIOR_DEVIATIONS)[:, None]
    optimizer = torch.optim.LBFGS(
        [fitted], max_iter=CALIBRATION_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        calibrated = logits * fitted[0].exp() + fitted[1]
        misfit = binary_cross_entropy_with_logits(calibrated, wanted, reduction="none").sum(0)
        by_tag = misfit * is_mixed + (fitted / deviations).square().sum(0) / 2
        # So that rare and common tags converge together.
        total = (by_tag / (1 + present.minimum(absent))).mean()
        total.backward()
        return total

    if logits.isfinite().all():  # If not, the loss says that the run has diverged.
        optimizer.step(objective)
    log_scales, biases = fitted.detach()
    calibration = {"scales": log_scales.exp().tolist(), "biases": biases.tolist()}
    thresholds = _thresholds(_calibrated(logits, calibration).sigmoid())
    return calibration | {"thresholds": thresholds.where(is_mixed, 0.5).tolist()}


def _thresholds(probabilities: Tensor) -> Tensor:
    """For calibrated probabilities, F1 is highest at a threshold of half of that F1.

    It is the expected F1, since the measured one would fit the threshold to a few labels' luck.
    """
    hits = probabilities.sort(0, descending=True).values.cumsum(0)
    answered = torch.arange(1, len(hits) + 1)[:, None]
    return (hits / (answered + hits[-1])).amax(0).clamp(min=LOWEST_THRESHOLD)
