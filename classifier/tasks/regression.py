"""One number for each image. The network sees it standardised; users see their own units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...common.errors import UserError
from ...data_prep.shards.manifest import Manifest, Target
from ..metrics.regression import RegressionScores, r_squared
from . import Calibration, Loss, OutOfFoldProbe, Task

CANDIDATE_PENALTIES = tuple(0.01 * 2.0**power for power in range(14))
LABEL_DIGITS = 5


@dataclass(frozen=True)
class Regression(Task):
    target: Target

    name = "regression"
    metrics = ("r2", "mae", "rmse")
    training_metric = "mae"
    output_name = "value"
    answer_fields = ("value",)

    @property
    def head_width(self) -> int:
        return 1

    @property
    def output_scale(self) -> float:
        return self.target.std

    def loss(
        self, manifest: Manifest, label_smoothing: float, class_weights: str, device: torch.device
    ) -> Loss:
        if class_weights != "none":
            raise UserError("Regression has no classes to weight. Leave out --class-weights.")
        return _losses

    def measure(self, logits: Tensor, targets: Tensor) -> Tensor:
        return (logits[:, 0] - targets).abs() * self.target.std

    def probe_penalty(self, features: Tensor, targets: Tensor) -> float:
        """It depends on the targets' noise, so generalised cross-validation chooses it."""
        samples, width = features.shape
        centred = targets - targets.mean()
        variances, axes = torch.linalg.eigh((features.T @ features).cpu().double())
        reach = (axes.T @ (features.T @ centred).cpu().double()).square()
        ridges = 2 * width * torch.tensor(CANDIDATE_PENALTIES)[:, None]
        totals = variances.clamp(min=0) + ridges
        errors = float(centred @ centred) - (reach * (totals + ridges) / totals.square()).sum(1)
        freedom = samples - 1 - (1 - ridges / totals).sum(1)
        return CANDIDATE_PENALTIES[int((errors / freedom.square()).argmin())]

    def _converted(self, stored: Tensor, own_ids: Tensor) -> Tensor:
        return ((stored - self.target.mean) / self.target.std).float()

    def scores(
        self, outcomes: Sequence[Tensor], calibration: Calibration | None
    ) -> RegressionScores:
        logits, targets = (column.double() for column in outcomes)
        truths, answers = (self.outputs(each, {}).numpy() for each in (targets, logits[:, 0]))
        return RegressionScores(truths, answers, float(_losses(logits, targets).mean()))

    def outputs(self, logits: Tensor, calibration: Calibration) -> Tensor:
        return logits * self.target.std + self.target.mean

    def grade(self, outputs: Tensor, targets: Tensor) -> float:
        return r_squared(self.outputs(targets.double(), {}).numpy(), outputs[:, 0].double().numpy())

    def answer(self, outputs: Tensor, calibration: Calibration, top_k: int) -> dict[str, Any]:
        return {"value": float(outputs)}

    def description(self, calibration: Calibration) -> dict[str, Any]:
        return super().description(calibration) | {"target": self.target.name}

    def logits_of(self, outputs: Tensor) -> Tensor:
        return (outputs - self.target.mean) / self.target.std

    def pooled(self, calibrations: Sequence[Calibration]) -> Calibration:
        return {}

    def imitation_loss(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        return _losses(logits, teacher_logits[:, 0])

    def evidence(self, logits: Tensor, outputs: Tensor) -> Tensor:
        return (logits * self.logits_of(outputs).sign())[:, 0]  # What leads away from the mean.

    def doubt(self, probe: OutOfFoldProbe, targets: Tensor) -> tuple[Tensor, Tensor]:
        """A half where the error is three times the root mean square of all."""
        answers = probe(_losses)[:, 0]
        squares = (answers - targets).square()
        return squares / (squares + 9 * squares.mean()).clamp(min=1e-12), answers

    def label_of(self, target: Tensor) -> float:
        # Standardising in float32 left noise in the last digits.
        decimals = LABEL_DIGITS - math.ceil(math.log10(self.target.std))
        return round(float(self.outputs(target.double(), {})), decimals) + 0.0

    def affine(self, calibration: Calibration) -> tuple[Tensor, Tensor]:
        return torch.tensor([self.target.std]), torch.tensor([self.target.mean])

    def is_known_to(self, parent: Task) -> bool:
        return isinstance(parent, Regression) and parent.target.name == self.target.name

    def head_from(self, parent: Task, theirs: Tensor, fresh: Tensor, is_bias: bool) -> Tensor:
        """Rescaled, so that it gives the answers that it gave."""
        if not (isinstance(parent, Regression) and self.is_known_to(parent)):
            return fresh
        shift = parent.target.mean - self.target.mean if is_bias else 0
        return (theirs * parent.target.std + shift) / self.target.std


def _losses(logits: Tensor, targets: Tensor) -> Tensor:
    return (logits[:, 0] - targets).square() / 2
