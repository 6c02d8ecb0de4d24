"""Typed settings from a YAML file and from flags."""

import argparse
import difflib
import inspect
import reprlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from ..common.errors import UserError
from ..common.settings import Settings
from ..data_prep.settings import REPEATED
from ..data_prep.sources.tags import listed

NULL_WORDS = ("None", "null", "~", "")  # W&B sweeps spell it as Python does.
MOST_YAML_BYTES = 100_000
OTHER_TOOLS_WORDS = {
    "learning-rate": "lr",
    "arch": "model",
    "bs": "batch-size",
    "gpus": "nproc",
    "force": "overwrite",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def parse_words(self, words: Sequence[str]) -> argparse.Namespace:
        arguments, unknown = self.parse_known_args(words)
        if unknown:
            flags = [name for name in self._option_string_actions if "_" not in name]
            typed = unknown[0].partition("=")[0]
            self.error(f"unrecognized arguments: {typed}{suggestion(typed, flags)}")
        return arguments

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def suggestion(typed: str, known: Collection[str]) -> str:
    """To follow a sentence that has no full stop yet."""
    bare = {name.lstrip("-"): name for name in known}
    word = typed.lstrip("-").lower()
    close = [OTHER_TOOLS_WORDS[word]] if OTHER_TOOLS_WORDS.get(word) in bare else []
    close += difflib.get_close_matches(word, bare, n=1, cutoff=0.7)
    close += [name for name in bare if word and word in name]
    return f". Try `{bare[close[0]]}`" if close else ""


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def add_settings(
    parser: argparse.ArgumentParser, kind: type[Settings], foremost: Sequence[str] = ()
) -> None:
    """Add a flag for each setting: `foremost` first, then by the class that declares it."""
    sections = {"main settings": list(foremost)}
    for owner in reversed(kind.__mro__):
        declared = inspect.get_annotations(owner)
        sections.setdefault(owner.__name__.removesuffix("Settings").lower(), []).extend(
            name for name in declared if name in kind.model_fields and name not in foremost
        )
    for title, names in sections.items():
        group = parser.add_argument_group(title)
        for name in names:
            options = _flag_options(kind.model_fields[name])
            group.add_argument(flag(name), default=argparse.SUPPRESS, **options)
            if "_" in name:  # As sweeps pass it.
                hidden: dict[str, Any] = options | {"help": argparse.SUPPRESS}
                group.add_argument(f"--{name}", default=argparse.SUPPRESS, **hidden)


def _kinds(field: FieldInfo) -> tuple[Any, ...]:
    return field.annotation, *get_args(field.annotation)


def _choices(field: FieldInfo) -> list[str]:
    return [
        word for kind in _kinds(field) if get_origin(kind) is Literal for word in get_args(kind)
    ]


def _takes_several(field: FieldInfo) -> bool:
    return any(get_origin(kind) is tuple for kind in _kinds(field))


def _flag_options(field: FieldInfo) -> dict[str, Any]:
    default = "" if field.is_required() or field.default in (None, ()) else f" [{field.default}]"
    options: dict[str, Any] = {"help": f"{field.description}{default}".replace("%", "%%")}
    if bool in _kinds(field):
        return options | {"nargs": "?", "const": "true", "metavar": "true|false"}
    if REPEATED in field.metadata:
        return options | {"action": "append", "metavar": "X"}
    if _takes_several(field):
        return options | {"nargs": "+", "metavar": "X"}
    return options | {"metavar": "|".join(_choices(field)) or "X"}


class _TextLoader(yaml.BaseLoader):
    """Leaves scalars as text for each setting's own type to read, so `007` and `no` survive."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self.buffer: str = self.buffer.replace(
            ":\N{NO-BREAK SPACE}", ": "
        )  # As pasted from a page.

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(None, None, "a name is not text", key_node.start_mark)
            name = str(key_node.value).strip().lower().replace("-", "_")
            if name in mapping:
                raise yaml.MarkedYAMLError(None, None, f"{name} is set twice", key_node.start_mark)
            mapping[name] = self.construct_object(value_node, deep=True)
        return mapping


def read_yaml(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        content = file.read(MOST_YAML_BYTES + 1)
    if len(content) > MOST_YAML_BYTES:
        raise UserError(f"{path} is over {MOST_YAML_BYTES // 1000} kB. Give a file of settings.")
    try:
        values = yaml.load(content, _TextLoader) or {}
    except RecursionError as error:
        raise UserError(f"{path} is nested too deeply. Give a file of settings.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold one `name: value` line for each setting.")
    return values


def read_settings[SettingsT: Settings](
    kind: type[SettingsT], arguments: argparse.Namespace, beneath: Mapping[str, Any] = {}
) -> SettingsT:
    """The defaults, then the values in `beneath`, then the flags."""
    flags = {name: value for name, value in vars(arguments).items() if name in kind.model_fields}
    values = {**beneath, **flags}
    for name, field in kind.model_fields.items():
        if name in values:
            values[name] = _as_meant(field, values[name])
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError(_explain(kind, error.errors()[0])) from error


def _as_meant(field: FieldInfo, value: Any) -> Any:
    if _takes_several(field) and isinstance(value, list) and len(value) == 1:
        [word] = value
        if word in NULL_WORDS:
            return field.default
        if isinstance(word, str) and (items := listed(word)) is not None:  # As sweeps pass a list.
            return items
    if not isinstance(value, str):
        return value
    if value.lower() in _choices(field):
        return value.lower()
    if value in NULL_WORDS and not field.is_required():
        return field.default
    if _takes_several(field) and REPEATED not in field.metadata:
        return [word.strip() for word in value.split(",")]
    return value


def _explain(kind: type[Settings], problem: Mapping[str, Any]) -> str:
    if not problem["loc"]:
        return str(problem["ctx"]["error"])
    name = problem["loc"][0]
    if problem["type"] == "missing":
        return f"{flag(name)} is required."
    if problem["type"] == "extra_forbidden":
        return f"Unknown setting `{name}`{suggestion(name, kind.model_fields) or '. See --help'}."
    value = problem["input"]  # A few YAML aliases can nest more than could ever be shown.
    shown = reprlib.repr(value) if isinstance(value, list | dict) else repr(value)
    return f"{flag(name)} cannot be {shown[:200]}. {problem['msg']}."
