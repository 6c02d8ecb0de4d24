"""A faster gradient for wide depthwise kernels, as in ConvNeXt and EfficientNet, on a bf16 CPU.

oneDNN's own takes twenty times as long as the convolution when a kernel is wider than 3.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d
from torch.overrides import TorchFunctionMode

WIDEST_FAST_KERNEL = 3


def _is_slow(kernels: Tensor, groups: int) -> bool:
    is_depthwise = kernels.shape[:2] == (groups, 1)
    return kernels.requires_grad and is_depthwise and kernels.shape[-1] > WIDEST_FAST_KERNEL


def trains_wide_kernels(network: nn.Module) -> bool:
    layers = (each for each in network.modules() if isinstance(each, nn.Conv2d))
    return any(_is_slow(layer.weight, layer.groups) for layer in layers)


def _kernel_gradient(maps: Tensor, gradient: Tensor, padding: tuple[int, int]) -> Tensor:
    """Each map convolved with its own gradient, and summed over the batch."""
    images, channels, height, width = maps.shape
    stacked = maps.permute(2, 3, 0, 1).reshape(1, height, width, -1).permute(0, 3, 1, 2)
    as_kernels = gradient.flatten(0, 1)[:, None]
    by_image = conv2d(stacked, as_kernels, padding=padding, groups=images * channels)
    return by_image.reshape(images, channels, 1, *by_image.shape[2:]).sum(0, dtype=torch.float32)


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, maps: Tensor, kernels: Tensor, bias: Tensor | None, padding: tuple[int, int]
    ) -> Tensor:
        kernels = kernels.to(maps.dtype)
        context.save_for_backward(maps, kernels)
        context.padding = padding
        return conv2d(maps, kernels, bias, padding=padding, groups=len(kernels))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (maps, kernels), padding = context.saved_tensors, context.padding
        for_maps, _, for_bias, _ = context.needs_input_grad
        options = {"padding": padding, "groups": len(kernels)}
        for_kernels = torch.empty_like(kernels, dtype=torch.float32)  # DDP wants their strides.
        return (
            torch.conv_transpose2d(gradient, kernels, **options) if for_maps else None,
            for_kernels.copy_(_kernel_gradient(maps, gradient, padding)),
            gradient.sum((0, 2, 3)) if for_bias else None,
            None,
        )


class FastDepthwise(TorchFunctionMode):
    """To be entered within bf16 autocast."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        match args:
            case maps, kernels, bias, (1, 1), (_, _) as padding, (1, 1), groups if (
                func is conv2d and _is_slow(kernels, groups)
            ):
                return _Depthwise.apply(maps.bfloat16(), kernels, bias, padding)
        return func(*args, **kwargs or {})
