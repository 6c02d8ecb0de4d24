import csv
import io
import json
import math
from dataclasses import replace

import numpy as np
import pytest
from models import RULE, save_colour_model, save_task_model
from support import photo, shardtune, write_photos

from shardtune.classifier import load


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The second frames images otherwise, and has its classes in another order."""
    folder, rule = tmp_path_factory.mktemp("models"), replace(RULE, framing="pad", stored_size=36)
    other = save_colour_model(folder / "other", ("green", "blue", "red"), rule=rule)
    return save_colour_model(folder / "one"), other


def test_an_ensemble_answers_with_the_mean_of_each_class(models, tmp_path):
    photos = write_photos(tmp_path, val=9) / "val"
    alone = [load(each).predict(photos) for each in models]
    for together, one, other in zip(load(models).predict(photos), *alone, strict=True):
        mean = {name: (one.top[name] + other.top[name]) / 2 for name in one.top}
        assert together.top == pytest.approx(mean, abs=1e-6)

    done = shardtune("predict", *models, photos, "--per-class", "--id", "stem")
    rows = {row.pop("id"): row for row in csv.DictReader(io.StringIO(done.stdout))}
    assert list(rows["4"]) == ["red", "green", "blue"]
    losses = [-math.log(float(rows[path.stem][path.parent.name])) for path in photos.glob("*/*")]
    scored = json.loads(shardtune("eval", *models, "--data", photos, "--json").stdout)
    assert scored["loss"] == pytest.approx(np.mean(losses), abs=1e-4)


@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_a_model_twice_is_that_model(tmp_path, task):
    model, image = save_task_model(tmp_path / "model", task), photo("green", 0)
    assert load([model, model]).predict(image) == load(model).predict(image)


def test_models_of_other_classes_are_refused(models, tmp_path):
    other = save_colour_model(tmp_path / "model", ("red", "green", "teal"))
    assert "only one has 'blue', 'teal'" in shardtune("predict", models[0], other, tmp_path).stderr
