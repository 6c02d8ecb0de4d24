"""Saved models that answer together, with the mean of their calibrated outputs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..common.errors import UserError, some_of
from .architectures import Build, is_own
from .gate import Gate, read_gate
from .saved import SavedModel, fold_folders, model_folder, open_model, read_spec
from .tasks import Task


def member_folders(runs: Iterable[Path]) -> list[Path]:
    """A cross-validated run stands for its folds."""
    return [folder for run in runs for folder in fold_folders(run) or [run]]


def check_same_answers(task: Task, name: object, other: Task, other_name: object) -> None:
    if not (task.is_known_to(other) and other.is_known_to(task)):
        odd = sorted(set(task.classes) ^ set(other.classes)) if task.name == other.name else []
        detail = f"only one has {some_of(odd)}" if odd else "they have other targets"
        raise UserError(f"{name} and {other_name} do not fit together: {detail}.")


def columns_for(task: Task, theirs: Task) -> list[int]:
    """Where each of the task's outputs is among those of a model with the same classes."""
    places = {name: place for place, name in enumerate(theirs.classes)}
    return [places[name] for name in task.classes] or [0]


class Ensemble:
    """One model alone is an ensemble too. The classes are in the first one's order."""

    def __init__(self, members: Sequence[SavedModel]) -> None:
        self.members, self.task = list(members), members[0].network.spec.task
        for each in members:
            check_same_answers(self.task, members[0].folder, each.network.spec.task, each.folder)
        self.columns = [columns_for(self.task, each.network.spec.task) for each in members]
        calibrations = [
            {
                name: [values[place] for place in columns] if isinstance(values, list) else values
                for name, values in each.metadata.calibration.items()
            }
            for each, columns in zip(members, self.columns, strict=True)
        ]
        self.calibration = calibrations[0] if len(members) == 1 else self.task.pooled(calibrations)
        self.tells_unfamiliar = all(each.familiarity is not None for each in members)

    @classmethod
    def open(cls, runs: Iterable[Path], function: str | Build | None) -> "Ensemble":
        """`function` builds those members that are the user's own."""
        folders = member_folders(runs)
        own = [is_own(read_spec(model_folder(each)).architecture) for each in folders]
        functions = (function if is_it or not any(own) else None for is_it in own)
        return cls(list(map(open_model, folders, functions)))

    def precision(self, asked: str = "auto") -> str:
        return "fp32" if any(each.precision(asked) == "fp32" for each in self.members) else asked

    def read_gate(self) -> Gate | None:
        gates = [read_gate(each.folder) for each in self.members]
        if len(gates) > 1 and any(gates):
            raise UserError(
                "A gate fits only its own model, so an ensemble cannot apply it. "
                "Name that model alone, or run `shardtune gate RUN --remove`."
            )
        return gates[0]

    def mean(self, outputs: Iterable[Tensor]) -> Tensor:
        """Of each member's outputs, which may be computed one after another."""
        pairs = zip(outputs, self.columns, strict=True)
        return torch.as_tensor(sum(each[:, columns] for each, columns in pairs)) / len(self.members)

    def outputs(self, images: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """From each member's own view of a batch. Unfamiliar is what half of them find so."""
        answers = [each.outputs(own) for each, own in zip(self.members, images, strict=True)]
        outputs = self.mean(each for each, _ in answers)
        if not self.tells_unfamiliar:
            return outputs, None
        votes = torch.stack([each for _, each in answers if each is not None])
        return outputs, 2 * votes.sum(0) >= len(votes)
