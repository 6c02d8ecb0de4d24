"""The base of all typed settings."""

from pydantic import BaseModel, ConfigDict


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

    def part[PartT: Settings](self, kind: type[PartT]) -> PartT:
        """Only the settings that `kind`, one of this class's bases, declares."""
        values = {name: getattr(self, name) for name in kind.model_fields}
        return kind.model_construct(self.model_fields_set & values.keys(), **values)
