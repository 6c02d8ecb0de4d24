"""Any model behind one interface: uint8 images in, logits out."""

from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch
from timm.layers import DropPath
from torch import Tensor, nn

from .anatomy import features_of, groups_of, head_of, inputs_of, means_of_stage_before_last
from .architectures import build, is_own
from .preprocessing import Preprocessing
from .spec import ModelSpec


def is_frozen(layer: nn.Module) -> bool:
    return not all(each.requires_grad for each in layer.parameters())


class Network(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        spec: ModelSpec,
        *,
        origin: str | None = None,
        weights: Path | None = None,
        dropout: float = 0.0,
    ) -> None:
        """`origin` names the model whose pretrained weights it starts from."""
        super().__init__()
        self.spec, self.dropout = spec, dropout
        self.body: Any = build(spec, origin, weights, dropout)
        # Many a hand-written module calls `view`, which channels last would break.
        self._is_channels_last = not is_own(spec.architecture)
        if self._is_channels_last:
            self.body.to(memory_format=torch.channels_last)
        for name in ("mean", "std"):
            values = 255 * torch.tensor(getattr(spec.preprocessing, name))
            self.register_buffer(name, values, persistent=False)

    def normalise(self, pixels: Tensor) -> Tensor:
        """(batch, height, width, 3) in 0 to 255, as the floats that the body takes."""
        width = pixels.shape[2]  # Whole rows at once, since three channels fill no vector.
        rows = (pixels.flatten(2).float() - self.mean.repeat(width)) / self.std.repeat(width)
        planes = rows.view(pixels.shape).permute(0, 3, 1, 2)
        return planes if self._is_channels_last else planes.contiguous()

    def forward(self, inputs: Tensor) -> Tensor:
        """Takes images, or a matrix of their `features`."""
        if inputs.ndim == 2:
            logits: Tensor = self.head(nn.functional.dropout(inputs, self.dropout, self.training))
        else:
            logits = self.body(self.normalise(inputs))
        return logits.float()

    def predict_logits(self, pixels: Tensor) -> Tensor:
        """The logits that evaluation, prediction and the exports use."""
        return self._flip_averaged(self(pixels), pixels)

    def logits_and_embeddings(
        self, pixels: Tensor, averages_flips: bool = True
    ) -> tuple[Tensor, list[Tensor]]:
        """`predict_logits`, and from that pass each image's vectors at the head and before it."""
        with inputs_of(self.head) as entering, means_of_stage_before_last(self.body) as earlier:
            logits = self(pixels)
        last = (entering[0] if entering else logits).float()
        if last.ndim > 2:  # Some heads come before the pooling, of maps or of tokens.
            last = last.mean((2, 3) if last.ndim == 4 else 1)
        return self._flip_averaged(logits, pixels) if averages_flips else logits, [
            last,
            *earlier[:1],
        ]

    def _flip_averaged(self, logits: Tensor, pixels: Tensor) -> Tensor:
        return (logits + self(pixels.flip(2))) / 2 if self.spec.flip_average else logits

    def features(self, inputs: Tensor) -> Tensor:
        """What the head sees."""
        if inputs.ndim == 2:
            return inputs
        features = features_of(self.body, self.head, self.normalise(inputs))
        return features.to(torch.float32, copy=True)  # A ViT gives a view of all its tokens.

    @property
    def head(self) -> nn.Module:
        return head_of(self.body, self.spec.task.head_width)

    def output_parameters(self) -> dict[str, nn.Parameter]:
        """Those with a row for each logit, by their names in `body`."""
        in_head, width = set(self.head.parameters()), self.spec.task.head_width
        named = self.body.named_parameters()
        return {name: each for name, each in named if each in in_head and len(each) == width}

    def stages(self) -> list[list[nn.Parameter]]:
        """The parameters by depth, from the stem to the head, which is a stage of its own."""
        head = list(self.head.parameters())
        in_head = set(head)
        backbone = [
            [each for each in group if each not in in_head] for group in groups_of(self.body)
        ]
        return [*filter(None, backbone), head]

    def with_preprocessing(self, preprocessing: Preprocessing) -> Self:
        """The same weights, not a copy, as a model with another shape or framing."""
        other = copy(self)
        other.spec = replace(self.spec, preprocessing=preprocessing)
        return other

    def freeze_stages(self, count: int) -> None:
        for stage in self.stages()[:-1][:count]:
            for parameter in stage:
                parameter.requires_grad_(False)
        for block in self.modules():
            if {each.requires_grad for each in block.parameters()} == {False}:
                for layer in block.children():
                    if isinstance(layer, DropPath):  # A frozen block always gives the same output.
                        layer.drop_prob = 0.0

    def batchnorms(self) -> list[nn.Module]:
        return [
            each for each in self.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)
        ]
