"""Scoring a split on all ranks, with each image counted once."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from ..classifier.hardware import Hardware
from ..classifier.network import Network
from ..classifier.saved import SavedModel
from ..classifier.scores import Outcomes, Scores
from ..data_prep.errors import UserError
from ..data_prep.notices import progress
from ..data_prep.shards import PreparedData
from .feed import Feed
from .loader import Batch, BatchMaker, Loader
from .pictures import Pictures
from .resources import default_workers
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

    def score(
        self,
        network: Network,
        split: str,
        temperatures: Sequence[float],
        class_ids: Tensor | None = None,
    ) -> Scores | None:
        """Only rank 0 gets the scores. `class_ids` maps the data's labels to the network's."""

        def outcomes(batch: Batch) -> Outcomes:
            labels = batch.labels if class_ids is None else class_ids[batch.labels]
            return Outcomes.of(network.answer(batch.pixels), labels, temperatures)

        size, samples = network.blueprint.preprocessing.size, self.feed.length(split)
        columns = self.collect(network, outcomes, len(Outcomes._fields), split, samples, size)
        return Outcomes(*columns).scores(temperatures) if self.team.is_first else None

    def collect(
        self,
        network: Network,
        compute: Callable[[Batch], Sequence[Tensor]],
        columns: int,
        split: str,
        samples: int,
        size: int,
    ) -> list[Tensor]:
        """Each column that `compute` gives, for the first `samples` of a split, on rank 0."""
        network.eval()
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
    known = {name: number for number, name in enumerate(model.network.blueprint.classes)}
    present = zip(data.manifest.classes, data.manifest.splits[split].class_counts, strict=True)
    if unknown := [name for name, count in present if count and name not in known]:
        raise UserError(
            f"The model has no class called {', '.join(unknown[:5])}. "
            f"Use the names in {model.folder / 'model.json'}."
        )
    with assemble(TIMEOUT_SECONDS) as team:
        hardware = Hardware.tuned(team.device, team.cores)
        network = model.network.to(team.device)
        class_ids = torch.tensor([known.get(name, 0) for name in data.manifest.classes])
        maker = BatchMaker({split: pictures}, network.blueprint.preprocessing)
        with Loader(maker, team.device, default_workers(team)) as loader:
            evaluator = Evaluator(Feed(loader, team, EVALUATION_BATCH), hardware)
            temperatures = [model.record.temperature]
            return evaluator.score(network, split, temperatures, class_ids.to(team.device))
