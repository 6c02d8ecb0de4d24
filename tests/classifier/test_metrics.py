import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn import metrics as reference

from shardtune.classifier.metrics import wilson_interval
from shardtune.classifier.tasks.multiclass import CANDIDATE_TEMPERATURES, Outcomes


def scored(logits, labels):
    names = [f"class {number}" for number in range(logits.shape[1])]
    return Outcomes.of(logits, labels, [1.0]).scores(names, [1.0]).metrics(), names


def noisy(classes, samples=400):
    random = torch.Generator().manual_seed(classes)
    labels = (torch.rand(samples, generator=random) ** 2 * classes).long()
    return torch.randn(samples, classes, generator=random) + torch.eye(classes)[labels], labels


def test_metrics_equal_scikit_learns():
    logits, labels = noisy(8)
    logits[:, 7] = -9  # A class that is never the answer.
    metrics, names = scored(logits, labels)
    answers, probabilities = logits.argmax(1), logits.double().softmax(1)
    assert metrics.accuracy == pytest.approx(reference.accuracy_score(labels, answers))
    assert metrics.loss == pytest.approx(reference.log_loss(labels, probabilities))
    assert metrics.top5_accuracy == reference.top_k_accuracy_score(labels, probabilities, k=5)
    balanced = reference.balanced_accuracy_score(labels, answers)
    assert metrics.balanced_accuracy == pytest.approx(balanced)
    assert metrics.macro_f1 == pytest.approx(reference.f1_score(labels, answers, average="macro"))
    by_class = reference.precision_recall_fscore_support(
        labels, answers, average=None, zero_division=0
    )
    own = [(row.precision, row.recall, row.f1, row.samples) for row in metrics.classes.values()]
    np.testing.assert_allclose(own, np.transpose(by_class))
    matrix = [[metrics.confusion[label].get(answer, 0) for answer in names] for label in names]
    assert matrix == reference.confusion_matrix(labels, answers).tolist()
    assert metrics.roc_auc is None


def test_roc_auc_equals_scikit_learns_even_with_ties():
    logits, labels = noisy(2)
    logits = logits.round()
    expected = reference.roc_auc_score(labels, logits[:, 1] - logits[:, 0])
    assert scored(logits, labels)[0].roc_auc == pytest.approx(expected)


def test_one_class_alone_has_no_roc_auc():
    metrics, _ = scored(torch.tensor([[2.0, 0], [0, 2]]), torch.tensor([0, 0]))
    assert (metrics.roc_auc, metrics.balanced_accuracy) == (None, 0.5)


@pytest.mark.parametrize(("right", "samples"), [(0, 5), (5, 5), (340, 367)])
def test_the_interval_is_wilsons(right, samples):
    expected = binomtest(right, samples).proportion_ci(method="wilson")
    assert wilson_interval(right / samples, samples) == pytest.approx(tuple(expected))


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    logits = torch.tensor([[0.9, 0.1]] * 4 + [[0.7, 0.3]] * 4).log()
    metrics, _ = scored(logits, torch.tensor([0, 0, 1, 1, 0, 0, 0, 0]))
    assert metrics.calibration_error == pytest.approx((0.4 + 0.3) / 2)


def test_the_fitted_temperature_undoes_overconfidence():
    random = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 4, generator=random)
    labels = torch.multinomial(logits.softmax(1), 1, generator=random)[:, 0]
    scores = Outcomes.of(3 * logits, labels, CANDIDATE_TEMPERATURES).scores(
        list("abcd"), CANDIDATE_TEMPERATURES
    )
    assert scores.temperature == pytest.approx(3, rel=0.1)
    assert scores.metrics().calibration_error < 0.03
