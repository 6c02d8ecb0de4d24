"""Training a run's folds, one after another."""

from typing import Any

from ..classifier.saved import fold_folder
from ..common.logging import is_main_process, log
from ..data_prep.folds import fold_of
from ..data_prep.shards.reader import PreparedData
from ..distributed.group import init_group
from ..distributed.stopping import StopRequests, tell_batch_script
from .job import train
from .own_parts import OwnParts
from .run.folds import claim_folds, conclude_folds
from .run.host import host_left_as_found
from .run.overwriting import holds_work
from .settings.declared import TrainSettings


def cross_validate(
    settings: TrainSettings, count: int, data: PreparedData, own: OwnParts
) -> dict[str, Any]:
    """Returns the whole run's summary, or with `--fold` that fold's."""
    settings = settings.model_copy(update={"folds": count})
    stop_requests = StopRequests()  # One that comes too late for a fold stops the next.
    with init_group(settings.timeout) as group:
        group.broadcast_from_main(lambda: claim_folds(settings, data))
    try:
        for fold in range(count) if settings.fold is None else [settings.fold]:
            log.info("Fold %d, of 0 to %d", fold, count - 1)
            if is_main_process():
                tell_batch_script("running")  # The fold before has said "finished".
            with host_left_as_found():  # Frees the GPU for the next.
                summary = train(
                    _settings_of(settings, fold), fold_of(data, count, fold), own, stop_requests
                )
            if summary["status"] != "finished":
                break
    finally:
        whole = conclude_folds(settings.output) if is_main_process() else {}
    if settings.fold is not None or summary["status"] != "finished":
        return summary
    with init_group(settings.timeout) as group:
        return group.broadcast_from_main(lambda: whole)


def _settings_of(settings: TrainSettings, fold: int) -> TrainSettings:
    name = settings.wandb_name or settings.output.resolve().name
    output = fold_folder(settings.output, fold)
    # Without --fold, claiming the run has cleared every fold, though it may have left a record.
    is_anew = (settings.overwrite and settings.fold is not None) or not holds_work(output)
    return settings.model_copy(
        update={
            "fold": fold,
            "output": output,
            "overwrite": is_anew,
            "wandb_group": settings.wandb_group or name,
            "wandb_name": f"{name}-fold-{fold}",
        }
    )
