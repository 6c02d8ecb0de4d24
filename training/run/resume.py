"""Where a launch starts from: a new run, or the newest checkpoint. Rank 0 decides for all."""

import math
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from ...classifier.ensemble import check_same_answers, member_folders
from ...classifier.saved import load_model, read_folds
from ...common.errors import UserError
from ...common.logging import log
from ...data_prep.shards.reader import PreparedData
from ...reports.history import read_summary
from ..settings.declared import TrainSettings
from ..settings.defaults import LEAST_BATCHNORM_BATCH, choose_recipe, freezes_batchnorm
from ..settings.inputs import ImageStatistics
from ..settings.model_choice import choose_spec
from ..starting_weights import starting_network
from . import folder
from .checkpoints import read_newest
from .folder import RunRecord
from .overwriting import starts_anew


@dataclass(frozen=True)
class Start:
    record: RunRecord
    state: dict[str, Any]
    """A checkpoint, or until the run has its first model only the network's weights."""
    replaces: bool = False
    """Whether the folder holds an earlier run, which has yet to be deleted."""


def find_start(settings: TrainSettings, data: PreparedData, stack: ExitStack) -> Start | None:
    """None if the run has already finished. Holds the run's folder until `stack` closes."""
    output = settings.output
    replaces_folds = settings.overwrite and bool(read_folds(output))
    if not replaces_folds:
        folder.read_record(output)  # Before the lock file is put among someone else's files.
    stack.enter_context(folder.holding(output))
    record = None if replaces_folds else folder.read_record(output)
    if record is None or starts_anew(settings):
        return replace(new_start(settings, data), replaces=bool(record) or replaces_folds)

    folder.refuse_differences(record, settings, data)
    if read_summary(output).get("status") == "finished":
        log.info("%s has already finished. To train on, use --init-from in a new run.", output)
        return None
    record = record.reading(settings, data)
    if record.recipe["freeze_batchnorm"] is None:
        record.recipe["freeze_batchnorm"] = _froze_batchnorm_in_version_1(settings, record)
    if not (checkpoint := read_newest(output)):
        return Start(record, {"network": starting_network(settings, record.spec).state_dict()})
    log.info("Resuming %s from step %d.", output, checkpoint["position"]["step"])
    has_first_model = checkpoint["position"].get("begun", True)  # Version 1 also saved before it.
    return Start(record, checkpoint if has_first_model else {"network": checkpoint["network"]})


def new_start(settings: TrainSettings, data: PreparedData) -> Start:
    images = ImageStatistics.of(data.split("train"))
    spec = choose_spec(settings, data.manifest, images)
    for teacher in member_folders(settings.teacher):
        theirs = load_model(teacher).network.spec
        check_same_answers(spec.task, "The data", theirs.task, f"the teacher {teacher}")
        if (window := theirs.decoding.window) and spec.decoding.window not in (None, window):
            raise UserError(
                f"The teacher {teacher} knows images in another grey window. "
                f"Prepare the data with --grey-window {window[0]:g} {window[1]:g}."
            )
    network = starting_network(settings, spec)
    recipe = choose_recipe(settings, data.manifest, network)
    record = RunRecord.new(settings, recipe, network.spec, data)
    return Start(record, {"network": network.state_dict()})


def _froze_batchnorm_in_version_1(settings: TrainSettings, record: RunRecord) -> bool:
    """Tiny passes froze it too, and then the run has the low rate that suits that."""
    has_tiny_passes = (settings.device_batch or math.inf) < LEAST_BATCHNORM_BATCH
    has_low_rate = (record.recipe["relative_lr"] or 0) < 0.005 and record.recipe["pretrained"]
    return freezes_batchnorm(settings) or (has_tiny_passes and has_low_rate)
