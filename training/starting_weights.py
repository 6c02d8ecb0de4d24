"""The networks that a run starts from, or reads."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..classifier.architectures import describe, self_contained
from ..classifier.ensemble import member_folders
from ..classifier.gate import GATE_NAME
from ..classifier.network import Network
from ..classifier.preprocessing import Preprocessing
from ..classifier.saved import ModelMetadata, SavedModel, load_model
from ..classifier.spec import ModelSpec
from ..common.errors import UserError, first_line, some_of
from ..common.logging import log
from ..distributed.group import RankGroup
from .settings.declared import TrainSettings
from .settings.model_choice import architecture_of, intended_size, is_pretrained, parent_of


def starting_network(settings: TrainSettings, spec: ModelSpec) -> Network:
    torch.manual_seed(settings.seed)
    if settings.init_from:
        parent = load_model(settings.init_from)
        _say_what_is_dropped(parent, spec)
        return _inherit(parent.network, spec)
    spec = self_contained(spec)
    if not is_pretrained(settings):
        return Network(spec)
    try:
        return Network(spec, origin=architecture_of(settings), weights=settings.weights)
    except Exception as error:  # The hub and each file format have errors of their own.
        cause = first_line(error)
        if settings.weights:
            raise UserError(
                f"{settings.weights} could not be read as weights of {spec.architecture} "
                f"({cause}). Check --weights and --model."
            ) from error
        raise UserError(
            f"The weights of {spec.architecture} could not be fetched ({cause}). "
            "Check the network, or use --weights FILE or --pretrained false."
        ) from error


def _inherit(parent: Network, spec: ModelSpec) -> Network:
    """The head keeps its rows for the classes that both models have."""
    height, width = shape = parent.spec.preprocessing.shape
    if describe(spec.architecture).fixed_input_size and shape != spec.preprocessing.shape:
        raise UserError(
            f"The model in --init-from takes only {height} by {width} px. Leave out --image-size."
        )
    theirs = parent.spec.preprocessing  # A hub's model may differ from its architecture's usual.
    rule = replace(spec.preprocessing, mean=theirs.mean, std=theirs.std)
    network = Network(replace(spec, preprocessing=rule, arguments=parent.spec.arguments))
    weights = parent.body.state_dict()
    if parent.spec.task != spec.task:
        for name, fresh in network.output_parameters().items():
            weights[name] = spec.task.head_from(
                parent.spec.task, weights[name], fresh.detach(), is_bias=fresh.ndim == 1
            )
    network.body.load_state_dict(weights)
    return network


def inherited_rows(settings: TrainSettings, spec: ModelSpec) -> list[int]:
    """Where the data adds classes to those of `--init-from`, the head's rows for the old ones."""
    parent = parent_of(settings)
    if not parent or parent.task_name != spec.task_name or spec.task.is_known_to(parent.task):
        return []
    known = set(parent.classes)
    return [row for row, name in enumerate(spec.classes) if name in known]


def _say_what_is_dropped(parent: SavedModel, spec: ModelSpec) -> None:
    theirs = parent.network.spec
    if theirs.task_name != spec.task_name:
        log.warning(
            "The model in --init-from is for %s, so the head starts anew.", theirs.task_name
        )
    elif gone := sorted(set(theirs.classes) - set(spec.classes)):
        log.warning("The data lacks classes of --init-from, which are dropped: %s.", some_of(gone))
    if theirs.decoding.window and spec.decoding.window not in (None, theirs.decoding.window):
        log.warning(
            "This data has a grey window of its own. For that of --init-from, "
            "give --grey-window %g %g.",
            *theirs.decoding.window,
        )
    if theirs.flip_average and not spec.flip_average:
        log.warning("The model in --init-from has --flip-average. Give it again to keep it.")
    if (parent.folder / GATE_NAME).exists():
        log.warning("The gate of --init-from fits only its weights. Run `shardtune gate` again.")


def fetch_weights(settings: TrainSettings) -> None:
    """Builds the network without any data, which leaves its weights in the hub's cache."""
    if not settings.init_from:
        size = intended_size(settings)
        rule = Preprocessing((size, size), 1, "bicubic", [0], [1], size)
        starting_network(settings, ModelSpec(architecture_of(settings), ["a", "b"], rule))


def send_models(group: RankGroup, runs: Sequence[Path]) -> list[SavedModel]:
    """On each rank's device. Only the main process reads them, since only it may see them."""
    read = [load_model(each) for each in member_folders(runs)] if group.is_main else []

    def packed(model: SavedModel) -> tuple[Path, ModelSpec, dict[str, Any], ModelMetadata]:
        return model.folder, model.network.spec, model.network.state_dict(), model.metadata

    for folder, spec, weights, metadata in group.broadcast_from_main(lambda: [*map(packed, read)]):
        if not group.is_main:
            read.append(SavedModel(folder, Network(spec).eval(), metadata, None))
            read[-1].network.load_state_dict(weights)
    return [replace(m, network=m.network.to(group.device), familiarity=None) for m in read]
