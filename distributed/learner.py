"""One training step. An ordinary one never waits for the device."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from timm.layers import DropPath
from timm.utils import ModelEmaV3
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torchvision.transforms import v2

from ..classifier.hardware import Hardware
from ..classifier.network import Network, is_frozen
from .checkpoints import Stateful
from .cpu_batchnorm import SharedStatistics
from .cpu_depthwise import FastDepthwise, trains_wide_kernels
from .loader import Batch
from .optimisation import Optimisation
from .plan import steps_for
from .settings import Run
from .team import Team


def freeze_stages(network: Network, count: int) -> None:
    for stage in network.stages()[:-1][:count]:
        for parameter in stage:
            parameter.requires_grad_(False)
    for block in network.modules():
        if {each.requires_grad for each in block.parameters()} == {False}:
            for layer in block.children():
                if isinstance(layer, DropPath):  # A frozen block always gives the same output.
                    layer.drop_prob = 0.0


def weigh_classes(run: Run, class_counts: list[int]) -> Tensor:
    """Weights whose mean over the samples is 1."""
    counts = torch.tensor(class_counts).clamp(min=1).float()
    return counts.mean() / counts if run.class_weights == "balanced" else torch.ones_like(counts)


class Learner:
    def __init__(
        self,
        run: Run,
        network: Network,
        team: Team,
        hardware: Hardware,
        class_counts: list[int],
    ) -> None:
        assert run.device_batch is not None
        self.network = network
        self.class_weights = weigh_classes(run, class_counts).to(team.device)
        total_steps = run.epochs * steps_for(sum(class_counts), run.batch_size)
        self.optimisation = Optimisation(run, network, total_steps)
        self._run, self._team, self._hardware = run, team, hardware
        self._passes = steps_for(steps_for(run.batch_size, team.size), run.device_batch)
        self._scaler = torch.GradScaler(team.device.type, enabled=hardware.precision == "fp16")
        self._average = (
            ModelEmaV3(network, run.ema_decay, use_warmup=True) if run.ema_decay else None
        )
        self._forward = self._replica = team.replicate(network, run.compress_gradients)
        if run.compile or run.cuda_graphs:
            mode = "reduce-overhead" if run.cuda_graphs else "default"
            self._forward = torch.compile(self._replica, mode=mode, dynamic=False)
        on_cpu = team.device.type == "cpu"
        syncs = on_cpu and run.batchnorm == "sync"
        self._statistics_mode = SharedStatistics() if syncs else nullcontext()
        has_slow_kernels = on_cpu and hardware.precision == "bf16" and trains_wide_kernels(network)
        self._kernel_mode = FastDepthwise() if has_slow_kernels else nullcontext()
        self._mixers = [
            kind(alpha=alpha, num_classes=len(class_counts))
            for kind, alpha in ((v2.MixUp, run.mixup), (v2.CutMix, run.cutmix))
            if alpha
        ]

    @property
    def candidate(self) -> Network:
        """The network to validate and to save."""
        network: Any = self._average.module if self._average else self.network
        assert isinstance(network, Network)
        return network

    def parts(self) -> dict[str, Stateful]:
        parts: dict[str, Stateful] = {"network": self.network, "optimiser": self.optimisation}
        return (
            parts
            | {"scaler": _Scaler(self._scaler)}
            | ({"average": self._average} if self._average else {})
        )

    def restart_average(self) -> None:
        self.candidate.load_state_dict(self.network.state_dict())

    def begin_epoch(self) -> None:
        self.network.train()
        for layer in self.network.batchnorms():
            layer.train(not (is_frozen(layer) or self._run.batchnorm == "frozen"))

    def step(self, batch: Batch, step: int) -> Tensor:
        """Returns this rank's part of the global batch's loss and accuracy."""
        self._seed(step)
        self.optimisation.set_step(step)
        totals = torch.zeros(2, device=self._team.device)
        passes = zip(*(part.tensor_split(self._passes) for part in batch), strict=True)
        with self._guarding_statistics():
            for number, part in enumerate(passes, 1):
                is_last = number == self._passes
                with nullcontext() if is_last else self._team.accelerator.no_sync(self._replica):
                    totals += self._accumulate(Batch(*part))
        optimiser = self.optimisation.optimiser
        if self._run.clip_norm:
            self._scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(self.network.parameters(), self._run.clip_norm)
        self._scaler.step(optimiser)
        self._scaler.update()
        optimiser.zero_grad()
        if self._average:
            self._average.update(self.network, step)
        return totals

    def _seed(self, step: int) -> None:
        """Dropout and mixing depend on the step alone, so a checkpoint needs no random state."""
        key = (self._run.seed, step, self._team.rank)
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._team.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _accumulate(self, batch: Batch) -> Tensor:
        inputs, targets = batch.inputs, batch.labels
        if self._mixers:
            mix = self._mixers[int(torch.randint(len(self._mixers), ()))]
            planes, targets = mix(inputs.permute(0, 3, 1, 2).float(), targets)
            inputs = planes.permute(0, 2, 3, 1)
        with self._hardware.autocast(), self._statistics_mode, self._kernel_mode:
            logits = self._forward(inputs)
        self._team.watchdog.reach_milestone()
        smoothing = self._run.label_smoothing
        losses = cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
        loss = (losses * batch.weights * self.class_weights[batch.labels]).sum()
        self._scaler.scale(loss * self._team.size).backward()  # DDP divides by the ranks.
        accuracy = (batch.weights * (logits.argmax(1) == batch.labels)).sum()
        return torch.stack([loss.detach(), accuracy])

    @contextmanager
    def _guarding_statistics(self) -> Iterator[None]:
        """Loss scaling skips a step that overflows in fp16, but BatchNorm would keep the NaN."""
        buffers = self.network.buffers() if self._scaler.is_enabled() else ()
        statistics = [each for each in buffers if each.is_floating_point() and each.ndim == 1]
        before = torch.cat(statistics) if statistics else None
        yield
        if before is not None:
            after = torch.cat(statistics)
            kept = torch.where(after.isfinite().all(), after, before)
            torch._foreach_copy_(statistics, kept.split([len(each) for each in statistics]))


class _Scaler:
    """A run may resume on hardware that needs loss scaling when the last did not."""

    def __init__(self, scaler: torch.GradScaler) -> None:
        self._scaler = scaler

    def state_dict(self) -> dict[str, Any]:
        return self._scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._scaler.load_state_dict(state)
