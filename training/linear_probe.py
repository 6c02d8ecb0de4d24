"""The linear probe: a new head, fitted to features that are computed once."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import linear

from ..classifier.network import Network
from ..classifier.tasks import Loss, Task
from ..distributed.stopping import Stopped
from .scoring.evaluation import Evaluator

ITERATIONS = 100
PENALTY = 0.04  # For each feature, shared among the samples.
LOGITS_AT_ONCE = 2**24


def fit_linear_probe(
    network: Network, evaluator: Evaluator, loss: Loss, samples: int, kept_rows: list[int]
) -> None:
    """The head's `kept_rows` stay as they are, and the others are fitted beside them."""
    columns = evaluator.features(network, "train", samples)
    group, head = evaluator.group, {}

    def main_is_fitting(is_fitting: bool) -> bool:
        """At each iteration, so that a long fit can be stopped and is not taken for a hang."""
        fitting, stopping = zip(*group.gather((is_fitting, evaluator.should_stop())), strict=True)
        if any(stopping):
            raise Stopped
        return any(fitting)

    if group.is_main:
        features, targets = (column.to(group.device) for column in columns)
        kept = {name: each[kept_rows] for name, each in network.head.state_dict().items()}
        task, check_in = network.spec.task, lambda: main_is_fitting(True)
        head = fit_linear(
            features, targets, task, loss, None, ITERATIONS, check_in, kept_rows, kept
        )
    while main_is_fitting(False):
        pass
    head = group.broadcast_from_main(lambda: head)
    network.head.load_state_dict(head, strict=False)  # Some lack a bias.


def fit_linear(
    features: Tensor,
    targets: Tensor,
    task: Task,
    loss: Loss,
    penalty: float | None = None,
    iterations: int = ITERATIONS,
    each_iteration: Callable[[], object] = lambda: None,
    kept_rows: Sequence[int] = (),
    kept: Mapping[str, Tensor] = {},
) -> dict[str, Tensor]:
    # Centred and scaled, features of any model take the same penalty.
    centre = features.mean(0)
    scale = features.sub_(centre).std().clamp(min=1e-6)
    features /= scale
    outputs, penalty = task.head_width, penalty or task.probe_penalty(features, targets) or PENALTY
    weight = features.new_zeros(outputs, features.shape[1], requires_grad=True)
    bias = features.new_zeros(outputs, requires_grad=True)
    if rows := list(kept_rows):
        weight.data[rows] = kept["weight"] * scale
        bias.data[rows] = kept["weight"] @ centre + kept.get("bias", 0)
        for each in (weight, bias):
            each.register_hook(lambda slope: slope.index_fill(0, slope.new_tensor(rows).long(), 0))
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        each_iteration()
        optimizer.zero_grad()
        return penalised_loss(weight, bias, features, targets, loss, penalty)

    optimizer.step(objective)
    weight = weight.detach() / scale
    head = {"weight": weight, "bias": bias.detach() - weight @ centre}
    for name, values in kept.items():  # Without the rounding of the way there and back.
        head[name][rows] = values
    return {name: each.cpu() for name, each in head.items()}


def penalised_loss(
    weight: Tensor,
    bias: Tensor,
    features: Tensor,
    targets: Tensor,
    loss: Loss,
    penalty: float = PENALTY,
) -> Tensor:
    """Also accumulates its gradient."""
    samples, width = features.shape
    total = penalty * width * weight.square().sum() / samples
    total.backward()
    rows = LOGITS_AT_ONCE // len(bias)
    for inputs, wanted in zip(features.split(rows), targets.split(rows), strict=True):
        part = loss(linear(inputs, weight, bias), wanted).sum() / samples
        part.backward()
        total = total.detach() + part.detach()
    return total
