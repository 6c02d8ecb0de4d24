"""Model, preprocessing, metrics, the saved-model folder and prediction."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .architectures import Build
    from .prediction import Classifier


def load(
    run: str | PathLike[str] | Iterable[str | PathLike[str]],
    device: str | None = None,
    precision: str = "auto",
    model: "str | Build | None" = None,
) -> "Classifier":
    """The model in a run's folder or a `model/` folder, on a GPU if there is one.

    Several runs, or a cross-validated one, are an ensemble. `model` is the function that built a
    model of your own. The calling program's threads and allocator stay as they are.
    """
    import torch

    from .ensemble import Ensemble
    from .hardware import Hardware, best_device
    from .prediction import Classifier

    ensemble = Ensemble.open(map(Path, [run] if isinstance(run, str | PathLike) else run), model)
    hardware = Hardware.of(torch.device(device or best_device()), ensemble.precision(precision))
    return Classifier(ensemble, hardware, ensemble.read_gate())
