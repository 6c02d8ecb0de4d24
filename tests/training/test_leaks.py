import json
import shutil

import pytest
from PIL import Image, ImageOps
from runs import summary, train, words
from support import photo, shardtune, write_photos

ONE_EPOCH = ("--epochs", 1)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    """Class folders with no split."""
    return write_photos(tmp_path_factory.mktemp("images"), all=60) / "all"


@pytest.fixture(scope="module")
def run(images, tmp_path_factory):
    return train(images, tmp_path_factory.mktemp("runs") / "run", *ONE_EPOCH, "--val-fraction", 0.2)


def evaluate(model, *more):
    done = shardtune("eval", model, "--json", *more)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_the_folder_that_a_model_trained_on_scores_as_its_validation_did(run, images, tmp_path):
    model = shutil.copytree(run / "model", tmp_path / "copy")
    assert (model / "trained_on.bin").stat().st_size == 32 * 48
    figures = evaluate(model, "--data", images)
    assert (figures["samples"], figures["left_out"]) == (12, 48)
    assert figures["loss"] == pytest.approx(summary(run)["val"]["loss"], rel=1e-4)
    assert evaluate(model, "--data", images, "--include-trained")["samples"] == 60
    assert evaluate(run, "--split", "train")["samples"] == 48
    every_red = ("--accept", "red", "--recall", 1, "--allow-unfamiliar")
    gated = shardtune("gate", model, *every_red, "--data", images, "--json")
    assert json.loads(gated.stdout)["samples"] == 12
    assert "Left out 48 of the 60" in gated.stderr


def test_copies_under_other_names_are_left_out(run, images, tmp_path):
    for number, path in enumerate(sorted(images.rglob("*.png"))):
        (tmp_path / path.parent.name).mkdir(exist_ok=True)
        with Image.open(path) as image:
            copy = ImageOps.mirror(image) if number % 2 else image.resize((96, 80))
            copy.save(tmp_path / path.parent.name / f"copy{number}.jpg", quality=95)
    assert evaluate(run, "--data", tmp_path)["left_out"] == 48


def test_a_model_without_fingerprints_uses_its_runs_data(run, images, tmp_path):
    older = shutil.copytree(run, tmp_path / "run")
    (older / "model/trained_on.bin").unlink()
    assert evaluate(older, "--data", images)["left_out"] == 48
    (older / "run.json").unlink()
    assert "does not say which images" in shardtune("eval", older, "--data", images).stderr


def test_a_grandchild_is_not_scored_on_what_its_grandparent_saw(run, images, tmp_path):
    other = tmp_path / "other"
    for number, colour in enumerate(["red", "green", "blue"] * 4):
        (other / colour).mkdir(parents=True, exist_ok=True)
        photo(colour, 500 + number).save(other / colour / f"{number}.png")
    child = train(other, tmp_path / "child", *ONE_EPOCH, "--init-from", run, "--val-fraction", 0.3)
    source = tmp_path / "source"
    shutil.copytree(other, source / "train")
    shutil.copytree(images, source / "val")
    grandchild = train(source, tmp_path / "grandchild", *ONE_EPOCH, "--init-from", child)
    assert summary(grandchild)["val"]["samples"] == evaluate(grandchild)["samples"] == 12
    for line in (grandchild / "mistakes.csv").read_text().splitlines()[1:]:
        path, label = line.split(",")[:2]
        assert path.split("/")[1] == label


def test_a_run_with_nothing_to_validate_on_is_refused_until_it_includes_them(data, tmp_path):
    parent = train(data, tmp_path / "parent", *ONE_EPOCH)
    source = write_photos(tmp_path / "source", val=9, test=41, unused=31, train=9)
    shutil.rmtree(source / "unused")
    command = words(source, tmp_path / "child", *ONE_EPOCH, "--init-from", parent)
    assert "--include-trained" in shardtune(*command).stderr
    assert shardtune(*command, "--include-trained").returncode == 0
    assert summary(tmp_path / "child")["test"]["samples"] == 41
