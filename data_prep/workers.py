"""Work spread over every core, with results in order and little of it in memory."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice

from ..common.errors import UserError
from ..common.machine import START_METHOD, usable_cores

TASKS_AHEAD_PER_WORKER = 4


class WorkerKilled(UserError):
    pass


def parallel_map[Task, Result](
    work: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    remaining = iter(tasks)
    first = list(islice(remaining, usable_cores()))
    if len(first) < 2:
        yield from map(work, chain(first, remaining))
        return
    pool = ProcessPoolExecutor(len(first), multiprocessing.get_context(START_METHOD), _start_worker)
    pending: deque[Future[Result]] = deque()
    try:
        for task in chain(first, remaining):
            pending.append(pool.submit(work, task))
            if len(pending) >= TASKS_AHEAD_PER_WORKER * len(first):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool as error:
        raise WorkerKilled(
            "A process that was reading images was killed, most likely for want of memory. "
            "Give the job more memory or fewer cores."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    gc.freeze()  # Or collecting garbage would copy every page that is shared with the parent.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_die_with_parent, daemon=True).start()


def _die_with_parent() -> None:
    """An orphan would wait for work for ever, holding the lock that it inherited."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
