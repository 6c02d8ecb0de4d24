"""Saving without stalling training: a snapshot now, and its file from another thread."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self

import torch
from torch import Tensor

from ...common.errors import RESUMES, UserError


def snapshot(state: Mapping[str, Any]) -> dict[str, Any]:
    """A copy on the host that training cannot change. It waits for the device only once."""
    devices: set[torch.device] = set()

    def copy(value: Any) -> Any:
        if isinstance(value, Tensor):
            devices.add(value.device)
            return value.detach().to("cpu", copy=True, non_blocking=True)
        if isinstance(value, Mapping):
            return {name: copy(each) for name, each in value.items()}
        return type(value)(map(copy, value)) if type(value) in (list, tuple) else value

    copied: dict[str, Any] = copy(state)
    for device in devices - {torch.device("cpu")}:
        torch.accelerator.synchronize(device)
    return copied


class BackgroundWriter:
    """Writes in the order given. After a failure nothing more is written, since what follows may
    rely on what failed, and each call raises that failure."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "shardtune-writer")
        self._failure: Exception | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def submit(self, write: Callable[[], object]) -> Future[None]:
        self.check()
        return self._thread.submit(self._attempt, write)

    def wait(self, submitted: Future[None] | None = None) -> None:
        """Until that write is on disk, or all are."""
        (submitted or self.submit(lambda: None)).result()
        self.check()

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def _attempt(self, write: Callable[[], object]) -> None:
        try:
            if not self._failure:
                write()
        except OSError as error:
            self._failure = UserError(
                f"{error.filename} could not be written: {error.strerror}. What was saved before "
                f"stands, so put that right. {RESUMES}"
            )
        except Exception as error:
            self._failure = error
