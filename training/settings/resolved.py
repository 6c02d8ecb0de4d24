"""The recipe once every choice is made, with a part for each thing that uses it."""

import math
from dataclasses import dataclass, fields
from typing import Any, Self

from ...classifier.network import Network
from ...classifier.preprocessing import Preprocessing
from ...data_prep.shards.manifest import Split
from ...loading.augmentation import Augmentation
from ...loading.mixing import Mixing
from ...loading.schedule import Schedule
from ..step.optimizer import OptimizerConfig

Recipe = dict[str, Any]
"""Settings by the names of their flags, as `run.json` stores them."""
HELD_BY_SPEC = ("image_size", "framing")


@dataclass(frozen=True)
class StepConfig:
    seed: int
    clip_norm: float
    ema_decay: float


@dataclass(frozen=True)
class ResolvedSettings:
    """What the model itself is, its image size included, stands in its `ModelSpec`."""

    schedule: Schedule
    augmentation: Augmentation
    mixing: Mixing
    optimizer: OptimizerConfig
    step: StepConfig
    frozen_stages: int
    freeze_batchnorm: bool
    lora: int
    val_at_train_size: bool
    dropout: float
    head_samples: int
    label_smoothing: float
    class_weights: str
    patience: float
    continues_a_run: bool
    has_teacher: bool

    @property
    def has_first_model(self) -> bool:
        return bool(self.head_samples or self.continues_a_run or not self.schedule.epochs)

    def is_head_only(self, network: Network) -> bool:
        return self.frozen_stages >= len(network.stages()) - 1

    @classmethod
    def of(cls, recipe: Recipe, preprocessing: Preprocessing, train: Split) -> Self:
        resized = tuple(map(preprocessing.at_size, recipe["train_sizes"]))
        values = recipe | {
            "samples": train.samples,
            "head_samples": min(recipe["head_samples"], train.labelled),
            "has_teacher": bool(recipe["teacher"]),
            "preprocessings": resized or (preprocessing,),
            "freeze_batchnorm": bool(recipe["freeze_batchnorm"]),
            "val_at_train_size": bool(recipe["val_at_train_size"]),
            "lr": recipe["lr"] or recipe["relative_lr"],
            "is_relative": recipe["lr"] is None,
            "head_lr": recipe["lr"] or recipe["head_lr"],
            "clip_norm": recipe["clip_norm"] or math.inf,
            "patience": recipe["patience"] or math.inf,
            "continues_a_run": recipe["init_from"] is not None,
        }
        parts = {
            "schedule": _pick(Schedule, values),
            "augmentation": _pick(Augmentation, values),
            "mixing": _pick(Mixing, values),
            "optimizer": _pick(OptimizerConfig, values),
            "step": _pick(StepConfig, values),
        }
        return _pick(cls, values | parts)


def _pick[PartT](kind: type[PartT], values: dict[str, Any]) -> PartT:
    return kind(**{field.name: values[field.name] for field in fields(kind)})  # type: ignore[arg-type]
