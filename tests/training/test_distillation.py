import shutil

import pytest
from models import save_colour_model
from runs import assert_identical, last_weights, stop_at, summary, train, words
from support import COLOURS, photo, shardtune, write_photos

from shardtune.classifier import load


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It calls red green, green blue and blue red, so that its lessons show."""
    return save_colour_model(tmp_path_factory.mktemp("teacher") / "model", ("green", "blue", "red"))


@pytest.fixture(scope="module")
def unlabelled(data, tmp_path_factory):
    """30 new images, and a copy of each validation image."""
    folder = shutil.copytree(data.parent / "photos/val", tmp_path_factory.mktemp("more") / "images")
    for seed in range(500, 530):
        photo(list(COLOURS)[seed % 3], seed).save(folder / f"{seed}.jpg")
    return folder


def test_a_student_learns_its_teachers_answers(data, teacher, tmp_path):
    run = train(data, tmp_path / "run", "--teacher", teacher, "--teacher", teacher, "--epochs", 6)
    student = load(run)
    student.network.load_state_dict(last_weights(run))  # Validation prefers those that disobey.
    answers = student.predict([photo(colour, 900) for colour in COLOURS])
    assert [each.label for each in answers] == ["green", "blue", "red"]


def test_unlabelled_images_are_trained_on_and_leak_nothing(data, teacher, unlabelled, tmp_path):
    settings = ("--teacher", teacher, "--unlabelled", unlabelled, "--mixup", 1)
    run = train(data, tmp_path / "run", *settings)
    assert (summary(run)["steps"], summary(run)["val"]["samples"]) == (2 * (50 + 30) / 8, 22)
    stopped = stop_at(13, data, tmp_path / "stopped", *settings)
    photo("red", 999).save(unlabelled / "late.png")
    assert "have changed" in shardtune(*words(data, stopped, *settings)).stderr
    (unlabelled / "late.png").unlink()
    assert_identical(train(data, stopped, *settings), run)


def test_what_a_teacher_trained_on_is_not_scored(data, tmp_path):
    seen = write_photos(tmp_path / "seen", train=60)  # The first 10 of the data's val among them.
    for colour in COLOURS:
        (seen / "val" / colour).mkdir(parents=True)
        photo(colour, 700 + len(colour)).save(seen / "val" / colour / "a.png")
    teacher = train(seen, tmp_path / "teacher")
    assert summary(train(data, tmp_path / "run", "--teacher", teacher))["val"]["samples"] == 12


def test_mistakes_are_named_before_anything_is_written(data, unlabelled, tmp_path):
    other, run = save_colour_model(tmp_path / "model", ("red", "green", "teal")), tmp_path / "run"
    assert "only one has 'blue', 'teal'" in shardtune(*words(data, run, "--teacher", other)).stderr
    assert "need a --teacher" in shardtune(*words(data, run, "--unlabelled", unlabelled)).stderr
    assert not (run / "run.json").exists()
