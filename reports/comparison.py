"""Several runs in one table."""

from collections.abc import Sequence
from pathlib import Path

from ..classifier.metrics import wilson_interval
from .history import History
from .terminal import table

ABSENT = "-"


def read_runs(folders: Sequence[Path]) -> list[History]:
    """Named by their folders, or by their paths if two folders have one name."""
    names = [folder.resolve().name for folder in folders]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in folders]
    return [History.read(folder, name) for folder, name in zip(folders, names, strict=True)]


def comparison_table(runs: Sequence[History]) -> str:
    """A row for each run, the best first, with the settings in which the runs differ."""
    ranked = sorted(runs, key=lambda run: -(run.summary.get("val") or {}).get("accuracy", -1))
    names = dict.fromkeys(name for run in runs for name in run.settings if name != "output")
    differing = [name for name in names if len({repr(run.settings.get(name)) for run in runs}) > 1]
    results = [_results(run) for run in ranked]
    measured = [name for name in results[0] if any(row[name] != ABSENT for row in results)]
    rows = [
        [
            run.name,
            *(str(run.settings.get(name, ABSENT)) for name in differing),
            *(result[name] for name in measured),
        ]
        for run, result in zip(ranked, results, strict=True)
    ]
    return table([["run", *differing, *measured], *rows], 1 + len(differing))


def _results(run: History) -> dict[str, str]:
    val, test = run.summary.get("val"), run.summary.get("test")
    seconds = sum(run.summary.get("seconds", {}).values())
    low, high = wilson_interval(val["accuracy"], val["samples"]) if val else (0, 0)
    return {
        "val accuracy": f"{val['accuracy']:.2%}" if val else ABSENT,
        "95% interval": f"{low:.1%} to {high:.1%}" if val else ABSENT,
        "val loss": f"{val['loss']:.4f}" if val else ABSENT,
        "test accuracy": f"{test['accuracy']:.2%}" if test else ABSENT,
        "steps": str(run.summary.get("steps", ABSENT)),
        "minutes": f"{seconds / 60:.1f}" if seconds else ABSENT,
        "status": run.summary.get("status", "unfinished"),
    }


def validation_groups(runs: Sequence[History]) -> list[list[str]]:
    """The runs' names, grouped by the images that they were scored on."""
    groups: dict[str, list[str]] = {}
    for run in runs:
        if fingerprint := run.summary.get("val_fingerprint"):
            groups.setdefault(fingerprint, []).append(run.name)
    return list(groups.values())
