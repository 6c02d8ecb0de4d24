"""Measuring what a finished model's images are like, so that it can tell those that are not."""

from pathlib import Path

import numpy as np
import torch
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
    if not evaluator.group.is_main:
        return
    frames = _blank_frames(network.spec.preprocessing.shape).to(evaluator.hardware.device)
    with torch.no_grad(), evaluator.hardware.autocast():
        embedded = [
            network.logits_and_embeddings(part, averages_flips=False)[1]
            for part in frames.split(evaluator.batch_size)
        ]
    blanks = [torch.cat(parts).cpu() for parts in zip(*embedded, strict=True)]
    write_familiarity(folder, Familiarity.fit(known[1:], known[0], held_out[1:], blanks))


def _blank_frames(shape: tuple[int, int]) -> Tensor:
    """Black, grey and white, each plain and with a sensor's noise."""
    levels, noises = np.array([[0, 128, 255] * 2, [0] * 3 + [16] * 3])[..., None, None, None]
    frames = np.random.default_rng(0).normal(levels, noises, (len(levels), *shape, 3))
    return torch.from_numpy(frames.clip(0, 255).astype(np.uint8))
