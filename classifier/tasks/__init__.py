"""A task owns all that depends on the kind of target. Nothing else asks which task it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from ...common.errors import UserError, some_of
from ...data_prep.shards.manifest import Manifest
from ..metrics import FIGURES, in_words
from ..metrics.scores import Calibration as Calibration
from ..metrics.scores import Scores as Scores

Loss = Callable[[Tensor, Tensor], Tensor]
"""From a batch's logits and targets to one loss for each sample."""
OutOfFoldProbe = Callable[[Loss], Tensor]
"""From a loss to each sample's logits, by a linear probe that did not see the sample."""
WEIGHT_POWERS = {"none": 0.0, "sqrt": 0.5, "balanced": 1.0}
"""For each `class_weights`, the power of its rarity by which a class is weighted."""


@dataclass(frozen=True)
class Task(ABC):
    classes: list[str]

    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    """Those in a summary, beside the loss. The first is 1 for a perfect model."""
    training_metric: ClassVar[str]
    """The name of the mean of `measure`."""
    output_name: ClassVar[str] = "probabilities"
    answer_fields: ClassVar[tuple[str, ...]]
    """The fields of a `Prediction` that are its answer."""

    @property
    def head_width(self) -> int:
        return len(self.classes)

    @property
    def output_scale(self) -> float:
        """How much `outputs` vary."""
        return 1.0

    @abstractmethod
    def loss(
        self, manifest: Manifest, label_smoothing: float, class_weights: str, device: torch.device
    ) -> Loss:
        """For the linear probe and the loop alike."""

    @abstractmethod
    def measure(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A cheap figure for each sample, to log beside the training loss."""

    def target_converter(self, manifest: Manifest, split: str) -> Callable[[Tensor], Tensor]:
        """From a split's targets to this model's, on the host. Refuses data that does not fit."""
        if manifest.task != self.name:
            raise UserError(
                f"The model is for {self.name}, but the data is for {manifest.task}. "
                f"Prepare the images with --task {self.name}."
            )
        ids = {name: number for number, name in enumerate(self.classes)}
        counts = zip(manifest.classes, manifest.splits[split].class_counts, strict=True)
        if unknown := [name for name, count in counts if count and name not in ids]:
            raise UserError(
                f"The data has classes that the model lacks: {some_of(unknown)}. "
                f"Use the model's names: {some_of(self.classes)}."
            )
        own_ids = torch.tensor([ids.get(name, 0) for name in manifest.classes], dtype=torch.int64)
        return lambda stored: self._converted(stored, own_ids)

    @abstractmethod
    def _converted(self, stored: Tensor, own_ids: Tensor) -> Tensor:
        """`own_ids` has this model's id for each class of the data."""

    def probe_penalty(self, features: Tensor, targets: Tensor) -> float | None:
        """The linear probe's penalty for these centred features, if the usual one will not do."""
        return None

    def groups(self, targets: Tensor) -> Tensor:
        """A number for each sample, shared by those that should look alike."""
        return targets.new_zeros(len(targets), dtype=torch.int64)

    def outcomes(
        self, logits: Tensor, targets: Tensor, calibration: Calibration | None
    ) -> Sequence[Tensor]:
        """What `scores` needs of a batch, as columns with a row for each sample."""
        return logits, targets

    @abstractmethod
    def scores(self, outcomes: Sequence[Tensor], calibration: Calibration | None) -> Scores:
        """Without a calibration, the one that fits best is found."""

    def scores_of(self, outputs: Tensor, targets: Tensor, pooled: Calibration) -> Scores:
        return self.scores(self.outcomes(self.logits_of(outputs), targets, pooled), pooled)

    def choose_selection(self, asked: str | None, manifest: Manifest) -> str:
        """The metric by which a new run picks its best model."""
        if asked not in (None, "loss", *self.metrics):
            raise UserError(
                f"A {self.name} model has no {asked}. "
                f"Give --select-by one of: {', '.join(self.metrics)}, loss."
            )
        return asked or self._default_selection(manifest)

    def _default_selection(self, manifest: Manifest) -> str:
        return self.metrics[0]

    def selection_key(self, summary: Mapping[str, float], metric: str | None) -> tuple[float, ...]:
        """The best model has the highest key. A run that names no metric uses the first."""
        names = metric or self.metrics[0], "loss"
        return tuple(FIGURES[name].merit(summary[name]) for name in names)

    def quality(self, summary: Mapping[str, float]) -> float:
        """1 for a perfect model and about 0 for a useless one. It sets how long a run trains."""
        return summary[self.metrics[0]]

    def describe(self, summary: Mapping[str, float]) -> str:
        return in_words(summary)

    @abstractmethod
    def outputs(self, logits: Tensor, calibration: Calibration) -> Tensor:
        """What prediction and every export give, in operations that every export has."""

    @abstractmethod
    def logits_of(self, outputs: Tensor) -> Tensor:
        """The inverse of `outputs`, under a `pooled` calibration."""

    @abstractmethod
    def pooled(self, calibrations: Sequence[Calibration]) -> Calibration:
        """For the mean of several models' outputs, which are calibrated already."""

    @abstractmethod
    def imitation_loss(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """For each sample, how far a student's answer lies from its teacher's."""

    @abstractmethod
    def evidence(self, logits: Tensor, outputs: Tensor) -> Tensor:
        """For each image, what speaks for the answer in `outputs`. A heat map shows its source."""

    @abstractmethod
    def doubt(self, probe: OutOfFoldProbe, targets: Tensor) -> tuple[Tensor, Tensor]:
        """For each sample, how likely its target is wrong, and the target to suggest."""

    @abstractmethod
    def label_of(self, target: Tensor) -> str | list[str] | float:
        """One target, as the user would write it."""

    @abstractmethod
    def affine(self, calibration: Calibration) -> tuple[Tensor, Tensor]:
        """The scale and the shift that `outputs` gives each logit, before any activation."""

    @abstractmethod
    def grade(self, outputs: Tensor, targets: Tensor) -> float:
        """The first of `metrics`, from what an export gave."""

    @abstractmethod
    def answer(self, outputs: Tensor, calibration: Calibration, top_k: int) -> dict[str, Any]:
        """The fields of a `Prediction`, from one image's outputs."""

    def description(self, calibration: Calibration) -> dict[str, Any]:
        """What a program needs to read an export's outputs."""
        return {"task": self.name, "classes": self.classes}

    def is_known_to(self, parent: "Task") -> bool:
        """Whether another model's head gives every output of this one."""
        return parent.name == self.name and set(self.classes) <= set(parent.classes)

    def head_from(self, parent: "Task", theirs: Tensor, fresh: Tensor, is_bias: bool) -> Tensor:
        """A weight or bias of a new head, with what another model's head knows of this task."""
        if parent.name != self.name:
            return fresh
        rows = {name: number for number, name in enumerate(parent.classes)}
        return torch.stack(
            [
                theirs[rows[name]] if name in rows else row
                for name, row in zip(self.classes, fresh, strict=True)
            ]
        )

    def _likeliest(self, probabilities: Tensor, count: int) -> dict[str, float]:
        shares, ids = probabilities.topk(min(count, len(self.classes)))
        return dict(
            zip((self.classes[each] for each in ids.tolist()), shares.tolist(), strict=True)
        )
