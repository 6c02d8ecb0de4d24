"""The shard format: what `manifest.json` and the index beside each tar hold."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from ...common.errors import UserError
from ...common.versions import check_version
from ..fingerprints import FINGERPRINT
from ..settings import Task
from ..tones import Decoding

FORMAT_VERSION = 2
MANIFEST_NAME = "manifest.json"

# An index is these rows and nothing else, one for each sample. Offsets point at a member's content.
INDEX_ROW = np.dtype(
    [
        ("image_offset", "<u8"),
        ("image_size", "<u4"),
        ("image_crc32", "<u4"),
        ("json_offset", "<u8"),
        ("json_size", "<u4"),
        ("label", "<u4"),
        ("width", "<u4"),
        ("height", "<u4"),
    ]
)


@dataclass(frozen=True)
class Shard:
    name: str
    samples: int
    size: int
    sha256: str
    index_sha256: str
    pixels: int
    """Width times height, summed over its images."""
    meta_sha256: str | None = None
    """Version 1 has no such file."""

    @property
    def index_name(self) -> str:
        return self.name.removesuffix(".tar") + ".idx"

    @property
    def meta_name(self) -> str:
        return self.name.removesuffix(".tar") + ".meta"


@dataclass(frozen=True)
class Split:
    samples: int
    class_counts: list[int]
    longest_short_side: int
    """Of the stored images, in pixels."""
    shards: list[Shard]

    @property
    def labelled(self) -> int:
        """How many samples, from the first on, have a label."""
        return self.samples


@dataclass(frozen=True)
class Target:
    """The number that regression learns, as it is in the training split."""

    name: str
    mean: float
    std: float


def meta_row(task: Task, classes: int, has_folds: bool) -> np.dtype[np.void]:
    """A `.meta` file is these rows and nothing else. A class is in the index."""
    fields: list[Any] = [("fingerprint", FINGERPRINT), ("family", "<u4")]
    if task == "multilabel":
        fields.append(("target", "u1", ((classes + 7) // 8,)))
    elif task == "regression":
        fields.append(("target", "<f8"))
    return np.dtype(fields + [("fold", "<i4")] * has_folds)


@dataclass(frozen=True)
class Manifest:
    classes: list[str]
    """Or tags. Regression has none."""
    splits: dict[str, Split]
    source: dict[str, Any]
    """The settings that `prep` was given."""
    task: Task = "multiclass"
    target: Target | None = None
    decoding: Decoding = field(default_factory=Decoding)
    format_version: int = FORMAT_VERSION
    has_drawn_val: bool = False
    """Whether `prep` set the validation images aside, and not the user."""
    has_groups: bool = False
    """Whether a group column helped to make the families."""
    folds: list[str] = field(default_factory=list)
    """As a fold column names them."""

    @classmethod
    def parse(cls, content: bytes, origin: str) -> Self:
        try:
            fields = json.loads(content)
            version = check_version(fields, FORMAT_VERSION, origin)
            splits = {
                name: Split(**split | {"shards": [Shard(**shard) for shard in split["shards"]]})
                for name, split in fields["splits"].items()
            }
            target = Target(**fields["target"]) if fields.get("target") else None
            decoding = Decoding(**fields["decoding"]) if version > 1 else Decoding(version=1)
            return cls(**fields | {"splits": splits, "target": target, "decoding": decoding})
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{origin} is damaged or is not shardtune's. Run `shardtune prep` again."
            ) from error

    def fingerprint(self, *splits: str) -> str:
        """Identifies the classes and samples of the given splits, or of all, wherever they lie."""
        shards = [
            {key: value for key, value in asdict(shard).items() if key != "meta_sha256"}
            for name in splits or sorted(self.splits)
            for shard in self.splits[name].shards
        ]
        return hashlib.sha256(json.dumps([self.classes, shards]).encode()).hexdigest()[:16]
