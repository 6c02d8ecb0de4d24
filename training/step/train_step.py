"""One training step. An ordinary one never waits for the device."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...classifier.hardware import Hardware
from ...classifier.network import Network, is_frozen
from ...classifier.tasks import Loss
from ...distributed.batchnorm import synchronise_batchnorm
from ...distributed.group import RankGroup
from ...loading.batches import Batch
from ..run.checkpoints import Stateful
from ..settings.resolved import ResolvedSettings
from ..settings.resources import StepPlan
from .acceleration import TrainingPass
from .depthwise import speed_up_depthwise
from .ema import Ema
from .optimizer import ScheduledOptimizer
from .teacher import Teacher


class TrainStep:
    def __init__(
        self,
        network: Network,
        loss: Loss,
        settings: ResolvedSettings,
        hardware: Hardware,
        plan: StepPlan,
        group: RankGroup,
        teacher: Teacher | None = None,
    ) -> None:
        self.network, self._teacher = network, teacher
        self._loss, self._config, self._mixing = loss, settings.step, settings.mixing
        self._plan, self._group = plan, group
        if plan.batchnorm == "sync":
            synchronise_batchnorm(network, group.device)
        if group.device.type == "cpu" and hardware.precision == "bf16":
            speed_up_depthwise(network)
        total_steps = settings.schedule.total_steps
        self.optimizer = ScheduledOptimizer(settings.optimizer, network, total_steps)
        self._scaler = _Scaler(group.device.type, enabled=hardware.precision == "fp16")
        self._ema = Ema(network, self._config.ema_decay) if self._config.ema_decay else None
        self.eval_model = self._ema.module if self._ema else network
        """The network to validate and to save."""
        training_pass = TrainingPass(network, hardware, plan.compile, plan.cuda_graphs)
        self._replica = group.replicate(training_pass, plan.compress_gradients)

    def parts(self) -> dict[str, Stateful]:
        """By their names in a checkpoint."""
        parts: dict[str, Stateful] = {"network": self.network, "optimiser": self.optimizer}
        return parts | {"scaler": self._scaler} | ({"average": self._ema} if self._ema else {})

    def begin_epoch(self) -> None:
        self.network.train()
        for layer in self.network.batchnorms():
            layer.train(not (is_frozen(layer) or self._plan.batchnorm == "frozen"))

    def take(self, batch: Batch, step: int) -> Tensor:
        """Returns this rank's part of the global batch's loss and training metric."""
        self._seed(step)
        self.optimizer.set_step(step)
        *early_passes, last_pass = batch.split(self._plan.passes)
        with self._guarding_statistics():
            with self._group.accelerator.no_sync(self._replica) if early_passes else nullcontext():
                figures = [self._accumulate(each) for each in early_passes]
            totals = sum(figures, self._accumulate(last_pass))
        optimizer = self.optimizer.optimizer
        if self._config.clip_norm < math.inf:
            self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(self.network.parameters(), self._config.clip_norm)
        self._scaler.step(optimizer)
        self._scaler.update()
        optimizer.zero_grad()
        if self._ema:
            self._ema.update(step)
        return totals

    def _seed(self, step: int) -> None:
        """Dropout and mixing depend on the step alone, so a checkpoint needs no random state."""
        key = (self._config.seed, step, self._group.rank)
        seed = int(np.random.SeedSequence(key).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self._group.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def _accumulate(self, batch: Batch) -> Tensor:
        teacher = self._teacher
        weights = teacher.labels_weights(batch) if teacher else batch.weights
        inputs, weighted_targets = self._mixing.apply(batch, weights)
        logits = self._replica(inputs)
        self._group.watchdog.reach_milestone()
        losses = [self._loss(logits, targets) @ shares for targets, shares in weighted_targets]
        if teacher:
            losses.append(teacher.loss(inputs, logits, batch.weights))
        loss = sum(losses[1:], losses[0])
        self._scaler.scale(loss * self._group.size).backward()  # DDP divides by the ranks.
        metric = self.network.spec.task.measure(logits.detach(), batch.targets) @ batch.weights
        return torch.stack([loss.detach(), metric])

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


class _Scaler(torch.GradScaler):
    """A run may resume on hardware that needs loss scaling when the last did not."""

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict:
            super().load_state_dict(state_dict)
