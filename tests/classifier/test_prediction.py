import csv
import io
import json
import math
import os
from itertools import count

import numpy as np
import pytest
import torch
from models import TEMPERATURE, save_awkward_photo, save_colour_model, save_task_model
from PIL import Image
from support import photo, shardtune, write_photos

from shardtune.classifier import load
from shardtune.common.errors import UserError
from shardtune.common.machine import usable_cores
from shardtune.reports.predictions import Layout


@pytest.fixture
def model(tmp_path):
    return save_colour_model(tmp_path / "model")


def test_predict_labels_a_folder_in_order_and_goes_past_bad_files(model, tmp_path):
    folder = write_photos(tmp_path / "photos", val=21)
    (folder / "val/green/broken.jpg").write_bytes(b"not a photo")
    (folder / "notes.txt").write_text("not asked for")
    result = shardtune("predict", model, folder, tmp_path / "absent.jpg", "--json")
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    labelled = [row for row in rows if "error" not in row]
    assert result.returncode == 0
    assert [row["path"] for row in labelled] == sorted(map(str, folder.rglob("*.png")))
    assert all(f"/{row['label']}/" in row["path"] for row in labelled)
    assert [row["path"].rsplit("/")[-1] for row in rows if row.get("error")] == [
        "broken.jpg",
        "absent.jpg",
    ]


def test_a_model_is_not_taken_for_images_but_a_folder_that_holds_one_is(model, tmp_path):
    photo("red", 0).save(image := tmp_path / "a.png")
    assert shardtune("predict", model, tmp_path).returncode == 0
    assert "Name the models first" in shardtune("predict", model, image, model).stderr
    for name in ("run.json", "config.yaml"):
        (tmp_path / name).write_text("{}")
    assert "Name the models first" in shardtune("predict", model, image, tmp_path).stderr


def test_every_form_of_an_image_gives_one_answer(model, tmp_path):
    image, path = photo("green", 0), tmp_path / "a.png"
    image.save(path)
    array, classifier = np.array(image), load(model)
    planes = torch.from_numpy(array).permute(2, 0, 1)
    [expected] = classifier.predict(path)
    with path.open("rb") as file:
        forms = [path.read_bytes(), file, array, array / 255, planes, planes / 255, planes[None]]
        for form in [*forms, torch.from_numpy(array), np.array(image.convert("RGBA"))]:
            assert [each.top for each in classifier.predict(form)] == [expected.top]
        features = classifier.embed(forms)
    logits = classifier.network.head(torch.from_numpy(features)) / TEMPERATURE
    assert logits.softmax(1)[:, 1].tolist() == pytest.approx([expected.top["green"]] * 7, abs=1e-5)


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        (torch.full((3, 9, 9), -1.0), "not normalised"),
        (np.zeros((9, 9, 9)), "channels"),
        (7, "path"),
    ],
)
def test_what_is_no_image_is_refused(model, source, remedy):
    with pytest.raises(UserError, match=remedy):
        load(model).predict(source)


def test_deep_grey_gets_the_window_of_the_model(model, tmp_path):
    fields = json.loads((model / "model.json").read_text())
    fields["decoding"]["window"] = [1000, 2020]
    (model / "model.json").write_text(json.dumps(fields))
    grey = np.array(photo("red", 0).convert("L"))
    deep = 1000 + 4 * grey.astype(np.uint16)
    Image.fromarray(deep).save(tmp_path / "deep.png")
    expected, *same = load(model).predict([grey, deep, tmp_path / "deep.png"])
    assert [each.top for each in same] == [pytest.approx(expected.top)] * 2


@pytest.mark.parametrize(("task", "field"), [("multilabel", "labels"), ("regression", "value")])
def test_tags_and_values_are_printed_in_each_layout(tmp_path, capsys, task, field):
    model, path = save_task_model(tmp_path / "model", task), tmp_path / "a.png"
    photo("red", 0).save(path)
    classifier = load(model)
    [expected] = classifier.predict(path)
    printed = shardtune("predict", model, path, "--json", "--picture", tmp_path / "sheet.png")
    assert json.loads(printed.stdout) == {"path": str(path), field: getattr(expected, field)}
    [row] = csv.DictReader(io.StringIO(shardtune("predict", model, path).stdout))
    assert list(row) == ["path", field, "error"]
    assert "red" in row[field] if expected.labels else np.float32(row[field]) == expected.value
    Layout(classifier.task, 1, gated=False).print_table([expected])
    assert expected.in_words() in capsys.readouterr().out
    assert "one class for each" in shardtune("gate", model, "--accept", "red").stderr


def test_nothing_readable_is_an_error(model, tmp_path):
    result = shardtune("predict", model, tmp_path)
    assert result.returncode == 1
    assert "no readable image" in result.stderr


def test_csv_keeps_names_as_text(tmp_path):
    model = save_colour_model(tmp_path / "model", ["=1+1", 'a,"b"', "c"])
    path = tmp_path / os.fsdecode(b"caf\xe9.png")
    photo("red", 0).save(path)
    [row] = csv.DictReader(io.StringIO(shardtune("predict", model, path, "--top-k", 9).stdout))
    assert row["label"] == "'=1+1"
    assert {row["label_2"], row["label_3"]} == {'a,"b"', "c"}
    assert row["path"].endswith("caf\\udce9.png")


def test_the_table_spells_out_control_characters(model, tmp_path, capsys):
    photo("red", 0).save(tmp_path / "a\x1b[2J.png")
    classifier = load(model)
    Layout(classifier.task, 2, gated=False).print_table(classifier.stream(tmp_path, 2))
    heading, row = capsys.readouterr().out.splitlines()
    assert row.startswith("red ")
    assert row[heading.index("File") :] == f"{tmp_path}/a\\x1b[2J.png"


def test_paths_and_pil_images_are_turned_upright_alike(model, tmp_path):
    path = tmp_path / "wide.jpg"
    upright = save_awkward_photo(path)
    with Image.open(path) as opened:
        sources = [upright, path, str(path), opened, upright.rotate(90, expand=True)]
        expected, *same, sideways = load(model).predict(sources)
    assert [each.top for each in same] == [pytest.approx(expected.top, abs=0.01)] * 3
    assert sideways.top != pytest.approx(expected.top, abs=0.02)
    assert (expected.path, same[0].path) == (None, str(path))


def test_predict_and_eval_give_one_answer(model, tmp_path):
    path = tmp_path / "photos/red/wide.jpg"
    save_awkward_photo(path)
    result = json.loads(shardtune("eval", model, "--data", tmp_path / "photos", "--json").stdout)
    [prediction] = load(model).predict(path)
    assert result["samples"] == 1
    assert math.exp(-result["loss"]) == pytest.approx(prediction.top["red"], abs=0.005)


def test_eval_matches_classes_by_name(model, tmp_path):
    folder = write_photos(tmp_path / "photos", train=6, val=9)
    result = json.loads(shardtune("eval", model, "--data", folder, "--json").stdout)
    assert result["confusion"] == {name: {name: 3} for name in ("red", "green", "blue")}
    printed = shardtune("eval", model, "--data", folder).stdout
    assert "Accuracy           100.0%" in printed
    assert "scores 33.3% (33.3% balanced)" in printed
    assert "--val-fraction cannot change" in shardtune("eval", model, "--val-fraction", 0.5).stderr


def test_a_stream_reads_only_a_little_ahead(model):
    classifier, numbers = load(model), count()
    stream = classifier.stream(photo("red", seed) for seed in numbers)
    assert next(stream).label == "red"
    assert next(numbers) <= 2 * classifier.batch_size


def test_loading_a_model_leaves_the_programs_threads_alone(model):
    before, unusual = torch.get_num_threads(), usable_cores() + 1
    torch.set_num_threads(unusual)
    try:
        load(model).predict(photo("red", 0))
        assert torch.get_num_threads() == unusual
    finally:
        torch.set_num_threads(before)


def test_a_picture_replaces_only_an_earlier_picture(model, tmp_path):
    mine, sheet = tmp_path / "mine.png", tmp_path / "sheet.png"
    photo("red", 0).save(mine)
    before = mine.read_bytes()
    assert "did not write" in shardtune("predict", model, mine, "--picture", mine).stderr
    assert mine.read_bytes() == before
    widths = []
    for photos in ([mine], [mine, mine]):
        assert shardtune("predict", model, *photos, "--picture", sheet).returncode == 0
        with Image.open(sheet) as picture:
            widths.append(picture.width)
    assert widths[1] == 2 * widths[0]
