"""Which model a run trains, and at what image size."""

import math
import re

from ...classifier.architectures import allow, describe, is_own
from ...classifier.ensemble import member_folders
from ...classifier.preprocessing import Preprocessing
from ...classifier.saved import model_folder, read_spec
from ...classifier.spec import ModelSpec
from ...common.errors import UserError
from ...common.logging import log
from ...data_prep.shards.manifest import Manifest
from .declared import TrainSettings
from .effort import EFFORTS
from .inputs import STRIDE, ImageStatistics

DEFAULT_MODEL = "convnext_tiny.fb_in22k_ft_in1k"
TINY_IMAGE = 64


def parent_of(settings: TrainSettings) -> ModelSpec | None:
    """The model that `--init-from` names."""
    if settings.init_from is None:
        return None
    parent = read_spec(model_folder(settings.init_from))
    if settings.model not in (None, parent.architecture):
        raise UserError(
            f"{settings.init_from} is a {parent.architecture}, not a {settings.model}. "
            "Leave out --model."
        )
    return parent


def teacher_of(settings: TrainSettings) -> ModelSpec | None:
    """The first of the models that `--teacher` names."""
    teachers = [read_spec(model_folder(each)) for each in member_folders(settings.teacher)]
    return teachers[0] if teachers else None


def architecture_of(settings: TrainSettings) -> str:
    named, parent = allow(settings.model or DEFAULT_MODEL), parent_of(settings)
    return parent.architecture if parent else named


def is_pretrained(settings: TrainSettings) -> bool:
    if settings.weights or settings.init_from:
        return True
    architecture = architecture_of(settings)
    published = bool(describe(architecture).has_weights)
    if settings.pretrained and is_own(architecture):
        return True
    if settings.pretrained and not published:
        raise UserError(f"{architecture} has no published weights. Give a file with --weights.")
    pretrained = published and settings.pretrained is not False
    if settings.freeze == "backbone" and not pretrained:
        raise UserError("--freeze backbone needs pretrained weights. Use --freeze none.")
    return pretrained


def intended_size(settings: TrainSettings, data_size: float = math.inf) -> int:
    """The side of a square with as many pixels as the input, for images of about `data_size`."""
    if settings.image_size:
        return round(math.sqrt(math.prod(settings.image_size)))
    if settings.train_sizes:
        return settings.train_sizes[-1]
    if parent := parent_of(settings):
        return parent.preprocessing.size
    known, pretrained = describe(architecture_of(settings)), is_pretrained(settings)
    size = known.input_size[-1] if known.input_size[-1] <= 384 else 224
    if known.fixed_input_size:
        return size
    if not pretrained:
        least = (known.min_input_size or (STRIDE,))[-1]
        return min(size, max(least, STRIDE * math.ceil(min(size, data_size) / STRIDE)))
    effort = EFFORTS[settings.effort]
    if settings.freeze == "auto":
        size = STRIDE * round(effort.size_share * size / STRIDE)
    # Pretrained filters expect some detail, so small images are enlarged part of the way.
    enlarged = max(data_size, min(2 * data_size, effort.enlarged_size), effort.least_size)
    return min(size, STRIDE * round(min(size, enlarged) / STRIDE))


def with_room_to_crop(settings: TrainSettings) -> TrainSettings:
    """Images that are prepared for this run are stored large enough for its model."""
    if "stored_size" in settings.model_fields_set:
        return settings
    size = max([intended_size(settings), *(settings.train_sizes or ())])
    needed = math.ceil(size / describe(architecture_of(settings)).crop_pct)
    return settings.model_copy(update={"stored_size": max(settings.stored_size, needed)})


def choose_spec(settings: TrainSettings, manifest: Manifest, images: ImageStatistics) -> ModelSpec:
    architecture, parent = architecture_of(settings), parent_of(settings)
    known = describe(architecture)
    size = intended_size(settings, images.size)
    framed_like = parent or teacher_of(settings)
    framing = settings.framing or (framed_like.preprocessing.framing if framed_like else "stretch")
    if settings.image_size:
        shape = settings.image_size[0], settings.image_size[1]
    elif parent:
        shape = parent.preprocessing.at_size(size).shape
    elif framing == "center" or (known.fixed_input_size and not architecture.startswith("vit_")):
        shape = size, size
    else:
        patch = re.search(r"_patch(\d+)", architecture)
        shape = images.shape(size, int(patch[1]) if patch else STRIDE)
    preprocessing = Preprocessing(
        shape=shape,
        framing=framing,
        crop=min(known.crop_pct, 1.0) if framing == "center" and images.size > TINY_IMAGE else 1.0,
        fill=framed_like.preprocessing.fill if framed_like else images.border_colour,
        interpolation="bilinear" if known.interpolation == "bilinear" else "bicubic",
        mean=list(known.mean),
        std=list(known.std),
        stored_size=manifest.source["stored_size"],
    )
    if min(shape) > manifest.splits["train"].longest_short_side >= preprocessing.stored_size:
        log.warning(
            "The images are stored at %d px, less than the model's %d. "
            "For their full detail, prepare them with a larger --stored-size.",
            *(preprocessing.stored_size, min(shape)),
        )
    return ModelSpec.of(architecture, manifest, preprocessing, settings.flip_average)
