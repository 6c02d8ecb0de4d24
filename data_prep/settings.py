"""The base of all typed settings, and the settings of `prep`."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """A field is declared once, and is then a flag, a YAML key and its own help."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
    )


class PrepSettings(Settings):
    labels: Path | None = None
    """A CSV or TSV of file names and labels."""
    label_pattern: str | None = None
    """A regular expression whose first group is the label in each file name."""
    val_fraction: float = Field(0.1, gt=0, lt=1)
    """The share of the training images to validate on, when there is no validation split."""
    stored_size: int = Field(288, ge=8)
    """Photos whose shorter side is longer than this, in pixels, are stored at this size."""
    shard_samples: int = Field(4096, ge=1)
    """The most samples in one tar."""
