"""What each released format version wrote still opens, and gives the answers that it gave then.

An archive holds shards, a stopped run, a model with a gate, new images, and `answers.json`. Its
network has few live channels, so that it compresses.
"""

import json
import tarfile
from pathlib import Path

import pytest
from runs import curve, summary, words
from support import shardtune

ARCHIVES = sorted(Path(__file__).parent.glob("version-*.tar.xz"))


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.partition(".")[0])
def answers(request, tmp_path, monkeypatch):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("answers.json").read_text())


def test_a_model_with_a_gate_predicts_as_it_did(answers):
    printed = shardtune("predict", "model", "new", "--json", "--top-k", 3).stdout
    for row, expected in zip(
        map(json.loads, printed.splitlines()), answers["predict"], strict=True
    ):
        assert row["top"] == pytest.approx(expected.pop("top"), abs=1e-3)
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-3)


def test_shards_score_as_they_did(answers):
    figures = json.loads(shardtune("eval", "model", "--data", "shards", "--json").stdout)
    expected = answers["eval"]
    assert figures["confusion"] == expected.pop("confusion")
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("unknown_setting", [None, "cutmix"])
def test_a_stopped_run_goes_on_as_it_would_have(answers, unknown_setting):
    """Also when the run is older than one of the settings."""
    run = Path("stopped")
    record = json.loads((run / "run.json").read_text())
    for recipe in (record["requested"], record["recipe"]):
        recipe.pop(unknown_setting, None)
    (run / "run.json").write_text(json.dumps(record))
    done = shardtune(*answers["command"])
    assert "from step 4" in done.stderr
    assert summary(run)["status"] == "finished"
    for metric, expected in answers["resumed"].items():
        assert dict(curve(run, metric)) == pytest.approx(dict(expected), rel=5e-3)


@pytest.mark.parametrize("name", ["model/model.json", "shards/manifest.json"])
def test_a_newer_version_is_refused(answers, name):
    Path(name).write_text(json.dumps(json.loads(Path(name).read_text()) | {"format_version": 99}))
    assert "newer shardtune" in shardtune("eval", "model", "--data", "shards").stderr


def test_its_shards_can_be_dealt_into_folds(answers):
    done = shardtune(*words("shards", "folds", "--folds", 2, "--epochs", 1))
    assert done.returncode == 0, done.stderr
    assert len(summary(Path("folds"))["folds"]) == 2
