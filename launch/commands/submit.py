"""`shardtune submit`: find the mistakes now, and not after hours in the queue."""

import argparse
import re
import shlex
from pathlib import Path

from pydantic import Field

from ...common.errors import UserError
from ...common.logging import log
from ...common.settings import Settings
from ...data_prep.location import open_data, without_credentials
from ...data_prep.settings import PrepSettings
from ...data_prep.shards.folder import check_outside_source, is_prepared
from ...data_prep.shards.reader import PreparedData
from ...data_prep.shards.urls import Url
from ...data_prep.sources.named import dataset_named
from ...slurm.queueing import queue, read_trials, sbatch_command
from ...training.settings.declared import TrainSettings
from ..flags import Parser, add_settings, flag, read_settings
from . import train

CORES_PER_GPU = 8


class SlurmSettings(Settings):
    """Each is the sbatch flag of the same name."""

    nodes: int = Field(default=1, ge=1)
    """How many nodes to train on."""
    gpus_per_node: str = Field(default="1", pattern=r"^([\w.-]+:)?\d+$")
    """A number, or a kind and a number such as a100:4. 0 trains on CPUs."""
    cpus_per_task: int | None = Field(default=None, ge=1)
    """Cores on each node. The default is 8 for each GPU."""
    time: str | None = None
    """The time limit, 4:00:00 by default. A run that needs longer is requeued and goes on."""
    mem: str | None = None
    """Memory on each node, such as 64G."""
    partition: str | None = None
    """The partition to queue in."""
    account: str | None = None
    """The account to charge."""
    qos: str | None = None
    """The quality of service."""
    job_name: str | None = None
    """The name that squeue shows."""

    @property
    def gpus(self) -> int:
        return int(self.gpus_per_node.rpartition(":")[2])

    def flags(self) -> list[str]:
        values = {"cpus_per_task": CORES_PER_GPU * max(self.gpus, 1)}
        values |= self.model_dump(exclude_none=True)
        return [f"{flag(name)}={value}" for name, value in values.items()]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- --data DIR --output RUN [settings]"
    parser.add_argument("words", nargs="*", metavar="SETTINGS", help="as for `shardtune train`")
    parser.add_argument(
        "--sweep", type=Path, metavar="FILE", help="queue one run for each line of flags in FILE"
    )
    parser.add_argument(
        "--sbatch",
        action="append",
        default=[],
        metavar="FLAG",
        help="any other flag of sbatch's, as in --sbatch=--constraint=ib; may be repeated",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="check the settings and print the sbatch command"
    )
    add_settings(parser, SlurmSettings)


def run(arguments: argparse.Namespace) -> None:
    slurm = read_settings(SlurmSettings, arguments)
    trials = read_trials(arguments.sweep) if arguments.sweep else [[]]
    runs = [_train_settings([*arguments.words, *trial]) for trial in trials]
    prepared = {source: _check_data(source) for source in {settings.data for settings in runs}}
    for word in arguments.sbatch:
        if not word.startswith("-"):  # sbatch would take it for the script.
            raise UserError(f"`{word}` is not a flag. Write --sbatch=--name=value.")

    for settings in runs:
        if not is_prepared(Path(settings.data)):
            check_outside_source(settings.output, settings.data)
        _check_model(settings, ranks=slurm.nodes * max(slurm.gpus, 1))
    gpus = slurm.nodes * slurm.gpus
    for advice in {_advice(settings, prepared[settings.data], gpus) for settings in runs} - {None}:
        log.warning("%s", advice)

    script, flags, words = "multi-node" if slurm.nodes > 1 else "one-node", slurm.flags(), []
    if arguments.sweep:
        script, words = "sweep", [str(arguments.sweep), str(runs[0].output)]
        flags.append(f"--array=1-{len(trials)}")
    elif runs[0].fold is None and (folds := _count_folds(runs[0], prepared[runs[0].data])):
        script = "folds"
        flags.append(f"--array=0-{folds - 1}")
    command = sbatch_command(script, [*flags, *arguments.sbatch], [*words, *arguments.words])
    shown = [re.sub(r"\w+://.*", lambda url: without_credentials(url[0]), word) for word in command]
    if arguments.dry_run:
        print(shlex.join(shown))
        return

    from ...training.starting_weights import fetch_weights

    for settings in runs:
        fetch_weights(settings)  # A compute node may not be able to.
    job = queue(command)
    log.info("Queued job %s. `squeue -j %s` shows it, and `scancel %s` ends it.", job, job, job)
    print(job)


def _train_settings(words: list[str]) -> TrainSettings:
    parser = Parser(prog="shardtune train")
    train.add_arguments(parser)
    arguments = parser.parse_words(words)
    if arguments.nproc:
        raise UserError("A job has a process for each GPU. Pass --gpus-per-node, not --nproc.")
    return train.settings_from(arguments)


def _check_model(settings: TrainSettings, ranks: int) -> None:
    from ...classifier.architectures import describe
    from ...training.settings.model_choice import architecture_of, is_pretrained
    from ...training.settings.resources import check_batch

    describe(architecture_of(settings))  # Each of these raises the error that the job would.
    is_pretrained(settings)
    if settings.weights and not settings.weights.is_file():
        raise UserError(f"There is no file {settings.weights}. Check --weights.")
    if settings.batch_size:
        check_batch(settings.batch_size, ranks)


def _count_folds(settings: TrainSettings, data: PreparedData | None) -> int:
    from ...training.run.folds import count_folds

    if not data and settings.fold_column not in (None, "off") and not settings.folds:
        raise UserError("The array needs the number of folds. Give --folds, or prepared shards.")
    return count_folds(settings, data.manifest) if data else settings.folds or 0


def _advice(settings: TrainSettings, data: PreparedData | None, gpus: int) -> str | None:
    from ...distributed.devices import advice_on_gpus
    from ...training.run.data import planned_batch_size

    batch_size = planned_batch_size(settings, data) if data else settings.batch_size
    return advice_on_gpus(batch_size, gpus) if batch_size else None


def _check_data(source: str) -> PreparedData | None:
    """None if it has yet to be prepared."""
    url = Url.parse(source)
    if url and (url.user or url.password or url.query):
        log.warning("SLURM may show other users a job's command line, with any URL in it.")
    if url or is_prepared(Path(source)):
        data = open_data(source, PrepSettings())
        data.split("train")
        return data
    if not Path(source).exists() and not dataset_named(source):
        raise UserError(
            f"There is no folder {source}. If only the compute nodes have it, use sbatch itself."
        )
    log.warning("The GPUs will wait while %s is prepared. `shardtune prep` spares that.", source)
    return None
