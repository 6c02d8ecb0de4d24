"""What an audit writes: its tables, and a page on which to put the labels right."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..classifier.tasks import Task
from ..common.atomic import write_text
from ..common.logging import log
from ..common.ownership import MARK, check_folder, is_marked, names_in
from ..common.pages import render, thumbnail_uri
from ..data_prep.shards.reader import PreparedData, Samples
from .predictions import write_table

PAGE_NAME = "audit.html"
TABLE_NAMES = "audit.csv", "outliers.csv", "duplicates.csv"
LIKELY_WRONG = 0.5
FEWEST_SUSPECTS, MOST_SUSPECTS, MOST_OF_OTHERS = 48, 2000, 200
THUMBNAIL_SIDE = 192


class Outlier(NamedTuple):
    sample: int
    deviations: float


class Duplicate(NamedTuple):
    sample: int
    original: int
    """In an earlier split."""
    similarity: float


@dataclass(frozen=True)
class Findings:
    """`images` are those of all splits of `data`, and the lists and arrays have a row for each."""

    name: str
    data: PreparedData
    splits: list[str]
    images: Samples
    task: Task
    scores: NDArray[np.float64]
    suggestions: list[Any]
    outliers: list[Outlier]
    duplicates: list[Duplicate]

    @cached_property
    def paths(self) -> list[str]:
        images = self.images
        return [images.source_path(*place) for place in images.locate(np.arange(len(images)))]

    @cached_property
    def labels(self) -> list[Any]:
        """As they were written, which a standardised number no longer is."""
        stored = self.images.targets(np.arange(len(self.images)))
        if self.data.manifest.target:
            return list(stored.tolist())
        return list(map(self.task.label_of, torch.from_numpy(stored)))

    @cached_property
    def ranking(self) -> list[int]:
        return list(np.argsort(-self.scores, kind="stable").tolist())


def check_audit_folder(folder: Path) -> None:
    """A table cannot hold the mark, so the page beside it vouches for it."""
    if not is_marked(folder / PAGE_NAME):
        check_folder(folder, names_in(folder) - {PAGE_NAME, *TABLE_NAMES})


def write_audit(folder: Path, findings: Findings) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    suspects = int((findings.scores >= LIKELY_WRONG).sum())
    write_text(folder / PAGE_NAME, _page(findings, suspects))
    for name, rows in zip(TABLE_NAMES, _tables(findings), strict=True):
        write_table(folder / name, rows)
    log.info(
        "%s images. Doubtful labels: %s. Outliers: %s. Near-duplicates across splits: %s.\n"
        "Next: open %s to correct the labels.",
        *(f"{n:,}" for n in (len(findings.images), suspects)),
        *(f"{len(each):,}" for each in (findings.outliers, findings.duplicates)),
        folder / PAGE_NAME,
    )


def _tables(findings: Findings) -> list[Iterable[Iterable[object]]]:
    paths, labels, splits = findings.paths, findings.labels, findings.splits
    return [
        [
            ("path", "label", "suggested", "score"),
            *(
                (paths[n], labels[n], findings.suggestions[n], round(float(findings.scores[n]), 6))
                for n in findings.ranking
            ),
        ],
        [
            ("path", "label", "deviations"),
            *((paths[n], labels[n], round(far, 1)) for n, far in findings.outliers),
        ],
        [
            ("path", "split", "other_path", "other_split", "similarity"),
            *(
                (paths[one], splits[one], paths[other], splits[other], round(similarity, 3))
                for one, other, similarity in findings.duplicates
            ),
        ],
    ]


def _page(findings: Findings, suspects: int) -> str:
    def card(sample: int, remark: str) -> dict[str, Any]:
        [place] = findings.images.locate(np.array([sample]))
        return {
            "row": sample,
            "uri": thumbnail_uri(findings.images.image(*place), THUMBNAIL_SIDE),
            "suggested": findings.suggestions[sample],
            "remark": remark,
        }

    ranked = findings.ranking[: min(MOST_SUSPECTS, max(FEWEST_SUSPECTS, suspects))]
    manifest = findings.data.manifest
    content = {
        "id": manifest.fingerprint(),
        "task": findings.task.name,
        "classes": findings.task.classes,
        "columns": _columns(findings),
        "suspects": [card(n, f"Score {findings.scores[n]:.2f}") for n in ranked],
        "outliers": [
            card(n, f"{far:.1f} deviations out") for n, far in findings.outliers[:MOST_OF_OTHERS]
        ],
        "duplicates": [
            card(n, f"In {findings.splits[n]}; similarity {pair.similarity:.2f}")
            for pair in findings.duplicates[:MOST_OF_OTHERS]
            for n in (pair.original, pair.sample)
        ],
    }
    return render(
        __package__, PAGE_NAME, findings=findings, suspects=suspects, content=content, mark=MARK
    )


def _columns(findings: Findings) -> dict[str, list[Any]]:
    """Of the table that the page saves. It keeps the source's splits, groups and folds."""
    manifest, columns = findings.data.manifest, {"path": findings.paths, "label": findings.labels}
    parts = [findings.data.split(name) for name in dict.fromkeys(findings.splits)]
    splits = [
        "train" if name == "val" and manifest.has_drawn_val else name for name in findings.splits
    ]
    if set(splits) != {"train"}:
        columns["split"] = splits
    if manifest.has_groups:
        columns["group"] = np.concatenate([each.families() for each in parts]).tolist()
    if manifest.folds:
        folds = np.concatenate([each.folds() for each in parts])
        columns["fold"] = np.array([*manifest.folds, ""])[folds].tolist()
    return columns
