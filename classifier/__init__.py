"""Model, preprocessing, metrics, the saved-model folder and prediction."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .prediction import Classifier


def load(
    run: str | PathLike[str], device: str | None = None, precision: str = "auto"
) -> "Classifier":
    """The model in a run's folder or a `model/` folder, on a GPU if there is one.

    The calling program's threads and allocator stay as they are.
    """
    import torch

    from .gate import read_gate
    from .hardware import Hardware, best_device
    from .prediction import Classifier
    from .saved import load_model

    model = load_model(Path(run))
    hardware = Hardware.of(torch.device(device or best_device()), model.precision(precision))
    return Classifier(model, hardware, read_gate(model.folder))
