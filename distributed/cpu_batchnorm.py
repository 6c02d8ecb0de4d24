"""Synchronised BatchNorm for CPU ranks, since torch's own works only on GPUs."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import batch_norm
from torch.overrides import TorchFunctionMode


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _SumOverRanks.forward(context, gradient)


def _normalise(
    maps: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    channels_last = maps.movedim(1, -1)
    rows = channels_last.reshape(-1, maps.shape[1]).float()
    variance, mean = (each.double() for each in torch.var_mean(rows, 0, correction=0))
    moments = len(rows) * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
    count, total, squares = _SumOverRanks.apply(moments)
    mean, variance = total / count, squares / count - (total / count).square()
    with torch.no_grad():
        running_mean.lerp_(mean.float(), momentum)
        running_var.lerp_((variance * count / (count - 1)).float(), momentum)
    normalised = (channels_last - mean.float()) * (variance + eps).rsqrt().float()
    if weight is not None and bias is not None:
        normalised = normalised * weight + bias
    result: Tensor = normalised.to(maps.dtype).movedim(-1, 1)
    return result


class SharedStatistics(TorchFunctionMode):
    """While it is entered, every BatchNorm that is training uses the batch of all ranks."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is batch_norm and kwargs["training"]:
            return _normalise(*args, **kwargs)
        return func(*args, **kwargs or {})
