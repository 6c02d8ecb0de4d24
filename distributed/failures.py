"""Failures that come of another process, and whose traceback would explain nothing."""

import re

import torch.distributed as dist

from ..common.errors import RESUMES, UserError

WORKER_DIED = re.compile(r"DataLoader worker \(pid.*?(?:signal: [\w ]+|exited unexpectedly)")


def explained(error: RuntimeError, rank: int) -> UserError | None:
    """None for any other error."""
    message = " ".join(str(error).partition("\nException raised from")[0].split())
    if death := WORKER_DIED.match(message):
        short_of = "shared memory" if "Bus error" in message else "memory"
        return UserError(
            f"{death[0]}. If {short_of} ran out, lower --workers or --cache-share. {RESUMES}"
        )
    if "NCCL" in message:
        return UserError(f"Rank {rank}: {message}\n{RESUMES}")
    if isinstance(error, dist.DistError) or "gloo" in message:
        return UserError(
            f"Rank {rank} lost contact with another rank, whose own error may say why: "
            f"{message}\n{RESUMES}"
        )
    return None
