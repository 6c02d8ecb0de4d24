"""Measuring what a finished model's images are like, so that it can tell those that are not."""

from pathlib import Path

import numpy as np
from torch import Tensor

from ...classifier.familiarity import Familiarity, write_familiarity
from ...classifier.network import Network
from ...loading.batches import Batch
from .evaluation import Evaluator

MOST_VALIDATION_SAMPLES = 256


def store_familiarity(network: Network, evaluator: Evaluator, samples: int, folder: Path) -> None:
    def embed(batch: Batch) -> list[Tensor]:
        _, embeddings = network.logits_and_embeddings(batch.inputs, averages_flips=False)
        return [network.spec.task.groups(batch.targets), *embeddings]

    train = np.arange(min(samples, evaluator.loader.length("train")))
    val = evaluator.held_out["val"][:MOST_VALIDATION_SAMPLES]
    known = evaluator.collect(network, "train", embed, train)
    held_out = evaluator.collect(network, "val", embed, val)
    if evaluator.group.is_main:
        write_familiarity(folder, Familiarity.fit(known[1:], known[0], held_out[1:]))
