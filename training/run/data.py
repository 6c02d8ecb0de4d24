"""The shards that a run trains on, and finding them again later."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...classifier.architectures import allow
from ...classifier.saved import fold_folders
from ...common.errors import UserError
from ...common.logging import log
from ...data_prep.folds import fold_of
from ...data_prep.location import names_shards, open_data
from ...data_prep.settings import PrepSettings
from ...data_prep.shards.folder import check_outside_source
from ...data_prep.shards.reader import PreparedData
from ...reports.history import read_summary
from ..settings.declared import TrainSettings
from ..settings.defaults import default_batch_size
from ..settings.model_choice import with_room_to_crop
from .folder import RECORD_NAME, Origin, RunRecord, read_record
from .overwriting import holds_work, starts_anew


def open_training_data(settings: TrainSettings) -> tuple[TrainSettings, PreparedData]:
    """The settings that the shards were prepared with, and the shards."""
    if settings.model:
        allow(settings.model)
    if not names_shards(settings.data):
        check_outside_source(settings.output, settings.data)
        if begun := _as_begun(settings):
            return begun
        settings = with_room_to_crop(settings)
    data = open_data(settings.data, settings)
    if not {"train", "val"} <= set(data.manifest.splits):
        raise UserError(f"{data.store.location} lacks a train or val split. Run `shardtune prep`.")
    return settings, data


def _as_begun(settings: TrainSettings) -> tuple[TrainSettings, PreparedData] | None:
    """An unfinished run goes on with its own shards, whatever has become of their source."""
    begun = map(_record_in, [settings.output, *filter(holds_work, fold_folders(settings.output))])
    record = next(filter(None, begun), None)
    is_finished = read_summary(settings.output).get("status") == "finished"
    if record is None or is_finished or starts_anew(settings):
        return None
    if "stored_size" not in settings.model_fields_set:
        stored_size = record.origin.settings().stored_size
        settings = settings.model_copy(update={"stored_size": stored_size})
    if not record.origin.is_named_by(settings):
        return None
    data = _open_if_the_runs(record, record.prepared_data)
    return (settings, data) if data else None


def planned_batch_size(settings: TrainSettings, data: PreparedData) -> int:
    """What the run has or will get, for choosing its ranks before any has started."""
    if not settings.overwrite and (record := _record_in(settings.output)):
        return int(record.recipe["batch_size"])
    return settings.batch_size or default_batch_size(data.manifest.splits["train"].samples)


def data_of(run: Path) -> PreparedData:
    """The labelled data that a run was trained on."""
    record = _record_in(run)
    if record is None:
        raise UserError(f"{run} does not say what it was trained on. Name some images with --data.")
    data, recipe = _find_again(record, run), record.recipe
    return data if recipe["fold"] is None else fold_of(data, recipe["folds"], recipe["fold"])


def _find_again(record: RunRecord, run: Path) -> PreparedData:
    """Where the run last read it, or else prepared again."""
    origin = record.origin
    for location in _places(record.prepared_data, origin, run):
        if data := _open_if_the_runs(record, location):
            return data
    for source in _places(origin.source, origin, run) if record.has_own_shards else ():
        log.info("The run's shards are gone, so its split is rebuilt from %s.", source)
        with suppress(UserError):
            data = open_data(source, origin.settings())
            if data.manifest.fingerprint() == record.data_fingerprint:
                return data
    raise UserError(
        f"The run's data is no longer in {origin.source}, or has changed. "
        "Name the images or shards to score with --data."
    )


def _record_in(run: Path) -> RunRecord | None:
    return read_record(run) if (run / RECORD_NAME).exists() else None


def _places(location: str, origin: Origin, run: Path) -> Iterator[str]:
    """Where it was, and where it is if it was moved or copied along with the run."""
    yield location
    if Path(location).is_absolute():
        with suppress(ValueError):  # On Windows, no path leads from one drive to another.
            moved = (run.resolve() / os.path.relpath(location, origin.run)).resolve()
            if moved != Path(location) and moved.exists():
                yield str(moved)


def _open_if_the_runs(record: RunRecord, location: str) -> PreparedData | None:
    if not names_shards(location):
        return None
    data = open_data(location, PrepSettings())
    return data if data.manifest.fingerprint() == record.data_fingerprint else None
