"""Fetching remote shards before they are needed, several at once."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .manifest import Shard
from .reader import Samples

CONNECTIONS = 32
MOST_STEPS_AHEAD = 4096  # A lane's window can last this long.
STEPS_AT_A_TIME = 16  # So that looking ahead does not itself delay a step.
CANCEL_SECONDS = 1


class _Step(Protocol):
    @property
    def ids(self) -> NDArray[np.int64]: ...


def prefetch(samples: Samples, ids: NDArray[np.int64]) -> None:
    """Begin to fetch the shards of samples that are about to be read in order."""
    shards = samples.stored_shards(ids)
    fitting = np.cumsum([shard.size for shard in shards]) <= samples.store.prefetch_bytes
    samples.store.prefetch(shards[: fitting.sum()])


def prefetching[StepT: _Step](samples: Samples, steps: Iterable[StepT]) -> Iterator[StepT]:
    """The same steps, while the store fetches the shards of those to come."""
    store, upcoming = samples.store, iter(steps)
    if not store.prefetch_bytes:
        yield from upcoming
        return
    asked_for: set[Shard] = set()
    waiting: deque[tuple[StepT, int]] = deque()  # Each with the bytes that it is the first to need.
    bytes_ahead = 0
    while True:
        for _ in range(STEPS_AT_A_TIME):
            is_far_enough = bytes_ahead >= store.prefetch_bytes or len(waiting) >= MOST_STEPS_AHEAD
            if is_far_enough or (step := next(upcoming, None)) is None:
                break
            shards = [shard for shard in samples.stored_shards(step.ids) if shard not in asked_for]
            asked_for.update(shards)
            store.prefetch(shards)
            waiting.append((step, sum(shard.size for shard in shards)))
            bytes_ahead += waiting[-1][1]
        if not waiting:
            return
        due, size = waiting.popleft()
        bytes_ahead -= size
        yield due


class Downloads:
    """Runs them in the order given, on threads that end when there are no more.

    A failure is dropped: whoever needs the file fetches it again, and reports that.
    """

    def __init__(self) -> None:
        self.unfinished: set[str] = set()
        self._queue: deque[tuple[str, Callable[[], object]]] = deque()
        self._threads: list[threading.Thread] = []
        self._cancelled: set[threading.Thread] = set()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Downloads, ()  # A spawned loader worker gets none of the threads.

    def add(self, name: str, download: Callable[[], object]) -> None:
        if name not in self.unfinished:
            self.unfinished.add(name)
            self._queue.append((name, download))
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            if len(self._threads) < CONNECTIONS:
                self._threads.append(threading.Thread(target=self._work, daemon=True))
                self._threads[-1].start()

    def cancel(self) -> None:
        self._queue.clear()
        self._cancelled.update(self._threads)
        deadline = time.monotonic() + CANCEL_SECONDS
        while self._threads:
            self._threads.pop().join(max(0, deadline - time.monotonic()))
        self.unfinished.clear()

    def stop_if_cancelled(self) -> None:
        """For a download to call between its requests."""
        if threading.current_thread() in self._cancelled:
            raise CancelledError

    def _work(self) -> None:
        with suppress(IndexError):  # The queue is empty.
            while True:
                name, download = self._queue.popleft()
                with suppress(Exception):
                    download()
                self.unfinished.discard(name)
