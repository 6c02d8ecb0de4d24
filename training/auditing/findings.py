"""From a source to what an audit finds in it."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ...classifier.architectures import allow
from ...classifier.network import Network
from ...classifier.saved import ModelMetadata, SavedModel
from ...common.errors import UserError
from ...data_prep.folds import assign_folds
from ...data_prep.location import names_shards, open_data, without_credentials
from ...data_prep.settings import Purpose
from ...data_prep.shards.reader import PreparedData
from ...data_prep.shards.subsets import Pick, PickedData
from ...data_prep.sources.split_names import SPLITS
from ...reports.audit import Findings
from ..scoring.evaluation import evaluating
from ..settings.declared import TrainSettings
from ..settings.inputs import ImageStatistics
from ..settings.model_choice import choose_spec, is_pretrained, with_room_to_crop
from ..starting_weights import starting_network
from .labels import doubt_labels
from .lookalikes import find_duplicates_across, find_outliers

FOLDS = 5


def audit(settings: TrainSettings) -> Findings | None:
    """Only the main process gets them."""
    # The images are read only once, so the largest size costs little.
    settings = settings.model_copy(update={"effort": "best"})
    if settings.model:
        allow(settings.model)
    if not is_pretrained(settings):
        raise UserError(f"{settings.model} has no pretrained weights. Give --weights FILE.")
    if not names_shards(settings.data):
        settings = with_room_to_crop(settings)
    data = open_data(settings.data, settings, Purpose.AUDIT)
    if data.manifest.task == "multiclass" and len(data.manifest.classes) < 2:
        raise UserError("There is only one class, so no label can be told from another.")
    sizes = {
        name: data.manifest.splits[name].samples for name in SPLITS if name in data.manifest.splits
    }
    folds = torch.from_numpy(assign_folds(data, list(sizes), FOLDS, follows_column=False))
    pooled = PickedData(data, {"train": [Pick(data, n, np.arange(sizes[n])) for n in sizes]})
    images = pooled.split("train")
    network = starting_network(
        settings, choose_spec(settings, pooled.manifest, ImageStatistics.of(images))
    )
    if not (columns := _features(network, pooled)):
        return None
    (features, targets), task = columns, network.spec.task
    scores, suggestions = doubt_labels(features, targets, folds, task)
    return Findings(
        name=Path(without_credentials(settings.data)).resolve().name,
        data=data,
        splits=[name for name, size in sizes.items() for _ in range(size)],
        images=images,
        task=task,
        scores=scores.numpy(),
        suggestions=suggestions,
        outliers=find_outliers(features, task.groups(targets), folds),
        duplicates=find_duplicates_across(features, images.fingerprints(), list(sizes.values())),
    )


def _features(network: Network, data: PreparedData) -> list[Tensor]:
    untrained = SavedModel(Path(), network, ModelMetadata({}, precision="auto"), None)
    with evaluating(untrained, data, {"train": np.empty(0, np.int64)}) as evaluator:
        columns = evaluator.features(network, "train")
    return [columns[0].flatten(1), columns[1]] if evaluator.group.is_main else []
