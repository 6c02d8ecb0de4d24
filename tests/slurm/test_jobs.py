"""The shipped scripts, unchanged, on a real SLURM. Starting a job is slow, so each shows much."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from support import need, write_photos

SCRIPTS = Path(__file__).parents[2] / "slurm"
SMALL_RUN = ["--model", "lenet5", "--batch-size", 8, "--threads", 1, "--workers", 0]


@pytest.fixture(scope="module")
def settings(cluster):
    photos, shards = write_photos(cluster.folder / "photos", train=240, val=12), "some shards"
    job = cluster.sbatch(SCRIPTS / "prep.sbatch", photos, shards)
    assert cluster.outcome(job) == ("COMPLETED", 0), cluster.log(job)
    return ["--data", shards, *SMALL_RUN, "--log-every", 1]


def rows(run):
    history = run / "metrics.jsonl"
    return history.read_text().count("\n") if history.exists() else 0


def summary(run):
    return json.loads((run / "summary.json").read_text())


def last_weights(run):
    return torch.load(max(run.glob("checkpoints/step-*.pt")))["network"]


def test_two_nodes_reach_the_same_weights_through_a_warning_and_a_preemption(cluster, settings):
    words = [*settings, "--epochs", 10]
    calm, troubled = cluster.folder / "calm", cluster.folder / "it's $$HOME; `id` *"
    job = cluster.sbatch(
        "--gpus-per-node=1", SCRIPTS / "multi-node.sbatch", *words, "--output", calm
    )
    assert cluster.outcome(job) == ("COMPLETED", 0), cluster.log(job)
    assert (summary(calm)["world_size"], summary(calm)["slurm_job_id"]) == (2, job)

    job = cluster.run("shardtune", "submit", "--nodes", 2, "--", *words, "--output", troubled)
    cluster.wait(lambda: rows(troubled) > 3, job)
    cluster.run("scancel", "--batch", "--signal=USR1", job)
    cluster.wait(lambda: "back in the queue" in cluster.log(job), job)
    rows_at_warning = rows(troubled)
    cluster.wait(lambda: rows(troubled) > rows_at_warning + 3, job)
    cluster.sbatch("--partition=urgent", "--nodes=2", "--cpus-per-task=32", "--wrap=true")

    assert cluster.outcome(job) == ("COMPLETED", 2), cluster.log(job)
    log = cluster.log(job)
    assert log.count("Stopped and saved") == log.count("Resuming") == 2, log
    torch.testing.assert_close(last_weights(troubled), last_weights(calm), rtol=0, atol=0)


def test_each_trial_of_a_sweep_meets_its_own_end(cluster, settings):
    """The last task shares its id with the array, so requeueing it could bring back the others."""
    runs, trials = cluster.folder / "sweep", cluster.folder / "trials.txt"
    trials.write_text("# To fail\n--epochs many\n\n--epochs 9999 --seed 1\r\n--epochs 9999\n")
    array = cluster.sbatch(
        *("--array=1-3", SCRIPTS / "sweep.sbatch", trials, runs, *settings),
        SHARDTUNE_MAX_RESTARTS="1",
    )
    failing, cancelled, restless = (f"{array}_{task}" for task in (1, 2, 3))

    cluster.wait(lambda: rows(runs / "trial-2"), cancelled)
    cluster.run("scancel", cancelled)
    cluster.wait(lambda: rows(runs / "trial-3"), restless)
    cluster.run("scancel", "--batch", "--signal=USR1", restless)
    cluster.wait(lambda: "after 1 restart" in cluster.log(restless), restless)
    cluster.run("scancel", "--batch", "--signal=USR1", restless)

    assert cluster.outcome(restless) == ("FAILED", 1)
    assert "SHARDTUNE_MAX_RESTARTS" in cluster.log(restless)
    assert cluster.outcome(cancelled) == ("CANCELLED", 0)
    assert summary(runs / "trial-2")["status"] == "stopped"
    assert "seed: 1\n" in (runs / "trial-2" / "config.yaml").read_text()
    assert cluster.outcome(failing) == ("FAILED", 0)
    assert "--epochs cannot be 'many'" in cluster.log(failing)


def test_an_array_trains_the_folds_and_the_last_sums_them_up(cluster, settings):
    run = cluster.folder / "folds"
    words = [SCRIPTS / "folds.sbatch", *settings, "--output", run, "--folds", 2, "--epochs", 1]
    array = cluster.sbatch("--array=0-1", *words)
    assert [cluster.outcome(f"{array}_{fold}") for fold in (0, 1)] == [("COMPLETED", 0)] * 2
    assert (summary(run)["status"], summary(run)["val"]["samples"]) == ("finished", 240)


def test_one_node_without_gpus_fails_once(cluster, settings):
    words = ["--gpus-per-node=0", SCRIPTS / "one-node.sbatch", *settings, "--epochs=many"]
    job = cluster.sbatch(*words)
    assert cluster.outcome(job) == ("FAILED", 0)
    assert "1 node(s) with 1 process(es)" in cluster.log(job)
    assert "--epochs cannot be 'many'" in cluster.log(job)


def test_an_exclusive_job_starts_as_many_ranks_as_gpus_were_asked_for(cluster):
    flags = ["--exclusive", "--gpus-per-node=1", SCRIPTS / "one-node.sbatch"]
    job = cluster.sbatch(*flags, "--help")
    cluster.outcome(job)
    assert "1 node(s) with 1 process(es)" in cluster.log(job)


def test_memory_that_is_asked_for_each_gpu_is_known(cluster):
    ask = "from shardtune.common.machine import *; print(usable_memory_bytes() / 2**20)"
    flags = ["--gpus-per-node=2", "--mem-per-gpu=100M"]
    job = cluster.sbatch(*flags, "--wrap", f"srun python -c '{ask}'")
    assert cluster.outcome(job) == ("COMPLETED", 0), cluster.log(job)
    assert float(cluster.log(job)) == 200


def test_shellcheck():
    need(shutil.which("shellcheck"), "shellcheck")
    subprocess.run(["shellcheck", *SCRIPTS.glob("*.sh"), *SCRIPTS.glob("*.sbatch")], check=True)
