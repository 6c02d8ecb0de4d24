"""What `--overwrite` deletes: the files that shardtune wrote in a run, and no others."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ...classifier.familiarity import FAMILIARITY_NAME
from ...classifier.gate import GATE_NAME
from ...classifier.saved import SPEC_NAME, WEIGHTS_NAME, fold_folders
from ...classifier.trained_on import TRAINED_ON_NAME
from ...common.errors import UserError
from ...common.logging import log
from ...common.ownership import names_in
from ...data_prep.shards.pins import PIN
from ...reports.history import CONFIG_NAME, METRICS_NAME, SUMMARY_NAME, read_summary
from ...reports.out_of_fold import ANSWERS_NAME, TABLE_NAME
from ..settings.declared import TrainSettings
from .checkpoints import FROZEN_NAME
from .folder import LOCK_NAME, RECORD_NAME, holding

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


def starts_anew(settings: TrainSettings) -> bool:
    """A job that is requeued has the same flags, and must not delete its own work."""
    is_restart = any(int(os.environ.get(name) or 0) for name in RESTART_COUNTS)
    summary = read_summary(settings.output)
    is_own = bool(summary) and summary.get("slurm_job_id") == os.environ.get("SLURM_JOB_ID")
    return settings.overwrite and not (is_restart and is_own)


def clear(run: Path, settings: TrainSettings) -> None:
    """Its `run.json` or `folds.json` stays, to mark the folder until the new run's replaces it."""
    for needed in filter(None, (settings.init_from, settings.weights, *settings.teacher)):
        if needed.resolve().is_relative_to(run.resolve()):
            raise UserError(f"--overwrite would delete {needed}. Choose another --output.")
    log.info("Deleting the earlier run in %s.", run)
    for fold in filter(lambda each: (each / RECORD_NAME).exists(), fold_folders(run)):
        with holding(fold):
            clear(fold, settings)
        # Among other files, the record must stay to mark the folder for a fold to come.
        if names_in(fold) <= {RECORD_NAME, LOCK_NAME}:
            shutil.rmtree(fold)
    for pattern in PATTERNS:
        for path in sorted(run.glob(pattern)):
            path.unlink()
    for name in ("checkpoints", "model"):
        with suppress(OSError):  # It holds something of the user's.
            (run / name).rmdir()
