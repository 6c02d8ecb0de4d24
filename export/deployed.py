"""What every export holds, and how it is checked against PyTorch."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from ..classifier.gate import Gate, judge
from ..classifier.preprocessing import Preprocessing
from ..classifier.saved import SavedModel
from ..common.errors import UserError
from ..common.logging import log
from ..common.ownership import MARK

TOLERANCE = 1e-3
DISTANCE_TOLERANCE = 0.02
ROUNDING = 1e-6  # Of float32, which matters for values far from zero.


class Deployed(nn.Module):
    """Float (batch, height, width, 3) in 0 to 255 in; the task's outputs and any verdict out."""

    mask: Tensor

    def __init__(self, model: SavedModel, gate: Gate | None) -> None:
        super().__init__()
        self.network = model.network.to(memory_format=torch.contiguous_format)
        self.model, self.spec = model, model.network.spec
        self.calibration, self.val = model.metadata.calibration, model.metadata.val
        self.gate = gate
        self.output_names = [self.spec.task.output_name, *(["accepted", "reason"] if gate else [])]
        self.familiarity = model.familiarity
        self.output_names += ["unfamiliar"] * (model.familiarity is not None)
        if gate:
            self.register_buffer("mask", gate.mask(self.spec.classes))
        self.eval().requires_grad_(False)

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        outputs, unfamiliar = self.model.outputs(inputs)
        # As int32, a type that every runtime hands over.
        return outputs, *(each.int() for each in self._verdicts(outputs, unfamiliar))

    def _verdicts(self, outputs: Tensor, unfamiliar: Tensor | None) -> list[Tensor]:
        last = [] if unfamiliar is None else [unfamiliar]
        if not self.gate:
            return last
        _, *verdicts = judge(outputs, self.mask, self.gate.threshold, self.gate.barred(unfamiliar))
        return verdicts + last

    def description(self) -> dict[str, Any]:
        """What a program that runs the export needs to know."""
        return {
            "origin": MARK,
            "architecture": self.spec.architecture,
            **self.spec.task.description(self.calibration),
            "decoding": asdict(self.spec.decoding),
            "preprocessing": _steps(self.spec.preprocessing),
            "outputs": self.output_names,
            "gate": self.gate and asdict(self.gate),
        }

    def check(self, inputs: Tensor, outputs: Sequence[NDArray[Any]], runtime: str) -> None:
        """Fail unless `outputs`, which a runtime gave for `inputs`, are PyTorch's."""
        own, tolerance = self(inputs)[0].numpy(), TOLERANCE * self.spec.task.output_scale
        gap = float(np.abs(own - outputs[0]).max())
        if not np.allclose(outputs[0], own, rtol=ROUNDING, atol=tolerance):
            raise disagreement(runtime, f"an output differs by {gap:.2g}")
        if len(outputs) > 1:
            self._check_verdicts(inputs, [torch.tensor(each) for each in outputs], runtime)
        log.info("%s agrees with PyTorch: outputs differ by at most %.1g.", runtime, gap)

    def _check_verdicts(self, inputs: Tensor, outputs: list[Tensor], runtime: str) -> None:
        """A probe may lie right on a threshold, where either verdict is right."""
        unfamiliar = None
        if self.familiarity is not None:
            unfamiliar = outputs[-1].bool()
            _, embeddings = self.network.logits_and_embeddings(inputs)
            excess = self.familiarity.distances(embeddings) / self.familiarity.threshold - 1
            if ((unfamiliar != (excess > 0)) & (excess.abs() > DISTANCE_TOLERANCE)).any():
                raise disagreement(runtime, "other images are unfamiliar")
        if not all(map(np.array_equal, self._verdicts(outputs[0], unfamiliar), outputs[1:])):
            raise disagreement(runtime, "the gate's verdicts differ")


def _steps(rule: Preprocessing) -> dict[str, Any]:
    """Only what applies, so that a program that looks for another framing's keys fails."""
    own = {"center": ["crop"], "stretch": [], "pad": ["fill"]}[rule.framing]
    names = ["framing", "shape", *own, *["size"] * rule.is_central_square]
    return {name: getattr(rule, name) for name in (*names, "interpolation", "stored_size")}


def disagreement(runtime: str, how: str) -> UserError:
    return UserError(
        f"{runtime} disagrees with PyTorch ({how}), so nothing was written. "
        "Try another format, or another --model."
    )


def probes(count: int, short_side: int) -> list[Image.Image]:
    """Blotchy images that are not square, to check an export without the user's data."""
    blotches = np.random.default_rng(0).integers(0, 256, (count, 9, 12, 3), np.uint8)
    return [Image.fromarray(each).resize((short_side * 4 // 3, short_side)) for each in blotches]


@contextmanager
def quietly() -> Iterator[None]:
    """The exporters warn at length of their own internals. The check decides whether it worked."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
