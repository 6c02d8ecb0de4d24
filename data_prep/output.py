"""Replacing a prepared folder whole, and touching nothing in it that shardtune did not write.

The work is done inside the folder, because it may be a mount point, which cannot be renamed.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from .atomic import sync, write_text
from .errors import UserError
from .files import is_junk
from .listing import some_of
from .manifest import MANIFEST_NAME, Manifest
from .notices import log

LOCK = ".shardtune.lock"
LEDGER = ".shardtune.files"  # The names of the files that are ours to replace.
UNFINISHED = ".shardtune.partial"
FINISHED = ".shardtune.ready"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Wait for as long as it takes. The system frees the lock of a process that is killed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        log.info("Waiting for another process that is preparing the same data.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_prepared(folder: Path) -> bool:
    if (folder / FINISHED).is_dir():
        with locked(folder / LOCK):
            _publish(folder)
    manifest = folder / MANIFEST_NAME
    if manifest.is_file():  # Users have files of that name too.
        return (folder / LEDGER).exists() or b'"index_sha256"' in manifest.read_bytes()
    if (folder / LEDGER).exists() or (folder / UNFINISHED).exists():
        raise UserError(f"{folder} is only partly prepared. Run `shardtune prep` again.")
    return False


def check_outside_source(out: Path, source: str) -> None:
    if out.resolve().is_relative_to(Path(source).resolve()) and Path(source).exists():
        raise UserError(f"{out} lies in the source, which is never written to. Put it elsewhere.")


def check_output(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise UserError(f"{out} is a file. Choose a new or empty folder for the shards.")
    if out.exists() and not (out / LEDGER).exists():
        _refuse(out, {path.name for path in out.iterdir() if not is_junk(path.name)})


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Yield an empty folder whose files replace those of `out` if the block succeeds."""
    stage = out / UNFINISHED
    with locked(out / LOCK):
        _publish(out)
        shutil.rmtree(stage, ignore_errors=True)
        stage.mkdir()
        try:
            yield stage
            names, ours = _names(stage), _ledger(out)
            _refuse(out, (names - ours) & _names(out))
            for path in (*stage.iterdir(), stage):
                sync(path)
            _write_ledger(out, ours | names)
            stage.rename(out / FINISHED)
            sync(out)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
        _publish(out)


def _publish(out: Path) -> None:
    """Move a finished stage into place. If this is cut short, the next command completes it."""
    stage = out / FINISHED
    if (stage / MANIFEST_NAME).exists():
        manifest = Manifest.parse((stage / MANIFEST_NAME).read_bytes(), str(stage))
        shards = [shard for split in manifest.splits.values() for shard in split.shards]
        current = {name for shard in shards for name in (shard.name, shard.index_name)}
        (out / MANIFEST_NAME).unlink(missing_ok=True)
        for name in _names(stage) - {MANIFEST_NAME}:
            (stage / name).replace(out / name)
        for name in (_ledger(out) & _names(out)) - current:
            if name.endswith((".tar", ".idx")):
                (out / name).unlink()
        _write_ledger(out, (_ledger(out) & _names(out)) | {MANIFEST_NAME})
        (stage / MANIFEST_NAME).replace(out / MANIFEST_NAME)
        sync(out)
    if stage.exists():
        stage.rmdir()


def _names(folder: Path) -> set[str]:
    return {path.name for path in folder.iterdir()}


def _ledger(out: Path) -> set[str]:
    return set((out / LEDGER).read_text().split()) if (out / LEDGER).exists() else set()


def _write_ledger(out: Path, names: set[str]) -> None:
    write_text(out / LEDGER, "".join(f"{name}\n" for name in sorted(names)))


def _refuse(out: Path, foreign: set[str]) -> None:
    if foreign:
        raise UserError(
            f"{out} holds files that shardtune did not write there: {some_of(sorted(foreign), 3)}. "
            "Choose a new or empty folder."
        )
