"""The answers that a cross-validated run's models give for the images that they did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ..classifier.metrics.scores import Calibration, Scores
from ..classifier.saved import model_folder, read_metadata, read_spec
from ..classifier.tasks import Task
from ..common.atomic import replacing
from .predictions import write_table

ANSWERS_NAME, TABLE_NAME = "answers.npz", "out_of_fold.csv"


def write_answers(fold: Path, paths: list[str], outputs: Tensor, targets: Tensor) -> None:
    with replacing(fold / ANSWERS_NAME) as partial, partial.open("wb") as file:
        np.savez_compressed(file, paths=paths, outputs=outputs.numpy(), targets=targets.numpy())


@dataclass(frozen=True)
class OutOfFold:
    task: Task
    calibration: Calibration
    paths: list[str]
    folds: list[int]
    outputs: Tensor
    targets: Tensor

    @classmethod
    def read(cls, folds: Sequence[Path]) -> Self:
        models = list(map(model_folder, folds))
        task, parts = read_spec(models[0]).task, []
        for fold in folds:
            with np.load(fold / ANSWERS_NAME) as answers:
                parts.append([answers[name] for name in ("paths", "outputs", "targets")])
        paths, outputs, targets = map(np.concatenate, zip(*parts, strict=True))
        return cls(
            task=task,
            calibration=task.pooled([read_metadata(each).calibration for each in models]),
            paths=paths.tolist(),
            folds=[fold for fold, (own, *_) in enumerate(parts) for _ in own],
            outputs=torch.from_numpy(outputs),
            targets=torch.from_numpy(targets),
        )

    def scores(self) -> Scores:
        return self.task.scores_of(self.outputs, self.targets, self.calibration)

    def write(self, run: Path) -> None:
        task, headings = self.task, ["path", "fold", "label", "answer", *self.task.classes]

        def row(number: int) -> list[object]:
            outputs, label = self.outputs[number], task.label_of(self.targets[number])
            answer = task.answer(outputs, self.calibration, 1)[task.answer_fields[0]]
            probabilities = outputs.numpy()[: len(task.classes)]
            return [self.paths[number], self.folds[number], label, answer, *probabilities]

        order = sorted(range(len(self.paths)), key=self.paths.__getitem__)
        write_table(run / TABLE_NAME, chain([headings], map(row, order)))
