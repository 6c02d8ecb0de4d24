import shlex
from pathlib import Path

import pytest
from runs import LENET, stop_at, summary, train, words
from support import shardtune

from shardtune.launch.commands.train import FOREMOST


def test_a_run_needs_no_output_and_says_what_comes_next(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = shardtune("train", "--data", data, *LENET, "--epochs", 1)
    *_, report, command = done.stderr.splitlines()
    assert report == "Report: runs/shards/report.html"
    assert Path(report.removeprefix("Report: ")).is_file()
    next_words = shlex.split(command.replace("IMAGES", str(data.parent / "photos/test")))[2:]
    assert len(shardtune(*next_words).stdout.splitlines()) == 1 + 9


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("train --data a --epoch 3", "--epochs"),
        ("train --data a --batchsize=3", "--batch-size"),
        ("train --data a --learning-rate 1", "--lr"),
        ("predict run a --jsn", "--json"),
        ("trian", "train"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(typed, meant):
    done = shardtune(*typed.split())
    assert done.returncode == 1
    assert f"Try `{meant}`" in done.stderr


def test_help_opens_with_an_example_and_the_main_settings():
    lines = shardtune("train", "--help").stdout.splitlines()
    assert "  shardtune train --data photos --output run" in lines[:6]
    flags = [line.split()[0][2:].replace("-", "_") for line in lines if line.startswith("  --")]
    assert flags[:10] == list(FOREMOST)
    assert len(flags) == len(set(flags))


def test_overwrite_replaces_only_what_shardtune_wrote(data, tmp_path):
    run = train(data, tmp_path / "run", "--keep-every", 1)
    own = [run / "notes.txt", run / "model/card.md", run / "checkpoints/step-best.txt"]
    for path in own:
        path.write_text("mine")
    for mistake in (("--model", "resnet19"), ("--init-from", run), ("--image-size", 8)):
        assert shardtune(*words(data, run, "--overwrite", *mistake)).returncode == 1
        assert summary(run)["steps"] == 14
    train(data, run, "--overwrite", "--epochs", 1)
    assert summary(run)["steps"] == summary(run)["best_step"] == 7
    assert max(run.glob("checkpoints/*.pt")).name == "step-000000007.pt"
    assert {path.read_text() for path in own} == {"mine"}
    assert "overwrite" not in (run / "config.yaml").read_text().replace(str(tmp_path), "")

    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/config.yaml").write_text("mine")
    assert "did not write" in shardtune(*words(data, tmp_path / "theirs", "--overwrite")).stderr


def test_a_requeued_job_does_not_overwrite_itself(data, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    run = stop_at(3, data, tmp_path / "run", "--overwrite")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "from step 3" in shardtune(*words(data, run, "--overwrite")).stderr
