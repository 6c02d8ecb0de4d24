"""What this job may use of the machine, which on a cluster is less than the machine has."""

import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIP, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
LAUNCHER_VARIABLES = {"TORCHELASTIC_RUN_ID", "ACCELERATE_MIXED_PRECISION"}
# Forks start at once, share the decoded cache, and do not run the user's script again.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_process, _parent = os.getpid(), os.getppid()  # Before the slow imports, during which it may die.


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("SHARDTUNE_CACHE") or user_cache / "shardtune")


def is_launched() -> bool:
    """Whether torchrun or `accelerate launch` started this process."""
    return not LAUNCHER_VARIABLES.isdisjoint(os.environ)


def launcher_has_died() -> bool:
    return is_launched() and os.getpid() == _process and os.getppid() != _parent


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of each one above it, in cgroup v1 and v2."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, group = CGROUPS / (controllers and controller), Path(path.lstrip("/"))
            yield from (root / each for each in (group, *group.parents))


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """For each group that has a limit, the numbers in those of the named files that it has."""
    for group in _cgroups(controller):
        files = filter(Path.exists, (group / name for name in names))
        words = [word for file in files for word in file.read_text().split()]
        if words and all(map(str.isdecimal, words)):  # No limit is `max`, or -1.
            yield list(map(int, words))


def _slurm(name: str) -> int:
    return int(os.environ.get(f"SLURM_{name}") or 0)


def usable_cores() -> int:
    cores = [os.cpu_count() or 1, _slurm("CPUS_ON_NODE")]
    if sys.platform == "linux":
        cores.append(len(os.sched_getaffinity(0)))
    quotas = _limits("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    cores += [math.ceil(quota / period) for quota, period in quotas]
    return min(filter(None, cores))


def usable_memory_bytes() -> int:
    limits = [psutil.virtual_memory().available]
    limits += [limit for (limit,) in _limits("memory", "memory.max", "memory.limit_in_bytes")]
    megabytes = (
        _slurm("MEM_PER_GPU") * _slurm("GPUS_ON_NODE")
        or _slurm("MEM_PER_NODE")
        or _slurm("MEM_PER_CPU") * usable_cores()
    )
    return min([*limits, megabytes * 2**20] if megabytes else limits)
