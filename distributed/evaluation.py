"""Scoring a split on all ranks, with each image counted once."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ..classifier.hardware import Hardware
from ..classifier.labelled import class_ids
from ..classifier.network import Network
from ..classifier.saved import SavedModel
from ..classifier.scores import Outcomes, Scores
from ..data_prep.notices import progress
from ..data_prep.shards import PreparedData
from .feed import Feed
from .loader import Batch, BatchMaker, Loader
from .pictures import Pictures
from .resources import default_workers
from .shortcut import Shortcut
from .stopping import Stopped
from .team import assemble

EVALUATION_BATCH = 32
TIMEOUT_SECONDS = 600


class Evaluator:
    def __init__(
        self, feed: Feed, hardware: Hardware, should_stop: Callable[[], bool] = lambda: False
    ) -> None:
        self.feed = feed
        self.team = feed.team
        self._hardware = hardware
        self._should_stop = should_stop
        self._shortcuts: dict[tuple[Network, str], Shortcut] = {}

    def skip_frozen_stages(self, network: Network, split: str, room_bytes: float) -> None:
        """For a split that will be scored again and again."""
        self._shortcuts[network, split] = Shortcut(network, room_bytes)

    def score(
        self,
        network: Network,
        split: str,
        temperatures: Sequence[float],
        label_map: Tensor | None = None,
    ) -> Scores | None:
        """Only rank 0 gets the scores. `label_map` turns the data's labels into the network's."""
        shortcut = self._shortcuts.get((network, split))
        answer = shortcut.begin_pass() if shortcut else network.answer

        def outcomes(batch: Batch) -> Outcomes:
            labels = batch.labels if label_map is None else label_map[batch.labels]
            return Outcomes.of(answer(batch.inputs), labels, temperatures)

        samples = self.feed.length(split)
        columns = self._collect(network, outcomes, len(Outcomes._fields), split, samples)
        return Outcomes(*columns).scores(temperatures) if self.team.is_first else None

    def features(self, network: Network, split: str, samples: int) -> tuple[Tensor, Tensor]:
        """What the head sees of the first `samples` of a split, and their labels, on rank 0."""

        def pair(batch: Batch) -> tuple[Tensor, Tensor]:
            return network.features(batch.inputs), batch.labels

        features, labels = self._collect(network, pair, 2, split, samples)
        return features, labels

    def _collect(
        self,
        network: Network,
        compute: Callable[[Batch], Sequence[Tensor]],
        columns: int,
        split: str,
        samples: int,
    ) -> list[Tensor]:
        """Each column that `compute` gives, for the first `samples` of a split, on rank 0."""
        network.eval()
        size = network.blueprint.preprocessing.size
        self.team.copy_from_first(network.buffers())
        with torch.no_grad(), self._hardware.autocast():
            rows = [compute(batch) for batch in self._batches(split, samples, size)]
        if any(self.team.gather(self._should_stop())):
            raise Stopped
        return [self.team.join_on_first([row[at].cpu() for row in rows]) for at in range(columns)]

    def _batches(self, split: str, samples: int, size: int) -> Iterator[Batch]:
        with progress(f"Reading {split}", samples) as bar:
            for batch in self.feed.in_order(split, samples, size):
                if self._should_stop():
                    return
                yield batch
                self.team.watchdog.note_progress()
                bar.update(min(len(batch.labels) * self.team.size, samples - bar.n))


def score_split(model: SavedModel, data: PreparedData, split: str) -> Scores | None:
    """Score a saved model, with classes matched by name. Only rank 0 gets the scores."""
    pictures = Pictures(data.split(split))
    ids = torch.tensor(class_ids(model.network.blueprint, data, split))
    with assemble(TIMEOUT_SECONDS) as team:
        hardware = Hardware.tuned(team.device, team.cores)
        network = hardware.for_inference(model.network)
        maker = BatchMaker({split: pictures}, network.blueprint.preprocessing)
        with Loader(maker, team.device, default_workers(team)) as loader:
            evaluator = Evaluator(Feed(loader, team, EVALUATION_BATCH), hardware)
            temperatures = [model.record.temperature]
            return evaluator.score(network, split, temperatures, ids.to(team.device))
