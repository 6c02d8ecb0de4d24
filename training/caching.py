"""What a run keeps from one epoch to the next, so as not to compute it again."""

import torch
from torch import nn

from ..classifier.network import Network
from ..common.logging import log
from ..common.machine import usable_memory_bytes
from ..distributed.group import RankGroup
from ..loading.features import CachedFeatures
from ..loading.loader import REREAD_SPLITS
from .scoring.activation_cache import ActivationCache
from .scoring.evaluation import Evaluator
from .settings.memory import free_bytes
from .settings.resolved import ResolvedSettings

COPIES_WHILE_GATHERING = 3
ACTIVATION_SHARE = 0.25  # Of the room for the cache, and in addition to it.


def keeps_images_on(device: torch.device) -> bool:
    return device.type == "cuda"


def cache_inputs(
    network: Network, settings: ResolvedSettings, evaluator: Evaluator, share: float
) -> None:
    """Give the loader the backbone's features, or else images on the device or on the host."""
    group, loader = evaluator.group, evaluator.loader
    if not settings.schedule.epochs:
        return
    if _can_keep_features(network, settings, evaluator, share):
        log.info("Computing the backbone's features once, for all epochs.")
        for split in REREAD_SPLITS:
            table = evaluator.features(network, split)
            features, targets = (
                each.to(group.device) for each in group.broadcast_from_main(table.copy)
            )
            loader.serve_from(split, CachedFeatures(features, targets))
    elif keeps_images_on(group.device) and loader.keep_on_device(share * free_bytes(group)):
        log.info("Keeping the images on the device, and cropping them there.")
    elif loader.keep_on_host(share * usable_memory_bytes()):
        log.info("Keeping the decoded images in memory.")


def cache_activations(
    settings: ResolvedSettings, group: RankGroup, share: float
) -> ActivationCache:
    """A GPU validates too quickly for it to matter, and LoRA leaves no stage whole."""
    helps = group.device.type == "cpu" and settings.frozen_stages and not settings.lora
    return ActivationCache(ACTIVATION_SHARE * share * free_bytes(group) if helps else 0)


def _can_keep_features(
    network: Network, settings: ResolvedSettings, evaluator: Evaluator, share: float
) -> bool:
    if not (settings.is_head_only(network) and isinstance(network.head, nn.Linear)):
        return False
    is_augmented = settings.augmentation.varies_images or settings.mixing
    is_resized = settings.schedule.shapes != {network.spec.preprocessing.shape}
    if is_augmented or is_resized or settings.has_teacher or network.spec.flip_average:
        return False
    group, samples = evaluator.group, sum(map(evaluator.loader.length, REREAD_SPLITS))
    table_bytes = samples * network.head.in_features * torch.float32.itemsize
    room_bytes = share * min(free_bytes(group), usable_memory_bytes() / group.local_size)
    fits = COPIES_WHILE_GATHERING * table_bytes <= room_bytes
    return all(group.gather(fits and _head_sees_only_features(network, group.device)))


@torch.no_grad()
def _head_sees_only_features(network: Network, device: torch.device) -> bool:
    """VOLO, for one, adds the answer of a second head."""
    image = torch.zeros(1, *network.spec.preprocessing.shape, 3, device=device)
    return torch.allclose(network.eval()(image), network(network.features(image)), atol=1e-4)
