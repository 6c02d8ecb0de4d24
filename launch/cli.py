"""The `shardtune` command.

Each subcommand is a module with `add_arguments(parser)` and `run(arguments)`. They import torch
only inside `run`, so that help and mistakes are answered at once.
"""

import atexit
import gc
import os
import signal
import sys
import time
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from ..common.errors import UserError
from ..common.logging import configure_logging, is_main_process, log
from .flags import Parser, suggestion

RANK_0_SPEAKS_FIRST_SECONDS = 5
BROKEN_PIPE_EXIT_CODE = 141  # As of SIGPIPE, which Windows lacks.
COMMANDS = {
    "prep": ("prep", "Turn a folder of images into shards"),
    "audit": ("audit", "Find wrong labels, outliers and leaks in labelled images"),
    "train": ("train", "Fine-tune a model, or resume a run"),
    "eval": ("evaluate", "Score a model on labelled images"),
    "predict": ("predict", "Label images"),
    "gate": ("gate", "Set which images a model accepts"),
    "export": ("export", "Write a model for ONNX, a browser, a phone or timm"),
    "compare": ("compare", "Put several runs side by side"),
    "submit": ("submit", "Queue a run on a SLURM cluster"),
}


def dispatch(words: Sequence[str]) -> None:
    name, *typed = words or ["--help"]
    if name not in COMMANDS:
        parser = Parser(prog="shardtune", description="Fine-tune image classifiers.")
        if not name.startswith("-"):
            parser.error(f"There is no command `{name}`{suggestion(name, COMMANDS)}")
        parser.add_argument("--version", action="version", version=version("shardtune"))
        subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
        for each, (_, summary) in COMMANDS.items():
            subparsers.add_parser(each, help=summary)
        parser.parse_words([name])
    module_name, summary = COMMANDS[name]
    command = import_module(f".commands.{module_name}", __package__)
    parser = Parser(prog=f"shardtune {name}", description=summary)
    parser.set_defaults(typed=typed)
    command.add_arguments(parser)
    command.run(parser.parse_words(typed))


def _discard_output(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _skip_last_collection() -> None:
    gc.freeze()
    # Otherwise Triton, which torch imports, lists its uncollected objects as leaks.
    _discard_output(2)


def main(words: Sequence[str] | None = None) -> None:
    # torch's imports make a million lasting objects. Searching them for garbage takes seconds.
    gc.set_threshold(100_000)
    atexit.register(_skip_last_collection)
    configure_logging()
    try:
        dispatch(sys.argv[1:] if words is None else words)
    except BrokenPipeError:  # The reader, such as `head`, has had enough.
        _discard_output(sys.stdout.fileno())
        sys.exit(BROKEN_PIPE_EXIT_CODE)
    except (UserError, OSError) as error:
        if not is_main_process():
            # If rank 0 has met the same error, the launcher ends this rank before it repeats it.
            time.sleep(RANK_0_SPEAKS_FIRST_SECONDS)
        log.error("error: %s", error)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
