"""Notices and progress, which go to stderr so that stdout holds only results."""

import logging
import os
import sys
import threading
from typing import Any, NoReturn

from tqdm import tqdm

log = logging.getLogger("shardtune")
PLAIN_LINE_SECONDS = 30
type Progress = tqdm[NoReturn]


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write = _Bar.write if sys.stderr.isatty() else print
        write(self.format(record), file=sys.stderr)


def configure_logging() -> None:
    """Called by commands; a program that imports shardtune keeps its own logging."""
    log.handlers = [_AboveProgressBar()]
    log.propagate = False
    log.setLevel(logging.INFO if is_main_process() else logging.ERROR)


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # Otherwise tqdm starts a thread that never ends.


_Bar.set_lock(threading.RLock())  # And a process, to clean up after a lock between processes.


class _PlainLines(_Bar):
    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg != "":
            log.info("%s", self)


def progress(title: str, total: int | None, unit: str | None = "img", done: int = 0) -> Progress:
    """A bar on a terminal, and an occasional plain line in a log file. No unit shows a share."""
    counts = "{n_fmt}/{total_fmt}, {rate_fmt}" if unit else "{percentage:.0f}% of all"
    options: dict[str, Any] = {"desc": title, "total": total, "initial": done, "unit": unit or ""}
    options |= {"leave": False, "smoothing": 0, "disable": not log.isEnabledFor(logging.INFO)}
    if sys.stderr.isatty():
        return _Bar(
            **options, bar_format=None if unit else "{l_bar}{bar}| {remaining} left{postfix}"
        )
    return _PlainLines(
        **options,
        delay=PLAIN_LINE_SECONDS,
        mininterval=PLAIN_LINE_SECONDS,
        maxinterval=PLAIN_LINE_SECONDS,
        bar_format=f"{{desc}}: {counts}, {{remaining}} left{{postfix}}",
    )
