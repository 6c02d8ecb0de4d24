"""Each fast path against the plain one."""

from unittest import mock

import pytest
import torch
from PIL import Image
from runs import BATCHNORM_NET, assert_identical, curve, last_weights, stop_at, train, words
from support import shardtune, write_photos
from torch._dynamo.utils import counters

from shardtune.classifier.network import Network
from shardtune.classifier.preprocessing import Preprocessing
from shardtune.classifier.spec import ModelSpec
from shardtune.training.scoring.activation_cache import ActivationCache
from shardtune.training.step import depthwise
from shardtune.training.step.depthwise import _kernel_gradient, speed_up_depthwise


@pytest.fixture(scope="module")
def frozen(weights):
    network = ("--model", "test_resnet", "--weights", weights, "--image-size", 32)
    return (*network, "--freeze", "backbone", "--dropout", 0.3, "--epochs", 3)


def test_kept_features_give_the_plain_run_from_one_pass(data, frozen, tmp_path):
    plain = train(data, tmp_path / "plain", *frozen, "--head-samples", 0, "--cache-share", 0)
    with mock.patch.object(
        Network, "normalise", autospec=True, side_effect=Network.normalise
    ) as spy:
        kept = train(data, tmp_path / "kept", *frozen, "--head-samples", 0)
    images_seen = sum(len(call.args[1]) for call in spy.call_args_list)
    mistakes = len((kept / "mistakes.csv").read_text().splitlines()) - 1
    # Four are trials, six are blank frames, and a mistake's heat map takes two passes.
    assert images_seen == 4 + 6 + 50 + 22 + 9 + 2 * mistakes
    torch.testing.assert_close(last_weights(kept), last_weights(plain), rtol=0, atol=1e-5)
    assert dict(curve(kept, "val/loss")) == pytest.approx(dict(curve(plain, "val/loss")), abs=1e-4)


def test_a_run_on_kept_features_resumes_exactly(data, frozen, tmp_path):
    resumed = train(data, stop_at(9, data, tmp_path / "run", *frozen), *frozen)
    assert_identical(resumed, train(data, tmp_path / "whole", *frozen))


@pytest.mark.parametrize(
    ("architecture", "is_shortened"),
    [("test_resnet", True), ("test_convnext", True), ("test_vit", True), ("selecsls42", False)],
)
def test_validation_after_the_frozen_stages_gives_the_same_logits(architecture, is_shortened):
    rule = Preprocessing((32, 32), 1, "bilinear", [0.5] * 3, [0.25] * 3, 288)
    network = Network(ModelSpec(architecture, ["a", "b"], rule, flip_average=True)).eval()
    network.freeze_stages(3)
    batches = torch.randint(256, (3, 4, 32, 32, 3), dtype=torch.uint8)
    cache = ActivationCache(room_bytes=1e9)
    with torch.no_grad():
        for _ in range(2):
            for parameter in filter(lambda each: each.requires_grad, network.parameters()):
                parameter.add_(0.01 * torch.randn_like(parameter))
            predict = cache.begin_pass(network)
            assert all(
                torch.equal(predict(batch), network.predict_logits(batch)) for batch in batches[:2]
            )
        predict = cache.begin_pass(network)
        predict(batches[0])
        assert torch.equal(predict(batches[2]), network.predict_logits(batches[1])) == is_shortened


@pytest.mark.parametrize(
    ("kernel", "options", "is_replaced"),
    [
        (7, {"padding": 3}, True),
        ((3, 5), {"padding": (0, 1), "bias": False}, True),
        (5, {"padding": 2, "stride": 2}, False),
        (5, {"padding": "same"}, False),
        (3, {"padding": 1}, False),
    ],
)
def test_wide_depthwise_kernels_get_torchs_gradients(kernel, options, is_replaced):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(6, 6, kernel, groups=6, **options).to(memory_format=torch.channels_last)
    maps = torch.randn(3, 6, 5, 9, requires_grad=True)
    plain_output = layer(maps)
    speed_up_depthwise(layer)
    with torch.autocast("cpu", torch.bfloat16):
        fast = layer(maps)
    assert ("Depthwise" in fast.grad_fn.name()) == is_replaced
    upstream = torch.randn(fast.shape)
    ours, plain = (
        torch.autograd.grad(output, [maps, *layer.parameters()], upstream)
        for output in (fast, plain_output)
    )
    for one, other in zip(ours, plain, strict=True):
        assert (one - other).norm() < 0.01 * other.norm()
    assert not is_replaced or ours[1].stride() == layer.weight.stride()


def test_a_run_with_wide_depthwise_kernels_resumes_exactly(data, tmp_path):
    wide = ("--model", "test_convnext", "--pretrained", "false", "--image-size", 32)
    wide += ("--precision", "bf16")
    with mock.patch.object(depthwise, "_kernel_gradient", wraps=_kernel_gradient) as spy:
        whole = train(data, tmp_path / "whole", *wide)
    assert spy.called
    assert_identical(train(data, stop_at(9, data, tmp_path / "run", *wide), *wide), whole)


@pytest.mark.parametrize("side", [32, 40])
def test_the_decoded_cache_changes_nothing(tmp_path, side):
    """At 32 px the images are already LeNet's squares, and are gathered a batch at a time."""
    photos = write_photos(tmp_path / "photos", train=30, val=9)
    for path in photos.rglob("*.png"):
        Image.open(path).resize((side, side)).save(path)
    streamed = train(photos, tmp_path / "streamed", "--cache-share", 0)
    assert_identical(train(photos, tmp_path / "cached"), streamed)


def test_a_compiled_step_follows_the_plain_one(data, tmp_path):
    settings = ("--optimizer", "sgd", "--lr", 0.01, "--epochs", 1)
    plain = train(data, tmp_path / "plain", *settings)
    graphs_before = counters["stats"]["unique_graphs"]
    compiled = train(data, tmp_path / "compiled", *settings, "--compile")
    assert counters["stats"]["unique_graphs"] > graphs_before
    torch.testing.assert_close(last_weights(compiled), last_weights(plain), rtol=0, atol=1e-4)


def test_a_run_goes_on_when_compiling_fails_and_the_trial_leaves_no_trace(
    data, tmp_path, monkeypatch
):
    def compile_badly(function, **_):
        def fail_after_a_pass(inputs):
            function(inputs)
            raise RuntimeError("no C++ compiler")

        return fail_after_a_pass

    settings = (*BATCHNORM_NET, "--dropout", 0.3, "--epochs", 1)
    monkeypatch.setattr(torch, "compile", compile_badly)
    notices = shardtune(*words(data, tmp_path / "run", *settings, "--compile")).stderr
    assert notices.count("Going on without torch.compile, which failed: RuntimeError: no C++") == 1
    assert_identical(tmp_path / "run", train(data, tmp_path / "plain", *settings))
