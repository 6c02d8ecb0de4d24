"""`shardtune train`, and what each process of `accelerate launch train.py` runs."""

import argparse
import os
import signal
import sys
from pathlib import Path

from ..distributed.settings import TrainSettings
from .flags import add_settings, read_settings, read_yaml


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", type=Path, help="a YAML file of settings")
    parser.add_argument(
        "--nproc", type=int, metavar="N", help="how many ranks to start [one for each GPU, or 1]"
    )
    add_settings(parser, TrainSettings)


def settings_from(arguments: argparse.Namespace) -> TrainSettings:
    from_file = read_yaml(arguments.config) if arguments.config else {}
    # The two kinds of rate exclude each other, so a flag for one replaces the file's other.
    for given, other in (("lr", "relative_lr"), ("relative_lr", "lr")):
        if given in arguments:
            from_file.pop(other, None)
    settings = read_settings(TrainSettings, arguments, from_file)
    if "WANDB_SWEEP_ID" in os.environ:
        return settings.model_copy(update={"output": settings.output / os.environ["WANDB_RUN_ID"]})
    return settings


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    is_rank = "WORLD_SIZE" in os.environ
    if not is_rank:
        from .ranks import count_ranks, start_ranks

        if (ranks := count_ranks(arguments.nproc)) > 1:
            start_ranks(ranks, arguments.words)
            return

    from ..distributed.job import train

    # A launcher would take a rank's exit code for a crash, and kill the rank that is still saving.
    if train(settings) == "stopped" and not is_rank:
        sys.exit(128 + signal.SIGTERM)
