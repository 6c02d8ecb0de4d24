"""From class folders to shards."""

import hashlib
import io
import json
import tarfile
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
from webdataset import TarWriter

from .atomic import write_json
from .errors import UserError
from .images import find_images, read_image
from .manifest import INDEX_ROW, MANIFEST_NAME, Manifest, Shard, Split
from .settings import PrepSettings


def prepare(source: str, out: Path, settings: PrepSettings, for_scoring: bool = False) -> Manifest:
    root, members = Path(source), {}
    if not root.is_dir():
        raise UserError(f"There is no folder {source}. Check the path.")
    paths = [path.relative_to(root) for path in find_images(root)]
    paths.sort(key=lambda path: hashlib.sha256(bytes(path)).digest())
    for path in paths:
        split = path.parts[0] if len(path.parts) > 2 else "test" if for_scoring else "train"
        members.setdefault(split, []).append(path)
    if "val" not in members and not for_scoring:
        count = max(1, round(len(members["train"]) * settings.val_fraction))
        members["val"], members["train"] = members["train"][:count], members["train"][count:]
    classes, splits = sorted({path.parent.name for path in paths}), {}
    out.mkdir(parents=True, exist_ok=True)
    for name, paths in members.items():
        shards, indexes = [], []
        for number, start in enumerate(range(0, len(paths), settings.shard_samples)):
            tar, rows = out / f"{name}-{number:06}.tar", []
            with tar.open("wb") as file, TarWriter(file, mtime=0, encoder=False) as writer:
                for key, path in enumerate(paths[start : start + settings.shard_samples], start):
                    picture, content = read_image(root / path, settings.stored_size), io.BytesIO()
                    kind = "png" if path.suffix == ".png" else "jpg"
                    picture.save(content, "PNG" if kind == "png" else "JPEG", quality=95)
                    label, image = classes.index(path.parent.name), content.getvalue()
                    about = json.dumps({"path": str(path)}).encode()
                    sample = {kind: image, "cls": b"%d" % label, "json": about}
                    writer.write({"__key__": f"{key:09}", **sample})
                    rows.append(
                        (0, len(image), zlib.crc32(image), 0, len(about), label, *picture.size)
                    )
            index = np.array(rows, INDEX_ROW)
            with tarfile.open(tar) as written:
                index["image_offset"] = [m.offset_data for m in written if m.name.endswith("g")]
                index["json_offset"] = [m.offset_data for m in written if m.name.endswith("json")]
            index.tofile(tar.with_suffix(".idx"))
            hashes = [hashlib.sha256(x).hexdigest() for x in (tar.read_bytes(), index.tobytes())]
            pixels = int((index["width"] * index["height"]).sum())
            shards.append(Shard(tar.name, len(rows), tar.stat().st_size, *hashes, pixels))
            indexes.append(index)
        index = np.concatenate(indexes)
        counts = np.bincount(index["label"], minlength=len(classes)).tolist()
        side = int(np.minimum(index["width"], index["height"]).max())
        splits[name] = Split(len(paths), counts, side, shards)
    manifest = Manifest(classes, splits, {"stored_size": settings.stored_size})
    write_json(out / MANIFEST_NAME, asdict(manifest))
    return manifest
