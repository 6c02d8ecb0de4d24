"""The automatic choices. They follow from the model and the data, never from the hardware."""

import math
from typing import Any

from torch import nn

from ...classifier.architectures import describe
from ...classifier.network import Network
from ...common.errors import UserError
from ...data_prep.shards.manifest import Manifest
from .declared import AugmentationSettings, OptimizationSettings, RecipeSettings, TrainSettings
from .effort import EFFORTS
from .inputs import STRIDE
from .model_choice import TINY_IMAGE, is_pretrained, parent_of
from .resolved import HELD_BY_SPEC, Recipe

RISING_SIXTHS = (4, 4, 4, 4, 4, 4, 5)  # Of the image size, which the last eighth of the steps has.
SMALLEST_RISING_SIZE = 96
CROP_SCALE = 0.7
NARROW_GAP, USUAL_GAP, WIDE_GAP = 0.1, 0.25, 0.35  # Of the linear probe's score from a perfect one.
DEEPER_SHARE = 0.2
MOST_HASTE = 3.5
LEAST_BATCHNORM_BATCH = 4
BASE_BATCH = 32
MOST_HEAD_SAMPLES = 65_536  # Bounds the memory that their features take.
HEAD_LR = 2e-3  # A new head's weights are no guide to its rate.
LORA_LR = 1e-3
EMA_DECAY = 0.95
FOR_EPOCHS = {*AugmentationSettings.model_fields, *OptimizationSettings.model_fields, "dropout"}
FOR_THE_PROBE_TOO = {
    "batch_size",
    "head_samples",
    "loss",
    "label_smoothing",
    "class_weights",
    "seed",
}
ONLY_FOR_EPOCHS = FOR_EPOCHS - FOR_THE_PROBE_TOO - {"select_by", "include_trained"}


def freezes_batchnorm(settings: TrainSettings) -> bool:
    if settings.freeze_batchnorm is not None:
        return settings.freeze_batchnorm
    is_tiny = (settings.batch_size or BASE_BATCH) < LEAST_BATCHNORM_BATCH
    by_default = settings.batchnorm == "auto" and is_tiny and is_pretrained(settings)
    return by_default or settings.batchnorm == "frozen"


def choose_recipe(
    settings: TrainSettings,
    manifest: Manifest,
    network: Network,
    probe_quality: float | None = None,
) -> Recipe:
    """Called again once the linear probe is scored, which can change depth, length and rate."""
    train, parent = manifest.splits["train"], parent_of(settings)
    pretrained = is_pretrained(settings)
    needs_head = pretrained and not (parent and network.spec.task.is_known_to(parent.task))
    head_only = settings.freeze == "backbone"
    head_samples = _head_samples(settings, manifest, network, needs_head)
    probe_gap = 1 - probe_quality if probe_quality is not None and not head_only else None
    gap = USUAL_GAP if probe_gap is None else probe_gap
    epochs = _epochs(train.samples, network, pretrained, EFFORTS[settings.effort].length, gap)

    size = network.spec.preprocessing.size
    fixed_size = settings.image_size or describe(network.spec.architecture).fixed_input_size
    # Averaged weights make early epochs good, but BatchNorm's statistics would lag behind them.
    is_averaged = needs_head and not (head_only or network.batchnorms())
    # Epochs at a small size score lower, and so would try the patience.
    is_rising = needs_head and settings.freeze == "auto" and size > SMALLEST_RISING_SIZE
    is_rising = is_rising and not (fixed_size or (settings.patience and not is_averaged))
    batch_size = min(settings.batch_size or default_batch_size(train.samples), train.samples)
    task = network.spec.task
    is_uneven = task.choose_selection(None, manifest) == "balanced_accuracy"
    choices: dict[str, Any] = {
        "model": network.spec.architecture,
        "pretrained": pretrained,
        "select_by": task.choose_selection(settings.select_by, manifest),
        "class_weights": "sqrt" if is_uneven else "none",
        "frozen_stages": _frozen_stages(settings, network, needs_head, gap),
        "freeze_batchnorm": freezes_batchnorm(settings),
        "head_samples": head_samples,
        "train_sizes": _rising_sizes(size) if is_rising else [],
        "sizes_each_epoch": is_averaged or bool(settings.patience),
        "val_at_train_size": True,
        "crop_scale": 1.0 if size <= TINY_IMAGE or head_only else CROP_SCALE,
        "flip": False,
        "ema_decay": EMA_DECAY if is_averaged else 0.0,
        "weight_decay": 0.05 if settings.optimizer == "adamw" else 1e-4,
    }
    if settings.lr is None:
        choices |= _learning_rates(settings, network, pretrained, batch_size, probe_gap)
    given = settings.model_dump(mode="json", include=ONLY_FOR_EPOCHS, exclude_defaults=True)
    wants_epochs = any(value != choices.get(name) for name, value in given.items())
    head_is_enough = head_only and head_samples >= train.samples and not wants_epochs
    head_is_enough &= not settings.teacher
    choices["epochs"] = 0 if head_is_enough else epochs
    asked = settings.part(RecipeSettings).model_dump(mode="json", exclude=set(HELD_BY_SPEC))
    recipe = {name: choices.get(name) if value is None else value for name, value in asked.items()}
    return recipe | {"batch_size": batch_size}


def _head_samples(
    settings: TrainSettings, manifest: Manifest, network: Network, needs_head: bool
) -> int:
    is_linear = isinstance(network.head, nn.Linear)
    if settings.head_samples and not is_linear:
        raise UserError("This model's head is not one linear layer. Use --head-samples 0.")
    if settings.head_samples is not None:
        return settings.head_samples
    is_all = settings.freeze == "backbone"
    wanted = MOST_HEAD_SAMPLES if is_all else max(1024, 16 * len(manifest.classes))
    most = min(MOST_HEAD_SAMPLES, manifest.splits["train"].labelled)
    return min(wanted, most) if needs_head and is_linear else 0


def _frozen_stages(settings: TrainSettings, network: Network, needs_head: bool, gap: float) -> int:
    stages = len(network.stages()) - 1
    # Features that separate the classes badly went astray early in the network.
    share = EFFORTS[settings.effort].frozen_share - (DEEPER_SHARE if gap > WIDE_GAP else 0)
    early = int(round(share * stages, 6)) if needs_head else 0
    chosen = {"auto": early, "none": 0, "backbone": stages}[settings.freeze]
    if settings.frozen_stages not in (None, chosen) and settings.freeze != "auto":
        raise UserError(f"--frozen-stages contradicts --freeze {settings.freeze}. Give only one.")
    if (settings.frozen_stages or 0) > stages:
        name = network.spec.architecture
        raise UserError(f"{name} has {stages} stages below its head. Lower --frozen-stages.")
    return chosen


def _epochs(samples: int, network: Network, pretrained: bool, length: float, gap: float) -> int:
    """`gap` is how far the linear probe is from a perfect score."""
    if not pretrained:
        return round(30 * length)
    # The larger steps that BatchNorm allows take longer to settle.
    usual = min(15, max(3, (42 if network.batchnorms() else 30) / samples**0.25))
    return max(1, round(usual * length * min(1, gap / USUAL_GAP) ** (1 / 3)))


def default_batch_size(samples: int) -> int:
    """Doubles each time that the set grows fourfold."""
    doublings = int(math.log(max(1, samples / 400), 4))
    return min(1024, BASE_BATCH << doublings)


def _rising_sizes(size: int) -> list[int]:
    least = min(size, SMALLEST_RISING_SIZE)
    return [*(max(least, STRIDE * round(n / 6 * size / STRIDE)) for n in RISING_SIXTHS), size]


def _learning_rates(
    settings: TrainSettings, network: Network, pretrained: bool, batch_size: int, gap: float | None
) -> dict[str, float]:
    is_relative = settings.relative_lr or settings.head_lr
    if settings.optimizer == "sgd" and not is_relative:
        return {"lr": 0.01 if pretrained else 0.05}
    if settings.lora and not is_relative:
        return {"lr": LORA_LR}
    if not pretrained and not is_relative:
        return {"lr": 2e-3}
    # BatchNorm undoes a change of scale in the layer before it, so such models take larger steps.
    rate = 0.02 if network.batchnorms() and not freezes_batchnorm(settings) else 0.002
    # Small steps keep good features, but would take too long to mend poor ones.
    haste = min(MOST_HASTE, max(1, gap / NARROW_GAP)) if gap and not network.batchnorms() else 1
    rate = round(rate * haste * math.sqrt(min(2, batch_size / BASE_BATCH)), 4)
    head_lr = HEAD_LR * (settings.relative_lr or rate) / rate
    return {"relative_lr": rate, "head_lr": float(f"{head_lr:.3g}")}
