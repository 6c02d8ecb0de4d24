"""What `--data` does with a source that is not prepared yet."""

import hashlib
from pathlib import Path

from filelock import FileLock

from .images import find_images
from .machine import cache_folder
from .manifest import MANIFEST_NAME
from .prepare import prepare
from .settings import PrepSettings


def prepared_folder(source: str, settings: PrepSettings, *, for_scoring: bool = False) -> Path:
    if Path(source, MANIFEST_NAME).exists():
        return Path(source)
    files = (
        [(p, p.stat().st_mtime_ns) for p in find_images(Path(source))]
        if Path(source).is_dir()
        else []
    )
    own = [getattr(settings, name) for name in PrepSettings.model_fields]
    out = (
        cache_folder()
        / "data"
        / hashlib.sha256(repr((files, own, for_scoring)).encode()).hexdigest()[:16]
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(out.with_suffix(".lock")):
        if not (out / MANIFEST_NAME).exists():
            prepare(source, out, settings, for_scoring)
    return out
