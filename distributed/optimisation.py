"""The optimiser and its learning rates, which are a function of the global step."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from ..classifier.network import Network
from .settings import Run

WEIGHT_SIZES = (0.01, 0.5)  # Bounds on a layer's size, so that one that starts at zero can move.


def schedule(run: Run, step: int, total_steps: int) -> float:
    """The share of its peak that each learning rate has at a step, counted from 0."""
    warmup_steps = int(run.warmup * total_steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    done = (step - warmup_steps) / (total_steps - warmup_steps)
    shapes = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "constant": 1.0}
    return shapes[run.schedule]


def _peak_lr(run: Run, parameter: nn.Parameter, depth: int) -> float:
    """`depth` counts stages down from the head."""
    if run.relative_lr is None:
        assert run.lr is not None
        return run.lr * run.layer_decay**depth
    if depth == 0:
        assert run.head_lr is not None
        return run.head_lr
    least, most = WEIGHT_SIZES
    size = min(most, max(least, float(parameter.detach().square().mean().sqrt())))
    rounded = 2.0 ** (round(2 * math.log2(size)) / 2)  # Few groups, for the fused kernel.
    return float(run.relative_lr * rounded * run.layer_decay**depth)


class Optimisation:
    def __init__(self, run: Run, network: Network, total_steps: int) -> None:
        self._run, self._total_steps = run, total_steps
        self._parameters = dict(network.named_parameters())
        names = {parameter: name for name, parameter in self._parameters.items()}
        groups = defaultdict(list)
        for depth, stage in enumerate(reversed(network.stages())):
            for parameter in filter(lambda each: each.requires_grad, stage):
                decay = run.weight_decay if parameter.ndim > 1 else 0.0
                groups[_peak_lr(run, parameter, depth), decay].append(names[parameter])
        self.optimiser = self._build(
            [
                {"param_names": members, "peak_lr": peak_lr, "weight_decay": decay}
                for (peak_lr, decay), members in groups.items()
            ]
        )

    def _build(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        for group in groups:
            group["params"] = [(name, self._parameters[name]) for name in group.pop("param_names")]
        if self._run.optimizer == "sgd":
            # Not fused: that kernel leaves its momentum unset if fp16 skips the first step.
            return torch.optim.SGD(groups, momentum=self._run.momentum, foreach=True)
        kind = torch.optim.AdamW if self._run.optimizer == "adamw" else torch.optim.Adam
        return kind(groups, betas=(self._run.momentum, 0.999), fused=True)

    @property
    def lr(self) -> float:
        """The head's."""
        return float(self.optimiser.param_groups[0]["lr"])

    def set_step(self, step: int) -> None:
        share = schedule(self._run, step, self._total_steps)
        for group in self.optimiser.param_groups:
            group["lr"] = share * group["peak_lr"]

    def state_dict(self) -> dict[str, Any]:
        return self.optimiser.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # The groups follow from the weights that the run began with, so they too are restored.
        groups = [{"param_names": group["param_names"]} for group in state["param_groups"]]
        self.optimiser = self._build(groups)
        self.optimiser.load_state_dict(state)
