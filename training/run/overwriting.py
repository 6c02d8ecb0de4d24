"""What `--overwrite` deletes: the files that shardtune wrote in a run, and no others."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from ...classifier.familiarity import FAMILIARITY_NAME
from ...classifier.gate import GATE_NAME
from ...classifier.saved import FOLDS_NAME, SPEC_NAME, WEIGHTS_NAME, fold_folders, read_folds
from ...classifier.trained_on import TRAINED_ON_NAME
from ...common.errors import UserError
from ...common.logging import log
from ...common.ownership import names_in
from ...data_prep.shards.pins import PIN
from ...data_prep.shards.reader import PreparedData
from ...reports.history import CONFIG_NAME, METRICS_NAME, SUMMARY_NAME, read_summary
from ...reports.out_of_fold import ANSWERS_NAME, TABLE_NAME
from ..settings.declared import TrainSettings
from .checkpoints import FROZEN_NAME
from .folder import LOCK_NAME, RECORD_NAME, RunRecord, holding, write_launch

RESTART_COUNTS = ("SLURM_RESTART_COUNT", "TORCHELASTIC_RESTART_COUNT")
IN_A_MODEL = WEIGHTS_NAME, SPEC_NAME, TRAINED_ON_NAME, FAMILIARITY_NAME, GATE_NAME
# In this order, a run that is cleared only in part never seems finished, or to have a model.
PATTERNS = (
    SUMMARY_NAME,
    f"checkpoints/step-{'[0-9]' * 9}.pt",
    f"checkpoints/{FROZEN_NAME}",
    *(f"model/{name}" for name in IN_A_MODEL),
    *(METRICS_NAME, CONFIG_NAME, ANSWERS_NAME, TABLE_NAME, PIN),
    *("report.html", "curves.png", "mistakes.csv"),
)


def slurm_job() -> str | None:
    """The tasks of an array count as one job."""
    return os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ.get("SLURM_JOB_ID")


def starts_anew(settings: TrainSettings) -> bool:
    """A job that is requeued has the same flags, and must not delete its own work. Nor must the
    tasks of an array delete each other's folds.
    """
    is_again = any(int(os.environ.get(name) or 0) for name in RESTART_COUNTS)
    earlier, job = read_summary(settings.output), os.environ.get("SLURM_JOB_ID")
    if folds := read_folds(settings.output):
        earlier, job, is_again = folds, slurm_job(), is_again or "SLURM_ARRAY_JOB_ID" in os.environ
    is_own = bool(earlier) and earlier.get("slurm_job_id") == job
    return settings.overwrite and not (is_again and is_own)


def holds_work(run: Path) -> bool:
    return any(any(run.glob(pattern)) for pattern in PATTERNS)


def replace_run(record: RunRecord, settings: TrainSettings, data: PreparedData) -> None:
    had_folds = bool(read_folds(settings.output))
    clear(settings.output, settings)
    write_launch(record, settings, data, {})
    if had_folds:
        (settings.output / FOLDS_NAME).unlink()


def clear(run: Path, settings: TrainSettings) -> None:
    """Its `run.json` or `folds.json` stays, to mark the folder until the new run's replaces it."""
    for needed in filter(None, (settings.init_from, settings.weights, *settings.teacher)):
        if needed.resolve().is_relative_to(run.resolve()):
            raise UserError(f"--overwrite would delete {needed}. Choose another --output.")
    folds = [each for each in fold_folders(run) if (each / RECORD_NAME).exists()]
    with ExitStack() as stack:
        for fold in folds:  # All first, so that one which is running saves the others too.
            stack.enter_context(holding(fold))
        log.info("Deleting the earlier run in %s.", run)
        for each in (run, *folds):
            _delete_own_files(each)
    for fold in folds:
        # Among other files, the record must stay to mark the folder for a fold to come.
        if names_in(fold) <= {RECORD_NAME, LOCK_NAME}:
            shutil.rmtree(fold)


def _delete_own_files(run: Path) -> None:
    for pattern in PATTERNS:
        for path in sorted(run.glob(pattern)):
            path.unlink()
    for name in ("checkpoints", "model"):
        with suppress(OSError):  # It holds something of the user's.
            (run / name).rmdir()
