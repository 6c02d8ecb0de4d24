"""How likely each label is wrong, by linear probes that did not see it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from ...classifier.tasks import Loss, Task
from ...common.logging import progress
from ..linear_probe import PENALTY, fit_linear
from ..settings.defaults import MOST_HEAD_SAMPLES

PENALTIES = tuple(PENALTY * 3**power for power in range(5))
ITERATIONS = 40


def doubt_labels(
    features: Tensor, targets: Tensor, folds: Tensor, task: Task
) -> tuple[Tensor, list[Any]]:
    """A score from 0 to 1 for each label, and the label to suggest."""

    def logits_for(fold: int, loss: Loss, penalty: float) -> Tensor:
        others = (folds != fold).nonzero()[:, 0]
        others = others[:: 1 + len(others) // MOST_HEAD_SAMPLES]
        head = fit_linear(features[others], targets[others], task, loss, penalty, ITERATIONS)
        bar.update()
        return linear(features[folds == fold], head["weight"], head["bias"])

    def probe(loss: Loss) -> Tensor:
        """The more wrong labels there are, the stronger the penalty that does best."""
        tried = {penalty: logits_for(0, loss, penalty) for penalty in PENALTIES}
        best = min(
            tried, key=lambda penalty: float(loss(tried[penalty], targets[folds == 0]).sum())
        )
        logits = torch.empty(len(features), task.head_width)
        for fold in folds.unique().tolist():
            logits[folds == fold] = logits_for(fold, loss, best) if fold else tried[best]
        return logits

    with progress("Fitting probes", None, unit="probe") as bar:
        scores, suggested = task.doubt(probe, targets)
    return scores, list(map(task.label_of, suggested))
