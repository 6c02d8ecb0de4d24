import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import timm
import torch
import torchvision
from models import RULE, save_awkward_photo
from runs import summary, train, words
from support import photo, shardtune
from torch import nn

from shardtune.classifier import load
from shardtune.classifier.architectures import allow, describe
from shardtune.classifier.network import Network
from shardtune.classifier.saved import ModelMetadata, load_model, save_model
from shardtune.classifier.spec import ModelSpec
from shardtune.common.errors import UserError
from shardtune.data_prep.shards.manifest import Target
from shardtune.training import fit

OWN_MODULE = """
from pathlib import Path
from torch import nn

Path("imported").touch()

class Net(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.maps = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(2))
        self.last = nn.Linear(32, outputs)

    def forward(self, images):
        return self.last(self.maps(images).view(-1, 32))
"""
TAGS = {"scales": [1, 0.5, 2], "biases": [0, 1, -1], "thresholds": [0.5] * 3}


def test_a_model_of_ones_own_is_run_only_when_named(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my_nets.py").write_text(OWN_MODULE)
    own = ("--model", "my_nets:Net")
    run = train(data, tmp_path / "run", *own, "--lr", 0.02)
    assert summary(run)["val"]["accuracy"] > 0.9
    function = sys.modules.pop("my_nets").Net
    Path("imported").unlink()
    assert "--model MODULE:FUNCTION" in shardtune("eval", run).stderr
    with pytest.raises(UserError, match="model=function"):
        load(run)
    assert not Path("imported").exists()
    classifier = load(run, model=function)
    assert classifier.predict(photo("red", 0))[0].label == "red"
    assert classifier.embed(photo("red", 0)).shape == (1, 32)
    assert shardtune("export", run, *own, "--to", "onnx", "--output", "m.onnx").returncode == 0
    assert "timm has no" in shardtune("export", run, *own, "--to", "timm", "--output", "t").stderr


def test_fit_takes_a_function(data, tmp_path):
    def build(outputs):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, outputs))

    result = fit(data=data, output=tmp_path / "run", model=build, epochs=5, lr=0.3)
    assert result.classifier.predict(photo("blue", 0))[0].label == "blue"


def test_a_function_that_loads_weights_counts_as_pretrained(weights):
    def build(outputs, pretrained=True):
        overlay = {"file": str(weights)}
        return timm.create_model(
            "test_resnet", pretrained, pretrained_cfg_overlay=overlay, num_classes=outputs
        )

    assert describe(allow(build)).has_weights
    assert not describe(allow(lambda outputs: build(outputs, False))).has_weights


def test_a_torchvision_model_keeps_its_weights_under_a_new_head(data, tmp_path):
    published = torchvision.models.shufflenet_v2_x0_5()
    torch.save(published.state_dict(), tmp_path / "weights.pth")
    model = ("--model", "torchvision:shufflenet_v2_x0_5", "--weights", tmp_path / "weights.pth")
    only_head = ("--image-size", 32, "--freeze", "backbone", "--epochs", 0)
    network = load_model(train(data, tmp_path / "run", *model, *only_head)).network
    assert torch.equal(network.body.conv1[0].weight, published.conv1[0].weight)
    assert (network.head, len(network.stages())) == (network.body.fc, 6)


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        ("torchvision:resnet17", "Try resnet1"),
        ("local-dir:absent", "config.json"),
        ("a:b", "import"),
    ],
)
def test_a_model_that_cannot_be_found_is_named(data, tmp_path, name, remedy):
    assert remedy in shardtune(*words(data, tmp_path / "run", "--model", name)).stderr


@pytest.mark.parametrize(
    ("architecture", "framing", "more", "calibration"),
    [
        ("test_resnet", "center", {}, {"temperature": 0.2}),
        ("test_vit", "stretch", {"task_name": "multilabel", "flip_average": True}, TAGS),
        ("test_convnext", "pad", {"task_name": "regression", "target": Target("kg", 7, 2)}, {}),
    ],
)
def test_the_model_card_gives_predicts_answer(
    tmp_path, monkeypatch, architecture, framing, more, calibration
):
    torch.manual_seed(0)
    shape = (32, 32) if framing == "center" else (32, 64)
    rule = replace(RULE, shape=shape, framing=framing, fill=(255, 0, 0), stored_size=256)
    network = Network(
        ModelSpec(architecture, [] if "target" in more else list("abc"), rule, **more)
    )
    save_model(tmp_path / "model", network, ModelMetadata(calibration))
    for _ in range(2):
        done = shardtune("export", tmp_path, "--to", "timm", "--output", tmp_path / "hub")
        assert done.returncode == 0, done.stderr
    monkeypatch.chdir(tmp_path / "hub")
    save_awkward_photo(Path("image.jpg").resolve())
    exec(Path("README.md").read_text().split("```python")[1].split("```")[0], names := {})
    [expected] = load(tmp_path).predict("image.jpg")
    labels = names["model"].pretrained_cfg["label_names"]
    answers = dict(zip(labels, names["answer"].tolist(), strict=True))
    assert answers == pytest.approx(expected.top or {"kg": expected.value}, abs=0.01)


def test_a_model_from_a_folder_outlives_the_folder(data, tmp_path):
    spec = ModelSpec("test_vit", ["a", "b"], RULE, arguments={"depth": 1})
    save_model(tmp_path / "model", first := Network(spec), ModelMetadata({"temperature": 1}))
    shardtune("export", tmp_path / "model", "--to", "timm", "--output", tmp_path / "hub")
    only_head = ("--freeze", "backbone", "--epochs", 0)
    run = train(data, tmp_path / "run", "--model", f"local-dir:{tmp_path}/hub", *only_head)
    shutil.rmtree(tmp_path / "hub")
    assert "local-dir" not in json.loads((run / "model/model.json").read_text())["architecture"]
    child = train(data, tmp_path / "child", "--model", "test_vit", "--init-from", run, *only_head)
    network = load_model(child).network
    assert (len(network.body.blocks), network.spec.preprocessing.std) == (1, RULE.std)
    assert torch.equal(network.body.patch_embed.proj.weight, first.body.patch_embed.proj.weight)


def test_a_mirror_is_asked_even_with_a_timeout_of_years(tmp_path):
    asked = []

    class Mirror(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(404)

    code = "from shardtune.classifier.architectures import describe; describe('hf-hub:our/model')"
    with HTTPServer(("127.0.0.1", 0), Mirror) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        mirror = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        mirror |= {"HF_HUB_ETAG_TIMEOUT": str(10**9), "HF_HOME": str(tmp_path)}
        subprocess.run([sys.executable, "-c", code], env=os.environ | mirror, timeout=120)
        server.shutdown()
    assert "/our/model/resolve/main/config.json" in asked
