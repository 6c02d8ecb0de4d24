"""Of the N labels that `audit` doubts most, how many are wrong, beside cleanlab on its features.

    pip install cleanlab
    python benchmarks/audit.py cifar10-jpeg cifar10n/labels.csv

The images' folders give the true classes, the table the labels, and N is how many differ. Only the
table's images are audited, so that no true label helps.
"""

import argparse
import csv
import shutil
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale

from shardtune.training.auditing import findings
from shardtune.training.settings.declared import TrainSettings

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("data")
parser.add_argument("labels", type=Path)
options = parser.parse_args()

with (
    TemporaryDirectory() as scratch,
    mock.patch.object(findings, "doubt_labels", wraps=findings.doubt_labels) as spy,
):
    for path, _ in list(csv.reader(options.labels.read_text().splitlines()))[1:]:
        Path(scratch, path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(options.data, path), Path(scratch, path))
    start = time.perf_counter()
    found = findings.audit(TrainSettings(data=scratch, labels=options.labels))
print(f"{len(found.paths):,} images in {time.perf_counter() - start:.0f} s")
is_wrong = np.array([Path(path).parent.name for path in found.paths]) != found.labels


def show(name, scores):
    print(f"| {name} | {is_wrong[np.argsort(-scores)[: is_wrong.sum()]].mean():.1%} |", flush=True)


show("audit", found.scores)
features, labels = (each.numpy() for each in spy.call_args.args[:2])
for strength in (0.001, 0.003, 0.01):
    probe = LogisticRegression(C=strength, max_iter=300)
    chances = cross_val_predict(probe, scale(features), labels, cv=5, method="predict_proba")
    for method in ("self_confidence", "normalized_margin"):
        quality = get_label_quality_scores(labels, chances, method=method)
        show(f"cleanlab, {method}, C = {strength}", -quality)
