import json
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from runs import BATCHNORM_NET, train
from support import photo, shardtune

from shardtune.classifier import familiarity, load
from shardtune.classifier.familiarity import Familiarity, Gaussians
from shardtune.training.run.data import data_of

STRIPES = np.indices((40, 48, 3)).sum(0) // 3 % 2 * 255
JUNK = [np.zeros((40, 48, 3), np.uint8), np.full((40, 48, 3), 255, np.uint8), STRIPES.astype("u1")]
FAR = -torch.ones(1, 20)


def clusters(samples, random):
    labels = torch.arange(samples) % 3
    spread = torch.randn(samples, 20, generator=random) * torch.linspace(0.01, 0.3, 20)
    return torch.eye(20)[labels] * 3 + spread, labels


def test_the_distance_is_mahalanobis_to_the_nearest_class():
    random = torch.Generator().manual_seed(0)
    (features, labels), (others, _) = clusters(300, random), clusters(50, random)
    points, asked = (torch.nn.functional.normalize(each.double()) for each in (features, others))
    means = torch.stack([points[labels == each].mean(0) for each in range(3)])
    covariance = (points - means[labels]).T.cov()
    sphere = familiarity.SHRINKAGE * covariance.trace() / 20
    gaps = asked[:, None] - means
    expected = (gaps @ (covariance / sphere + torch.eye(20)).inverse() * gaps).sum(2).amin(1)
    own = Gaussians.fit(features, labels)(others)
    torch.testing.assert_close(own.double(), expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("held_out", [20, 256])
def test_few_familiar_images_are_marked(held_out):
    random, shares = torch.Generator().manual_seed(0), []
    for _ in range(20):
        (features, labels), (others, _) = clusters(180, random), clusters(held_out, random)
        fitted = Familiarity.fit([features], labels, [others], [FAR])
        shares.append(fitted([clusters(500, random)[0]]).float().mean())
        assert fitted([torch.rand(50, 20, generator=random)]).all()
    assert np.mean(shares) < 0.05
    assert max(shares) < 0.08


def test_the_threshold_yields_to_a_blank_frame_unless_those_are_familiar():
    random = torch.Generator().manual_seed(0)
    (features, labels), (others, _) = clusters(180, random), clusters(1000, random)
    usual = Familiarity.fit([features], labels, [others], [FAR])
    farthest_first = others[usual.distances([others]).argsort(descending=True)]
    borderline, familiar = farthest_first[40:41], farthest_first[200:201]
    assert not usual([borderline])
    yielding = Familiarity.fit([features], labels, [others], [borderline])
    assert yielding([borderline])
    assert yielding([others]).float().mean() <= 0.05
    assert Familiarity.fit([features], labels, [others], [familiar]).threshold == usual.threshold


def test_either_layer_can_find_an_image_unfamiliar():
    random = torch.Generator().manual_seed(0)
    (features, labels), (others, _) = clusters(180, random), clusters(50, random)
    fitted = Familiarity.fit([features] * 2, labels, [others] * 2, [FAR] * 2)
    odd = torch.rand(50, 20, generator=random)
    assert fitted([others, odd]).all()
    assert fitted([odd, others]).all()


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("runs") / "run"
    train(data, run, *BATCHNORM_NET, "--epochs", 6, "--flip-average")
    assert len(load(run).model.familiarity.layers) == 2
    assert shardtune("gate", run, "--accept", "red", "green").returncode == 0
    return run


def test_a_gate_rejects_junk_unless_told_not_to(run, tmp_path):
    good, *junk = load(run).predict([photo("red", 0), *JUNK])
    assert (good.unfamiliar, good.accepted) == (False, True)
    assert {(each.unfamiliar, each.accepted, each.reason) for each in junk} == {
        (True, False, "unfamiliar")
    }
    photo("red", 0).save(tmp_path / "a.png")
    assert json.loads(shardtune("predict", run, tmp_path, "--json").stdout)["unfamiliar"] is False
    model = shutil.copytree(run / "model", tmp_path / "model")
    allowing = (
        "--accept",
        "red",
        "green",
        "--allow-unfamiliar",
        "--data",
        data_of(run).store.location,
    )
    assert shardtune("gate", model, *allowing).returncode == 0
    assert "unfamiliar" not in {each.reason for each in load(model).predict(JUNK)}


@pytest.mark.parametrize("more", [[], ["--int8", "--max-drop", 1]], ids=["float", "int8"])
def test_onnx_tells_the_same_images(run, tmp_path, more):
    done = shardtune("export", run, "--to", "onnx", "--output", tmp_path / "m.onnx", *more)
    assert done.returncode == 0, done.stderr
    session, pixels = onnxruntime.InferenceSession(tmp_path / "m.onnx"), [photo("red", 0), *JUNK]
    verdicts = session.run(["accepted", "unfamiliar"], {"pixels": np.stack(pixels)})
    assert np.array(verdicts).tolist() == [[1, 0, 0, 0], [0, 1, 1, 1]]


def test_a_phone_tells_the_same_images(run, tmp_path):
    from executorch.runtime import Runtime

    done = shardtune("export", run, "--to", "executorch", "--output", tmp_path / "m.pte")
    assert done.returncode == 0, done.stderr
    program, pixels = Runtime.get().load_program(tmp_path / "m.pte"), load(run).pixels
    forward, images = program.load_method("forward"), [photo("red", 0), Image.fromarray(JUNK[0])]
    assert [int(forward.execute([torch.stack([pixels(each)])])[-1]) for each in images] == [0, 1]
