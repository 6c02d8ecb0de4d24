"""How many images fit in one pass."""

import math

import torch
from torch import Tensor

from ...classifier.architectures import describe
from ...classifier.hardware import Hardware
from ...classifier.network import Network
from ...common.errors import UserError, first_line
from ...common.machine import usable_memory_bytes
from ...distributed.group import RankGroup

ACTIVATION_SHARE = 0.5  # Of what the weights and caches leave; the rest is scratch space.
STATE_BYTES_PER_WEIGHT = 18  # Its gradient, Adam's two moments, an average and a 16-bit copy.
WORKING_BYTES_PER_PIXEL = 512  # The widest maps, which even a frozen layer needs.
CPU_INFERENCE_PIXELS = 16 * 192**2  # The activations of so many stay in the processor's cache.
CPU_INFERENCE_BATCHES = 8, 64
MOST_INFERENCE_BATCH = 512


def free_bytes(group: RankGroup) -> int:
    """What this rank can still take on its device."""
    if group.device.type != "cuda":
        return usable_memory_bytes() // group.local_size
    idle = torch.cuda.memory_reserved(group.device) - torch.cuda.memory_allocated(group.device)
    return torch.cuda.mem_get_info(group.device)[0] + idle


def inference_batch(group: RankGroup, shape: tuple[int, int]) -> int:
    if group.device.type == "cpu":
        least, most = CPU_INFERENCE_BATCHES
        return min(most, max(least, _power_of_two(CPU_INFERENCE_PIXELS / math.prod(shape))))
    image_bytes = 2 * WORKING_BYTES_PER_PIXEL * math.prod(shape)
    return min(MOST_INFERENCE_BATCH, _power_of_two(free_bytes(group) / 4 / image_bytes))


def training_batch(
    network: Network, room_bytes: float, image_bytes: int, shape: tuple[int, int]
) -> int:
    """A power of two, so that it rarely varies."""
    trained = sum(each.numel() for each in network.parameters() if each.requires_grad)
    spare = ACTIVATION_SHARE * (room_bytes - STATE_BYTES_PER_WEIGHT * trained)
    return _power_of_two(spare / max(image_bytes, WORKING_BYTES_PER_PIXEL * math.prod(shape)))


def _power_of_two(most: float) -> int:
    return 1 << (max(1, int(most)).bit_length() - 1)


def activation_bytes(network: Network, hardware: Hardware, shape: tuple[int, int]) -> int:
    """What autograd keeps of one image for the backward pass."""
    kept: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        # Not the weights and their 16-bit copies, which do not grow with the batch.
        if tensor.numel() not in weight_sizes or (tensor.ndim > 2 and len(tensor) == 1):
            kept[tensor.data_ptr()] = tensor.nbytes
        return tensor.detach()

    weight_sizes = {each.numel() for each in network.parameters()}
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        check_shape(network, hardware, shape)
    return sum(kept.values())


def check_shape(network: Network, hardware: Hardware, shape: tuple[int, int]) -> None:
    def failure(shape: tuple[int, int]) -> Exception | None:
        try:
            with hardware.autocast():
                network.eval()(torch.zeros(1, *shape, 3, device=hardware.device))
        except (RuntimeError, AssertionError) as error:
            return error
        return None

    if (error := failure(shape)) is None:
        return
    name = network.spec.architecture
    usual = describe(name).input_size[1:]
    if isinstance(error, torch.OutOfMemoryError) or failure(usual):
        raise UserError(f"{name} failed on {hardware.device}: {first_line(error)}") from error
    raise UserError(
        f"{name} cannot take images of {shape[0]} by {shape[1]} px. Choose another --image-size."
    ) from error
