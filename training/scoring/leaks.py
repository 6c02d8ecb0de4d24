"""Keeping the images that a model was trained on, and their copies, out of its scores."""

import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from ...classifier.ensemble import member_folders
from ...classifier.saved import WEIGHTS_NAME, model_folder
from ...classifier.trained_on import read_trained_on, write_trained_on
from ...common.errors import UserError
from ...common.logging import log
from ...data_prep.fingerprints import Fingerprints, distinct, matches
from ...data_prep.shards.reader import PreparedData
from ...distributed.sampler import Ids
from ..run.data import data_of
from ..settings.declared import TrainSettings


def trained_on(runs_or_models: Iterable[Path]) -> Fingerprints | None:
    """What any of them was trained on. None if none of them says."""
    known = [each for each in map(_trained_on, runs_or_models) if each is not None]
    return distinct(np.concatenate(known)) if known else None


def _trained_on(run_or_model: Path) -> Fingerprints | None:
    """From the model, or for one that has no fingerprints, from its run's data."""
    folder = model_folder(run_or_model)
    if (known := read_trained_on(folder)) is not None:
        return known
    with suppress(UserError):
        return data_of(folder.resolve().parent).split("train").fingerprints()
    log.warning("%s does not say which images it was trained on, so none are left out.", folder)
    return None


def held_out(data: PreparedData, split: str, known: Fingerprints | None) -> Ids:
    """The ids of the split's images that are not among the known ones."""
    samples = data.split(split)
    if known is None:
        return np.arange(len(samples))
    ids = np.flatnonzero(~matches(samples.fingerprints(), known))
    if len(ids) < len(samples):
        log.warning(
            "Left out %d of the %d %s images: the model was trained on them, or on copies of them.",
            *(len(samples) - len(ids), len(samples), split),
        )
    return ids


def nothing_to_score() -> UserError:
    return UserError(
        "No image is left to score. Give --data some that neither the model nor any that it came "
        "from was trained on, or count these with --include-trained."
    )


@dataclass(frozen=True)
class Holdout:
    """What a run may score. It is worked out before anything of a new run is written."""

    ids: dict[str, Ids]
    """For each split that has any."""
    val_fingerprint: str
    unwritten: Fingerprints | None

    @classmethod
    def of(cls, settings: TrainSettings, data: PreparedData, replaces_run: bool) -> Self:
        folder = settings.output / "model"
        known, unwritten = None if replaces_run else read_trained_on(folder), None
        # A run that began without fingerprints goes on scoring what it scored.
        if replaces_run or (known is None and not (folder / WEIGHTS_NAME).exists()):
            known = data.split("train").fingerprints()
            parents = [*filter(None, [settings.init_from]), *member_folders(settings.teacher)]
            if (inherited := trained_on(parents)) is not None:
                known = np.concatenate([known, inherited])
            unwritten = known = distinct(known)
        ids = {
            split: held_out(data, split, None if settings.include_trained else known)
            for split in data.manifest.splits
            if split != "train"
        }
        if not len(ids["val"]):
            raise nothing_to_score()
        fingerprint = data.manifest.fingerprint("val")
        if len(ids["val"]) < data.manifest.splits["val"].samples:
            fingerprint += f"-{zlib.crc32(ids['val'].tobytes()):08x}"
        return cls(
            {split: each for split, each in ids.items() if len(each)}, fingerprint, unwritten
        )

    def write(self, run: Path) -> None:
        if self.unwritten is not None:
            write_trained_on(run / "model", self.unwritten)
