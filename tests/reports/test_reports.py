import json
import subprocess
import sys
from html import escape

import pytest
import torch
from models import save_colour_model
from PIL import Image
from runs import summary, train, words
from support import photo, shardtune, write_photos

from shardtune.classifier import load
from shardtune.classifier.tasks.multiclass import Outcomes
from shardtune.data_prep.shards.reader import LocalStore, PreparedData
from shardtune.reports import report
from shardtune.reports.evaluation import Matrix, as_text
from shardtune.reports.report import write_report


def write_run(folder, accuracy=0.9, lr=0.1, fingerprint="same"):
    """As a frozen backbone leaves it: with no training rows."""
    folder.mkdir()
    (folder / "config.yaml").write_text(f"lr: {lr}\nseed: 0\noutput: {folder}\n")
    row = {"step": 0, "epoch": 0.0, "val/loss": 0.3, "val/accuracy": accuracy}
    (folder / "metrics.jsonl").write_text(json.dumps(row) + '\n{"step": 1, "ep')
    summary = {
        "status": "finished",
        "world_size": 1,
        "steps": 0,
        "val": {"accuracy": accuracy, "loss": 0.3, "samples": 100},
        "val_fingerprint": fingerprint,
        "seconds": {"head": 3.0, "validation": 1.0},
    }
    (folder / "summary.json").write_text(json.dumps(summary))
    return folder


def scores_of(logits, labels, classes):
    return Outcomes.of(logits, labels, [1.0]).scores(classes, [1.0])


def test_the_report_shows_the_surest_mistakes_first_and_names_as_text(tmp_path):
    shardtune("prep", write_photos(tmp_path / "photos", train=6, val=6), tmp_path / "shards")
    val = PreparedData(LocalStore(tmp_path / "shards")).split("val")
    places = val.locate(torch.arange(6).numpy())
    labels = torch.tensor([val.label(*place) for place in places])
    logits = torch.eye(3)[labels]
    logits[1], logits[4] = logits[1].roll(1), 5 * logits[4].roll(1)
    classes = ["<script>x</script>", "b", "c"]
    classifier = load(save_colour_model(tmp_path / "model", classes))
    run, seen = write_run(tmp_path / "run"), torch.zeros(4, 32, 32, 3, dtype=torch.uint8)

    write_report(run, classifier, scores_of(logits, labels, classes), val, seen)

    page = (run / "report.html").read_text()
    assert page.index(val.source_path(*places[4])) < page.index(val.source_path(*places[1]))
    assert val.source_path(*places[0]) not in page
    assert page.count("<img") == page.count('src="data:') == 1 + 2 * 2 + 4
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "66.7%" in page
    assert "These are 2 of 2" in page
    assert f"taken for <b>{escape(classes[logits[4].argmax()])}</b>" in page
    assert val.source_path(*places[4]) in (run / "mistakes.csv").read_text().splitlines()[1]
    with Image.open(run / "curves.png") as curves:
        assert curves.format == "PNG"


def test_a_report_that_cannot_be_drawn_does_not_fail_the_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "draw_curves", lambda _: 1 / 0)
    done = shardtune(*words(data, tmp_path / "run", "--epochs", 1))
    assert "The report could not be drawn" in done.stderr
    assert "Always answering the commonest class" in done.stderr
    assert (done.returncode, summary(tmp_path / "run")["status"]) == (0, "finished")


def test_a_sliver_of_an_image_is_trained_on_and_shown(tmp_path):
    source = write_photos(tmp_path / "photos", train=9, val=3)
    for seed, split in enumerate(("train", "val")):
        photo("blue", 50 + seed, (600, 4)).save(source / split / "red/sliver.png")
    run = train(source, tmp_path / "run", "--framing", "pad")
    assert "val/red/sliver.png" in (run / "report.html").read_text()


def test_a_thousand_classes_are_cut_down_to_the_most_confused():
    labels = torch.arange(1000).repeat(3)
    answers = labels.clone()
    answers[[700, 1700, 2700]] = torch.tensor([20, 20, 999])
    metrics = scores_of(torch.eye(1000)[answers], labels, list(map(str, range(1000)))).metrics()
    assert Matrix.of(metrics, 2) == Matrix(["700", "20"], [[0, 2, 1], [0, 3, 0]], is_partial=True)
    assert len(as_text(metrics).splitlines()) < 60


@pytest.mark.parametrize("fingerprint", ["same", "other"])
def test_compare_ranks_runs_and_shows_only_what_differs(tmp_path, monkeypatch, fingerprint):
    monkeypatch.chdir(tmp_path)
    runs = [write_run(tmp_path / "slow", 0.8), write_run(tmp_path / "$_$", 0.9, 0.5, fingerprint)]
    result = shardtune("compare", *runs)
    heading, first, second = (line.split() for line in result.stdout.splitlines())
    assert heading[:3] == ["run", "lr", "val"]
    assert [first[:3], second[:3]] == [["$_$", "0.5", "90.00%"], ["slow", "0.1", "80.00%"]]
    assert ("different data" in result.stderr) == (fingerprint == "other")
    assert (tmp_path / "comparison.png").is_file()


def test_compare_takes_a_run_under_way_but_not_any_folder(tmp_path):
    run = write_run(tmp_path / "run")
    (run / "summary.json").unlink()
    assert "unfinished" in shardtune("compare", run, "--picture", tmp_path / "c.png").stdout
    assert "is not a run" in shardtune("compare", run, tmp_path).stderr


def test_compare_does_not_import_torch(tmp_path):
    program = "import sys; from shardtune.launch.cli import main; main(); print(*sys.modules)"
    words = ["compare", write_run(tmp_path / "run"), "--picture", tmp_path / "curves.png"]
    modules = subprocess.check_output([sys.executable, "-c", program, *words], text=True).split()
    assert "matplotlib" in modules
    assert "torch" not in modules
