"""`shardtune gate`."""

import argparse
import json

from ...common.logging import log
from ..arguments import add_labelled, add_model, open_labelled

DEFAULT_PRECISION = 0.95


def share(word: str) -> float:
    if not 0 < float(word) <= 1:
        raise argparse.ArgumentTypeError(f"{word} must be above 0 and at most 1, such as 0.95")
    return float(word)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("--accept", nargs="+", metavar="CLASS", help="the classes to let through")
    action.add_argument("--remove", action="store_true", help="drop the model's gate")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument(
        "--precision",
        type=share,
        default=DEFAULT_PRECISION,
        help=f"the share of accepted images that must be good [{DEFAULT_PRECISION}]",
    )
    goal.add_argument("--recall", type=share, help="the share of good images to accept")
    parser.add_argument(
        "--allow-unfamiliar",
        action="store_true",
        help="do not reject images for being unlike the training images",
    )
    parser.add_argument("--json", action="store_true", help="print the result as one object")
    add_labelled(parser)


def run(arguments: argparse.Namespace) -> None:
    from ...classifier import gate
    from ...classifier.metrics import samples_needed, wilson_interval
    from ...classifier.saved import model_folder, open_model
    from ...training.scoring.evaluation import evaluating

    if arguments.remove:
        gate.remove_gate(model_folder(arguments.run))
        return
    model = open_model(arguments.run, arguments.model)
    spec = model.network.spec
    gate.check_accept(arguments.accept, spec.task)
    data, split, ids = labelled = open_labelled(arguments, [model])
    with evaluating(model, data, {split: ids}) as evaluator:
        unset = gate.Gate(arguments.accept, 0, rejects_unfamiliar=not arguments.allow_unfamiliar)
        columns = evaluator.collect(
            model.network,
            split,
            lambda batch: gate.gate_outcomes(model, unset, batch.inputs, batch.targets),
            ids,
        )
    goal: gate.Goal = "recall" if arguments.recall else "precision"
    target = getattr(arguments, goal)
    fitted = gate.FittedGate.to(unset, columns, goal, target)
    gate.write_gate(model.folder, fitted.gate)
    log.info("Chose the threshold on the %s split, and stored it in %s.", split, model.folder)

    threshold, hits = fitted.gate.threshold, fitted.hits()
    shares = {name: float(each.mean()) for name, each in hits.items()}
    intervals = {name: wilson_interval(shares[name], len(hits[name])) for name in hits}
    supported, needed = intervals[goal][0], samples_needed(target)
    if arguments.json:
        figures: dict[str, object] = {"threshold": threshold, "samples": len(ids)}
        for name in hits:
            figures |= {name: shares[name], f"{name}_interval": intervals[name]}
        print(json.dumps(figures | {"samples_needed": needed, "left_out": labelled.left_out}))
    else:
        accepted = fitted.accepted.sum()
        print(f"Threshold {threshold:.4g} accepts {accepted:,} of {len(ids):,} images.")
        for name, (low, high) in intervals.items():
            print(f"{name.title():9} {shares[name]:6.1%} (95% interval {low:.1%} to {high:.1%})")
    if supported < target:
        kind = "accepted" if goal == "precision" else "good"
        remedy = f"at least {needed:,}, with no mistake" if needed else "more than any number"
        log.warning(
            "These %d %s images support a %s of %.1f%%. To show %g%% takes %s.",
            *(len(hits[goal]), kind, goal, 100 * supported, 100 * target, remedy),
        )
