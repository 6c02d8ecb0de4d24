"""A run's folder: whose it is, and whether a command belongs to it. Only rank 0 writes to it."""

import json
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import yaml

from ...classifier.ensemble import member_folders
from ...classifier.saved import FOLDS_NAME, model_folder, read_folds, weights_hash
from ...classifier.spec import ModelSpec
from ...common.atomic import PARTIAL_SUFFIX, write_json, write_text
from ...common.errors import UserError
from ...common.locks import locked
from ...common.logging import log
from ...common.ownership import check_folder, names_in
from ...common.versions import check_version
from ...data_prep.fingerprints import short_hash
from ...data_prep.location import without_credentials
from ...data_prep.settings import PrepSettings
from ...data_prep.shards.pins import pin
from ...data_prep.shards.reader import PreparedData
from ...reports.history import CONFIG_NAME, METRICS_NAME
from ..settings.declared import RecipeSettings, TrainSettings
from ..settings.resolved import HELD_BY_SPEC, Recipe

FORMAT_VERSION = 2
RECORD_NAME = "run.json"
LOCK_NAME = ".lock"
HOLDER_NAME = ".lock.holder"


@dataclass(frozen=True)
class Origin:
    """What the last launch was given as its data, which is enough to prepare that again."""

    source: str
    prep: dict[str, Any]
    run: str
    """Where the run's folder was."""

    @classmethod
    def of(cls, source: str, prep: PrepSettings, run: Path) -> Self:
        values = prep.model_dump(include=set(PrepSettings.model_fields))
        plain = json.loads(json.dumps(values, default=lambda path: str(path.resolve())))
        return cls(absolute(source), plain, str(run.resolve()))

    def settings(self) -> PrepSettings:
        return PrepSettings.model_validate(self.prep)

    def is_named_by(self, asked: TrainSettings) -> bool:
        """Even if the source has since been deleted."""
        now = Origin.of(asked.data, asked, asked.output)
        is_same_source = self.source in (now.source, str(Path(asked.data).resolve()))
        return is_same_source and now.settings() == self.settings()


@dataclass(frozen=True)
class RunRecord:
    """What never changes in a run, and where it last found its data."""

    id: str
    data_fingerprint: str
    prepared_data: str
    origin: Origin
    requested: Recipe
    """The recipe as the user gave it."""
    recipe: Recipe
    """The recipe with every choice made, but for the image size and framing, which `spec` holds."""
    spec: ModelSpec
    awaits_probe: bool = False
    """Whether the linear probe has yet to revise the recipe and the framing."""
    teaching_fingerprint: str = ""
    """Of the teachers' weights and the unlabelled images."""
    format_version: int = FORMAT_VERSION

    @classmethod
    def new(cls, asked: TrainSettings, recipe: Recipe, spec: ModelSpec, data: PreparedData) -> Self:
        return cls(
            id=secrets.token_hex(6),
            data_fingerprint=data.whole.manifest.fingerprint(),
            prepared_data=absolute(data.store.location),
            origin=Origin.of(asked.data, asked, asked.output),
            requested=requested(asked),
            recipe=recipe,
            spec=spec,
            awaits_probe=True,
            teaching_fingerprint=teaching_fingerprint(asked, data),
        )

    @classmethod
    def parse(cls, fields: dict[str, Any], output: Path) -> Self:
        """A setting that is newer than the run gets its default, which must change nothing."""
        if check_version(fields, FORMAT_VERSION, output) == 1:
            fields["spec"] = fields.pop("blueprint")
            if fields["requested"]["class_weights"] == "none":  # Its default.
                fields["requested"]["class_weights"] = None
            fields["origin"] = _origin_of_version_1(output, fields["prepared_data"])
        else:
            fields["origin"] = Origin(**fields["origin"])
        defaults = requested(RecipeSettings())
        for part in ("requested", "recipe"):
            fields[part] = {name: fields[part].get(name, defaults[name]) for name in defaults}
        fields["requested"] = requested(RecipeSettings(**fields["requested"]))
        for name in HELD_BY_SPEC:
            del fields["recipe"][name]
        del fields["format_version"]
        fields["spec"] = ModelSpec.from_fields(fields["spec"])
        return cls(**fields)

    @property
    def has_own_shards(self) -> bool:
        """Whether they were prepared for it, in the cache."""
        return self.prepared_data != self.origin.source

    def reading(self, asked: TrainSettings, data: PreparedData) -> Self:
        """For a launch that resumes the run, perhaps with the same data in another place."""
        location = absolute(data.store.location)
        if location == self.prepared_data and self.origin.is_named_by(asked):
            if self.has_own_shards:
                log.info(
                    "The run keeps the shards that it began with. Any change to %s since then "
                    "counts only in a new run.",
                    asked.data,
                )
            return replace(self, origin=replace(self.origin, run=str(asked.output.resolve())))
        origin = Origin.of(asked.data, asked, asked.output)
        return replace(self, prepared_data=location, origin=origin)

    def choices(self) -> Recipe:
        preprocessing = self.spec.preprocessing
        return self.recipe | {
            "image_size": [*preprocessing.shape],
            "framing": preprocessing.framing,
        }

    def config(self, asked: TrainSettings) -> dict[str, Any]:
        """Every setting, as it is safe to write down. Those of the hardware stay as asked."""
        return asked.model_dump(mode="json") | self.choices() | {"data": absolute(asked.data)}


def _origin_of_version_1(output: Path, prepared_data: str) -> Origin:
    """Only config.yaml has it."""
    with suppress(OSError, ValueError, KeyError, TypeError, yaml.YAMLError):
        config = yaml.safe_load((output / CONFIG_NAME).read_bytes())
        prep = {name: config[name] for name in PrepSettings.model_fields if name in config}
        return Origin.of(config["data"], PrepSettings.model_validate(prep), output)
    return Origin.of(prepared_data, PrepSettings(), output)


def requested(settings: RecipeSettings) -> Recipe:
    return settings.model_dump(mode="json", include=set(RecipeSettings.model_fields))


def teaching_fingerprint(settings: TrainSettings, data: PreparedData) -> str:
    if not settings.teacher:
        return ""
    hashes = [weights_hash(model_folder(each)) for each in member_folders(settings.teacher)]
    unlabelled = data.manifest.fingerprint("train") if settings.unlabelled else ""
    return f"{short_hash(''.join([*hashes, unlabelled]).encode()):016x}"


def absolute(source: str) -> str:
    """A source as it can be found from anywhere, and safe to write down."""
    return str(Path(source).resolve()) if Path(source).exists() else without_credentials(source)


def read_record(output: Path) -> RunRecord | None:
    """None if the folder is free for a new run."""
    path = output / RECORD_NAME
    try:
        return RunRecord.parse(json.loads(path.read_bytes()), output)
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError) as error:
        if folds := read_folds(output):
            raise UserError(
                f"{output} holds a run of {folds['folds']} folds. Repeat its command to resume it, "
                "choose another --output, or add --overwrite."
            ) from error
        names = names_in(output)
        if {CONFIG_NAME, METRICS_NAME, "checkpoints"} <= names:
            raise UserError(
                f"{path} is {'damaged' if path.exists() else 'missing'}. Restore it from a copy, "
                f"or start a new run from this one's best model with --init-from {output}."
            ) from error
        locks = (name for name in names if name.startswith(LOCK_NAME))
        check_folder(
            output, (*locks, *(f".{name}{PARTIAL_SUFFIX}" for name in (RECORD_NAME, FOLDS_NAME)))
        )
        return None


def write_launch(
    record: RunRecord, asked: TrainSettings, data: PreparedData, fitted: dict[str, Any]
) -> None:
    """`fitted` was chosen for this hardware, and is a comment so as not to bind any other."""
    write_json(asked.output / RECORD_NAME, asdict(record))
    pin(data, asked.output)
    config = yaml.safe_dump(record.config(asked), sort_keys=False, allow_unicode=True)
    remarks = "".join(f"#   {name}: {value}\n" for name, value in fitted.items())
    write_text(asked.output / CONFIG_NAME, f"{config}# On the last launch's hardware:\n{remarks}")


def refuse_differences(record: RunRecord, settings: TrainSettings, data: PreparedData) -> None:
    choices = record.choices()
    differences = [
        f"{name} was {choices[name]}, and is now {'unset' if value is None else value}"
        for name, value in requested(settings).items()
        if value not in (record.requested[name], choices[name])
    ]
    if differences:
        raise UserError(
            f"{settings.output} holds another run: {'; '.join(differences)}. "
            "Repeat its command to resume it, choose another --output, or add --overwrite."
        )
    if teaching_fingerprint(settings, data) != record.teaching_fingerprint:
        raise UserError(
            f"The teacher or the unlabelled images have changed since {settings.output} began. "
            "Restore them to resume it, choose another --output, or add --overwrite."
        )
    if data.whole.manifest.fingerprint() != record.data_fingerprint:
        raise UserError(
            f"{settings.output} holds a run on other data than {absolute(settings.data)} has now. "
            f"Choose another --output, and add --init-from {settings.output} to go on from its "
            "model. To resume it, give the data and the settings of `prep` that it had."
        )


@contextmanager
def holding(output: Path) -> Iterator[None]:
    holder = output / HOLDER_NAME

    def refuse() -> None:
        who = f": {holder.read_text(encoding='utf-8')}" if holder.exists() else ""
        raise UserError(
            f"Another job is writing to {output}{who}. Wait for it, or choose another --output."
        )

    with locked(output / LOCK_NAME, if_busy=refuse):
        job = f", in SLURM job {number}" if (number := os.environ.get("SLURM_JOB_ID")) else ""
        try:
            with suppress(OSError):  # It serves only that message.
                holder.write_text(f"process {os.getpid()} on {socket.gethostname()}{job}", "utf-8")
            yield
        finally:
            holder.unlink(missing_ok=True)
