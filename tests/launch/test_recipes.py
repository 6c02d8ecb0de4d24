"""Each recipe by its name, with a small network in place of its own."""

import json

import pytest
import yaml
from models import save_colour_model
from runs import checkpoints, curve, summary
from support import photo, shardtune, write_photos

SMALL = ("--model", "test_resnet", "--image-size", 32)


def train(recipe, data, run, *settings):
    done = shardtune("train", "--config", recipe, "--data", data, "--output", run, *settings)
    assert done.returncode == 0, done.stderr
    return summary(run)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_photos(tmp_path_factory.mktemp("photos"), train=60, validation=15)


@pytest.mark.parametrize("by_table", [False, True])
def test_dogs_vs_cats_takes_names_or_a_table(tmp_path, weights, monkeypatch, by_table):
    monkeypatch.chdir(tmp_path)
    (flat := tmp_path / "dogs-vs-cats").mkdir()  # Named as the recipe is, yet not taken for it.
    rows = ["img_name,label"]
    for number in range(100):
        name = f"{('cat', 'dog')[number % 2]}.{number}.jpg"
        photo(("red", "blue")[number % 2], number).save(flat / name)
        rows.append(f"{name},{number % 2}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    table = ["--labels", "labels.csv"] * by_table
    result = train("dogs-vs-cats", flat, tmp_path / "run", *SMALL, "--weights", weights, *table)
    assert 12 <= result["val"]["samples"] <= 28
    answer = json.loads(shardtune("predict", "run", flat / "dog.1.jpg", "--json").stdout)
    assert answer["label"] == ("1" if by_table else "dog")


@pytest.mark.parametrize("settings", [(), ("--freeze", "backbone")])
def test_resnet18_web_trains_all_layers_or_the_last(photos, weights, tmp_path, settings):
    result = train("resnet18-web", photos, tmp_path, *SMALL, "--weights", weights, *settings)
    assert result["steps"] == 6
    assert result["val"]["accuracy"] > 0.9


def test_quality_gate_keeps_every_tenth_epoch(photos, weights, tmp_path):
    train("quality-gate", photos, tmp_path, *SMALL, "--weights", weights)
    assert [int(path.stem[5:]) for path in checkpoints(tmp_path)] == [10, 20, 30]
    assert shardtune("gate", tmp_path, "--accept", "green").returncode == 0


def test_cifar10_lenet_goes_on_at_a_lower_rate(photos, tmp_path):
    first = train("cifar10-lenet", photos, tmp_path / "first")
    slower = ("--init-from", tmp_path / "first", "--lr", 5e-4, "--epochs", 2)
    second = train("cifar10-lenet", photos, tmp_path / "second", *slower)
    assert first["val"]["accuracy"] > 0.9
    assert second["steps"] == 2
    assert curve(tmp_path / "second", "val/loss")[0] == (0, first["val"]["loss"])
    assert max(rate for _, rate in curve(tmp_path / "second", "train/lr")) == 5e-4


def test_large_multi_node_runs_at_a_small_size(photos, weights, tmp_path):
    small = ("--train-sizes", 32, "--batch-size", 16, "--epochs", 2, "--weights", weights)
    assert train("large-multi-node", photos, tmp_path, *SMALL, *small)["status"] == "finished"
    assert yaml.safe_load((tmp_path / "config.yaml").read_text())["ema_decay"] == 0.999


def test_an_unknown_recipe_lists_the_known_ones(photos, tmp_path):
    done = shardtune("train", "--config", "dogs", "--data", photos, "--output", tmp_path)
    assert done.returncode == 1
    assert "dogs-vs-cats" in done.stderr


def test_a_recipe_takes_shards_that_were_prepared_another_way(data, tmp_path):
    assert train("cifar10-lenet", data, tmp_path, "--epochs", 1)["val"]["samples"] == 22


def test_phone_learns_from_a_teacher(data, weights, tmp_path):
    teacher = save_colour_model(tmp_path / "teacher")
    settings = (*SMALL, "--weights", weights, "--teacher", teacher)
    assert train("phone", data, tmp_path / "run", *settings)["val"]["accuracy"] > 0.9
