"""Writing WebDataset tars and their indexes.

`webdataset.TarWriter` is not used: it does not tell where a member lands, and imports torch.
"""

import hashlib
import json
import math
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...common.logging import progress
from ..selection import Selection
from ..spool import Numbers, Records, Spool
from ..workers import parallel_map
from .manifest import INDEX_ROW, Shard, meta_row

END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
BLANK_HEADER = tarfile.TarInfo("").tobuf(tarfile.USTAR_FORMAT)
NAME_FIELD, SIZE_FIELD, CHECKSUM_FIELD = slice(0, 100), slice(124, 135), slice(148, 154)
BLANK_CHECKSUM = int(BLANK_HEADER[CHECKSUM_FIELD], 8) - sum(BLANK_HEADER[SIZE_FIELD])


class Plan(NamedTuple):
    """What goes into one shard."""

    name: str
    first_key: int
    paths: list[str]
    labels: list[int | None]
    """Class ids, for the task that has them."""
    answers: list[dict[str, Any]]
    """What else each sample's `.json` says."""
    records: Records
    meta: bytes


def plan_shards(split: str, members: Numbers, selection: Selection, most: int) -> Iterator[Plan]:
    """Shards of even size, in one fixed shuffle of the split's images."""
    shuffled, key = np.random.RandomState(0).permutation(members), 0
    folds = {name: number for number, name in enumerate(selection.folds)}
    for number, part in enumerate(np.array_split(shuffled, math.ceil(len(members) / most))):
        paths = [selection.entries[member].path for member in part.tolist()]
        name = f"{split}-{number:06}.tar"
        records, targets = selection.records[part], selection.targets
        meta = np.zeros(len(part), meta_row(targets.task, len(targets.classes), bool(folds)))
        if folds:
            meta["fold"] = [folds.get(selection.entries[member].fold, -1) for member in part]
        meta["fingerprint"], meta["family"] = records["fingerprint"], selection.families[part]
        labels = selection.labels[part].tolist()
        answers = [targets.in_json(label) for label in labels]
        if targets.task != "multiclass":
            meta["target"], labels = targets.packed(labels), [None] * len(part)
        yield Plan(name, key, paths, labels, answers, records, meta.tobytes())
        key += len(part)


def write_shards(folder: Path, spool: Spool, plans: Iterator[Plan], count: int) -> list[Shard]:
    shards = []
    with progress("Writing", count) as bar:
        for shard in parallel_map(partial(_write_shard, folder, spool), plans):
            shards.append(shard)
            bar.update(shard.samples)
    return shards


def tar_header(name: str, size: int) -> bytes:
    """What `TarInfo.tobuf` gives. That would take a fifth of all the time on tiny images."""
    header, letters, digits = bytearray(BLANK_HEADER), name.encode(), b"%011o" % size
    header[NAME_FIELD] = letters.ljust(NAME_FIELD.stop, b"\0")
    header[SIZE_FIELD] = digits
    header[CHECKSUM_FIELD] = b"%06o" % (BLANK_CHECKSUM + sum(letters) + sum(digits))
    return bytes(header)


def _member(name: str, content: bytes) -> bytes:
    return tar_header(name, len(content)) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


def _write_shard(folder: Path, spool: Spool, plan: Plan) -> Shard:
    rows, digest, size = [], hashlib.sha256(), 0
    stored = plan.records[["spool", "offset", "size", "width", "height"]].tolist()
    samples = zip(plan.paths, plan.labels, plan.answers, stored, strict=True)
    with (folder / plan.name).open("wb") as tar:

        def write(blocks: bytes) -> None:
            nonlocal size
            digest.update(blocks)
            size += tar.write(blocks)

        for key, (path, label, answer, (*place, width, height)) in enumerate(
            samples, plan.first_key
        ):
            image, about = spool.read(*place), json.dumps({"path": path, **answer}).encode()
            before = _member(f"{key:09}.{'png' if image[1:4] == b'PNG' else 'jpg'}", image)
            if label is not None:
                before += _member(f"{key:09}.cls", b"%d" % label)
            start = size + tarfile.BLOCKSIZE
            spans = start, len(image), zlib.crc32(image), start + len(before), len(about)
            rows.append((*spans, label or 0, width, height))
            write(before + _member(f"{key:09}.json", about))
        write(END_OF_TAR)
    index = np.array(rows, INDEX_ROW).tobytes()
    pixels = sum(width * height for *_, width, height in rows)
    hashes = digest.hexdigest(), hashlib.sha256(index).hexdigest()
    shard = Shard(
        plan.name, len(rows), size, *hashes, pixels, hashlib.sha256(plan.meta).hexdigest()
    )
    (folder / shard.index_name).write_bytes(index)
    (folder / shard.meta_name).write_bytes(plan.meta)
    return shard
