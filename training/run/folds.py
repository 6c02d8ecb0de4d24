"""The folder of a cross-validated run: a run for each fold, and what they come to together.

The folds may be jobs of their own, so whichever ends last writes the result.
"""

import zlib
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np
import yaml

from ...classifier.metrics import FIGURES, headline_of
from ...classifier.saved import FOLDS_NAME, FOLDS_VERSION, fold_folders, read_folds
from ...common.atomic import write_json, write_text
from ...common.errors import RESUMES, UserError, some_of
from ...common.locks import locked
from ...common.logging import log
from ...common.ownership import MARK
from ...data_prep.folds import fold_of, folds_by_split
from ...data_prep.shards.manifest import Manifest
from ...data_prep.shards.pins import pin, unpin
from ...data_prep.shards.reader import PreparedData
from ...data_prep.unlabelled import with_unlabelled
from ...reports.history import CONFIG_NAME, SUMMARY_NAME, read_summary
from ...reports.out_of_fold import OutOfFold
from ..settings.declared import MOST_FOLDS, RecipeSettings, TrainSettings
from . import folder
from .data import data_of
from .overwriting import clear, holds_work, slurm_job, starts_anew
from .resume import new_start

LOCK_NAME = f"{folder.LOCK_NAME}.folds"


def count_folds(settings: TrainSettings, manifest: Manifest) -> int:
    """0 unless the run is cross-validated."""
    in_column = len(manifest.folds)
    is_named = manifest.source.get("fold_column") not in (None, "off")
    count = settings.folds or in_column * is_named
    if (is_named or (count and in_column)) and not 2 <= count == in_column <= MOST_FOLDS:
        raise UserError(
            f"The fold column has {in_column:,} folds of training images: "
            f"{some_of(manifest.folds, most=12) or 'none'}. Give --folds that number, from 2 to "
            f"{MOST_FOLDS}, or prepare the data with --fold-column off."
        )
    if settings.fold is not None and settings.fold >= count:
        raise UserError(f"--fold {settings.fold} needs more than {settings.fold} --folds.")
    return count


def claim_folds(settings: TrainSettings, data: PreparedData) -> None:
    """Make the folder this run's, or refuse it if it is another's."""
    output, asked = settings.output, settings.model_copy(update={"fold": None})
    assert settings.folds
    assignment = np.concatenate(list(folds_by_split(data, settings.folds).values()))
    recipe = folder.requested(asked)
    fingerprint = f"{data.manifest.fingerprint()}-{zlib.crc32(assignment.tobytes()):08x}"
    try:
        folder.read_record(output)  # Before the lock file is put among someone else's files.
    except UserError:
        if not read_folds(output):
            raise
    with locked(output / LOCK_NAME):
        before, is_anew = read_folds(output), starts_anew(settings)
        was = folder.requested(RecipeSettings()) | before.get("requested", {})
        others = [name for name in recipe if recipe[name] != was[name]]
        others += ["data"] * (before.get("data_fingerprint") != fingerprint)
        is_taken = (
            any(map(holds_work, fold_folders(output))) if before else folder.read_record(output)
        )
        if is_taken and others and not is_anew:
            raise UserError(
                f"{output} holds a run with other {', '.join(others) if before else 'folds'}. "
                "Repeat its command to resume it, choose another --output, or add --overwrite."
            )
        if is_taken and is_anew and (others or settings.fold is None):
            # First, so that a mistake in the settings deletes nothing.
            new_start(
                settings, with_unlabelled(fold_of(data, settings.folds, 0), settings.unlabelled)
            )
            with folder.holding(output):
                clear(output, settings)
        fields = {"folds": settings.folds, "data_fingerprint": fingerprint, "requested": recipe}
        fields |= {"format_version": FOLDS_VERSION, "origin": MARK, "slurm_job_id": slurm_job()}
        write_json(output / FOLDS_NAME, fields)
        (output / folder.RECORD_NAME).unlink(missing_ok=True)
        config = asked.model_dump(mode="json") | {"data": folder.absolute(asked.data)}
        write_text(
            output / CONFIG_NAME, yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        )
        write_json(output / SUMMARY_NAME, {"status": "running", "val": None})
        pin(data, output)


def conclude_folds(run: Path) -> dict[str, Any]:
    """Write the run's summary, which is finished once every fold is."""
    with locked(run / LOCK_NAME):
        folds = [read_summary(each) for each in fold_folders(run)]
        states = {each.get("status") for each in folds}
        unfinished = [state for state in ("failed", "running", "stopped") if state in states]
        summary: dict[str, Any] = {"status": [*unfinished, "running"][0], "val": None}
        summary["steps"] = sum(each.get("steps", 0) for each in folds)
        if states == {"finished"}:
            summary |= _results(run, folds)
            unpin(run)
        write_json(run / SUMMARY_NAME, summary)
    return summary


def _results(run: Path, folds: list[dict[str, Any]]) -> dict[str, Any]:
    answers = read_out_of_fold(run)
    answers.write(run)
    val = answers.scores().summary()
    by_name = {name: [each["val"][name] for each in folds] for name in val if name != "samples"}
    means, spreads = ({name: of(by_name[name]) for name in by_name} for of in (fmean, stdev))
    figure = FIGURES[name := headline_of(val)]
    log.info(
        "Out of fold: %s %s. The %d folds have a mean of %s and a standard deviation of %s.",
        *(figure.name, figure.text(val[name]), len(folds)),
        *(figure.text(means[name]), figure.text(spreads[name])),
    )
    return {
        "status": "finished",
        "val": val,
        "val_mean": means,
        "val_std": spreads,
        "folds": [each["val"] for each in folds],
        "seconds": {"folds": sum(sum(each["seconds"].values()) for each in folds)},
        "world_size": folds[0]["world_size"],
        "val_fingerprint": "+".join(each["val_fingerprint"] for each in folds),
    }


def read_out_of_fold(run: Path) -> OutOfFold:
    if any(read_summary(each).get("status") != "finished" for each in fold_folders(run)):
        raise UserError(f"Not every fold of {run} has finished. {RESUMES}")
    return OutOfFold.read(fold_folders(run))


def has_only_folds_to_score(run: Path) -> bool:
    """Whether it is cross-validated, and every image of its data is in a fold."""
    if not (folds := fold_folders(run)):
        return False
    manifest = data_of(folds[0]).whole.manifest
    return manifest.has_drawn_val and "test" not in manifest.splits
