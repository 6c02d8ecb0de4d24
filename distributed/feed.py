"""This rank's part of each pass over the data."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np
from torch import Tensor

from .loader import Batch, Loader, Request
from .plan import EpochPlan, share_of, steps_for
from .settings import Run
from .team import Team

REREAD_SPLITS = ("train", "val")
MOST_EXAMPLES = 32


class Feed:
    def __init__(self, loader: Loader, team: Team, batch_size: int) -> None:
        self.loader = loader
        self.team = team
        self.batch_size = batch_size
        """Images in one forward pass of this rank."""

    def get_ready(self) -> None:
        """Pictures need no work in advance."""

    def length(self, split: str) -> int:
        return len(self.loader.maker.splits[split].samples)

    def steps_per_epoch(self, run: Run) -> int:
        return steps_for(self.length("train"), run.batch_size)

    def in_order(self, split: str, samples: int, size: int) -> Iterator[Batch]:
        """This rank's stretch of the first `samples` of a split."""
        mine = share_of(samples, self.team.rank, self.team.size)
        parts = (mine[at : at + self.batch_size] for at in range(0, len(mine), self.batch_size))
        return self._load(
            split,
            (Request(split, np.array(ids), np.ones(len(ids), np.float32), size) for ids in parts),
        )

    def training(self, run: Run, epoch: int, first_step: int) -> Iterator[Batch]:
        return self._load("train", self._training_requests(run, epoch, first_step))

    def examples(self, run: Run) -> Tensor:
        """Some pictures as the network saw them last."""
        if run.epochs:
            batches = self.loader.load(islice(self._training_requests(run, run.epochs - 1, 0), 1))
        else:
            samples = min(self.length("train"), run.batch_size)
            batches = self.in_order("train", samples, run.image_size)
        return next(batches).inputs[:MOST_EXAMPLES].cpu()

    def _load(self, split: str, requests: Iterable[Request]) -> Iterator[Batch]:
        return self.loader.load(requests)

    def _training_requests(self, run: Run, epoch: int, first_step: int) -> Iterator[Request]:
        sizes = [shard.samples for shard in self.loader.maker.splits["train"].samples.shards]
        plan = EpochPlan(sizes, run.batch_size, run.seed, epoch)
        slots = share_of(run.batch_size, self.team.rank, self.team.size)
        for step in range(first_step, plan.steps):
            ids, counted = plan.batch(step, slots)
            weights = (counted / plan.true_count(step)).astype(np.float32)
            size = run.train_size(epoch, step, plan.steps)
            yield Request("train", ids, weights, size, epoch)
