"""Faster gradients for depthwise kernels, as in ConvNeXt and MobileNet, on a bf16 CPU.

oneDNN's own take twenty times as long as the convolution when a kernel is wider than 3, or strided.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d

WIDEST_FAST_KERNEL = 3


def speed_up_depthwise(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and _is_trained_depthwise(layer):
            if layer.stride != (1, 1):
                layer.__class__ = Fp32Conv2d
            elif _is_wide(layer):
                layer.__class__ = WideDepthwiseConv2d


def _is_trained_depthwise(layer: nn.Conv2d) -> bool:
    return layer.weight.requires_grad and layer.weight.shape[:2] == (layer.groups, 1)


def _is_wide(layer: nn.Conv2d) -> bool:
    is_plain = layer.dilation == (1, 1) and layer.padding_mode == "zeros"
    return (
        is_plain and layer.kernel_size[-1] > WIDEST_FAST_KERNEL and isinstance(layer.padding, tuple)
    )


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


class WideDepthwiseConv2d(nn.Conv2d):
    """To be trained within bf16 autocast."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        maps: Tensor = _Depthwise.apply(input.bfloat16(), self.weight, self.bias, self.padding)
        return maps


class Fp32Conv2d(nn.Conv2d):
    """To be trained within bf16 autocast."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).bfloat16()
