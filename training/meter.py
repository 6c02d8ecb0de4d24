"""Training metrics between two rows, and where the time goes."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ..distributed.group import RankGroup
from ..loading.schedule import Schedule

TRAINING, WAITING = "training", "waiting for data"


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.seconds[activity] += time.perf_counter() - start

    def waiting_for[T](self, batches: Iterable[T]) -> Iterator[T]:
        start = time.perf_counter()
        for batch in batches:
            self.seconds[WAITING] += time.perf_counter() - start
            yield batch
            start = time.perf_counter()

    def state_dict(self) -> dict[str, Any]:
        return dict(self.seconds)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seconds.update(state)


class Meter:
    """Keeps each step's figures on the device until a row is wanted."""

    def __init__(
        self,
        group: RankGroup,
        stopwatch: Stopwatch,
        schedule: Schedule,
        metric_name: str,
        log_every: int,
        tolerate_overflow: bool,
    ) -> None:
        self._group, self._stopwatch, self._schedule = group, stopwatch, schedule
        self._metric_name, self._log_every = metric_name, log_every
        self._tolerate_overflow = tolerate_overflow
        self._reset()

    def _reset(self) -> None:
        self._steps: list[Tensor] = []
        self._images: list[int] = []
        self._seconds_before = dict(self._stopwatch.seconds)

    def add(self, loss_and_metric: Tensor, step: int) -> None:
        self._steps.append(loss_and_metric)
        self._images.append(self._schedule.images_seen(step + 1) - self._schedule.images_seen(step))

    def is_due(self, steps_taken: int) -> bool:
        ends_epoch = steps_taken % self._schedule.steps_per_epoch == 0
        return ends_epoch or steps_taken % self._log_every == 0

    def read(self) -> dict[str, float]:
        """The figures of all ranks since the last reading."""
        with self._stopwatch.timing(TRAINING):  # This waits for the device to catch up.
            steps = self._group.sum(torch.stack(self._steps))
        images = torch.tensor(self._images, dtype=torch.float32)
        finite = steps[:, 0].isfinite()
        counted = finite if self._tolerate_overflow else slice(None)
        loss, metric = (images[counted] @ steps[counted] / images[counted].sum()).tolist()
        training, waiting = (
            self._stopwatch.seconds[name] - self._seconds_before.get(name, 0)
            for name in (TRAINING, WAITING)
        )
        self._reset()
        return {
            "train/loss": loss,
            f"train/{self._metric_name}": metric,
            "train/images_per_second": float(images.sum()) / (training + waiting),
            "train/data_wait_share": waiting / (training + waiting),
        }
