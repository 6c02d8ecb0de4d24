"""What `--data` does with a source that is not prepared yet: a cache of prepared folders."""

import hashlib
import os
import shutil
import socket
import time
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import psutil

from ..common.errors import UserError
from ..common.locks import locked
from ..common.logging import is_main_process
from ..common.machine import cache_folder
from .prepare import prepare
from .settings import PrepSettings, Purpose
from .shards.folder import is_prepared, preparing
from .shards.manifest import FORMAT_VERSION, MANIFEST_NAME
from .shards.pins import runs_needing
from .sources.detect import stamp
from .tones import Decoding

HEAD_START_SECONDS = 5
READERS = ".readers"
CAPACITY_VARIABLE, CAPACITY_GB = "SHARDTUNE_DATA_CACHE_GB", 20
KEPT_OF_A_SOURCE, KEPT_WITH_THE_SAME_SETTINGS = 4, 2
TRUST_OTHER_HOSTS_SECONDS = 24 * 3600


def prepared_folder(
    source: str,
    settings: PrepSettings,
    purpose: Purpose = Purpose.TRAINING,
    decoding: Decoding | None = None,
) -> Path:
    """Each state of a source gets a folder of its own, so a running job keeps its shards."""
    if is_prepared(Path(source)):
        return Path(source)
    own = settings.model_dump_json(
        include=set(PrepSettings.model_fields) - {"labels", "class_names"}
    )
    names = (
        _short(str(Path(source).resolve()) if Path(source).exists() else source),
        _short((own, purpose.value, decoding)),
        _short((stamp(source, settings), version("shardtune"), FORMAT_VERSION)),
    )
    cache, capacity = cache_folder() / "data", _capacity_bytes()
    out = cache / "-".join(names)
    manifest = out / MANIFEST_NAME
    # Only rank 0 shows progress and errors, so let it be the one that gets the lock.
    deadline = time.monotonic() + (0 if is_main_process() else HEAD_START_SECONDS)
    while not manifest.exists() and time.monotonic() < deadline:
        time.sleep(0.1)
    with locked(cache / "pruning.lock"):
        (out / READERS).mkdir(parents=True, exist_ok=True)
        (out / READERS / f"{os.getpid()}@{socket.gethostname()}").touch()
        os.utime(out / READERS)
    with preparing(out / ".lock"):
        if not manifest.exists():
            prepare(source, out, settings, purpose, decoding)
            with locked(cache / "pruning.lock"):
                _prune(cache, out, capacity)
    return out


def _short(state: object) -> str:
    return hashlib.sha256(ascii(state).encode()).hexdigest()[:12]


def _capacity_bytes() -> float:
    try:
        return float(os.environ.get(CAPACITY_VARIABLE) or CAPACITY_GB) * 1e9
    except ValueError as error:
        raise UserError(f"{CAPACITY_VARIABLE} must be a number, such as 50.") from error


def _prune(cache: Path, newest: Path, capacity: float) -> None:
    """Delete what has been unused for longest. Version 1's folders stay: its runs pin nothing."""
    used = {path.parent: path.stat().st_mtime_ns for path in cache.glob(f"*-*-*/{READERS}")}
    kept: Counter[object] = Counter()
    for folder in sorted(used, key=lambda folder: (folder == newest, used[folder]), reverse=True):
        if folder != newest and (runs_needing(folder) or _is_being_read(folder)):
            continue
        source, settings, _ = folder.name.split("-")
        size = sum(path.stat().st_size for path in folder.iterdir())
        if folder == newest or (
            (folder / MANIFEST_NAME).exists()
            and kept[source] < KEPT_OF_A_SOURCE
            and kept[source, settings] < KEPT_WITH_THE_SAME_SETTINGS
            and size <= capacity
        ):
            kept.update([source, (source, settings)])
            capacity -= size
        else:
            (folder / MANIFEST_NAME).unlink(missing_ok=True)  # Half a folder must not seem whole.
            shutil.rmtree(folder, ignore_errors=True)


def _is_being_read(folder: Path) -> bool:
    """By another process, such as a run that has not pinned it yet, or `eval`."""
    for reader in (folder / READERS).iterdir():
        pid, _, host = reader.name.partition("@")
        if host != socket.gethostname():
            if time.time() - reader.stat().st_mtime < TRUST_OTHER_HOSTS_SECONDS:
                return True
        elif int(pid) != os.getpid() and psutil.pid_exists(int(pid)):
            return True
    return False
