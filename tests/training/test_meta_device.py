"""The GPU's logic without a GPU. On `meta`, a stray host tensor or a read-back is an error."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from torch.optim import adam

from shardtune.classifier.hardware import Hardware
from shardtune.classifier.network import Network
from shardtune.data_prep.shards.reader import LocalStore, PreparedData
from shardtune.loading.features import CachedFeatures
from shardtune.loading.loader import Loader
from shardtune.training.linear_probe import penalised_loss
from shardtune.training.scoring.evaluation import Evaluator
from shardtune.training.settings.declared import TrainSettings
from shardtune.training.settings.defaults import choose_recipe
from shardtune.training.settings.inputs import ImageStatistics
from shardtune.training.settings.model_choice import choose_spec
from shardtune.training.settings.resolved import ResolvedSettings
from shardtune.training.settings.resources import StepPlan
from shardtune.training.step.lora import add_lora
from shardtune.training.step.train_step import TrainStep

META = torch.device("meta")
HARDWARE = Hardware(META, "fp32")
PLAN = StepPlan(8, 1, "local", False, False, False, False)
ONE_RANK = SimpleNamespace(
    device=META,
    rank=0,
    size=1,
    is_main=True,
    gather=lambda value: [value],
    copy_from=lambda rank, tensors: None,
    concatenate_on_main=lambda columns: columns,
    replicate=lambda network, compress: network,
    accelerator=SimpleNamespace(no_sync=nullcontext),
    watchdog=SimpleNamespace(reach_milestone=lambda: None, note_progress=lambda: None),
)


@pytest.fixture
def assemble(data, monkeypatch):
    monkeypatch.setattr(adam, "_device_dtype_check_for_fused", lambda *_, **__: None)
    shards = PreparedData(LocalStore(data))

    def assemble(resident=True, **asked):
        usual = {"model": "test_resnet", "pretrained": False, "image_size": 32, "batch_size": 8}
        asked = TrainSettings(data="", output="", **usual | asked)
        images = ImageStatistics.of(shards.split("train"))
        network = Network(choose_spec(asked, shards.manifest, images))
        recipe = choose_recipe(asked, shards.manifest, network)
        settings = ResolvedSettings.of(
            recipe, network.spec.preprocessing, shards.manifest.splits["train"]
        )
        network.to(META).freeze_stages(settings.frozen_stages)
        if settings.lora:
            add_lora(network, settings.lora, 0)
        loader = Loader(shards, ["train", "val"], network.spec, ONE_RANK, settings.augmentation)
        assert not resident or loader.keep_on_device(1e9)
        loss = network.spec.task.loss(shards.manifest, 0.1, "balanced", META)
        evaluator = Evaluator(loader, ONE_RANK, HARDWARE, 16)
        return SimpleNamespace(**locals())

    return assemble


def take_steps(run, plan=PLAN):
    step = TrainStep(run.network, run.loss, run.settings, HARDWARE, plan, ONE_RANK)
    step.begin_epoch()
    batches = run.loader.epoch(run.settings.schedule, first_step=5)
    return [step.take(batch, number) for number, batch in enumerate(batches, 5)]


@pytest.mark.parametrize(
    ("settings", "passes"),
    [
        ({}, 1),
        ({"resident": False, "trivial_augment": True}, 1),
        ({"crop_scale": 0.5, "flip": True, "framing": "pad", "train_sizes": (16, 32)}, 1),
        ({"optimizer": "sgd", "clip_norm": 1, "frozen_stages": 2}, 2),
        ({"mixup": 1, "ema_decay": 0.9, "dropout": 0.1}, 1),
        ({"cutmix": 1, "optimizer": "adam", "freeze_batchnorm": True}, 3),
        ({"model": "test_vit", "lora": 2}, 1),
    ],
)
def test_a_step_stays_on_the_device(assemble, settings, passes):
    figures = take_steps(assemble(**settings), replace(PLAN, passes=passes))
    assert [(each.device, each.shape) for each in figures] == 2 * [(META, (2,))]


def test_a_step_on_kept_features_stays_on_the_device(assemble):
    run = assemble(frozen_stages=5)
    run.loader.serve_from("train", CachedFeatures(*run.evaluator.features(run.network, "train")))
    assert [each.device for each in take_steps(run)] == [META, META]


@pytest.mark.parametrize("calibration", [None, {"temperature": 2}])
def test_validation_reads_nothing_back_until_its_end(assemble, calibration):
    run = assemble(flip_average=True)

    def outcomes(batch):
        logits = run.network.predict_logits(batch.inputs)
        return run.network.spec.task.outcomes(logits, batch.targets, calibration)

    columns = run.evaluator.collect(run.network, "val", outcomes)
    assert {(each.device, len(each)) for each in columns} == {(META, 22)}


def test_an_iteration_of_the_linear_probe_stays_on_the_device(assemble):
    run = assemble()
    features, targets = run.evaluator.features(run.network, "train", 20)
    penalised_loss(*run.network.head.parameters(), features, targets, run.loss)
    assert run.network.head.weight.grad.device == META


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (lambda losses: losses * torch.ones(len(losses)), "device"),
        (lambda losses: losses / float(losses.sum().detach()), "meta tensors"),
    ],
    ids=["a stray host tensor", "a read-back"],
)
def test_a_planted_fault_is_caught(assemble, fault, complaint):
    run = assemble()
    loss = run.loss
    run.loss = lambda logits, targets: fault(loss(logits, targets))
    with pytest.raises(RuntimeError, match=complaint):
        take_steps(run)
