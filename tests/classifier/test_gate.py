import json

import numpy as np
import pytest
import torch
from models import save_colour_model
from sklearn.metrics import precision_recall_curve, precision_score, recall_score
from support import photo, shardtune, write_photos

from shardtune.classifier import load
from shardtune.classifier.gate import Gate, choose_threshold, judge, write_gate
from shardtune.classifier.metrics import wilson_interval
from shardtune.classifier.saved import ModelMetadata, load_model, save_model
from shardtune.common.errors import UserError


@pytest.fixture
def model(tmp_path):
    return save_colour_model(tmp_path / "model")


@pytest.mark.parametrize("target", [0.5, 0.9, 1.0])
def test_the_threshold_is_the_best_point_of_the_precision_recall_curve(target):
    random = np.random.default_rng(0)
    wanted = random.random(300) < 0.6
    scores = (random.random(300) * 0.7 + 0.3 * wanted).round(2).astype(np.float32)
    precisions, recalls, _ = precision_recall_curve(wanted, scores.astype(float))

    accepted = scores >= choose_threshold(scores, wanted, "precision", target)
    assert precision_score(wanted, accepted) >= target
    assert recall_score(wanted, accepted) == recalls[precisions >= target].max()

    accepted = scores >= choose_threshold(scores, wanted, "recall", target)
    assert recall_score(wanted, accepted) >= target
    assert precision_score(wanted, accepted) == precisions[recalls >= target].max()


def test_a_precision_out_of_reach_is_refused():
    with pytest.raises(UserError, match=r"the best is 0\.500"):
        choose_threshold(np.float32([0.9, 0.2]), np.array([False, True]), "precision", 0.9)


def test_the_reason_is_the_likeliest_class_on_the_side_that_won():
    probabilities = torch.tensor([[0.3, 0.32, 0.38, 0], [0.5, 0, 0.2, 0.3]])
    verdicts = judge(probabilities, torch.tensor([1.0, 1, 0, 0]), 0.6)
    assert verdicts.accepted.tolist() == [True, False]
    assert verdicts.reasons.tolist() == [1, 3]


def test_a_gate_is_chosen_stored_applied_and_removed(model, tmp_path):
    folder = write_photos(tmp_path / "photos", train=3, val=12)
    result = shardtune("gate", model, "--accept", "red", "blue", "--data", folder, "--json")
    assert json.loads(result.stdout).items() >= {"precision": 1, "recall": 1, "samples": 12}.items()

    photos = [photo("blue", 50), photo("green", 51), tmp_path / "absent.jpg"]
    verdicts = [(each.accepted, each.reason) for each in load(model).predict(photos)]
    assert verdicts == [(True, "blue"), (False, "green"), (False, "unreadable")]
    assert ",false,green," in shardtune("predict", model, folder / "train/green").stdout

    shardtune("gate", model, "--remove")
    assert load(model).predict(photos)[0].accepted is None


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        (["--accept", "pink"], "It has: 'red'"),
        (["--accept", "red", "green", "blue"], "every class"),
        (["--accept", "red", "--precision", "95"], "such as 0.95"),
        (["--accept", "blue"], "both to accept and to reject"),
    ],
)
def test_mistakes_are_named(model, tmp_path, words, remedy):
    result = shardtune("gate", model, *words, "--data", write_photos(tmp_path / "two", train=2))
    assert result.returncode == 1
    assert remedy in result.stderr


def test_a_few_images_do_not_pass_for_proof(model, tmp_path):
    folder = write_photos(tmp_path / "photos", val=12)
    result = shardtune("gate", model, "--accept", "red", "--precision", 0.98, "--data", folder)
    assert "These 4 accepted images support a precision of 51.0%" in result.stderr
    assert "at least 189" in result.stderr
    assert wilson_interval(1, 188)[0] < 0.98 < wilson_interval(1, 189)[0]
    result = shardtune("gate", model, "--accept", "red", "--precision", 0.5, "--data", folder)
    assert "support" not in result.stderr


def test_doubt_is_given_as_the_reason(model):
    write_gate(model, Gate(["red"], 1.0))
    red, green = load(model).predict([photo("red", 0), photo("green", 0)])
    assert (red.reason, green.reason) == ("not sure enough that it is red", "green")


def test_a_gate_does_not_carry_over_to_other_weights(model):
    write_gate(model, Gate(["red"], 0.5))
    save_model(model, load_model(model).network, ModelMetadata({"temperature": 3}))
    with pytest.raises(UserError, match="other weights"):
        load(model)
