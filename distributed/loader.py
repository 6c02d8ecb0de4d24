"""Turns requests for samples into uint8 batches on the device."""

import signal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..classifier.preprocessing import Preprocessing
from ..data_prep.errors import UserError
from .augmentation import Augmentation
from .pictures import Pictures
from .plan import Ids
from .stopping import STOP_SIGNALS


class Request(NamedTuple):
    split: str
    ids: Ids
    weights: NDArray[np.float32]
    size: int
    epoch: int | None = None
    """Whose augmentation to apply. None is the plain centre crop."""


class Batch(NamedTuple):
    pixels: Tensor
    labels: Tensor
    weights: Tensor
    """Each sample's share of its global batch; zero for a filler."""


@dataclass
class BatchMaker(Dataset[Batch | Exception]):
    splits: dict[str, Pictures]
    preprocessing: Preprocessing
    augmentation: Augmentation | None = None

    def __getitem__(self, request: Request) -> Batch | Exception:
        try:
            pictures, labels = self.splits[request.split].read(request.ids)
        except (UserError, OSError) as error:
            return error  # Raised in a worker, its message would gain a traceback.
        preprocessing = replace(self.preprocessing, size=request.size)
        if self.augmentation and request.epoch is not None:
            pixels = self.augmentation.apply(pictures, request.ids, request.epoch, preprocessing)
        else:
            pixels = torch.stack([preprocessing(each) for each in pictures])
        return Batch(pixels, torch.tensor(labels), torch.from_numpy(request.weights))


class _Queue:
    """A sampler whose content can change, so that one set of workers serves every pass."""

    requests: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.requests)


def _leave_signals_to_the_rank(_worker: int) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


class Loader:
    def __init__(self, maker: BatchMaker, device: torch.device, workers: int) -> None:
        self.maker = maker
        self._device = device
        self._queue = _Queue()
        self._batches = DataLoader(
            maker,
            batch_size=None,
            sampler=self._queue,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context="fork" if workers else None,  # They inherit the decoded cache.
            worker_init_fn=_leave_signals_to_the_rank,
            pin_memory=device.type == "cuda",
        )

    def load(self, requests: Iterable[Request]) -> Iterator[Batch]:
        self._queue.requests = requests
        for batch in self._batches:
            if isinstance(batch, Exception):
                raise batch
            yield Batch(*(part.to(self._device, non_blocking=True) for part in batch))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        del self._batches  # Ends the workers, which would ignore the SIGTERM sent to them at exit.
