"""The `model/` folder: a model that is complete in itself."""

import errno
import hashlib
import json
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..common.atomic import replacing, write_json
from ..common.errors import UserError
from ..common.ownership import MARK
from ..common.versions import check_version
from .architectures import Build, allow, is_own, unbuildable
from .familiarity import Familiarity, read_familiarity
from .network import Network
from .spec import ModelSpec
from .tasks import Calibration

FORMAT_VERSION = 2
SPEC_NAME = "model.json"
WEIGHTS_NAME = "model.safetensors"
FOLDS_NAME, FOLDS_VERSION = "folds.json", 1


@dataclass(frozen=True)
class ModelMetadata:
    """What was measured of one set of weights. It lies in their file, so the two never part."""

    calibration: Calibration
    step: int = 0
    val: dict[str, float] = field(default_factory=dict)
    precision: str = "fp32"


@dataclass(frozen=True)
class SavedModel:
    folder: Path
    network: Network
    metadata: ModelMetadata
    familiarity: Familiarity | None

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor | None]:
        """The task's calibrated outputs, and which images are unfamiliar if the model can tell."""
        task, calibration = self.network.spec.task, self.metadata.calibration
        if self.familiarity is None:
            return task.outputs(self.network.predict_logits(images), calibration), None
        logits, embeddings = self.network.logits_and_embeddings(images)
        return task.outputs(logits, calibration), self.familiarity(embeddings)

    def precision(self, asked: str = "auto") -> str:
        """A model that was scored in fp32 stays in it, so that its figures hold."""
        return "fp32" if asked == "auto" and self.metadata.precision == "fp32" else asked


def save_model(folder: Path, network: Network, metadata: ModelMetadata) -> None:
    save_weights(folder, network.spec, network.body.state_dict(), metadata)


def save_weights(
    folder: Path, spec: ModelSpec, weights: Mapping[str, Tensor], metadata: ModelMetadata
) -> None:
    """The weights keep their module's names, and one rename swaps them.

    Of a run's spec only the input's shape can change, so the weights carry that too.
    """
    folder.mkdir(exist_ok=True)
    description = {"format_version": FORMAT_VERSION, **asdict(spec)}
    write_json(folder / SPEC_NAME, description)
    fields: dict[str, Any] = asdict(metadata) | {"shape": spec.preprocessing.shape}
    header = {"shardtune": json.dumps(fields.pop("calibration") | fields)}
    _write_tensors(folder / WEIGHTS_NAME, weights, header)


def _write_tensors(path: Path, weights: Mapping[str, Tensor], header: dict[str, str]) -> None:
    """Of safetensors' writers only save_file lets other threads run. It goes by way of a private
    temporary file, which a kill leaves behind."""
    for leftover in path.parent.glob(".tmp??????"):
        leftover.unlink()
    with replacing(path) as partial:
        try:
            save_file(
                {name: each.cpu().contiguous() for name, each in weights.items()}, partial, header
            )
        except SafetensorError as error:
            raise OSError(
                errno.EIO, str(error).partition("I/O error: ")[2] or str(error)
            ) from error
        shutil.copymode(path.with_name(SPEC_NAME), partial)


def weights_hash(folder: Path) -> str:
    with (folder / WEIGHTS_NAME).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _holds_model(folder: Path) -> bool:
    return (folder / SPEC_NAME).is_file() and (folder / WEIGHTS_NAME).is_file()


def is_run_or_model(folder: Path) -> bool:
    """A folder of images is neither, even if a copy of a `model/` lies in it."""
    is_run = (folder / "run.json").is_file() and (folder / "config.yaml").is_file()
    return is_run or _holds_model(folder) or bool(fold_folders(folder))


def fold_folder(run: Path, fold: int) -> Path:
    return run / f"fold-{fold}"


def read_folds(run: Path) -> dict[str, Any]:
    """Empty unless the run is cross-validated. A user may have a file of that name too."""
    with suppress(OSError, ValueError, TypeError):
        fields = dict(json.loads((run / FOLDS_NAME).read_bytes()))
        if fields.get("origin") == MARK and check_version(fields, FOLDS_VERSION, run):
            return fields
    return {}


def fold_folders(run: Path) -> list[Path]:
    return [fold_folder(run, fold) for fold in range(read_folds(run).get("folds", 0))]


def model_folder(run_or_model: Path) -> Path:
    for folder in (run_or_model, run_or_model / "model"):
        if _holds_model(folder):
            return folder
    if folds := fold_folders(run_or_model):
        raise UserError(
            f"{run_or_model} is an ensemble of {len(folds)} models. Name one, such as {folds[0]}, "
            f"or distil them into one with `shardtune train --teacher {run_or_model}`."
        )
    raise UserError(f"{run_or_model} holds no model. Name a run's folder, or its model/ folder.")


def _damaged(path: Path) -> UserError:
    return UserError(f"{path} is damaged or belongs to another model. Copy the folder again.")


def read_spec(folder: Path) -> ModelSpec:
    path = folder / SPEC_NAME
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
        check_version(fields, FORMAT_VERSION, folder)
        del fields["format_version"]
        if shape := _read_header(folder).get("shape"):
            fields["preprocessing"]["shape"] = shape
        return ModelSpec.from_fields(fields)
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(path) from error


def read_metadata(folder: Path) -> ModelMetadata:
    fields = _read_header(folder)
    fields.pop("shape", None)
    own = {name: fields.pop(name) for name in fields.keys() & {"step", "val", "precision"}}
    return ModelMetadata(calibration=fields, **own)


def _read_header(folder: Path) -> dict[str, Any]:
    try:
        with safe_open(folder / WEIGHTS_NAME, "pt") as file:
            return dict(json.loads(file.metadata()["shardtune"]))
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise _damaged(folder / WEIGHTS_NAME) from error


def open_model(run_or_model: Path, function: str | Build | None) -> SavedModel:
    """For a folder that a user names. A model of their own needs its function named too."""
    name = read_spec(model_folder(run_or_model)).architecture
    if is_own(name) and not function:
        raise unbuildable(name)
    if function and function != name and not is_own(name):
        raise UserError(
            f"{run_or_model} is a {name}, which needs no function. Leave out the model."
        )
    if function:
        allow(function, name)
    return load_model(run_or_model)


def load_model(run_or_model: Path) -> SavedModel:
    """On the CPU, in evaluation mode. Needs no hub."""
    folder = model_folder(run_or_model)
    network, metadata = Network(read_spec(folder)), read_metadata(folder)
    try:
        network.body.load_state_dict(load_file(folder / WEIGHTS_NAME))
    except (SafetensorError, RuntimeError) as error:
        raise _damaged(folder / WEIGHTS_NAME) from error
    return SavedModel(folder, network.eval(), metadata, read_familiarity(folder))
