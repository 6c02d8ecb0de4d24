"""A contact sheet: images with their labels."""

import math
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from ..classifier.prediction import Prediction
from ..data_prep.images import read_image
from ..data_prep.tones import Decoding
from .curves import as_png
from .predictions import verdict_of
from .terminal import printable

COLUMNS = 6
CELL_PIXELS = 240
LINE_LETTERS = 28
COLOURS = {None: "black", True: "darkgreen", False: "firebrick"}


def draw_contact_sheet(predictions: Sequence[Prediction], decoding: Decoding) -> bytes:
    """A PNG, for predictions that were made from readable files."""
    columns = min(COLUMNS, len(predictions))
    rows = math.ceil(len(predictions) / columns)
    figure = Figure(figsize=(2 * columns, 2.5 * rows), dpi=CELL_PIXELS / 2)
    for number, each in enumerate(predictions):
        row, column = divmod(number, columns)
        left, bottom = (column + 0.03) / columns, (rows - row - 0.76) / rows
        panel = figure.add_axes((left, bottom, 0.94 / columns, 0.73 / rows), anchor="S")
        path = Path(str(each.path))
        heat = each.heat_map
        panel.imshow(heat.overlay() if heat else read_image(path, CELL_PIXELS, decoding))
        panel.set_axis_off()
        lines = [each.in_words(), verdict_of(each), path.name]
        caption = "\n".join(printable(line)[:LINE_LETTERS] for line in lines if line)
        figure.text(
            (column + 0.5) / columns,
            bottom - 0.02 / rows,
            caption,
            color=COLOURS[each.accepted],
            ha="center",
            va="top",
            fontsize=8.5,
            parse_math=False,
        )
    return as_png(figure)
