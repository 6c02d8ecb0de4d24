"""The settings of `prep`."""

import hashlib
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field, field_validator

from ..common.settings import Settings

Task = Literal["multiclass", "multilabel", "regression"]
T = TypeVar("T")
REPEATED = BeforeValidator(lambda value: (value,) if isinstance(value, str | Path) else value or ())
Repeated = Annotated[tuple[T, ...], REPEATED]
"""One value or several. Its flag is given once for each, and a comma is part of a value."""


class Purpose(Enum):
    """What a source is prepared for. Only for training are leaks removed and `val` drawn."""

    TRAINING = "training"
    SCORING = "scoring"
    """Images outside any split are `test`."""
    AUDIT = "audit"
    TEACHING = "teaching"
    """Any labels are ignored."""


class PrepSettings(Settings):
    labels: Repeated[Path] = ()
    """A table of file names and labels, or a list of a split's files. May be repeated."""
    label_pattern: str | None = None
    """A regular expression whose first group is the label in each file name."""
    task: Task | None = None
    """Whether an image has one class, any number of tags, or a number. [by the labels]"""
    val_fraction: float = Field(default=0.1, gt=0, lt=1)
    """The share of the training images to validate on, when there is no validation split."""
    stored_size: int = Field(default=256, ge=8)
    """Images whose shorter side is longer than this, in pixels, are stored at this size."""
    grey_window: tuple[float, float] | None = None
    """The values of 16-bit or float grey that become black and white. [the set's range]"""
    shard_samples: int = Field(default=4096, ge=1)
    """The most samples in one tar."""
    max_skipped: float = Field(default=0.2, ge=0, le=1)
    """Stop if more than this share of the images is unreadable, missing or mislabelled."""
    split_folders: bool | None = None
    """Whether a folder called train, val or test is a split and not a class, if that is unclear."""
    class_level: int | None = Field(default=None, ge=1)
    """Which of the nested folders are the classes: 1 for the outermost, if that is unclear."""
    class_names: Path | None = None
    """A file that names the classes which the labels only number, one on each line."""
    exclude: Repeated[str] = ()
    """Leave out the files or folders that match this glob. May be repeated."""
    keep_masks: bool = False
    """Take what look like the masks of other images for samples."""
    group_pattern: str | None = None
    """A regular expression whose first group, such as a patient, is kept within one split."""
    exact_labels: bool = False
    """Take labels as written: `Cat` is not `cat`, and `cat dog` is one class."""
    file_column: str | None = None
    """The heading or number of the column of file names in --labels."""
    label_column: str | None = None
    """The heading or number of the column of labels, several of 0 and 1 with commas, or `off`."""
    split_column: str | None = None
    """The heading or number of the column that says train, val or test, or `off`."""
    group_column: str | None = None
    """The heading or number of a column, such as a patient, to keep within one split, or `off`."""
    fold_column: str | None = None
    """The heading or number of a column that gives each image's fold, or `off`."""
    decimal_mark: Literal["point", "comma"] | None = None
    """Whether 1,234 is above a thousand or below two, if the labels leave that unclear."""
    labels_encoding: str = "utf-8-sig"
    """The text encoding of --labels, such as cp1252 or utf-16."""
    dataset_folder: Path | None = None
    """Where the files of a data set that is given by name already lie. It is only read."""

    @field_validator("grey_window")
    @classmethod
    def _rises(cls, window: tuple[float, float] | None) -> tuple[float, float] | None:
        if window and window[0] >= window[1]:
            raise ValueError("black must be below white")
        return window


def given_settings(settings: PrepSettings) -> list[str]:
    """The names of `prep`'s settings that are not at their defaults."""
    fields = PrepSettings.model_fields
    return [name for name, field in fields.items() if getattr(settings, name) != field.default]


def as_recorded(settings: PrepSettings) -> dict[str, Any]:
    """For a manifest, which is the same wherever the source lies: a file stands as its hash."""

    def record(value: Any) -> Any:
        if isinstance(value, tuple):
            return [record(each) for each in value]
        if isinstance(value, Path):
            return hashlib.sha256(value.read_bytes()).hexdigest() if value.is_file() else value.name
        return value

    return {name: record(getattr(settings, name)) for name in PrepSettings.model_fields}
