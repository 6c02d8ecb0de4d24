"""LeNet-5, which timm lacks, registered so that it is named like any other model."""

from typing import Any

from timm.models import build_model_with_cfg, generate_default_cfgs, register_model
from torch import Tensor, nn

default_cfgs = generate_default_cfgs(
    {
        "lenet5": {
            "input_size": (3, 32, 32),
            "crop_pct": 1.0,
            "interpolation": "bilinear",
            "mean": (0.5, 0.5, 0.5),
            "std": (0.25, 0.25, 0.25),
            "classifier": "fc",
        }
    }
)


class LeNet5(nn.Module):
    def __init__(self, num_classes: int, drop_rate: float = 0.0, in_chans: int = 3) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(in_chans, 6, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
            nn.Conv2d(6, 16, 5),
            nn.MaxPool2d(2),
            nn.ReLU(),
        )
        self.hidden = nn.Sequential(
            nn.Flatten(),
            nn.Linear(16 * 5 * 5, 120),
            nn.ReLU(),
            nn.Linear(120, 84),
            nn.ReLU(),
            nn.Dropout(drop_rate),
        )
        self.fc = nn.Linear(84, num_classes)

    def group_matcher(self, coarse: bool = False) -> dict[str, str]:
        return {"stem": r"^features", "blocks": r"^hidden\.(\d+)"}

    def get_classifier(self) -> nn.Module:
        return self.fc

    def reset_classifier(self, num_classes: int) -> None:
        self.fc = nn.Linear(self.fc.in_features, num_classes)

    def forward_features(self, images: Tensor) -> Any:
        return self.features(images)

    def forward_head(self, features: Tensor, pre_logits: bool = False) -> Any:
        hidden = self.hidden(features)
        return hidden if pre_logits else self.fc(hidden)

    def forward(self, images: Tensor) -> Any:
        return self.forward_head(self.forward_features(images))


@register_model
def lenet5(pretrained: bool = False, **options: Any) -> nn.Module:
    return build_model_with_cfg(LeNet5, "lenet5", pretrained, **options)
