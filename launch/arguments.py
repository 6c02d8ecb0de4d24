"""The arguments that name a model, and the labelled images to measure it on."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common.errors import UserError
from ..data_prep.settings import PrepSettings, Purpose, given_settings
from ..data_prep.shards.reader import PreparedData
from .flags import add_settings, read_settings

if TYPE_CHECKING:
    from ..classifier.saved import SavedModel

SPLITS = ("val", "test", "train")


class Labelled(NamedTuple):
    data: PreparedData
    split: str
    ids: NDArray[np.int64]
    """The samples of the split that count."""

    @property
    def left_out(self) -> int:
        return self.data.manifest.splits[self.split].samples - len(self.ids)


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", type=Path, help="a run, or a copy of its model/")
    parser.add_argument(
        "--model", metavar="MODULE:FUNCTION", help="for a model of your own, what builds it"
    )


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("auto", "bf16", "fp16", "fp32"),
        default="auto",
        help="[the fastest, unless the model was trained in fp32]",
    )


def add_labelled(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data", help="shards, or any labelled source that prep takes [the run's own data]"
    )
    parser.add_argument("--split", choices=SPLITS, help="[the first of these that the data has]")
    parser.add_argument(
        "--include-trained",
        action="store_true",
        help="also count the images that the model was trained on, and copies of them",
    )
    add_settings(parser, PrepSettings)


def open_labelled(arguments: argparse.Namespace, models: Sequence["SavedModel"]) -> Labelled:
    from ..classifier.saved import fold_folders
    from ..data_prep.location import names_shards, open_data
    from ..training.run.data import data_of
    from ..training.scoring.leaks import held_out, nothing_to_score, trained_on

    specs, folds = [each.network.spec for each in models], fold_folders(arguments.run)
    spec, splits = specs[0], list(SPLITS)
    if arguments.data:
        if len({each.decoding.window for each in specs}) > 1:
            raise UserError("These models have different grey windows. Score each alone.")
        sizes = (each.preprocessing.stored_size for each in specs)
        own: dict[str, object] = {"stored_size": max(sizes)}
        if not names_shards(arguments.data):
            own["task"] = spec.task_name
        settings = read_settings(PrepSettings, arguments, own)
        data = open_data(arguments.data, settings, Purpose.SCORING, decoding=spec.decoding)
    elif given := given_settings(read_settings(PrepSettings, arguments)):
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in given)
        raise UserError(
            f"The run's own data is already prepared, so {flags} cannot change it. "
            "Leave that out, or name the images with --data."
        )
    elif folds:
        data = data_of(folds[0]).whole
        splits = splits[data.manifest.has_drawn_val :]  # Such a split is in the folds.
    else:
        data = data_of(arguments.run)
    split = arguments.split or next(name for name in splits if name in data.manifest.splits)
    asks_for_trained = arguments.include_trained or (
        arguments.split == "train" and not arguments.data
    )
    known = None if asks_for_trained else trained_on(each.folder for each in models)
    ids = held_out(data, split, known)
    if not len(ids):
        raise nothing_to_score()
    return Labelled(data, split, ids)
