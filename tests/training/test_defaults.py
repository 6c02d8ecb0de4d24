"""What is chosen when nothing is set."""

import json
import random

import pytest
import timm
import yaml
from PIL import Image, ImageDraw
from runs import BATCHNORM_NET, assert_identical, curve, stop_at, summary, train, words
from safetensors.torch import save_file
from support import photo, shardtune

from shardtune.classifier import load
from shardtune.classifier.tasks.multiclass import Multiclass
from shardtune.training.job import Job
from shardtune.training.trainer import Trainer


def write_set(folder, draw, classes, train, val):
    for split, count in (("train", train), ("val", val)):
        for name in classes:
            (folder / split / name).mkdir(parents=True)
            for number in range(count):
                chance = random.Random(f"{split} {name} {number}")
                draw(name, chance).save(folder / split / name / f"{number}.png")
    return folder


def colours(folder, *sizes):
    def draw(name, chance):
        return photo(name, chance.getrandbits(32), chance.choice(sizes))

    return write_set(folder, draw, ["red", "blue"], train=12, val=4)


@pytest.fixture
def choose(weights, tmp_path, monkeypatch):
    """The settings of a run up to its first epoch, whose linear probe has the given quality."""
    monkeypatch.setattr(Trainer, "train", lambda trainer: None)
    monkeypatch.setattr(Job, "_conclude", lambda job, trainer: None)
    runs = (tmp_path / f"run-{number}" for number in range(9))

    def choose(data, *settings, quality=0.8):
        monkeypatch.setattr(Multiclass, "quality", lambda task, summary: quality)
        run, network = next(runs), ("--model", "test_resnet", "--weights", weights)
        done = shardtune("train", "--data", data, "--output", run, *network, *settings)
        assert done.returncode == 0, done.stderr
        return yaml.safe_load((run / "config.yaml").read_text())

    return choose


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ((), {"image_size": [96, 96], "train_sizes": [], "flip": False, "framing": "stretch"}),
        (("--image-size", 32, 64), {"image_size": [32, 64]}),
        (("--train-sizes", 32, 64), {"image_size": [64, 64]}),
        (("--relative-lr", 0.002), {"head_lr": 0.0002}),
        (("--batch-size", 2), {"relative_lr": 0.0005, "freeze_batchnorm": True}),
        (("--batch-size", 4096), {"batch_size": 50}),
        (("--freeze", "backbone", "--optimizer", "adamw", "--flip", "false"), {"epochs": 0}),
        (("--freeze", "backbone", "--dropout", 0.5), {"epochs": 15, "crop_scale": 1}),
    ],
)
def test_choices_follow_the_settings(data, choose, settings, expected):
    config = choose(data, *settings)
    assert {name: config[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("size", "shape", "is_rising"),
    [((200, 150), [128, 128], True), ((300, 100), [64, 256], True), ((20, 60), [128, 64], False)],
)
def test_the_input_is_shaped_like_the_images(tmp_path, choose, size, shape, is_rising):
    config = choose(colours(tmp_path / "images", size))
    assert (config["image_size"], bool(config["train_sizes"])) == (shape, is_rising)


def test_a_poor_probe_goes_deeper_and_a_near_perfect_one_stops_early(data, choose):
    poor, usual, superb = (choose(data, quality=quality) for quality in (0.4, 0.8, 0.99))
    assert poor["frozen_stages"] < usual["frozen_stages"] == superb["frozen_stages"]
    assert 1.5 * superb["epochs"] < usual["epochs"] <= poor["epochs"]


def test_without_batchnorm_a_poor_probe_raises_the_rate(data, choose, tmp_path):
    save_file(timm.create_model("test_convnext").state_dict(), tmp_path / "own.safetensors")
    model = ("--model", "test_convnext", "--weights", tmp_path / "own.safetensors")
    rates = [choose(data, *model, quality=each)["relative_lr"] for each in (1, 0.95, 0.2)]
    assert rates == [0.002, 0.002, 0.007]


def test_rare_classes_weigh_more_and_count_in_the_choice_of_the_best(data, tmp_path, choose):
    uneven = colours(tmp_path / "images", (40, 40))
    for path in sorted((uneven / "train/red").iterdir())[2:]:
        path.unlink()
    choices = [(each["class_weights"], each["select_by"]) for each in map(choose, (data, uneven))]
    assert choices == [("none", "accuracy"), ("sqrt", "balanced_accuracy")]


def test_effort_buys_size_depth_and_length(data, choose):
    fast, usual, best = (choose(data, "--effort", name) for name in ("fast", "standard", "best"))
    assert fast["epochs"] < usual["epochs"] < best["epochs"]
    assert best["image_size"] > usual["image_size"]
    assert best["frozen_stages"] < usual["frozen_stages"]


def test_the_probe_chooses_the_framing_of_mixed_shapes(weights, tmp_path):
    """Stretched, a tall patch cannot be told from a wide one."""

    def draw(name, chance):
        size = chance.randint(16, 24), chance.randint(50, 70)
        image = Image.new("RGB", size if name == "tall" else size[::-1])
        return Image.composite(
            photo("red", chance.getrandbits(32), image.size), image, frame(image)
        )

    def frame(image):
        return Image.new("L", (8, 8), 255).crop((-1, -1, 9, 9)).resize(image.size, Image.NEAREST)

    images = write_set(tmp_path / "images", draw, ["tall", "wide"], train=20, val=20)
    settings = ("--model", "test_resnet", "--weights", weights, "--image-size", 32, "--epochs", 1)
    run = train(images, tmp_path / "run", *settings)
    preprocessing = load(run).network.spec.preprocessing
    assert (preprocessing.framing, preprocessing.fill) == ("pad", (0, 0, 0))
    assert summary(run)["val"]["accuracy"] == 1


def test_hardware_settings_change_no_recipe(data, weights, tmp_path):
    settings = ("--model", "test_resnet", "--weights", weights, "--image-size", 32, "--epochs", 1)
    run = stop_at(3, data, tmp_path / "run", *settings)
    assert "Leave out" in shardtune(*words(data, run, *settings, "--batchnorm", "frozen")).stderr
    assert "passes of one" in shardtune(*words(data, run, *settings, "--device-batch", 1)).stderr
    assert "noisy" in shardtune(*words(data, run, *settings, "--device-batch", 2)).stderr
    small = train(data, tmp_path / "small", *settings, "--device-batch", 2)
    recipes = [json.loads((each / "run.json").read_text())["recipe"] for each in (run, small)]
    assert recipes[0] == recipes[1]
    assert not recipes[0]["freeze_batchnorm"]


def test_each_epoch_is_validated_and_saved_at_the_size_it_trained_at(data, tmp_path, monkeypatch):
    settings = (*BATCHNORM_NET, "--train-sizes", 16, 32, "--epochs", 4)
    run = stop_at(16, data, tmp_path / "run", *settings)
    description = json.loads((run / "model/model.json").read_text())
    assert description["preprocessing"]["shape"] == [16, 16]
    description["preprocessing"]["shape"] = [32, 32]  # As a kill between the two files leaves it.
    (run / "model/model.json").write_text(json.dumps(description))
    assert load(run).network.spec.preprocessing.shape == (16, 16)
    figures = json.loads(shardtune("eval", run, "--json").stdout)
    assert figures["loss"] == pytest.approx(summary(run)["val"]["loss"], abs=1e-5)
    assert_identical(train(data, run, *settings), train(data, tmp_path / "whole", *settings))


def marked_at_an_edge(name, chance):
    image = photo("green", chance.getrandbits(32), (160, 90)).convert("L").convert("RGB")
    if name == "marked":
        left, top = chance.choice((3, 133)), chance.randrange(60)
        ImageDraw.Draw(image).ellipse((left, top, left + 24, top + 24), "red")
    return image


def facing_left_or_right(name, chance):
    image = photo("green", chance.getrandbits(32), (48, 48))
    x, y = chance.randint(20, 28), chance.randint(20, 28)
    reach = chance.randint(10, 14) * (1 if name == "right" else -1)
    corners = [(x - reach, y - 12), (x - reach, y + 12), (x + reach, y)]
    ImageDraw.Draw(image).polygon(corners, "black")
    return image


@pytest.mark.parametrize(
    ("draw", "classes"),
    [(marked_at_an_edge, ["clean", "marked"]), (facing_left_or_right, ["left", "right"])],
)
def test_no_default_hides_or_changes_the_label(tmp_path, draw, classes):
    images = write_set(tmp_path / "images", draw, classes, train=32, val=20)
    run = tmp_path / "run"
    done = shardtune("train", "--data", images, "--output", run, "--model", "resnet18.a1_in1k")
    assert done.returncode == 0, done.stderr
    assert curve(run, "val/accuracy")[-1][1] >= 0.95
