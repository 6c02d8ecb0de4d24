from dataclasses import replace

import numpy as np
import pytest
import torch
from models import RULE, save_colour_model
from runs import curve, summary, train, words
from sklearn import metrics as reference
from sklearn.linear_model import RidgeCV
from support import shardtune

from shardtune.classifier.gate import Gate, write_gate
from shardtune.classifier.network import Network
from shardtune.classifier.saved import load_model
from shardtune.classifier.spec import ModelSpec
from shardtune.classifier.tasks.multiclass import Multiclass
from shardtune.classifier.tasks.multilabel import Multilabel
from shardtune.classifier.tasks.regression import Regression
from shardtune.common.errors import UserError
from shardtune.data_prep.shards.manifest import Manifest, Split, Target
from shardtune.training.linear_probe import fit_linear
from shardtune.training.starting_weights import _inherit

CPU = torch.device("cpu")


def manifest(*counts, classes="abc", task="multiclass"):
    split = Split(sum(counts), list(counts), 32, [])
    return Manifest(list(classes), {"train": split, "val": split}, {}, task)


def tagged(samples):
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(samples, 3, generator=random) - torch.tensor([0, 2, 4])
    return logits, torch.bernoulli(logits.sigmoid(), generator=random)


def test_uneven_classes_are_not_won_by_ignoring_the_rare_one():
    task, labels = Multiclass(list("ab")), torch.tensor([0] * 18 + [1] * 2)
    lazy, fair = (
        task.scores(task.outcomes(torch.eye(2)[answers], labels, None), None).summary()
        for answers in ([0] * 20, [0] * 15 + [1] * 5)
    )
    metric = task.choose_selection(None, manifest(90, 10))
    assert task.selection_key(fair, metric) > task.selection_key(lazy, metric)
    assert task.selection_key(fair, "accuracy") < task.selection_key(lazy, "accuracy")
    assert task.choose_selection(None, manifest(55, 45)) == "accuracy"
    assert task.selection_key({"accuracy": 0.5, "loss": 1}, None) == (0.5, -1)
    with pytest.raises(UserError, match="balanced_accuracy"):
        task.choose_selection("mae", manifest(1, 1))


def test_a_run_keeps_the_model_that_its_metric_prefers(data, tmp_path):
    run = train(data, tmp_path / "run", "--select-by", "loss")
    assert summary(run)["val"]["loss"] == min(dict(curve(run, "val/loss")).values())
    assert len(curve(run, "val/balanced_accuracy")) == len(curve(run, "val/macro_f1")) == 2


@pytest.mark.parametrize(("weighting", "ratio"), [("none", 1), ("sqrt", 3), ("balanced", 9)])
def test_class_weights_have_a_mean_of_one(weighting, ratio):
    loss = Multiclass(list("ab")).loss(manifest(90, 10), 0, weighting, CPU)
    common, rare = (loss(torch.zeros(2, 2), torch.arange(2)) / np.log(2)).tolist()
    assert (rare / common, 0.9 * common + 0.1 * rare) == pytest.approx((ratio, 1))


def test_multilabel_metrics_equal_scikit_learns():
    task, (logits, tags) = Multilabel(list("abc")), tagged(400)
    scores = task.scores((logits.round(), tags), None)
    metrics, shares = scores.metrics(), task.outputs(logits.round(), scores.calibration)
    said = [task.answer(row, scores.calibration, 1)["labels"] for row in shares]
    answers = [[tag in labels for tag in "abc"] for labels in said]
    # By logits, since a vectorised sigmoid can round equal ones apart.
    precision = pytest.approx(reference.average_precision_score(tags, logits.round()))
    assert metrics.mean_average_precision == precision
    assert task.grade(shares, tags) == pytest.approx(
        reference.average_precision_score(tags, shares)
    )
    assert metrics.macro_f1 == pytest.approx(reference.f1_score(tags, answers, average="macro"))
    assert metrics.micro_f1 == pytest.approx(reference.f1_score(tags, answers, average="micro"))
    assert metrics.exact_match == pytest.approx(reference.accuracy_score(tags, answers))
    assert metrics.loss == pytest.approx(3 * reference.log_loss(tags.ravel(), shares.ravel()), 1e-4)
    assert len(scores.mistakes()) == round(400 * (1 - metrics.exact_match))


def test_each_tag_is_calibrated_and_gets_a_threshold_near_its_best():
    task, (logits, tags) = Multilabel(list("abc")), tagged(8000)
    distorted = logits * torch.tensor([3, 1, 0.5]) + torch.tensor([1, -2, 0])
    scores = task.scores((distorted, tags), None)
    assert (task.outputs(distorted, scores.calibration) - logits.sigmoid()).abs().mean() < 0.01
    for number, tag in enumerate(scores.metrics().classes.values()):
        precision, recall, _ = reference.precision_recall_curve(tags[:, number], logits[:, number])
        assert tag.f1 > (2 * precision * recall / (precision + recall + 1e-9)).max() - 0.02


def test_a_tag_that_validation_lacks_is_left_as_trained():
    logits, tags = tagged(50)
    logits[:, 2], tags[:, 2] = -5, 0
    scores = Multilabel(list("abc")).scores((logits, tags), None)
    assert [scores.calibration[name][2] for name in ("scales", "thresholds")] == [1, 0.5]
    assert list(scores.metrics().classes) == ["a", "b"]


def test_tags_are_matched_by_name():
    data = manifest(1, 0, 1, classes="cxa", task="multilabel")
    convert = Multilabel(list("abc")).target_converter(data, "val")
    assert convert(torch.eye(3).bool()[::2]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(UserError, match="--task multiclass"):
        Multiclass(list("abc")).target_converter(data, "val")


def test_regression_metrics_equal_scikit_learns_in_the_users_units():
    random, task = np.random.default_rng(0), Regression([], Target("year", 1990, 20))
    truths = random.integers(1950, 2030, 200).astype(float)
    convert = task.target_converter(manifest(classes="", task="regression"), "val")
    targets = convert(torch.from_numpy(truths))
    logits = targets[:, None] + torch.tensor(random.normal(0, 0.3, (200, 1))).float()
    scores, answers = task.scores((logits, targets), None), task.outputs(logits, {})
    metrics, r2 = scores.metrics(), reference.r2_score(truths, answers)
    assert metrics.mae == pytest.approx(reference.mean_absolute_error(truths, answers), 1e-4)
    assert metrics.rmse == pytest.approx(reference.root_mean_squared_error(truths, answers), 1e-4)
    assert [metrics.r2, task.grade(answers, targets)] == pytest.approx([r2, r2], 1e-4)
    assert scores.mistakes()[0].label == truths[abs(answers[:, 0].numpy() - truths).argmax()]


@pytest.mark.parametrize("noise", [0.3, 3])
def test_the_regression_probe_is_as_good_as_a_cross_validated_ridge(noise):
    random, task = torch.Generator().manual_seed(0), Regression([], Target("y", 0, 1))
    features = torch.randn(1200, 100, generator=random)
    truths = features.sum(1) / 10
    targets = truths + noise * torch.randn(1200, generator=random)
    loss = task.loss(manifest(), 0, "none", CPU)
    head = fit_linear(features[:200].clone(), targets[:200], task, loss)
    answers = features[200:] @ head["weight"][0] + head["bias"]
    ridge = RidgeCV(np.geomspace(1, 1e5, 30)).fit(features[:200], targets[:200])
    best = reference.r2_score(truths[200:], ridge.predict(features[200:]))
    assert reference.r2_score(truths[200:], answers) > best - 0.05


def test_a_child_keeps_the_rows_of_shared_classes(tmp_path):
    parent = load_model(save_colour_model(tmp_path / "model")).network
    child = _inherit(parent, replace(parent.spec, classes=["blue", "new", "other", "red"])).eval()
    images = 255 * torch.rand(2, 32, 32, 3)
    torch.testing.assert_close(child(images)[:, [3, 0]], parent(images)[:, [0, 2]])


def test_a_child_answers_in_the_units_of_its_parent():
    spec = ModelSpec("lenet5", [], RULE, task_name="regression", target=Target("kg", 10, 2))
    parent, images = Network(spec).eval(), 255 * torch.rand(2, 32, 32, 3)
    child = _inherit(parent, replace(spec, target=Target("kg", 14, 5))).eval()
    torch.testing.assert_close(
        *(each.spec.task.outputs(each(images), {}) for each in (child, parent))
    )


def test_a_child_fits_only_its_new_class_and_says_what_it_drops(data, tmp_path):
    parent = save_colour_model(tmp_path / "model", ["red", "green", "pink"], flip_average=True)
    write_gate(parent, Gate(["red"], 0.5))
    said = shardtune(*words(data, tmp_path / "run", "--init-from", parent, "--epochs", 0)).stderr
    assert all(each in said for each in ("dropped: 'pink'", "--flip-average", "shardtune gate"))
    assert summary(tmp_path / "run")["val"]["accuracy"] > 0.9
    old, new = (load_model(each).network.head for each in (parent, tmp_path / "run"))
    assert torch.equal(new.weight[[2, 1]], old.weight[:2])
    assert torch.equal(new.bias[[2, 1]], old.bias[:2])
