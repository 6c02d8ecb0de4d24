"""`shardtune train`, and what each process of `accelerate launch train.py` runs."""

import argparse
import os
import shlex
import signal
import sys
from pathlib import Path

from ...common.errors import UserError
from ...common.logging import log
from ...data_prep.location import names_shards
from ...data_prep.settings import PrepSettings
from ...training.settings.declared import RIVALS, TrainSettings
from ..flags import add_settings, read_settings, read_yaml

RECIPES = Path(__file__).parents[1] / "recipes"
LABEL_SOURCES = ("labels", "label_pattern")
FOREMOST = (
    "data",
    "output",
    "labels",
    "effort",
    "model",
    "epochs",
    "image_size",
    "batch_size",
    "folds",
    "init_from",
)
EXAMPLE = """Fine-tune a model on a folder of images that has a subfolder for each class:

  shardtune train --data photos --output run

All else is chosen from the images. The same command resumes a run that was stopped."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage, parser.description = "%(prog)s --data DIR [settings]", EXAMPLE
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    add_settings(parser, TrainSettings, FOREMOST)
    launch = parser.add_argument_group("launch")
    launch.add_argument(
        "--config", metavar="FILE", type=Path, help=f"a YAML file of settings, or {_recipe_names()}"
    )
    launch.add_argument(
        "--nproc",
        type=int,
        metavar="N",
        help="how many ranks to start [the GPUs that the batch can feed]",
    )


def _recipe_names() -> str:
    return "a recipe: " + ", ".join(sorted(path.stem for path in RECIPES.glob("*.yaml")))


def _config_file(given: Path) -> Path:
    for path in (given, RECIPES / f"{given}.yaml"):
        if path.exists() and not path.is_dir():
            return path
    raise UserError(f"There is no file {given}. Give --config a YAML file, or {_recipe_names()}.")


def settings_from(arguments: argparse.Namespace) -> TrainSettings:
    config = _config_file(arguments.config) if arguments.config else None
    from_file = read_yaml(config) if config else {}
    if config and config.parent == RECIPES and "data" in arguments and names_shards(arguments.data):
        # A recipe also says how to prepare images, which is moot for shards.
        from_file = {k: v for k, v in from_file.items() if k not in PrepSettings.model_fields}
    for rivals in (*RIVALS, LABEL_SOURCES):  # A flag for one replaces the file's other.
        if any(name in arguments for name in rivals):
            from_file = {name: value for name, value in from_file.items() if name not in rivals}
    for given, derived in (("image_size", "train_sizes"), ("freeze", "frozen_stages")):
        if given in arguments:
            from_file.pop(derived, None)
    settings = read_settings(TrainSettings, arguments, from_file)
    if "WANDB_SWEEP_ID" in os.environ:
        return settings.model_copy(update={"output": settings.output / os.environ["WANDB_RUN_ID"]})
    return settings


def run(arguments: argparse.Namespace) -> None:
    settings = settings_from(arguments)
    is_rank = "WORLD_SIZE" in os.environ
    if not is_rank:
        from ..ranks import count_ranks, start_ranks
        from ..side_by_side import gpus_for_folds, train_side_by_side

        if not arguments.nproc and (shares := gpus_for_folds(settings)):
            train_side_by_side(settings, shares, arguments.typed)
            _say_what_is_next(settings)
            return
        if (ranks := count_ranks(arguments.nproc, settings)) > 1:
            start_ranks(ranks, arguments.typed)
            return

    from ...distributed.watchdog import owning_the_process
    from ...training import RunStopped, fit

    try:
        with owning_the_process():
            fit(settings)
    except RunStopped:
        # A launcher would take a rank's exit code for a crash, and kill the others.
        if not is_rank:
            sys.exit(128 + signal.SIGTERM)
    else:
        if settings.fold is None:
            _say_what_is_next(settings)


def _say_what_is_next(settings: TrainSettings) -> None:
    from ...classifier.architectures import is_own

    run = settings.output
    for title, name in (("Report", "report.html"), ("Out-of-fold answers", "out_of_fold.csv")):
        if (run / name).exists():
            log.info("%s: %s", title, run / name)
    own = ["--model", settings.model] if settings.model and is_own(settings.model) else []
    log.info("Next: %s", shlex.join(["shardtune", "predict", str(run), "IMAGES", *own]))
