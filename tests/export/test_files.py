import json
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from models import RULE, save_colour_model
from support import COLOURS, photo, shardtune, write_photos

from shardtune.classifier import load
from shardtune.classifier.metrics import FIGURES
from shardtune.classifier.network import Network
from shardtune.classifier.preprocessing import Preprocessing, to_pixels
from shardtune.classifier.saved import ModelMetadata, save_model
from shardtune.classifier.spec import ModelSpec
from shardtune.data_prep.images import read_image
from shardtune.export import int8, onnx_file
from shardtune.export.onnx_resize import resize_model


def export(model, to, output, *words):
    return shardtune("export", model, "--to", to, "--output", output, *words)


def assert_same_answer(outputs, classes, expected):
    probabilities, accepted, reason = (output[0] for output in outputs)
    shares = dict(zip(classes, probabilities.tolist(), strict=True))
    assert shares == pytest.approx(expected.top, abs=0.005)
    assert (bool(accepted), classes[reason]) == (expected.accepted, expected.reason)


@pytest.fixture(scope="module")
def onnx_content(gated_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    assert export(gated_model, "onnx", path).returncode == 0
    assert list(path.parent.iterdir()) == [path]
    return path.read_bytes()


@pytest.mark.parametrize("batch", [1, 7])
def test_the_onnx_file_alone_answers_as_predict_does(onnx_content, awkward, batch):
    session = onnxruntime.InferenceSession(onnx_content)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    outputs = session.run(None, {"pixels": np.stack([read_image(Path(awkward.path))] * batch)})
    assert outputs[0].shape == (batch, 3)
    assert_same_answer([output[-1:] for output in outputs], classes, awkward)


def test_the_onnx_file_is_valid_and_holds_no_local_path(onnx_content):
    onnx.checker.check_model(onnx_content, full_check=True)
    assert str(Path(timm.__file__).parents[1]).encode() not in onnx_content


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
@pytest.mark.parametrize("size", [(200, 90), (91, 333), (37, 37), (10, 21), (1, 5)])
@pytest.mark.parametrize("shape", [(32, 32), (16, 48)])
@pytest.mark.parametrize("framing", ["center", "stretch", "pad"])
def test_the_graph_resizes_as_python_does(interpolation, size, shape, framing):
    rule = replace(RULE, interpolation=interpolation, shape=shape, framing=framing, fill=(9, 0, 99))
    picture = photo("red", 0, size)
    session = onnx_file.start(resize_model(rule, ir_version=10))
    [[seen]] = session.run(None, {"pixels": np.stack([picture])})
    expected = rule(to_pixels(read_image(picture, rule.stored_size))).numpy()
    assert np.abs(seen - expected).mean() < 0.5


def test_a_network_with_batch_norm_exports_and_replaces_its_earlier_export(tmp_path, onnx_content):
    save_model(
        tmp_path / "model",
        Network(ModelSpec("test_resnet", ["a", "b"], replace(RULE, shape=(32, 64), framing="pad"))),
        ModelMetadata({"temperature": 1}),
    )
    path = tmp_path / "model.onnx"
    path.write_bytes(onnx_content)
    assert "agrees with PyTorch" in export(tmp_path, "onnx", path).stderr
    assert [output.name for output in onnx.load(path).graph.output] == ["probabilities"]


def test_an_export_that_disagrees_is_not_written(gated_model, tmp_path, monkeypatch):
    trace = onnx_file.trace

    def trace_then_change(deployed):
        network = trace(deployed)
        deployed.network.head.weight.mul_(0.5)
        return network

    monkeypatch.setattr(onnx_file, "trace", trace_then_change)
    assert "disagrees with PyTorch" in export(gated_model, "onnx", tmp_path / "m.onnx").stderr
    assert not list(tmp_path.iterdir())


def test_int8_is_smaller_and_still_right(tmp_path, onnx_content):
    model = save_colour_model(tmp_path / "model", rule=replace(RULE, framing="pad"))
    path = tmp_path / "small.onnx"
    data = write_photos(tmp_path / "photos", train=12, val=9)
    assert "accuracy 100.00% (+0.00" in export(model, "onnx", path, "--int8", "--data", data).stdout
    assert path.stat().st_size < len(onnx_content) / 2
    pixels = np.stack([photo(colour, 99) for colour in COLOURS])
    [probabilities] = onnxruntime.InferenceSession(path).run(None, {"pixels": pixels})
    assert probabilities.argmax(1).tolist() == [0, 1, 2]


def test_int8_that_loses_accuracy_is_not_written(tmp_path, monkeypatch):
    trials = (int8.Trial(4, 1, FIGURES["accuracy"], score, images=3) for score in (0.9, 0.8))
    monkeypatch.setattr(int8, "_try_out", lambda *_: next(trials))
    model, path = save_colour_model(tmp_path / "model"), tmp_path / "small.onnx"
    result = export(model, "onnx", path, "--int8", "--data", write_photos(tmp_path / "p", train=3))
    assert "loses 10.0 points" in result.stderr
    assert not path.exists()


def test_the_executorch_program_answers_as_predict_does(gated_model, awkward, tmp_path):
    from executorch.runtime import Runtime

    path = tmp_path / "model.pte"
    assert export(gated_model, "executorch", path).returncode == 0
    description = json.loads((tmp_path / "model.pte.json").read_text())
    assert description["preprocessing"].items() >= {"size": 32, "crop": 0.875}.items()
    rule = Preprocessing.from_fields(description["preprocessing"] | {"mean": [], "std": []})
    square = rule(to_pixels(read_image(Path(awkward.path), rule.stored_size)))
    program = Runtime.get().load_program(path)
    outputs = program.load_method("forward").execute([torch.stack([square]).float()])
    assert_same_answer(outputs, description["classes"], awkward)
    assert b"XnnpackBackend" in path.read_bytes()
    assert b"Written by shardtune" in path.read_bytes()


def test_onnx_sees_the_whole_image_as_predict_does(whole_model, awkward, tmp_path):
    assert export(whole_model, "onnx", tmp_path / "m.onnx").returncode == 0
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [[shares]] = session.run(None, {"pixels": np.stack([read_image(Path(awkward.path))])})
    [expected] = load(whole_model).predict(awkward.path)
    assert dict(zip(COLOURS, shares, strict=True)) == pytest.approx(expected.top, abs=0.005)
    assert expected.top["blue"] > awkward.top["blue"] + 0.05  # Only its edges are blue.


def test_an_app_that_crops_fails_on_a_model_of_whole_images(whole_model, awkward, tmp_path):
    from executorch.runtime import Runtime

    assert export(whole_model, "executorch", tmp_path / "m.pte").returncode == 0
    steps = json.loads((tmp_path / "m.pte.json").read_text())["preprocessing"]
    assert not {"size", "crop"} & set(steps)
    rule = Preprocessing.from_fields(steps | {"crop": 1, "mean": [], "std": []})
    inputs = torch.stack([rule(to_pixels(read_image(Path(awkward.path), rule.stored_size)))])
    program = Runtime.get().load_program(tmp_path / "m.pte")
    [[shares]] = program.load_method("forward").execute([inputs])
    [expected] = load(whole_model).predict(awkward.path)
    assert dict(zip(COLOURS, shares.tolist(), strict=True)) == pytest.approx(expected.top, abs=1e-3)
    with pytest.raises(ValueError, match="expects Byte"):
        program.load_method("forward").execute([inputs.float()])


def test_tags_and_values_reach_a_phone(other_task_model, awkward, tmp_path):
    from executorch.runtime import Runtime

    assert export(other_task_model, "executorch", tmp_path / "m.pte").returncode == 0
    description = json.loads((tmp_path / "m.pte.json").read_text())
    classifier, program = load(other_task_model), Runtime.get().load_program(tmp_path / "m.pte")
    inputs = torch.stack([classifier.pixels(Path(awkward.path))]).float()
    [[outputs]] = program.load_method("forward").execute([inputs])
    [expected] = classifier.predict(awkward.path)
    if description["task"] == "regression":
        assert (description["outputs"], float(outputs)) == (
            ["value"],
            pytest.approx(expected.value),
        )
    else:
        rows = zip(description["classes"], outputs, description["thresholds"], strict=True)
        assert {tag for tag, share, least in rows if share >= least} == set(expected.labels)


@pytest.mark.parametrize(
    ("to", "output", "mine"),
    [
        ("onnx", "m.onnx", "m.onnx"),
        ("executorch", "m.pte", "m.pte"),
        ("executorch", "m.pte", "m.pte.json"),
        ("web", ".", "index.html"),
    ],
)
def test_a_users_file_is_never_replaced(gated_model, tmp_path, to, output, mine):
    (tmp_path / mine).write_text("mine")
    assert export(gated_model, to, tmp_path / output).returncode == 1
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {mine: "mine"}


def test_a_missing_package_gets_the_command_that_installs_it(gated_model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert "pip install onnxscript" in export(gated_model, "onnx", tmp_path / "m.onnx").stderr
