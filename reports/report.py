"""`report.html`, `curves.png` and `mistakes.csv`, with which every run ends."""

import base64
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ..classifier.metrics import FIGURES, headline_of
from ..classifier.metrics.multiclass import MulticlassMetrics
from ..classifier.metrics.scores import Scores
from ..classifier.prediction import Classifier
from ..common.atomic import replacing, write_text
from ..common.errors import UserError
from ..common.logging import log
from ..common.pages import render, thumbnail_uri
from ..data_prep.shards.reader import Samples
from .curves import draw_curves, draw_scatter
from .evaluation import Matrix
from .history import History
from .predictions import write_table

COLUMNS = "path", "label", "answer", "confidence"
MATRIX_SIDE = 20
MISTAKES_SHOWN = 24
MIX_UPS_NAMED = 5
THUMBNAIL_SIDE = 224


def write_report(
    run: Path,
    classifier: Classifier,
    scores: Scores,
    val: Samples,
    seen: Tensor,
    scored: NDArray[np.int64] | None = None,
) -> None:
    """`scores` are the best model's on `val`, or on its `scored` ids.

    `seen` is augmented samples, uint8 (n, h, w, 3).
    """
    try:
        ids = np.arange(len(val)) if scored is None else scored
        _write(run, classifier, scores, val, seen, ids)
    except Exception as error:  # The model is saved, and is worth more than its report.
        log.warning(
            "The report could not be drawn (%r). `shardtune eval` gives its figures.", error
        )


def _write(
    run: Path,
    classifier: Classifier,
    scores: Scores,
    val: Samples,
    seen: Tensor,
    ids: NDArray[np.int64],
) -> None:
    history = History.read(run, run.resolve().name)
    curves = draw_curves([history])
    with replacing(run / "curves.png") as partial:
        partial.write_bytes(curves)
    mistakes = scores.mistakes()
    places = val.locate(ids[[each.row for each in mistakes]])
    rows = [
        {"path": val.source_path(*place), **mistake._asdict()}
        for mistake, place in zip(mistakes, places, strict=True)
    ]
    write_table(run / "mistakes.csv", [COLUMNS, *map(itemgetter(*COLUMNS), rows)])
    metrics, test = scores.metrics(), history.summary.get("test")
    confused = metrics if isinstance(metrics, MulticlassMetrics) else None
    spec, worst = classifier.network.spec, [val.image(*each) for each in places[:MISTAKES_SHOWN]]
    page = render(
        __package__,
        "report.html",
        history=history,
        spec=spec,
        metrics=metrics,
        test=test and (FIGURES[headline_of(test)], test[headline_of(test)], test["samples"]),
        matrix=confused and Matrix.of(confused, MATRIX_SIDE),
        mix_ups=confused and confused.mix_ups()[:MIX_UPS_NAMED],
        scatter=spec.target and _encoded(draw_scatter(scores.table().rows, spec.target.name)),
        mistake_count=len(rows),
        mistakes=[
            row | {"uri": thumbnail_uri(image, THUMBNAIL_SIDE), "heat_uri": heat_uri}
            for row, image, heat_uri in zip(
                rows, worst, _heat_uris(classifier, worst), strict=False
            )
        ],
        curves=_encoded(curves),
        seen=[thumbnail_uri(Image.fromarray(each), THUMBNAIL_SIDE) for each in seen.cpu().numpy()],
    )
    write_text(run / "report.html", page)


def _heat_uris(classifier: Classifier, images: list[Image.Image]) -> list[str]:
    try:
        maps = [each.heat_map for each in classifier.predict(images, heat_maps=True)]
    except UserError:  # The model has no layer to draw them from.
        return [""] * len(images)
    return [thumbnail_uri(each.overlay(), THUMBNAIL_SIDE) if each else "" for each in maps]


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
