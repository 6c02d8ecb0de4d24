"""Fits a new head to features that are computed once, which gives a good model in one pass."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

from ..classifier.network import Network
from .evaluation import Evaluator
from .settings import Run
from .stopping import Stopped

ITERATIONS = 100
PENALTY = 0.04  # For each feature, shared among the samples.
LOGITS_AT_ONCE = 2**24


def fit_head(network: Network, evaluator: Evaluator, run: Run, class_weights: Tensor) -> None:
    samples = min(run.head_samples, evaluator.feed.length("train"))
    features, labels = evaluator.features(network, "train", samples)
    team, head = evaluator.team, {}

    def first_is_fitting(is_fitting: bool) -> bool:
        """At each iteration, so that a long fit can be stopped and is not taken for a hang."""
        fitting, stopping = zip(*team.gather((is_fitting, evaluator.should_stop())), strict=True)
        if any(stopping):
            raise Stopped
        return any(fitting)

    if team.is_first:
        data = features.to(team.device), labels.to(team.device)
        head = logistic_regression(
            *data, class_weights, run.label_smoothing, lambda: first_is_fitting(True)
        )
    while first_is_fitting(False):
        pass
    network.head.load_state_dict(team.from_first(lambda: head), strict=False)  # Some lack a bias.


def logistic_regression(
    features: Tensor,
    labels: Tensor,
    class_weights: Tensor,
    smoothing: float,
    each_iteration: Callable[[], object],
) -> dict[str, Tensor]:
    # Centred and scaled, features of any model take the same penalty.
    centre = features.mean(0)
    scale = features.sub_(centre).std().clamp(min=1e-6)
    features /= scale
    (samples, width), classes = features.shape, len(class_weights)
    weight = features.new_zeros(classes, width, requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        each_iteration()
        optimiser.zero_grad()
        total = PENALTY * width * weight.square().sum() / samples
        total.backward()
        rows = LOGITS_AT_ONCE // classes
        for inputs, targets in zip(features.split(rows), labels.split(rows), strict=True):
            logits = linear(inputs, weight, bias)
            losses = cross_entropy(logits, targets, reduction="none", label_smoothing=smoothing)
            loss = losses @ class_weights[targets] / samples
            loss.backward()
            total = total.detach() + loss.detach()
        return total

    optimiser.step(objective)
    weight = weight.detach() / scale
    return {"weight": weight.cpu(), "bias": (bias.detach() - weight @ centre).cpu()}
