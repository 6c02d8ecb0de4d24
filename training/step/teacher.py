"""Distillation: a saved model, or an ensemble, answers for the pixels that the student sees."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...classifier.ensemble import Ensemble, columns_for
from ...classifier.hardware import Hardware
from ...classifier.tasks import Task
from ...distributed.group import RankGroup
from ...loading.batches import Batch, upload
from ..starting_weights import send_models

LABELS_SHARE = 0.1  # Of the loss. The teacher has the rest.


@dataclass(frozen=True)
class Teacher:
    ensemble: Ensemble
    task: Task
    """The student's."""
    labelled: int
    """Samples with ids from here on have no label."""
    hardware: Hardware

    @classmethod
    def of(
        cls, runs: Sequence[Path], task: Task, labelled: int, hardware: Hardware, group: RankGroup
    ) -> Self | None:
        if not runs:
            return None
        models = send_models(group, runs)
        for each in models:
            hardware.for_inference(each.network)
        return cls(Ensemble(models), task, labelled, hardware)

    def labels_weights(self, batch: Batch) -> Tensor:
        """The batch's weights, for the loss on its labels."""
        is_labelled = upload(batch.ids.numpy() < self.labelled, batch.weights.device)
        return LABELS_SHARE * batch.weights * is_labelled

    def loss(self, inputs: Tensor, logits: Tensor, weights: Tensor) -> Tensor:
        shapes = (each.network.spec.preprocessing.shape for each in self.ensemble.members)
        with torch.no_grad():
            views = [_resized(inputs, shape) for shape in shapes]
            with self.hardware.autocast():
                outputs, _ = self.ensemble.outputs(views)
            wanted = self.task.logits_of(outputs[:, columns_for(self.task, self.ensemble.task)])
        return (1 - LABELS_SHARE) * self.task.imitation_loss(logits, wanted) @ weights


def _resized(images: Tensor, shape: tuple[int, int]) -> Tensor:
    if images.shape[1:3] == shape:
        return images
    planes = interpolate(images.permute(0, 3, 1, 2).float(), shape, mode="bilinear", antialias=True)
    return planes.permute(0, 2, 3, 1)
