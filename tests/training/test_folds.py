import csv
import io
import json
import shutil
import signal
import subprocess
from collections import Counter
from statistics import stdev
from types import SimpleNamespace

import numpy as np
import pytest
from runs import accelerate_launch, assert_identical, stop_at, summary, train, words
from support import COLOURS, photo, shardtune, write_photos

from shardtune.classifier import load
from shardtune.data_prep.folds import fold_of
from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings
from shardtune.launch import side_by_side
from shardtune.training import fit, job
from shardtune.training.run.folder import holding

FOLDS = ("--folds", 3)


def table(path):
    return list(csv.DictReader(io.StringIO(path.read_text())))


def paths_in(data, split):
    samples = data.split(split)
    return [samples.source_path(*place) for place in samples.locate(np.arange(len(samples)))]


@pytest.fixture(scope="module")
def unsplit(tmp_path_factory):
    """45 images, of which the first 6 also have a resized copy."""
    folder = write_photos(tmp_path_factory.mktemp("photos"), all=45) / "all"
    for seed in range(6):
        colour = list(COLOURS)[seed % 3]
        photo(colour, seed, (96, 80)).save(folder / colour / f"{seed}-large.png")
    return folder


@pytest.fixture(scope="module")
def run(unsplit, tmp_path_factory):
    return train(unsplit, tmp_path_factory.mktemp("runs") / "run", *FOLDS)


def test_folds_part_the_images_evenly_and_keep_copies_together(unsplit):
    data = open_data(str(unsplit), PrepSettings(shard_samples=7))
    everything, held_out = sorted(paths_in(data, "train") + paths_in(data, "val")), []
    for number in range(3):
        fold = fold_of(data, 3, number)
        trained, unseen = paths_in(fold, "train"), paths_in(fold, "val")
        assert sorted(trained + unseen) == everything
        assert {path.replace("-large", "") for path in unseen} <= set(unseen)
        counts = Counter(path.partition("/")[0] for path in unseen)
        assert fold.manifest.splits["val"].class_counts == [
            counts[n] for n in data.manifest.classes
        ]
        assert set(counts.values()) <= {5, 6}
        held_out += unseen
    assert sorted(held_out) == everything


def test_each_image_is_answered_by_the_model_that_did_not_see_it(run, unsplit):
    rows, result = table(run / "out_of_fold.csv"), summary(run)
    assert len(rows) == result["val"]["samples"] == 51
    models = [load(run / f"fold-{number}") for number in range(3)]
    for row in rows:
        [answer] = models[int(row["fold"])].predict(unsplit / row["path"])
        assert (row["label"], row["answer"]) == (row["path"].partition("/")[0], answer.label)
        assert {name: float(row[name]) for name in COLOURS} == pytest.approx(answer.top, abs=1e-4)
    accuracy = np.mean([row["label"] == row["answer"] for row in rows])
    assert result["val"]["accuracy"] == pytest.approx(accuracy)
    losses = [summary(run / f"fold-{number}")["val"]["loss"] for number in range(3)]
    assert result["val_std"]["loss"] == pytest.approx(stdev(losses))
    scored = json.loads(shardtune("eval", run, "--json").stdout)
    assert (scored["split"], scored["loss"]) == ("out-of-fold", result["val"]["loss"])
    own = json.loads(shardtune("eval", run / "fold-1", "--json").stdout)
    assert own["loss"] == pytest.approx(losses[1], abs=1e-5)
    for more in (("--data", unsplit), [run / "fold-0"]):
        assert "No image is left" in shardtune("eval", run, *more).stderr


def test_such_a_run_is_compared_but_not_exported(run, tmp_path):
    assert "finished" in shardtune("compare", run, "--picture", tmp_path / "a.png").stdout
    assert (
        "--teacher" in shardtune("export", run, "--to", "onnx", "--output", tmp_path / "a").stderr
    )


def test_a_stopped_run_resumes_to_the_same_models(run, unsplit, tmp_path):
    stopped = stop_at(3, unsplit, tmp_path / "run", *FOLDS)
    assert "other seed" in shardtune(*words(unsplit, stopped, *FOLDS, "--seed", 1)).stderr
    assert "3 folds" in shardtune(*words(unsplit, stopped)).stderr
    train(unsplit, stopped, *FOLDS, "--fold", 2)
    assert summary(stopped)["status"] == "stopped"
    train(unsplit, stopped, *FOLDS)
    assert_identical(stopped / "fold-0", run / "fold-0")
    assert table(stopped / "out_of_fold.csv") == table(run / "out_of_fold.csv")


def test_spare_gpus_train_folds_side_by_side(run, unsplit, tmp_path, monkeypatch):
    """The processes are real, but find no GPU by the names that they are given."""
    given = []

    class Blind(subprocess.Popen):
        def __init__(self, command, env):
            given.append(env["CUDA_VISIBLE_DEVICES"])
            super().__init__(command, env=env | {"CUDA_VISIBLE_DEVICES": ""})

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(side_by_side, "visible_gpus", lambda: 2)
    monkeypatch.setattr(side_by_side, "subprocess", SimpleNamespace(Popen=Blind))
    beside = train(unsplit, tmp_path / "run", *FOLDS)
    assert (given[:2], len(given)) == (["4", "6"], 3)
    assert table(beside / "out_of_fold.csv") == table(run / "out_of_fold.csv")


def test_two_ranks_give_the_same_folds(run, unsplit, tmp_path):
    done = accelerate_launch(2, "-m", "shardtune", *words(unsplit, tmp_path / "run", *FOLDS))
    assert done.returncode == 0, done.stderr
    assert summary(tmp_path / "run")["val"] == pytest.approx(summary(run)["val"], abs=1e-3)


def test_the_users_own_val_split_scores_the_ensemble(data, tmp_path, fresh_wandb):
    result = fit(data=data, output=tmp_path / "run", model="lenet5", epochs=1, folds=2)
    assert result.summary["val"]["samples"] == 50
    assert len(result.classifier.networks) == 2
    scored = json.loads(shardtune("eval", result.output, "--json").stdout)
    assert (scored["split"], scored["samples"]) == ("val", 22)
    assert "wandb_group: run\n" in (result.output / "fold-1/config.yaml").read_text()


@pytest.mark.parametrize("labels", [("0.5", "1.25", "7.75"), ("a;b", "b", "c;a")])
def test_a_column_gives_the_folds_unless_that_parts_a_group(unsplit, tmp_path, labels):
    paths = sorted(str(path.relative_to(unsplit)) for path in unsplit.glob("*/??.png"))
    rows = [f"{p},{labels[n % 3]},{n % 2 + 1},{max(1, n)}\n" for n, p in enumerate(paths)]
    (tmp_path / "labels.csv").write_text("".join(["image,target,kfold,patient\n", *rows]))
    task = "multilabel" if ";" in labels[0] else "regression"
    source = ("--labels", tmp_path / "labels.csv", "--task", task)
    assert "has 2 folds" in shardtune(*words(unsplit, tmp_path / "no", *source, *FOLDS)).stderr
    run = train(unsplit, tmp_path / "run", *source, "--fold-column", "kfold")
    answers = table(run / "out_of_fold.csv")
    assert [row["fold"] for row in answers] == ["1", *(str(n % 2) for n in range(1, len(paths)))]
    assert [row["label"] for row in answers[:2]] == list(labels[:2])


def test_overwrite_turns_folds_into_one_run_and_back(run, unsplit, tmp_path):
    output = shutil.copytree(run, tmp_path / "run")
    (output / "fold-1/notes.txt").write_text("mine")
    train(unsplit, output, "--overwrite")
    assert len(load(output).networks) == 1
    train(unsplit, output, "--overwrite", "--folds", 2)
    assert len(load(output).networks) == 2
    assert (output / "fold-1/notes.txt").read_text() == "mine"
    assert not {"fold-2", "model"} & {path.name for path in output.iterdir()}


def test_a_mistake_or_a_running_fold_makes_overwrite_delete_nothing(run, unsplit, tmp_path):
    output = shutil.copytree(run, tmp_path / "run")
    anew = words(unsplit, output, *FOLDS, "--overwrite")
    assert "holds no model" in shardtune(*anew, "--teacher", tmp_path / "nobody").stderr
    with holding(output / "fold-2"):
        assert "Another job" in shardtune(*anew).stderr
    assert len(load(output).networks) == 3


def test_a_stopped_overwrite_resumes_with_no_earlier_fold(run, unsplit, tmp_path):
    output = shutil.copytree(run, tmp_path / "run")
    (output / "fold-1/notes.txt").write_text("mine")
    stop_at(3, unsplit, output, *FOLDS, "--epochs", 1, "--overwrite")
    train(unsplit, output, *FOLDS, "--epochs", 1)
    assert 2 * summary(output)["steps"] == summary(run)["steps"]


def test_a_requeued_job_keeps_its_folds(unsplit, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    output = stop_at(3, unsplit, tmp_path / "run", *FOLDS, "--overwrite")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "from step 3" in shardtune(*words(unsplit, output, *FOLDS, "--overwrite")).stderr


def test_a_stop_that_comes_as_a_fold_ends_stops_the_next(unsplit, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "write_answers", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert shardtune(*words(unsplit, tmp_path / "run", *FOLDS)).returncode == 143
    states = [summary(fold)["status"] for fold in sorted(tmp_path.glob("run/fold-*"))]
    assert states == ["finished", "stopped"]


def test_a_run_does_not_resume_with_other_folds(unsplit, tmp_path):
    paths = sorted(path.relative_to(unsplit) for path in unsplit.glob("*/??.png"))
    for name, period in (("first", 2), ("second", 4)):
        rows = [f"{p},{p.parent},{int(n % period > 0)}\n" for n, p in enumerate(paths)]
        (tmp_path / f"{name}.csv").write_text("".join(["image,label,fold\n", *rows]))
    run = train(unsplit, tmp_path / "run", "--labels", tmp_path / "first.csv", "--folds", 2)
    done = shardtune(*words(unsplit, run, "--labels", tmp_path / "second.csv", "--folds", 2))
    assert "other data" in done.stderr
