"""Starts several ranks on this machine, with the launcher that `accelerate launch` uses."""

import logging
import os
import signal
import sys
from collections.abc import Sequence

from ..common.errors import RESUMES, UserError
from ..common.logging import log
from ..common.machine import is_launched
from ..distributed.devices import gpus_fed_by, visible_gpus
from ..training.run.data import open_training_data, planned_batch_size
from ..training.settings.declared import TrainSettings


def count_ranks(asked: int | None, settings: TrainSettings) -> int:
    gpus = visible_gpus()
    if asked is not None:
        if asked < 1 or asked > gpus > 0:
            raise UserError(
                f"--nproc cannot be {asked}: it is at least 1, and at most one for each GPU."
            )
        return asked
    if gpus <= 1 or is_launched():
        return 1
    batch_size = planned_batch_size(*open_training_data(settings))
    if (fed := gpus_fed_by(batch_size)) < gpus:
        log.info(
            "Using %d of %d GPUs, since a batch of %d keeps no more busy. --nproc overrides this.",
            *(fed, gpus, batch_size),
        )
    return min(fed, gpus)


def start_ranks(count: int, train_words: Sequence[str]) -> None:
    from torch.distributed import run as torchrun  # One process needs none of it.
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", "1")  # Each rank sets its own; this spares a warning.
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    launcher = ["--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={count}"]
    options = torchrun.parse_args([*launcher, "-m", "shardtune.train"])
    # The launcher reads each word as a template.
    options.training_script_args = [word.replace("$", "$$") for word in train_words]
    try:
        torchrun.run(options)
    except SignalException as stop:
        sys.exit(128 + stop.sigval)
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        if failure.exitcode < 0:
            raise UserError(
                f"Rank {rank} was ended by {signal.Signals(-failure.exitcode).name}. {RESUMES}"
            ) from error
        sys.exit(1)  # The rank has said why.
