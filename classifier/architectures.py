"""From a model's name to its module: timm's, a hub's, torchvision's, or the user's own."""

import difflib
from collections.abc import Callable
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import constants as hub
from timm.models import PretrainedCfg, load_model_config_from_hf, load_state_dict
from timm.models._hub import load_model_config_from_path
from torch import nn

from ..common.errors import UserError, first_line
from ..common.functions import import_function, name_of
from . import lenet  # noqa: F401  (Registers itself with timm.)
from .spec import ModelSpec

Build = Callable[[int], nn.Module]
"""From the number of outputs to a module that gives logits for normalised (batch, 3, h, w)."""
CONFIG_READERS: dict[str, Callable[[str], Any]] = {
    "hf-hub": load_model_config_from_hf,
    "hf_hub": load_model_config_from_hf,
    "local-dir": load_model_config_from_path,
}
TORCHVISION = "torchvision"
REMEDY = (
    "Give --model a timm name, hf-hub:REPO, local-dir:FOLDER, torchvision:NAME or "
    "package.module:function."
)
WITH_AUXILIARY_HEADS = ("googlenet", "inception_v3")
SET_BY_SPEC = ("num_classes", "in_chans")

# Behind a mirror this is often set to years, which overflows the timer of the Hub's client.
hub.HF_HUB_ETAG_TIMEOUT = min(hub.HF_HUB_ETAG_TIMEOUT, 24 * 60 * 60)

_allowed: dict[str, Build] = {}
"""The only code that a name can stand for. Nothing read from a model's folder adds to it."""


def is_own(name: str) -> bool:
    source, colon, _ = name.partition(":")
    return bool(colon) and source not in (TORCHVISION, *CONFIG_READERS)


def allow(model: str | Build, name: str | None = None) -> str:
    """Take a model as the user gave it, and return its name. Only this imports `module:build`."""
    if isinstance(model, str):
        if not is_own(model):
            return model
        name, model = name or model, _allowed.get(model) or import_function(model, REMEDY)
    name = name or name_of(model)
    _allowed[name] = model
    return name


def unbuildable(name: str) -> UserError:
    return UserError(
        f"This model was built by {name!r}, and a folder's word is no reason to run code. If you "
        "trust it, name the function again: --model MODULE:FUNCTION, or model=function in Python."
    )


def describe(name: str) -> PretrainedCfg:
    """What is known of a model and its weights."""
    source, colon, rest = name.partition(":")
    if not colon:
        return _describe_timm(name)
    if source == TORCHVISION:
        return _describe_torchvision(rest)
    if source in CONFIG_READERS:
        return _as_description(_read_config(name)[0])
    return _describe_own(_function(name))


def self_contained(spec: ModelSpec) -> ModelSpec:
    """A hub's or a folder's model by timm's own name, so that loading it needs neither."""
    if spec.architecture.partition(":")[0] not in CONFIG_READERS:
        return spec
    _, architecture, arguments = _read_config(spec.architecture)
    kept = {name: value for name, value in arguments.items() if name not in SET_BY_SPEC}
    return replace(spec, architecture=architecture, arguments=kept)


def timm_arguments(spec: ModelSpec) -> dict[str, Any]:
    is_fixed = describe(spec.architecture).fixed_input_size
    return spec.arguments | ({"img_size": spec.preprocessing.shape} if is_fixed else {})


def build(spec: ModelSpec, origin: str | None, weights: Path | None, dropout: float) -> nn.Module:
    """With the pretrained weights of the model named `origin`, which a file may stand in for."""
    name, outputs = spec.architecture, spec.task.head_width
    if ":" not in name:
        options: dict[str, Any] = timm_arguments(spec) | {"num_classes": outputs, "in_chans": 3}
        if dropout:
            options["drop_rate"] = dropout
        if weights:
            is_numpy = weights.suffix == ".npz"
            options["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": is_numpy}
        return timm.create_model(origin or name, bool(origin), **options)
    if dropout:
        raise UserError("--dropout is for timm's models. Leave it out.")
    function = _function(name)
    module = _built(function, outputs)
    if weights:
        _load_all_but_head(module, load_state_dict(str(weights)), function)
    elif origin and not is_own(name):
        published = _torchvision(name.partition(":")[2], weights="DEFAULT")
        _load_all_but_head(module, published.state_dict(), function)
    return module


def _function(name: str) -> Build:
    source, _, rest = name.partition(":")
    if source == TORCHVISION:
        options = (
            {"aux_logits": False, "init_weights": True} if rest in WITH_AUXILIARY_HEADS else {}
        )
        return lambda outputs: _torchvision(rest, num_classes=outputs, **options)
    if name not in _allowed:
        raise unbuildable(name)
    return _allowed[name]


def _built(function: Build, outputs: int) -> nn.Module:
    module: object = function(outputs)
    if not (isinstance(module, nn.Module) and list(module.parameters())):
        raise UserError("The model's function must return an nn.Module that has parameters.")
    return module


def _load_all_but_head(module: nn.Module, weights: dict[str, Any], function: Build) -> None:
    """The head is what changes with the number of outputs."""
    own, other = module.state_dict(), [function(outputs).state_dict() for outputs in (2, 3)]
    in_head = {name for name in own if other[0][name].shape != other[1][name].shape}
    module.load_state_dict({name: own[name] if name in in_head else weights[name] for name in own})


def _unknown(name: str, known: list[str], lister: str) -> UserError:
    close = ", ".join(difflib.get_close_matches(name, known))
    remedy = f"Try {close}." if close else f"{lister}.list_models() lists the names."
    return UserError(f"Unknown model `{name}`. {remedy}")


def _describe_timm(name: str) -> PretrainedCfg:
    try:
        description = timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        raise _unknown(name, timm.list_models() + timm.list_pretrained(), "timm") from error
    assert description is not None
    return description


@cache
def _read_config(name: str) -> tuple[dict[str, Any], str, dict[str, Any]]:
    source, _, place = name.partition(":")
    try:
        config, architecture, arguments = CONFIG_READERS[source](place)
    except Exception as error:  # The hub and JSON have errors of their own.
        raise UserError(
            f"{name} could not be read as a timm model ({first_line(error)}). "
            "Check the name, and that it has timm's config.json."
        ) from error
    _describe_timm(architecture)
    return config, architecture, arguments


def _as_description(config: dict[str, Any]) -> PretrainedCfg:
    names = config.keys() & {field.name for field in fields(PretrainedCfg)}
    return PretrainedCfg(**{name: config[name] for name in names})


def _torchvision(name: str, **options: Any) -> nn.Module:
    from torchvision.models import get_model

    module: nn.Module = get_model(name, **options)
    return module


def _describe_torchvision(name: str) -> PretrainedCfg:
    from torchvision import models

    if name not in (known := models.list_models(models)):
        raise _unknown(name, known, "torchvision.models")
    weights = models.get_model_weights(name).DEFAULT
    steps = weights.transforms()
    is_rescaled = name in WITH_AUXILIARY_HEADS  # Their weights expect pixels from -1 to 1.
    return PretrainedCfg(
        url=weights.url,
        input_size=(3, steps.crop_size[0], steps.crop_size[0]),
        fixed_input_size=name.startswith(("vit_", "maxvit_")),
        interpolation=steps.interpolation.value,
        crop_pct=steps.crop_size[0] / steps.resize_size[0],
        mean=(0.5,) * 3 if is_rescaled else steps.mean,
        std=(0.5,) * 3 if is_rescaled else steps.std,
    )


@cache
def _describe_own(function: Build) -> PretrainedCfg:
    """It is pretrained if a second module differs from the first in its head, and little else."""
    with torch.random.fork_rng(devices=[]):
        first, second = _built(function, 2), _built(function, 2)
    pairs = zip(first.parameters(), second.parameters(), strict=True)
    same = [(one.numel(), torch.equal(one, other)) for one, other in pairs if one.ndim > 1]
    share = sum(size for size, is_same in same if is_same) / max(1, sum(size for size, _ in same))
    description = _as_description(getattr(first, "pretrained_cfg", {}))
    return replace(
        description, url=None, hf_hub_id=None, file="within" if 0.5 < share < 1 else None
    )
