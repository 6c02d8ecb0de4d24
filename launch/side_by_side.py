"""Training a run's folds at the same time, each on GPUs of its own."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence

from ..common.machine import is_launched, usable_cores
from ..distributed.devices import gpus_fed_by, visible_gpus
from ..distributed.stopping import StopRequests
from ..training.run.data import open_training_data, planned_batch_size
from ..training.run.folds import claim_folds, count_folds
from ..training.settings.declared import TrainSettings

POLL_SECONDS = 0.1


def gpus_for_folds(settings: TrainSettings) -> list[list[str]]:
    """The GPUs of each fold that can train at once. Empty unless several can."""
    gpus = visible_gpus()
    if gpus <= 1 or settings.fold is not None or is_launched():
        return []
    settings, data = open_training_data(settings)
    if not (folds := count_folds(settings, data.manifest)):
        return []
    each = max(1, min(gpus // folds, gpus_fed_by(planned_batch_size(settings, data))))
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",") if listed else [str(number) for number in range(gpus)]
    return [names[at : at + each] for at in range(0, gpus - each + 1, each)][:folds]


def train_side_by_side(
    settings: TrainSettings, shares: list[list[str]], train_words: Sequence[str]
) -> None:
    """After a failure or a stop no further fold is begun, and those under way can save."""
    settings, data = open_training_data(settings)
    count = count_folds(settings, data.manifest)
    claim_folds(settings.model_copy(update={"folds": count}), data)
    waiting = list(range(count))
    running: dict[int, subprocess.Popen[bytes]] = {}
    workers = max(1, usable_cores() // sum(map(len, shares)) - 1)
    failure, has_passed_on_a_stop = 0, False

    def start(fold: int, gpus: list[str]) -> subprocess.Popen[bytes]:
        own = ["--fold", str(fold), "--nproc", str(len(gpus)), "--overwrite", "false"]
        cores = ["--workers", str(workers), "--threads", "1"]
        command = [sys.executable, "-m", "shardtune", "train", *cores, *train_words, *own]
        return subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)})

    with StopRequests() as stop_requests:
        while running or (waiting and not failure):
            if stop_requests.pending() and not has_passed_on_a_stop:
                failure, has_passed_on_a_stop = 128 + signal.SIGTERM, True
                for job in running.values():
                    job.terminate()
            for share, gpus in enumerate(shares):
                if share in running and running[share].poll() is not None:
                    code = running.pop(share).returncode
                    failure = failure or abs(code)
                if share not in running and waiting and not failure:
                    running[share] = start(waiting.pop(0), gpus)
            time.sleep(POLL_SECONDS)
    if failure:
        sys.exit(failure)
