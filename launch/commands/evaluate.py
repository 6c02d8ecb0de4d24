"""`shardtune eval`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from ...classifier.metrics.scores import Scores
from ...common.logging import is_main_process, log
from ..arguments import add_labelled, add_model, add_precision, open_labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("others", metavar="RUN", nargs="*", type=Path, help="for an ensemble")
    parser.add_argument("--json", action="store_true", help="print every metric as one object")
    add_precision(parser)
    add_labelled(parser)


def run(arguments: argparse.Namespace) -> None:
    from ...classifier.ensemble import Ensemble
    from ...reports.evaluation import as_text
    from ...training.run.folds import has_only_folds_to_score, read_out_of_fold
    from ...training.scoring.evaluation import score_ensemble

    ensemble = Ensemble.open([arguments.run, *arguments.others], arguments.model)
    scores: Scores | None
    is_bare = not (
        arguments.others or arguments.data or arguments.split or arguments.include_trained
    )
    if is_bare and has_only_folds_to_score(arguments.run):
        scores, split, left_out = read_out_of_fold(arguments.run).scores(), "out-of-fold", 0
        log.info("The folds hold every image, so each is scored by the model that did not see it.")
    else:
        data, split, ids = labelled = open_labelled(arguments, ensemble.members)
        scores = score_ensemble(ensemble, data, split, ids, arguments.precision)
        left_out = labelled.left_out
        log.info("Scored the %s split.", split)
    if scores and is_main_process():
        metrics, origin = scores.metrics(), {"split": split, "left_out": left_out}
        print(json.dumps(asdict(metrics) | origin) if arguments.json else as_text(metrics))
