"""The automatic choices. They follow from the model and the data's size, never from the ranks."""

import math
from typing import Any

from torch import nn

from ..classifier.network import Blueprint, Network, describe
from ..classifier.preprocessing import Preprocessing
from ..classifier.saved import model_folder, read_blueprint
from ..data_prep.errors import UserError
from ..data_prep.manifest import Manifest
from ..data_prep.notices import log
from .settings import Run, TrainSettings

DEFAULT_MODEL = "convnext_tiny.fb_in22k_ft_in1k"
TINY_IMAGE = 64
FINE_TUNED_SIZE = 6 / 7  # Of the pretrained size, which layers that are trained soon forget.
RISING_SIZES = (3 / 6, 4 / 6, 4 / 6, 4 / 6, 4 / 6, 5 / 6, 5 / 6, 6 / 6)
SMALLEST_RISING_SIZE = 96
FROZEN_SHARE = 0.6
LEAST_BATCHNORM_BATCH = 4
BASE_BATCH = 32
MOST_HEAD_SAMPLES = 65_536  # Bounds the memory that their features take.


def parent_of(settings: TrainSettings) -> Blueprint | None:
    """The model that `--init-from` names."""
    if settings.init_from is None:
        return None
    parent = read_blueprint(model_folder(settings.init_from))
    if settings.model not in (None, parent.architecture):
        raise UserError(
            f"{settings.init_from} is a {parent.architecture}, not a {settings.model}. "
            "Leave out --model."
        )
    return parent


def architecture_of(settings: TrainSettings) -> str:
    parent = parent_of(settings)
    return parent.architecture if parent else settings.model or DEFAULT_MODEL


def is_pretrained(settings: TrainSettings) -> bool:
    if settings.weights or settings.init_from:
        return True
    architecture = architecture_of(settings)
    published = bool(describe(architecture).has_weights)
    if settings.pretrained and not published:
        raise UserError(f"{architecture} has no published weights. Give a file with --weights.")
    return published if settings.pretrained is None else settings.pretrained


def native_size(architecture: str) -> int:
    size = describe(architecture).input_size[-1]
    return size if size <= 384 else 224


def choose_blueprint(settings: TrainSettings, manifest: Manifest) -> Blueprint:
    architecture, parent = architecture_of(settings), parent_of(settings)
    known = describe(architecture)
    data_size = manifest.splits["train"].longest_short_side
    size = native_size(architecture)
    if parent:
        size = parent.preprocessing.size
    elif not known.fixed_input_size:
        # Pretrained filters expect some detail, so small pictures are enlarged part of the way.
        least = 128 if is_pretrained(settings) else (known.min_input_size or (32,))[-1]
        if is_pretrained(settings) and settings.freeze == "auto":
            size = 32 * round(FINE_TUNED_SIZE * size / 32)
        size = min(size, max(least, 32 * math.ceil(data_size / 32)))
    if settings.train_sizes:
        size = settings.train_sizes[-1]
    preprocessing = Preprocessing(
        size=settings.image_size or size,
        crop=1.0 if data_size <= TINY_IMAGE else min(known.crop_pct, 1.0),
        interpolation="bilinear" if known.interpolation == "bilinear" else "bicubic",
        mean=list(known.mean),
        std=list(known.std),
        stored_size=manifest.source["stored_size"],
    )
    if preprocessing.size > data_size >= preprocessing.stored_size:
        log.warning(
            "The photos are stored at %d px, less than the model's %d. "
            "For their full detail, prepare them with a larger --stored-size.",
            *(data_size, preprocessing.size),
        )
    return Blueprint(architecture, manifest.classes, preprocessing, settings.flip_average)


def choose_recipe(settings: TrainSettings, manifest: Manifest, network: Network) -> Run:
    train, parent = manifest.splits["train"], parent_of(settings)
    pretrained = is_pretrained(settings)
    needs_head = pretrained and not (parent and parent.classes == manifest.classes)
    fits_head = needs_head and isinstance(network.head, nn.Linear)
    head_only = settings.freeze == "backbone"
    if head_only and not pretrained:
        raise UserError("--freeze backbone needs pretrained weights. Use --freeze none.")

    backbone_stages = len(network.stages()) - 1
    early_stages = int(FROZEN_SHARE * backbone_stages) if needs_head else 0
    frozen_stages = {"auto": early_stages, "none": 0, "backbone": backbone_stages}[settings.freeze]
    if settings.frozen_stages not in (None, frozen_stages) and settings.freeze != "auto":
        raise UserError(f"--frozen-stages contradicts --freeze {settings.freeze}. Give only one.")

    wanted = MOST_HEAD_SAMPLES if head_only else max(1024, 16 * len(manifest.classes))
    head_samples = min(wanted, MOST_HEAD_SAMPLES, train.samples) if fits_head else 0
    if settings.head_samples is not None:
        head_samples = settings.head_samples
    if head_samples and not isinstance(network.head, nn.Linear):
        raise UserError("This model's head is not one linear layer. Use --head-samples 0.")

    size = network.blueprint.preprocessing.size
    fixed_size = settings.image_size or describe(network.blueprint.architecture).fixed_input_size
    rising = needs_head and settings.freeze == "auto" and not fixed_size
    head_is_enough = head_only and head_samples >= train.samples
    choices: dict[str, Any] = {
        "model": network.blueprint.architecture,
        "pretrained": pretrained,
        "image_size": size,
        "frozen_stages": frozen_stages,
        "head_samples": head_samples,
        "epochs": 0 if head_is_enough else _epochs(train.samples, pretrained),
        "batch_size": _batch_size(train.samples),
        "train_sizes": _rising_sizes(size) if rising else (size,),
        "crop_scale": 1.0 if size <= TINY_IMAGE or head_only else 0.5,
        "flip": not head_only,
        "weight_decay": 0.05 if settings.optimizer == "adamw" else 1e-4,
    }
    if settings.lr is None and settings.relative_lr is None:
        choices |= _learning_rate(settings, network, pretrained)
    return Run.model_validate(choices | settings.model_dump(exclude_none=True))


def _epochs(samples: int, pretrained: bool) -> int:
    return min(15, max(3, round(34 / samples**0.25))) if pretrained else 30


def _batch_size(samples: int) -> int:
    """Doubles each time that the set grows fourfold."""
    doublings = int(math.log(max(1, samples / 2500), 4))
    return min(1024, BASE_BATCH << doublings)


def _rising_sizes(size: int) -> tuple[int, ...]:
    least = min(size, SMALLEST_RISING_SIZE)
    return tuple(max(least, 16 * round(share * size / 16)) for share in RISING_SIZES)


def _learning_rate(settings: TrainSettings, network: Network, pretrained: bool) -> dict[str, float]:
    if settings.optimizer == "sgd":
        return {"lr": 0.01 if pretrained else 0.05}
    if not pretrained:
        return {"lr": 2e-3}
    # BatchNorm undoes a change of scale in the layer before it, so such models take larger steps.
    batch_size = settings.batch_size or BASE_BATCH
    statistics_adapt = settings.batchnorm != "frozen" and batch_size >= LEAST_BATCHNORM_BATCH
    rate = 0.02 if network.batchnorms() and statistics_adapt else 0.004
    return {"relative_lr": round(rate * math.sqrt(min(1, batch_size / BASE_BATCH)), 4)}
