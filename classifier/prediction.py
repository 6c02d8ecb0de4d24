"""Labelling any number of images, in constant memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..common.errors import UserError
from ..common.machine import usable_cores
from ..data_prep.images import UnreadableImage, read_image
from ..data_prep.tones import Decoding
from .ensemble import Ensemble
from .gate import Gate, judge
from .hardware import Hardware
from .heat_maps import HeatMap, heat_of
from .inputs import Readable, Sources, each_image
from .metrics.multilabel import tags_in_words
from .network import Network
from .preprocessing import to_pixels

CPU_BATCH, GPU_BATCH = 8, 128  # A small batch's activations stay in a CPU's cache.
MOST_READERS = 16


@dataclass(frozen=True)
class Prediction:
    path: str | None
    """None for an image that was given in memory."""
    label: str | None = None
    confidence: float | None = None
    top: dict[str, float] = field(default_factory=dict)
    """The likeliest classes or tags and their probabilities, best first."""
    accepted: bool | None = None
    """The gate's verdict, if the model has a gate."""
    reason: str | None = None
    """The class that decided the verdict, or why none did."""
    accept_score: float | None = None
    """What the gate compares with its threshold."""
    error: str | None = None
    """Why the file could not be read."""
    labels: list[str] | None = None
    """A multilabel model's answer: the tags that reach their thresholds, the likeliest first."""
    value: float | None = None
    """A regression model's answer."""
    unfamiliar: bool | None = None
    """Whether the image is unlike the training images, if the model can tell."""
    heat_map: HeatMap | None = None

    def in_words(self) -> str:
        if self.labels is not None:
            return tags_in_words(self.labels)
        if self.value is not None:
            return f"{self.value:.6g}"
        return "unreadable" if self.error else f"{self.confidence:.0%} {self.label}"


class Views(NamedTuple):
    """One image, whole and as each network of an ensemble takes it."""

    whole: Tensor
    inputs: list[Tensor]


def read_ahead[ItemT, ReadT](
    read: Callable[[ItemT], ReadT], items: Iterable[ItemT], batch_size: int
) -> Iterator[list[ReadT]]:
    """Batches in order. Threads read the next batch while the caller works on this one."""
    remaining = iter(items)
    pending: deque[Future[ReadT]] = deque()
    with ThreadPoolExecutor(min(usable_cores(), MOST_READERS)) as pool:
        while True:
            more = islice(remaining, 2 * batch_size - len(pending))
            pending.extend(pool.submit(read, item) for item in more)
            if not pending:
                return
            yield [pending.popleft().result() for _ in range(min(batch_size, len(pending)))]


class Classifier:
    def __init__(self, ensemble: Ensemble, hardware: Hardware, gate: Gate | None = None) -> None:
        self.ensemble, self.hardware, self.gate = ensemble, hardware, gate
        self.networks = [hardware.for_inference(each.network) for each in ensemble.members]
        self.model, self.network = ensemble.members[0], self.networks[0]
        self.task, self.calibration = ensemble.task, ensemble.calibration
        self.classes = self.task.classes
        self.batch_size = CPU_BATCH if hardware.device.type == "cpu" else GPU_BATCH

    def predict(self, images: Sources, top_k: int = 5, heat_maps: bool = False) -> list[Prediction]:
        """One prediction for each image: a file, one within a folder, or one in memory."""
        return list(self.stream(images, top_k, heat_maps))

    def stream(
        self, images: Sources, top_k: int = 5, heat_maps: bool = False
    ) -> Iterator[Prediction]:
        """Like `predict`, but lazily."""
        if top_k < 1:
            raise ValueError("top_k must be at least 1")
        for batch in read_ahead(self._read, each_image(images), self.batch_size):
            readable = [each for _, each in batch if isinstance(each, Views)]
            answers = self._answers(readable, top_k, heat_maps)
            for path, each in batch:
                answer = next(answers) if isinstance(each, Views) else self._failure(each)
                yield replace(answer, path=path)

    def embed(self, images: Sources) -> NDArray[np.float32]:
        """What the head sees, with a row for each image. One that cannot be read is an error."""
        rows = []
        for batch in read_ahead(self._read, each_image(images), self.batch_size):
            readable = []
            for path, each in batch:
                if not isinstance(each, Views):
                    raise UserError(f"{path or 'An image'} cannot be read: {each}.") from each
                readable.append(each)
            with torch.inference_mode(), self.hardware.autocast():
                features = map(Network.features, self.networks, self._batches(readable))
                rows.append(torch.cat([each.flatten(1) for each in features], 1).cpu().numpy())
        return np.concatenate(rows) if rows else np.empty((0, 0), np.float32)

    def pixels(self, image: Readable) -> Tensor:
        """What the network sees of an image."""
        return self._views(image).inputs[0]

    def _views(self, image: Readable) -> Views:
        @cache
        def decoded(stored_size: int, decoding: Decoding) -> Tensor:
            return to_pixels(read_image(image, stored_size, decoding))

        specs = [each.spec for each in self.networks]
        wholes = [decoded(spec.preprocessing.stored_size, spec.decoding) for spec in specs]
        pairs = zip(specs, wholes, strict=True)
        return Views(wholes[0], [spec.preprocessing(whole) for spec, whole in pairs])

    def _batches(self, images: list[Views]) -> list[Tensor]:
        by_network = zip(*(each.inputs for each in images), strict=True)
        return [torch.stack(inputs).to(self.hardware.device) for inputs in by_network]

    def _read(self, image: Readable) -> tuple[str | None, Views | UnreadableImage]:
        path = str(image) if isinstance(image, Path) else None
        try:
            return path, self._views(image)
        except UnreadableImage as error:
            return path, error

    def _failure(self, error: UnreadableImage) -> Prediction:
        failure = Prediction(None, error=str(error))
        return replace(failure, accepted=False, reason="unreadable") if self.gate else failure

    def _answers(self, images: list[Views], top_k: int, heat_maps: bool) -> Iterator[Prediction]:
        with torch.inference_mode(), self.hardware.autocast():
            outputs, unfamiliar = self.ensemble.outputs(self._batches(images))
        outputs, unfamiliar = outputs.cpu(), None if unfamiliar is None else unfamiliar.cpu()
        maps = self._heat_maps(images, outputs) if heat_maps else [None] * len(images)
        answers = [
            Prediction(
                None,
                unfamiliar=None if unfamiliar is None else bool(unfamiliar[row]),
                heat_map=maps[row],
                **self.task.answer(outputs[row], self.calibration, top_k),
            )
            for row in range(len(images))
        ]
        yield from self._judged(answers, outputs, unfamiliar, self.gate) if self.gate else answers

    def _heat_maps(self, images: list[Views], outputs: Tensor) -> list[HeatMap]:
        wholes = [each.whole for each in images]
        by_network = [
            heat_of(network, self.hardware, wholes, outputs[:, np.argsort(columns).tolist()])
            for network, columns in zip(self.networks, self.ensemble.columns, strict=True)
        ]
        return [HeatMap.of(whole, heats) for whole, *heats in zip(wholes, *by_network, strict=True)]

    def _judged(
        self, answers: list[Prediction], outputs: Tensor, unfamiliar: Tensor | None, gate: Gate
    ) -> Iterator[Prediction]:
        verdicts = judge(outputs, gate.mask(self.classes), gate.threshold, gate.barred(unfamiliar))
        columns = (column.tolist() for column in verdicts)
        for answer, score, accepted, deciding in zip(answers, *columns, strict=True):
            reason = gate.reason(accepted, self.classes[deciding], str(answer.label))
            if answer.unfamiliar and gate.rejects_unfamiliar:
                reason = "unfamiliar"
            yield replace(answer, accepted=accepted, reason=reason, accept_score=score)
