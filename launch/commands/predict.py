"""`shardtune predict`."""

import argparse
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from ...common.errors import UserError
from ...common.logging import log
from ...common.machine import usable_cores
from ...common.ownership import check_replaceable, writing
from ...data_prep.shards.folder import check_outside_source
from ..arguments import add_model, add_precision

MOST_PICTURED = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        type=Path,
        help="images or folders of them; before those, further runs for an ensemble",
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one object a line")
    formats.add_argument("--csv", action="store_true", help="print CSV, even on a terminal")
    formats.add_argument(
        "--per-class", action="store_true", help="print CSV with a column for each class"
    )
    parser.add_argument(
        "--id", choices=("path", "name", "stem"), default="path", help="what names an image [path]"
    )
    parser.add_argument("--top-k", type=int, default=1, metavar="K", help="classes to list [1]")
    parser.add_argument(
        "--picture", type=Path, metavar="FILE.png", help="draw the first images with their labels"
    )
    parser.add_argument(
        "--heat-maps", type=Path, metavar="DIR", help="draw where in each image its answer lies"
    )
    add_precision(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.top_k < 1:
        raise UserError("--top-k must be at least 1.")
    if arguments.picture:
        check_replaceable(arguments.picture)
    maps: Path | None = arguments.heat_maps
    for path in arguments.paths if maps else ():
        check_outside_source(arguments.heat_maps, str(path))

    from ...classifier.ensemble import Ensemble
    from ...classifier.hardware import Hardware, best_device
    from ...classifier.prediction import Classifier, Prediction
    from ...classifier.saved import is_run_or_model
    from ...reports.predictions import Layout, write_heat_map

    others = list(takewhile(is_run_or_model, arguments.paths))
    paths = arguments.paths[len(others) :]
    if late := next(filter(is_run_or_model, paths), None):
        raise UserError(f"{late} is a model, not a folder of images. Name the models first.")
    ensemble = Ensemble.open([arguments.run, *others], arguments.model)
    gate, task = ensemble.read_gate(), ensemble.task
    precision = ensemble.precision(arguments.precision)
    classifier = Classifier(
        ensemble, Hardware.tuned(best_device(), usable_cores(), precision), gate
    )
    top_k = task.head_width if arguments.per_class else min(arguments.top_k, task.head_width)
    layout = Layout(task, top_k, bool(gate), ensemble.tells_unfamiliar)
    counts: Counter[str] = Counter()
    pictured: list[Prediction] = []

    def predictions() -> Iterator[Prediction]:
        for prediction in classifier.stream(paths, top_k, heat_maps=bool(maps)):
            counts["unreadable" if prediction.error else "labelled"] += 1
            counts["unfamiliar"] += bool(prediction.unfamiliar)
            counts["accepted"] += bool(prediction.accepted)
            if not prediction.error and len(pictured) < MOST_PICTURED:
                pictured.append(prediction)
            if maps and prediction.heat_map:
                write_heat_map(maps, prediction)
            named = Path(str(prediction.path))
            is_whole = arguments.id == "path"
            yield prediction if is_whole else replace(prediction, path=getattr(named, arguments.id))

    if arguments.json:
        layout.print_json(predictions())
    elif arguments.per_class:
        layout.print_per_class(predictions(), "path" if arguments.id == "path" else "id")
    elif arguments.csv or not sys.stdout.isatty():
        layout.print_csv(predictions())
    else:
        layout.print_table(predictions())

    if not counts["labelled"]:
        raise UserError("Found no readable image. Name image files, or folders that hold some.")
    if counts["unreadable"]:
        log.warning("Could not read %d of the files; their rows say why.", counts["unreadable"])
    if counts["unfamiliar"]:
        log.warning("%d of the images are unlike the training images.", counts["unfamiliar"])
    if gate:
        log.info("The gate accepted %d of %d images.", counts["accepted"], counts["labelled"])
    if maps:
        log.info("The heat maps are in %s.", maps)
    if arguments.picture:
        from ...reports.contact_sheet import draw_contact_sheet

        with writing(arguments.picture) as partial:
            partial.write_bytes(draw_contact_sheet(pictured, classifier.network.spec.decoding))
        log.info("Drew %d images in %s.", len(pictured), arguments.picture)
