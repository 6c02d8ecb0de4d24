"""Running a network over a split on all ranks, with each image counted once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ...classifier.ensemble import Ensemble
from ...classifier.hardware import Hardware
from ...classifier.network import Network
from ...classifier.preprocessing import Preprocessing
from ...classifier.saved import SavedModel
from ...classifier.tasks import Calibration, Scores
from ...common.logging import progress
from ...data_prep.shards.reader import PreparedData
from ...distributed.group import RankGroup, init_group
from ...distributed.sampler import Ids, share_of
from ...distributed.stopping import Stopped
from ...loading.batches import Batch
from ...loading.loader import Loader
from ..settings.memory import inference_batch
from ..settings.resources import default_workers


@dataclass(frozen=True)
class Evaluator:
    loader: Loader
    group: RankGroup
    hardware: Hardware
    batch_size: int
    should_stop: Callable[[], bool] = lambda: False
    held_out: Mapping[str, Ids] = field(default_factory=dict)
    """The samples that count in a split's score, if not all do."""

    def score(
        self,
        network: Network,
        split: str,
        calibration: Calibration | None = None,
        predict_logits: Callable[[Tensor], Tensor] | None = None,
    ) -> Scores | None:
        """Only the main process gets the scores. Without a calibration, one is fitted."""
        task, predict = network.spec.task, predict_logits or network.predict_logits
        outcomes = self.collect(
            network,
            split,
            lambda batch: task.outcomes(predict(batch.inputs), batch.targets, calibration),
            self.held_out.get(split),
        )
        return task.scores(outcomes, calibration) if self.group.is_main else None

    def outputs(self, network: Network, split: str, calibration: Calibration) -> list[Tensor]:
        """The calibrated outputs for the images that count, and their targets."""

        def compute(batch: Batch) -> tuple[Tensor, Tensor]:
            logits = network.predict_logits(batch.inputs)
            return network.spec.task.outputs(logits, calibration), batch.targets

        return self.collect(network, split, compute, self.held_out.get(split))

    def features(self, network: Network, split: str, most: int | None = None) -> list[Tensor]:
        """What the head sees of each image, and its target."""
        ids = np.arange(min(most, self.loader.length(split))) if most else None
        return self.collect(
            network, split, lambda batch: (network.features(batch.inputs), batch.targets), ids
        )

    def collect(
        self,
        network: Network,
        split: str,
        compute: Callable[[Batch], Sequence[Tensor]],
        ids: Ids | None = None,
    ) -> list[Tensor]:
        """The main process gets each column that `compute` gives, for these samples or for all."""
        ids = np.arange(self.loader.length(split)) if ids is None else ids
        preprocessing = network.eval().spec.preprocessing
        self.group.copy_from(0, network.buffers())
        rows = len(share_of(len(ids), self.group.rank, self.group.size))
        with torch.no_grad(), self.hardware.autocast():
            columns = _tabulate(map(compute, self._batches(split, ids, preprocessing)), rows)
        if any(self.group.gather(self.should_stop())):
            raise Stopped
        return self.group.concatenate_on_main(columns)

    def _batches(self, split: str, ids: Ids, preprocessing: Preprocessing) -> Iterator[Batch]:
        with progress(f"Reading {split}", len(ids)) as bar:
            for batch in self.loader.in_order(split, ids, self.batch_size, preprocessing):
                if self.should_stop():
                    return
                yield batch
                self.group.watchdog.note_progress()
                bar.update(min(len(batch.ids) * self.group.size, len(ids) - bar.n))


@contextmanager
def evaluating(
    model: SavedModel, data: PreparedData, held_out: Mapping[str, Ids], precision: str = "auto"
) -> Iterator[Evaluator]:
    """An evaluator for a saved model, whose network it readies for the device."""
    spec = model.network.spec
    with init_group() as group:
        hardware = Hardware.tuned(group.device, group.cores, model.precision(precision))
        hardware.for_inference(model.network)
        with Loader(data, list(held_out), spec, group, workers=default_workers(group)) as loader:
            batch_size = inference_batch(group, spec.preprocessing.shape)
            yield Evaluator(loader, group, hardware, batch_size, held_out=held_out)


def score_ensemble(
    ensemble: Ensemble, data: PreparedData, split: str, ids: Ids, precision: str
) -> Scores | None:
    """Only the main process gets the scores."""
    task, (first, *others) = ensemble.task, ensemble.members
    if not others:
        with evaluating(first, data, {split: ids}, precision) as evaluator:
            return evaluator.score(first.network, split, ensemble.calibration)
    targets: list[Tensor] = []

    def outputs(model: SavedModel) -> Tensor:
        with evaluating(model, data, {split: ids}, precision) as evaluator:
            columns = evaluator.outputs(model.network, split, model.metadata.calibration)
        model.network.cpu()
        if evaluator.group.is_main:
            targets[:] = targets or columns[1:]  # In the first one's order of the classes.
            return columns[0]
        return torch.empty(0, task.head_width)

    mean = ensemble.mean(map(outputs, ensemble.members))
    return task.scores_of(mean, targets[0], ensemble.calibration) if targets else None


def _tabulate(batches: Iterable[Sequence[Tensor]], rows: int) -> list[Tensor]:
    """Columns that are allocated once: small tensors left among activations fragment the heap."""
    columns: list[Tensor] = []
    done = 0
    for parts in batches:
        columns = columns or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for column, part in zip(columns, parts, strict=True):
            column[done : done + len(part)] = part
        done += len(parts[0])
    return columns
