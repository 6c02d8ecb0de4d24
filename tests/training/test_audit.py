import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from support import photo, shardtune, write_photos

from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings

MISLABELLED = {"train/green/0.png": "red", "val/red/62.png": "blue"}


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_text(encoding="utf-8-sig"))))


@pytest.fixture(scope="module")
def audit(weights):
    def audit(source, output, *more):
        model = ("--model", "test_resnet", "--weights", weights, "--image-size", 32)
        return shardtune("audit", source, "--output", output, *model, *more)

    return audit


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = write_photos(tmp_path_factory.mktemp("audit") / "photos", train=60, val=15)
    for path, truth in MISLABELLED.items():
        split, _, name = path.split("/")
        (folder / split / truth / name).rename(folder / path)
    photo("green", 1, (96, 80)).save(folder / "val/green/copy.jpg")
    stripes = np.indices((40, 48, 3)).sum(0) // 3 % 2 * np.array([255, 90, 90])
    Image.fromarray(stripes.astype(np.uint8)).save(folder / "train/red/stripes.png")
    return folder


@pytest.fixture(scope="module")
def results(audit, source):
    before = {path: path.stat().st_mtime_ns for path in source.rglob("*")}
    done = audit(source, source.parent / "results")
    assert done.returncode == 0, done.stderr
    assert {path: path.stat().st_mtime_ns for path in source.rglob("*")} == before
    return source.parent / "results"


def test_wrong_labels_outliers_and_leaks_are_found(results):
    rows = table(results / "audit.csv")
    assert (list(rows[0]), len(rows)) == (["path", "label", "suggested", "score"], 77)
    assert MISLABELLED.items() <= {(row["path"], row["suggested"]) for row in rows[:3]}
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert scores[1] > 0.5 > scores[3]
    assert table(results / "outliers.csv")[0]["path"] == "train/red/stripes.png"
    pairs = [(row["path"], row["other_path"]) for row in table(results / "duplicates.csv")]
    assert pairs[0] == ("val/green/copy.jpg", "train/green/1.png")


def test_copies_of_a_wrong_label_do_not_vouch_for_each_other(audit, source, tmp_path):
    copied = shutil.copytree(source, tmp_path / "photos")
    for number in range(4):
        photo("red", 0, (48 + number * 12, 40 + number * 10)).save(
            copied / f"train/green/0-{number}.png"
        )
    assert audit(copied, tmp_path / "results").returncode == 0
    first = [row["path"] for row in table(tmp_path / "results/audit.csv")[:7]]
    assert sum(path.startswith("train/green/0") for path in first) == 5


@pytest.mark.parametrize(
    ("task", "labels", "wrong"),
    [("regression", ("1.5", "2.25", "3.5"), "-4.5"), ("multilabel", ("a;b", "b", "c"), "b;c")],
)
def test_numbers_and_tags_are_audited_too(audit, tmp_path, task, labels, wrong):
    rows = [f"{seed}.png,{labels[seed % 3]}\n" for seed in range(1, 60)]
    (tmp_path / "labels.csv").write_text("".join([f"image,label\n0.png,{wrong}\n", *rows]))
    photos, given = write_photos(tmp_path / "photos", all=60), tmp_path / "labels.csv"
    assert audit(photos, tmp_path / "results", "--labels", given, "--task", task).returncode == 0
    first = table(tmp_path / "results/audit.csv")[0]
    assert (first["path"], first["label"]) == ("all/red/0.png", wrong)
    assert first["suggested"] == "a;b" or float(first["suggested"]) > 0


def test_only_its_own_results_are_replaced(audit, source, results, tmp_path):
    again = shutil.copytree(results, tmp_path / "again")
    (again / "corrected-labels.csv").write_text("mine")
    assert audit(source, again).returncode == 0
    (again / "audit.html").unlink()
    assert "did not write" in audit(source, again).stderr
    assert "never written to" in audit(source, source / "results").stderr
    assert (again / "corrected-labels.csv").read_text() == "mine"


def test_the_keyboard_makes_a_table_that_prep_takes(audit, source, tmp_path, page):
    photos = shutil.copytree(source, tmp_path / "photos")
    for split in ("train", "val"):
        (photos / split / "blue").rename(photos / split / "=1+1 <b>")
    assert audit(photos, tmp_path / "results").returncode == 0
    rows = table(tmp_path / "results/audit.csv")
    page.goto((tmp_path / "results/audit.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    for key in ("a", "a", "k", "x", "x", "u", "e"):
        page.keyboard.press(key)
    page.keyboard.type("purple\n")
    assert page.locator("input").is_visible()
    page.locator("input").fill("=")
    page.keyboard.press("Enter")
    page.reload()
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(saved := tmp_path / "corrected-labels.csv")
    assert ',"=' not in saved.read_text()

    expected = {row["path"]: row["label"] for row in rows}
    expected |= {row["path"]: row["suggested"] for row in rows[:2]} | {rows[4]["path"]: "=1+1 <b>"}
    del expected[rows[3]["path"]], expected["train/green/1.png"]  # The second leaks into val.
    data, read = open_data(str(photos), PrepSettings(labels=saved, task="multiclass")), {}
    for split in ("train", "val"):
        samples = data.split(split)
        for place in samples.locate(np.arange(len(samples))):
            assert samples.source_path(*place).startswith(split)
            read[samples.source_path(*place)] = data.manifest.classes[samples.label(*place)]
    assert read == {path: label.removeprefix("'") for path, label in expected.items()}


def test_a_split_that_the_table_does_not_cover_is_audited_by_its_folders(audit, source, tmp_path):
    rows = [f"{path.relative_to(source)},{path.parent.name}\n" for path in source.glob("train/*/*")]
    (tmp_path / "labels.csv").write_text("".join(["image,label\n", *rows]))
    assert audit(source, tmp_path / "results", "--labels", tmp_path / "labels.csv").returncode == 0
    assert len(table(tmp_path / "results/audit.csv")) == 77
