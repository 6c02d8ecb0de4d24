import random

import numpy as np
import pytest
from models import save_colour_model, save_task_model
from PIL import Image, ImageDraw
from support import photo, shardtune

from shardtune.classifier import load
from shardtune.training import fit

SIZE, MARK = (200, 120), 36


def drawn(name, seed):
    """A grey image, and where a red ring is, or would be."""
    chance = random.Random(seed)
    image = photo("green", seed, SIZE).convert("L").convert("RGB")
    left, top = (chance.randrange(side - MARK) for side in SIZE)
    if name == "marked":
        ImageDraw.Draw(image).ellipse((left, top, left + MARK, top + MARK), None, "red", 9)
    return image, (top + MARK / 2, left + MARK / 2)


@pytest.mark.parametrize(
    ("model", "framing"),
    [
        ("resnet18.a1_in1k", "stretch"),
        ("resnet18.a1_in1k", "pad"),
        ("vit_small_patch16_224.augreg_in21k_ft_in1k", "stretch"),
    ],
)
def test_the_heat_lands_on_a_planted_mark(tmp_path, model, framing):
    for seed in range(48):
        name = ("clean", "marked")[seed % 2]
        (tmp_path / "images" / name).mkdir(parents=True, exist_ok=True)
        drawn(name, seed)[0].save(tmp_path / "images" / name / f"{seed}.png")
    settings = {"model": model, "framing": framing, "image_size": (128, 192), "freeze": "backbone"}
    result = fit(data=tmp_path / "images", output=tmp_path / "run", familiar_samples=0, **settings)
    images, centres = zip(*(drawn("marked", seed) for seed in range(100, 112)), strict=True)
    heats = [each.heat_map.heat for each in result.classifier.predict(images, heat_maps=True)]
    assert {each.shape for each in heats} == {SIZE[::-1]}
    peaks = [np.unravel_index(each.argmax(), each.shape) for each in heats]
    assert (abs(np.subtract(peaks, centres)).max(1) <= 0.75 * MARK).sum() >= 11


@pytest.mark.parametrize("task", ["multiclass", "multilabel", "regression"])
def test_predict_draws_each_image_and_answers_as_before(tmp_path, task):
    folder = tmp_path / "model"
    model = save_colour_model(folder) if task == "multiclass" else save_task_model(folder, task)
    photos, maps = tmp_path / "photos", tmp_path / "maps"
    for colour in ("red", "blue"):
        (photos / colour).mkdir(parents=True)
        photo(colour, 0).save(photos / colour / "same.png")
    (photos / "broken.png").write_bytes(b"")
    for _ in range(2):
        done = shardtune("predict", model, photos, "--heat-maps", maps)
        assert (done.returncode, done.stdout) == (0, shardtune("predict", model, photos).stdout)
    assert [Image.open(path).size for path in maps.glob("same-*.png")] == [(48, 40)] * 2
    assert load(model).predict(photo("red", 0), heat_maps=True)[0].heat_map.heat.max() == 1
    assert "never written to" in shardtune("predict", model, photos, "--heat-maps", photos).stderr
