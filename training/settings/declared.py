"""Every setting of a run. Those that default to None are chosen for the model and the data."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from ...common.settings import Settings
from ...data_prep.settings import PrepSettings, Repeated
from ...data_prep.shards.urls import Url

MOST_FOLDS = 100
RIVALS = (
    ("lr", "relative_lr"),
    ("lr", "head_lr"),
    ("weights", "init_from"),
)


class PathSettings(Settings):
    data: str
    """A prepared folder or its URL, or anything that `shardtune prep` takes."""
    output: Path
    """The run's folder. The same command again resumes the run in it. [runs/NAME_OF_DATA]"""
    overwrite: bool = Field(default=False, exclude=True)
    """Start anew in place of the run in --output. Only files that shardtune wrote are deleted."""

    @model_validator(mode="before")
    @classmethod
    def _output_is_named_after_the_data(cls, values: Any) -> Any:
        if values.get("output") or not isinstance(data := values.get("data"), str):
            return values
        url = Url.parse(data)
        return values | {"output": Path("runs", Path(url.folder if url else data).resolve().name)}


class ModelSettings(Settings):
    model: str | None = None
    """A timm name, lenet5, hf-hub:REPO, local-dir:DIR, torchvision:NAME or module:function.
    [convnext_tiny.fb_in22k_ft_in1k]"""
    pretrained: bool | None = None
    """Start from the model's published weights. [if it has any]"""
    weights: Path | None = None
    """A file of pretrained weights, in place of the hub's."""
    init_from: Path | None = None
    """Start from the best model of another run."""
    effort: Literal["fast", "standard", "best"] = "standard"
    """Trades time for accuracy, through the image size, the frozen stages and the epochs."""
    image_size: tuple[PositiveInt, ...] | None = Field(default=None, min_length=1, max_length=2)
    """The side of the model's input, or its height and width. [shaped like the images]"""
    framing: Literal["stretch", "pad", "center"] | None = None
    """Fit the whole image to the input by stretching or padding, or crop its centre. [whole]"""
    freeze: Literal["auto", "none", "backbone"] = "auto"
    """What stays as it was pretrained: the early stages, nothing, or all but the head."""
    frozen_stages: int | None = Field(default=None, ge=0)
    """How many stages, from the stem on, `--freeze auto` leaves as they are."""
    freeze_batchnorm: bool | None = None
    """Keep BatchNorm's pretrained statistics in the stages that train. [with a batch below 4]"""
    lora: int = Field(default=0, ge=0)
    """Train LoRA adapters of this rank, such as 8, in place of the weights; 0 is off."""
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """Dropout before the head."""
    flip_average: bool = False
    """Answer with the mean of an image and its mirror image, at twice the cost."""
    familiar_samples: int = Field(default=512, ge=0, le=65_536)
    """How many training images teach the model to tell unfamiliar ones; 0 turns that off."""

    @field_validator("image_size", mode="before")
    @classmethod
    def _one_side_is_a_square(cls, size: Any) -> Any:
        sides = size if isinstance(size, list | tuple) else [size]
        return None if size is None else [*sides, *sides] if len(sides) == 1 else sides


class OptimizationSettings(Settings):
    epochs: int | None = Field(default=None, ge=0)
    """Passes over the training images, after the head is fitted."""
    batch_size: PositiveInt | None = None
    """The global batch, over all ranks."""
    head_samples: int | None = Field(default=None, ge=0)
    """How many images to fit the head to, from features computed once, before the first epoch."""
    optimizer: Literal["adamw", "adam", "sgd"] = "adamw"
    """The optimizer."""
    lr: float | None = Field(default=None, gt=0)
    """One peak learning rate for all layers, in place of --relative-lr."""
    relative_lr: float | None = Field(default=None, gt=0)
    """Each layer's peak learning rate, as a share of the size of its weights."""
    head_lr: float | None = Field(default=None, gt=0)
    """The head's peak learning rate, beside --relative-lr."""
    layer_decay: float = Field(default=1.0, gt=0, le=1)
    """Multiplies the learning rate once for each stage below the head."""
    weight_decay: float | None = Field(default=None, ge=0)
    """Applied to matrices and kernels only. [0.05 for adamw, else 0.0001]"""
    momentum: float = Field(default=0.9, ge=0, lt=1)
    """SGD's momentum, or Adam's first beta."""
    schedule: Literal["cosine", "linear", "constant"] = "linear"
    """How the learning rate falls after the warm-up."""
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    clip_norm: float | None = Field(default=None, gt=0)
    """Scale gradients down to at most this norm."""
    loss: str | None = None
    """Your own loss, as package.module:function, with no smoothing or class weights added."""
    label_smoothing: float = Field(default=0.1, ge=0, lt=1)
    """The share of each target that is spread over all classes."""
    class_weights: Literal["none", "sqrt", "balanced"] | None = None
    """`balanced` makes classes count equally in the loss; `sqrt` goes halfway. [sqrt if uneven]"""
    ema_decay: float | None = Field(default=None, ge=0, lt=1)
    """Validate and save a moving average of the weights, or with 0 the weights. [by the model]"""
    select_by: str | None = None
    """The validation metric that picks the best model. [balanced_accuracy if classes are uneven]"""
    include_trained: bool = False
    """Also score the validation and test images that this model or its parents trained on."""
    patience: PositiveInt | None = None
    """Finish early after this many epochs without a better validation score."""
    seed: int = Field(default=0, ge=0, lt=2**32)
    """Fixes the initial weights, the order of the samples and their augmentation."""


class AugmentationSettings(Settings):
    train_sizes: tuple[PositiveInt, ...] | None = None
    """Image sizes to train at, each for an equal share of the steps. [rising]"""
    sizes_each_epoch: bool | None = None
    """Whether to go through --train-sizes in each epoch, or once in the run. [by the model]"""
    val_at_train_size: bool | None = None
    """Validate, and save, each epoch's model at the size that it was last trained at. [true]"""
    crop_scale: float | None = Field(default=None, gt=0, le=1)
    """The least share of an image's area that a random crop keeps; 1 turns cropping off."""
    flip: bool | None = None
    """Mirror half of the images. Only for data where that never changes a label. [false]"""
    trivial_augment: bool = False
    """Apply one random change of colour or shape to each image."""
    transform: str | None = None
    """Your own augmentation of each cropped training image, as package.module:function."""
    mixup: float = Field(default=0.0, ge=0)
    """MixUp's alpha, such as 0.2."""
    cutmix: float = Field(default=0.0, ge=0)
    """CutMix's alpha, such as 1."""


class FoldSettings(Settings):
    folds: int | None = Field(default=None, ge=2, le=MOST_FOLDS)
    """Cross-validate: train this many models, each validated on another fold of the images."""
    fold: int | None = Field(default=None, ge=0)
    """Train only this one of the folds, counted from 0."""


class DistillationSettings(Settings):
    teacher: Repeated[Path] = ()
    """Learn from the answers of this run too. Repeat it for an ensemble."""
    unlabelled: Path | None = None
    """A folder of further images, which only --teacher labels."""


class RecipeSettings(
    DistillationSettings, FoldSettings, AugmentationSettings, OptimizationSettings, ModelSettings
):
    """What decides the result, and so may not change when a run resumes."""


class HardwareSettings(Settings):
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    """bf16 where it is native, fp16 on older GPUs, else fp32."""
    device_batch: PositiveInt | None = None
    """The most images in one forward pass; larger shares are accumulated. [what fits memory]"""
    batchnorm: Literal["auto", "local", "sync", "frozen"] = "auto"
    """Where BatchNorm's statistics come from: each rank, all ranks, or the pretrained model."""
    workers: int | None = Field(default=None, ge=0)
    """Loader processes for each rank."""
    threads: PositiveInt | None = None
    """Compute threads for each rank."""
    cache_share: float = Field(default=0.25, ge=0, le=1)
    """Keep decoded images or features if they fit this share of the GPU's or job's memory."""
    gradient_checkpointing: bool | None = None
    """Recompute activations to save memory. [if fewer than 16 images would fit in a pass]"""
    compile: bool | None = None
    """Use torch.compile. [on a GPU, if the run is long enough to repay it]"""
    cuda_graphs: bool | None = None
    """Replay each pass as a CUDA graph. [if steps are so short that the host is the limit]"""
    compress_gradients: bool = False
    """Send gradients between ranks as bf16."""
    timeout: float = Field(default=600, gt=0)
    """End a job that has made no progress for this many seconds."""


class CheckpointSettings(Settings):
    checkpoint_seconds: float = Field(default=300, ge=0)
    """Save this often, and after an epoch if the last save is a minute old."""
    keep_checkpoints: PositiveInt = 2
    """How many of the newest checkpoints to keep."""
    keep_every: PositiveInt | None = None
    """Also keep the checkpoint of every Nth epoch."""


class TrackingSettings(Settings):
    log_every: PositiveInt = 50
    """Steps between rows of training metrics."""
    wandb_project: str | None = None
    """The W&B project. [WANDB_PROJECT, or shardtune]"""
    wandb_entity: str | None = None
    """The W&B team or user."""
    wandb_group: str | None = None
    """The W&B group."""
    wandb_name: str | None = None
    """The run's name in W&B. [the name of --output]"""
    wandb_tags: tuple[str, ...] = ()
    """W&B tags."""
    wandb_artifact: bool = False
    """Upload the best model to W&B at the end."""


class TrainSettings(
    PrepSettings,
    TrackingSettings,
    CheckpointSettings,
    HardwareSettings,
    RecipeSettings,
    PathSettings,
):
    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        for first, second in RIVALS:
            if getattr(self, first) and getattr(self, second):
                raise ValueError(f"`{first}` and `{second}` are both set. Choose one.")
        if self.pretrained is False and (self.weights or self.init_from):
            raise ValueError("`--pretrained false` would ignore the weights given. Leave it out.")
        if self.unlabelled and not self.teacher:
            raise ValueError("--unlabelled images need a --teacher to label them. Give one.")
        return self
