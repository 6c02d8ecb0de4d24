"""Training from Python, which is also how the command line does it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..classifier import load
from ..common.functions import import_function, name_of
from .settings.declared import TrainSettings

if TYPE_CHECKING:
    from ..classifier.prediction import Classifier

OWN_FUNCTIONS = ("loss", "transform")


class RunStopped(KeyboardInterrupt):
    """The run was told to stop, and has saved. The same call resumes it.

    It is no `Exception`, so that Ctrl-C also ends a loop over runs that skips those that fail.
    """


@dataclass(frozen=True)
class FitResult:
    output: Path
    summary: dict[str, Any]
    """As in the run's summary.json."""
    model: str | None = None
    """As it was asked for."""

    @cached_property
    def classifier(self) -> "Classifier":
        """The run's best model, read when it is first used."""
        from ..classifier.architectures import is_own
        from .run.host import random_state_kept

        with random_state_kept():
            return load(self.output, model=self.model if is_own(self.model or "") else None)


def fit(
    settings: TrainSettings | None = None,
    /,
    *,
    on_row: Callable[[dict[str, float]], object] | None = None,
    **values: Any,
) -> FitResult:
    """Train a run to its end, or resume it. `values` are the settings of `shardtune train`, with
    underscores, and override `settings`. The main process calls `on_row` with each row of metrics.
    """
    from .run.host import host_left_as_found

    if isinstance(values.get("data"), os.PathLike):
        values["data"] = os.fspath(values["data"])
    if callable(values.get("model")):
        from ..classifier.architectures import allow

        values["model"] = allow(values["model"])
    functions = {name: values[name] for name in OWN_FUNCTIONS if callable(values.get(name))}
    values |= {name: name_of(function) for name, function in functions.items()}
    if settings is None:
        settings = TrainSettings(**values)
    elif values:
        given = {name: getattr(settings, name) for name in settings.model_fields_set}
        settings = TrainSettings(**given | values)
    for name in OWN_FUNCTIONS:
        if name not in functions and (given_name := getattr(settings, name)):
            remedy = f"Give --{name} as package.module:function."
            functions[name] = import_function(given_name, remedy)
    output = settings.output.resolve()
    with host_left_as_found():
        from ..classifier.saved import fold_folder
        from ..distributed.stopping import StopRequests
        from .cross_validation import cross_validate
        from .job import train
        from .own_parts import OwnParts
        from .run.data import open_training_data
        from .run.folds import count_folds

        own = OwnParts(**functions, on_row=on_row)
        settings, data = open_training_data(settings)  # Before the group forms: prep may take long.
        if folds := count_folds(settings, data.manifest):
            summary = cross_validate(settings, folds, data, own)
        else:
            summary = train(settings, data, own, StopRequests())
    if settings.fold is not None:
        output = fold_folder(output, settings.fold)
    if summary.get("status") == "stopped":
        raise RunStopped(f"{settings.output} stopped at step {summary['steps']}.")
    return FitResult(output, summary, settings.model)
