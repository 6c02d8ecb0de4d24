"""The head, the stages and the features of a module. timm's tell them; others are searched."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from timm.models import group_parameters
from torch import Tensor, nn

LARGEST_STAGE = 0.8
"""A part with more than this share of the weights is a container of stages."""


def is_timm(body: nn.Module) -> bool:
    return all(hasattr(body, name) for name in ("get_classifier", "group_matcher", "forward_head"))


def head_of(body: Any, outputs: int) -> nn.Module:
    if is_timm(body):
        head: nn.Module | tuple[nn.Module, ...] = (
            body.get_classifier()
        )  # Distilled models have two.
        return nn.ModuleList(head) if isinstance(head, tuple) else head
    layers: list[nn.Module] = [each for each in body.modules() if list(each.parameters(False))]
    linear = [each for each in layers if getattr(each, "out_features", None) == outputs]
    return (linear or layers)[-1]


def groups_of(body: Any) -> list[list[nn.Parameter]]:
    """The parameters, from the first layers to the last."""
    if is_timm(body):
        groups: Any = group_parameters(body, body.group_matcher(coarse=True), return_values=True)
        return list(groups.values())
    return _parts(body, LARGEST_STAGE * _size(body))


def features_of(body: Any, head: nn.Module, images: Tensor) -> Tensor:
    """What the head sees."""
    if is_timm(body):
        features: Tensor = body.forward_head(body.forward_features(images), pre_logits=True)
        return features
    with inputs_of(head) as entering:
        body(images)
    return entering[-1]


@contextmanager
def inputs_of(head: nn.Module) -> Iterator[list[Tensor]]:
    """What enters its first layer on this thread. A server's threads share one network."""
    entering: list[Tensor] = []
    thread = threading.get_ident()

    def note(_layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if threading.get_ident() == thread:
            entering.append(inputs[0])

    layer = next(each for each in head.modules() if list(each.parameters(recurse=False)))
    with layer.register_forward_pre_hook(note):
        yield entering


@contextmanager
def means_of_stage_before_last(body: Any) -> Iterator[list[Tensor]]:
    """Its output on this thread, as a vector for each image. Only timm's models name the stage."""
    means: list[Tensor] = []
    thread, stages = threading.get_ident(), list(getattr(body, "feature_info", ()))
    stage = stages[-2] if is_timm(body) and len(stages) > 1 else {}

    def note(_layer: nn.Module, _inputs: Any, output: Any) -> None:
        if threading.get_ident() == thread and isinstance(output, Tensor) and output.ndim > 2:
            is_first = output.ndim == 4 and output.shape[1] == stage["num_chs"]
            means.append(
                output.float().mean((2, 3) if is_first else tuple(range(1, output.ndim - 1)))
            )

    layer = dict(body.named_modules()).get(stage.get("module"))
    with layer.register_forward_hook(note) if layer is not None else nullcontext():
        yield means


def _parts(module: nn.Module, largest: float) -> list[list[nn.Parameter]]:
    if _size(module) <= largest:
        return [list(module.parameters())]
    inner = [part for child in module.children() for part in _parts(child, largest)]
    return [list(module.parameters(recurse=False)), *inner]


def _size(module: nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())
