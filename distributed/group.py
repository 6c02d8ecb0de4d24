"""The process group: the ranks of a job, and what they say to each other."""

import atexit
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cached_property, reduce
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedDataParallelKwargs, InitProcessGroupKwargs
from accelerate.utils import check_cuda_p2p_ib_support
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook

from ..common.errors import UserError
from ..common.machine import usable_cores
from .devices import runs_on_cpu
from .failures import explained
from .watchdog import Watchdog

WATCHDOG_HEAD_START_SECONDS = 60


class RankGroup:
    def __init__(self, timeout_seconds: float) -> None:
        on_cpu = runs_on_cpu()
        if not on_cpu and not check_cuda_p2p_ib_support():  # As `accelerate launch` does.
            os.environ.update(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1")
        self._timeout = timedelta(seconds=timeout_seconds + WATCHDOG_HEAD_START_SECONDS)
        ddp = DistributedDataParallelKwargs(broadcast_buffers=False, gradient_as_bucket_view=True)
        group = InitProcessGroupKwargs(timeout=self._timeout)
        # Hardware.autocast does the mixing, so that training and prediction share it, on CPU too.
        self.accelerator = Accelerator(
            cpu=on_cpu, mixed_precision="no", kwargs_handlers=[ddp, group]
        )
        self.device = torch.device("cpu") if on_cpu else self.accelerator.device
        self.rank: int = self.accelerator.process_index
        self.size: int = self.accelerator.num_processes
        self.local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.local_size = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.cores = max(1, usable_cores() // self.local_size)
        if self.size != int(os.environ.get("WORLD_SIZE", 1)):
            raise UserError(
                "The processes did not join one group. Start them with `shardtune train --nproc N`."
            )
        self.watchdog = Watchdog(self.rank, self.size, timeout_seconds)

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @cached_property
    def _host_group(self) -> Any:
        """Messages between hosts go by gloo, so that they never wait for a GPU."""
        return dist.new_group(backend="gloo", timeout=self._timeout)

    def replicate(self, network: nn.Module, compress_gradients: bool) -> Any:
        """The network under DDP, if there are several ranks."""
        with warnings.catch_warnings():  # Accelerate has no way to pass the option's new name.
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
            # Its placement, on "cpu:0", would replace the buffers that the EMA follows.
            replica = self.accelerator.prepare_model(network, device_placement=False)
        if compress_gradients and self.size > 1:
            replica.register_comm_hook(None, _mean_in_bf16)
        elif self.device.type == "cpu" and self.size > 2:
            replica.register_comm_hook(self.size, _mean_in_rank_order)
        return replica

    def gather[T](self, value: T) -> list[T]:
        values = [value] * self.size
        if self.size > 1:
            self.watchdog.reach_milestone()
            dist.all_gather_object(values, value, self._host_group)
        return values

    def barrier(self) -> None:
        self.gather(None)

    def concatenate_on_main(self, columns: list[Tensor]) -> list[Tensor]:
        """The main process gets each column with all ranks' rows. A rank may have no columns."""
        columns = [column.cpu() for column in columns]
        if self.size == 1:
            return columns
        everyone = [columns] * self.size if self.is_main else None
        self.watchdog.reach_milestone()
        dist.gather_object(columns, everyone, group=self._host_group)
        return [torch.cat(parts) for parts in zip(*filter(None, everyone or ()), strict=True)]

    def broadcast_from_main[T](self, compute: Callable[[], T]) -> T:
        """Compute on rank 0 alone, and send the result round."""
        box: list[Any] = [compute() if self.is_main else None]
        if self.size > 1:
            self.watchdog.reach_milestone()
            dist.broadcast_object_list(box, group=self._host_group, src=0)
        result: T = box[0]
        return result

    def wait_while(self, is_busy: Callable[[], bool]) -> None:
        """Ask rank 0 again and again, so that its long task is not taken for a hang."""
        while self.broadcast_from_main(is_busy):
            self.watchdog.note_progress()

    def copy_from(self, rank: int, tensors: Iterable[Tensor]) -> None:
        if self.size > 1:
            self.watchdog.reach_milestone()
            for tensor in tensors:
                dist.broadcast(tensor, src=rank)

    def sum(self, values: Tensor) -> Tensor:
        return self.start_sum(values)()

    def start_sum(self, values: Tensor) -> Callable[[], Tensor]:
        """Begin a sum over the ranks. Calling the result waits for it."""
        total = values.to("cpu", copy=True)
        if self.size == 1:
            return lambda: total
        self.watchdog.reach_milestone()
        work = dist.all_reduce(total, group=self._host_group, async_op=True)

        def result() -> Tensor:
            work.wait()
            return total

        return result


def _mean_in_bf16(group: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP refuses torch's hook by its name when NCCL is absent, though gloo can carry it."""
    return bf16_compress_hook(group, bucket)


def _mean_in_rank_order(ranks: int, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """A ring's order of adding depends on DDP's buckets, which differ just after a resume."""
    parts = [torch.empty_like(bucket.buffer()) for _ in range(ranks)]
    gathered = dist.all_gather(parts, bucket.buffer(), async_op=True).get_future()
    mean: torch.futures.Future[Tensor] = gathered.then(lambda _: reduce(torch.add, parts) / ranks)
    return mean


@contextmanager
def init_group(timeout_seconds: float = 600) -> Iterator[RankGroup]:
    try:
        group = RankGroup(timeout_seconds)
        with group.watchdog:
            yield group
            group.barrier()
    except RuntimeError as error:
        if explanation := explained(error, int(os.environ.get("RANK", 0))):
            raise explanation from error
        raise
    atexit.register(_disband)


def _disband() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
