"""The quality gate: accept an image when the wanted classes together are likely enough."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..common.atomic import write_json
from ..common.errors import UserError, some_of
from ..common.ownership import MARK, check_replaceable
from ..common.versions import check_version
from .saved import SavedModel, weights_hash
from .tasks import Task
from .tasks.multiclass import Multiclass

FORMAT_VERSION = 2
GATE_NAME = "gate.json"
Goal = Literal["precision", "recall"]


class Verdicts(NamedTuple):
    scores: Tensor
    """The probability of the accepted classes together."""
    accepted: Tensor
    reasons: Tensor
    """The likeliest class on the side that won."""


@dataclass(frozen=True)
class Gate:
    accept: list[str]
    threshold: float
    format_version: int = FORMAT_VERSION
    rejects_unfamiliar: bool = True

    def mask(self, classes: list[str]) -> Tensor:
        return torch.tensor([float(name in self.accept) for name in classes])

    def barred(self, unfamiliar: Tensor | None) -> Tensor | None:
        return unfamiliar if self.rejects_unfamiliar else None

    def reason(self, is_accepted: bool, deciding: str, likeliest: str) -> str:
        """A class that hardly competed is no reason. Version 1 gave it all the same."""
        is_doubted = not is_accepted and likeliest in self.accept and self.format_version > 1
        return f"not sure enough that it is {likeliest}" if is_doubted else deciding


def judge(
    probabilities: Tensor, mask: Tensor, threshold: float, barred: Tensor | None = None
) -> Verdicts:
    """In operations that every export has. `barred` images are rejected whatever their score."""
    scores = (probabilities * mask).sum(1)
    accepted = (scores if barred is None else scores - 2 * barred.float()) >= threshold
    on_losing_side = (mask - accepted[:, None].float()).abs()
    return Verdicts(scores, accepted, (probabilities - 2 * on_losing_side).argmax(1))


def choose_threshold(
    scores: NDArray[np.float32],
    wanted: NDArray[np.bool_],
    goal: Goal,
    target: float,
    wanted_but_barred: int = 0,
) -> float:
    """The threshold with the highest recall at the target precision, or the other way round."""
    levels = np.unique(scores)
    kept = len(scores) - np.sort(scores).searchsorted(levels)
    good = wanted.sum() - np.sort(scores[wanted]).searchsorted(levels)
    precision, recall = good / kept, good / (wanted.sum() + wanted_but_barred)
    own, other = (precision, recall) if goal == "precision" else (recall, precision)
    if own.max() < target:
        is_barring = goal == "recall" and wanted_but_barred
        remedy = "give --allow-unfamiliar" if is_barring else "train on more images"
        raise UserError(
            f"No threshold reaches a {goal} of {target:g}: the best is {own.max():.3f}. "
            f"Ask for less, or {remedy}."
        )
    best = np.lexsort((own, other, own >= target))[-1]
    if best == 0:
        return float(levels[0] / 2)
    # Halfway to the next image, so that rounding in another runtime changes no verdict.
    below, level = levels[best - 1], levels[best]
    return float(max((below + level) / 2, np.nextafter(below, level)))


def check_accept(accept: list[str], task: Task) -> None:
    if not isinstance(task, Multiclass):
        raise UserError(f"A gate needs one class for each image, but this model is {task.name}.")
    classes = task.classes
    if unknown := [name for name in accept if name not in classes]:
        raise UserError(f"The model has no class `{unknown[0]}`. It has: {some_of(classes, 20)}.")
    if set(accept) == set(classes):
        raise UserError("--accept names every class, so nothing would be rejected. Name fewer.")


@dataclass(frozen=True)
class FittedGate:
    """A gate, with its verdict on each of the images that chose its threshold."""

    gate: Gate
    accepted: NDArray[np.bool_]
    wanted: NDArray[np.bool_]

    @classmethod
    def to(cls, unset: Gate, columns: Sequence[Tensor], goal: Goal, target: float) -> Self:
        """`columns` are those of `gate_outcomes`."""
        scores, wanted, barred = (column.numpy() for column in columns)
        if wanted.all() or not wanted[~barred].any():
            raise UserError(
                "The split needs familiar images both to accept and to reject. "
                "Choose other ones with --data or --split."
            )
        lost = int(wanted[barred].sum())
        threshold = choose_threshold(scores[~barred], wanted[~barred], goal, target, lost)
        return cls(replace(unset, threshold=threshold), (scores >= threshold) & ~barred, wanted)

    def hits(self) -> dict[Goal, NDArray[np.bool_]]:
        return {"precision": self.wanted[self.accepted], "recall": self.accepted[self.wanted]}


def gate_outcomes(model: SavedModel, gate: Gate, images: Tensor, labels: Tensor) -> list[Tensor]:
    """For a batch: the scores, what the gate should accept, and what it rejects as unfamiliar."""
    probabilities, unfamiliar = model.outputs(images)
    mask, barred = gate.mask(model.network.spec.classes).to(labels.device), gate.barred(unfamiliar)
    wanted = mask[labels].bool()
    scores = judge(probabilities, mask, 0).scores
    return [scores, wanted, torch.zeros_like(wanted) if barred is None else barred]


def write_gate(folder: Path, gate: Gate) -> None:
    check_replaceable(folder / GATE_NAME)
    origin = {"weights_sha256": weights_hash(folder), "origin": MARK}
    write_json(folder / GATE_NAME, asdict(gate) | origin)


def remove_gate(folder: Path) -> None:
    check_replaceable(folder / GATE_NAME)
    (folder / GATE_NAME).unlink(missing_ok=True)


def read_gate(folder: Path) -> Gate | None:
    path = folder / GATE_NAME
    if not path.exists():
        return None
    try:
        fields = {"format_version": 1} | json.loads(path.read_bytes())
        version, weights = check_version(fields, FORMAT_VERSION, path), fields["weights_sha256"]
        gate = Gate(
            fields["accept"],
            float(fields["threshold"]),
            version,
            fields.get("rejects_unfamiliar", False),
        )
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged. Delete it and run `shardtune gate` again.") from error
    if weights != weights_hash(folder):
        raise UserError(
            f"The gate in {folder} was set for other weights. "
            "Run `shardtune gate` again, or drop it with `shardtune gate --remove`."
        )
    return gate
