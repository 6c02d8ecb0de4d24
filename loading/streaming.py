"""Batches that are read and augmented on the host, then copied to the device."""

import signal
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch.utils.data import DataLoader, Dataset

from ..common.errors import UserError
from ..common.machine import START_METHOD
from ..distributed.stopping import STOP_SIGNALS
from .augmentation import Augmentation
from .batches import Batch, Request
from .images import ShardImages, fits_shared_memory


@dataclass
class HostBatches(Dataset[Batch | Exception]):
    splits: dict[str, ShardImages]
    augmentation: Augmentation

    def __getitem__(self, request: Request) -> Batch | Exception:
        try:
            return self._make(request)
        except (UserError, OSError) as error:
            return error  # Raised in a worker, its message would gain a traceback.

    def _make(self, request: Request) -> Batch:
        split, ids, weights, preprocessing, epoch = request
        images = self.splits[split]
        boxes, mirrored = self.augmentation.crops(ids, epoch, images.shapes(ids), preprocessing)
        inputs = images.resized_crops(ids, boxes, preprocessing)
        numbers = torch.from_numpy(mirrored).nonzero()[:, 0]
        inputs.index_copy_(0, numbers, inputs.index_select(0, numbers).flip(2))
        self.augmentation.distort(inputs, ids, epoch)
        return Batch(torch.from_numpy(ids), inputs, images.targets(ids), torch.from_numpy(weights))


class _Requests:
    """A sampler whose content can change, so that one set of workers serves every pass."""

    pending: Iterable[Request] = ()

    def __iter__(self) -> Iterator[Request]:
        return iter(self.pending)


def _leave_faults_to_the_rank(_worker: int) -> None:
    # Only the thread that hands tensors over calls this, when the rank hangs up on it.
    sys.excepthook = lambda *_: None
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _for_sending(workers: int, batch: Batch | Exception) -> Batch | Exception | list[NDArray[Any]]:
    """Tensors leave a worker through shared memory, of which Docker has little; arrays by pipe."""
    if isinstance(batch, Exception) or not workers or sys.platform != "linux":
        return batch
    has_room = fits_shared_memory(workers * batch.inputs.nbytes)
    return batch if has_room else [column.numpy() for column in batch]


class Stream:
    def __init__(self, batches: HostBatches, device: torch.device, workers: int) -> None:
        self._device = device
        self._copies = torch.cuda.Stream() if device.type == "cuda" else None
        self._requests = _Requests()
        self._batches = DataLoader(
            batches,
            batch_size=None,
            sampler=self._requests,
            num_workers=workers,
            persistent_workers=workers > 0,
            multiprocessing_context=START_METHOD if workers else None,
            collate_fn=partial(_for_sending, workers),
            worker_init_fn=_leave_faults_to_the_rank,
            pin_memory=device.type == "cuda",
        )

    def load(self, requests: Iterable[Request]) -> Iterator[Batch]:
        self._requests.pending = requests
        for batch in self._batches:
            if isinstance(batch, Exception):
                raise batch
            batch = Batch(*map(torch.as_tensor, batch))
            yield self._copy_beside_compute(batch) if self._copies else batch.to(self._device)

    def _copy_beside_compute(self, batch: Batch) -> Batch:
        """The host runs ahead of the GPU, so this copy overlaps the step before."""
        assert self._copies
        with torch.cuda.stream(self._copies):
            batch = batch.to(self._device)
        compute = torch.cuda.current_stream()
        compute.wait_stream(self._copies)
        for part in batch[1:]:
            part.record_stream(compute)
        return batch

    def close(self) -> None:
        # Workers ignore the SIGTERM sent at exit, and DataLoader has no public way to close.
        if (workers := self._batches._iterator) is not None:
            workers._shutdown_workers()  # type: ignore[attr-defined]
