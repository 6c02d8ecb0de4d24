"""Notices a job that has stopped making progress, and says where it is waiting."""

import faulthandler
import multiprocessing
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

import torch.distributed as dist

from ..common.errors import RESUMES
from ..common.logging import log

BEAT_SECONDS = 1.0
DIAGNOSIS_SECONDS = 20
FRAMES_SHOWN = 4
REMEDY = f"{RESUMES} If a step really takes that long, raise --timeout."

_owns_process = ContextVar("owns_process", default=False)


@contextmanager
def owning_the_process() -> Iterator[None]:
    """For a command. In someone else's program, a lone rank that hangs is only reported."""
    token = _owns_process.set(True)
    try:
        yield
    finally:
        _owns_process.reset(token)


class Watchdog:
    """All ranks pass the same milestones, so the one that holds the others up has passed fewest."""

    def __init__(self, rank: int, ranks: int, timeout_seconds: float) -> None:
        self._rank, self._ranks, self._timeout_seconds = rank, ranks, timeout_seconds
        self._milestones = 0
        self._idle_beats = 0  # Unlike a clock, these stand still while the process is suspended.
        self._done = threading.Event()
        self._threads: list[threading.Thread] = []
        self._last_words: list[Callable[[], None]] = []
        self._watched, self._owns_process = threading.get_ident(), _owns_process.get()

    def note_progress(self) -> None:
        self._idle_beats = 0

    def reach_milestone(self) -> None:
        self._milestones += 1
        self.note_progress()

    def before_ending(self, action: Callable[[], None]) -> None:
        """Until this is called, a lone rank is never ended: it may be downloading a model."""
        self._last_words.append(action)
        self.note_progress()

    def __enter__(self) -> None:
        jobs = [self._watch]
        if self._ranks > 1:
            address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
            self._store = dist.PrefixStore("shardtune", dist.TCPStore(*address))
            self._store.set(str(self._rank), "0 0")
            jobs.append(self._beat)  # Apart, since a beat blocks on a dead network.
        self._threads = [threading.Thread(target=job, daemon=True) for job in jobs]
        for thread in self._threads:
            thread.start()

    def __exit__(self, *_: object) -> None:
        self._done.set()
        for thread in self._threads:
            thread.join(BEAT_SECONDS)

    def _beat(self) -> None:
        beats = 0
        with suppress(dist.DistError):  # The store dies with the launcher.
            while not self._done.wait(BEAT_SECONDS):
                beats += 1
                self._store.set(str(self._rank), f"{beats} {self._milestones}")

    def _watch(self) -> None:
        while not self._done.wait(BEAT_SECONDS):
            self._idle_beats += 1
            if self._idle_beats * BEAT_SECONDS <= self._timeout_seconds:
                continue
            if self._ranks > 1 or (self._owns_process and self._last_words):
                self._end_job()
            log.warning("No progress for %g s, at:\n%s", self._timeout_seconds, self._place())
            self.note_progress()

    def _place(self) -> str:
        frame = sys._current_frames()[self._watched]
        return "".join(traceback.format_stack(frame, FRAMES_SHOWN)).rstrip()

    def _end_job(self) -> None:
        faulthandler.dump_traceback_later(DIAGNOSIS_SECONDS, exit=True, file=sys.__stderr__ or 2)
        try:
            for action in self._last_words:
                action()
            stalled = f"error: No progress for {self._timeout_seconds:g} s"
            if self._ranks == 1:
                log.error("%s. %s It was at:\n%s", stalled, REMEDY, self._place())
                return
            culprits = ", ".join(map(str, self._culprits()))
            if self._store.add("reports", 1) == 1:
                log.error("%s: waiting for rank %s. %s", stalled, culprits, REMEDY)
            time.sleep(BEAT_SECONDS)  # An exit ends the other ranks, so let them speak first.
        finally:
            _end_workers()
            os._exit(1)

    def _culprits(self) -> list[int]:
        keys = [str(rank) for rank in range(self._ranks)]
        before = self._store.multi_get(keys)
        time.sleep(3 * BEAT_SECONDS)
        after = self._store.multi_get(keys)
        silent = [rank for rank in range(self._ranks) if before[rank] == after[rank]]
        milestones = [int(beat.split()[1]) for beat in after]
        return silent or [rank for rank, count in enumerate(milestones) if count == min(milestones)]


def _end_workers() -> None:
    """A loader worker that hangs would never notice that its rank has gone."""
    for worker in multiprocessing.active_children():
        worker.kill()
