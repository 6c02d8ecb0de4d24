"""Stops, crashes and bad luck in one process."""

import os
import re
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import torch
from runs import (
    BATCHNORM_NET,
    assert_identical,
    checkpoints,
    curve,
    last_weights,
    stop_at,
    summary,
    train,
    words,
)
from support import shardtune

from shardtune.distributed import stopping, watchdog
from shardtune.training.run import wandb_logger
from shardtune.training.step.train_step import TrainStep

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"
STREAMED = ("--workers", 2, "--cache-share", 0)


@pytest.fixture(scope="module")
def uninterrupted(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("whole") / "run")


@pytest.mark.parametrize("step", [3, 7, 14])
def test_a_stopped_run_resumes_exactly(data, tmp_path, uninterrupted, step):
    assert_identical(train(data, stop_at(step, data, tmp_path / "run")), uninterrupted)


def test_a_fine_tuning_run_resumes_exactly_without_its_weights_file(data, tmp_path, weights):
    own = tmp_path / "own.safetensors"
    own.write_bytes(weights.read_bytes())
    settings = ("--model", "test_resnet", "--weights", own, "--batchnorm", "local")
    settings += ("--image-size", 48, "--train-sizes", 32, 48, "--trivial-augment", "--cutmix", 1)
    whole = train(data, tmp_path / "whole", *settings)
    run = stop_at(4, data, tmp_path / "run", *settings)
    own.unlink()
    assert_identical(train(data, run, *settings), whole)


@contextmanager
def endless(data, run, *settings):
    """A command that has trained for an epoch, and the processes that it has started."""
    command = [sys.executable, TRAIN_SCRIPT, *words(data, run, "--epochs", 100_000, *settings)[1:]]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as job:
        family = []
        try:
            next(line for line in job.stderr if "After 1 of" in line)
            family = psutil.Process(job.pid).children(recursive=True)
            yield job, family
        finally:
            job.kill()
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def assert_stopped_cleanly(run, notices):
    assert summary(run)["status"] == "stopped"
    assert checkpoints(run)[-1].name == f"step-{summary(run)['steps']:09d}.pt"
    assert "Traceback" not in notices
    assert notices.splitlines()[-1].startswith("Stopped and saved")


def test_ctrl_c_saves_first_and_a_second_job_is_kept_out(data, tmp_path):
    with endless(data, tmp_path, *STREAMED) as (job, _):
        assert "Another job is writing" in shardtune(*words(data, tmp_path)).stderr
        os.killpg(job.pid, signal.SIGINT)  # As a terminal does: the workers get it too.
        notices = job.communicate(timeout=120)[1]
    assert_stopped_cleanly(tmp_path, notices)


def test_the_ranks_of_a_killed_launcher_save_and_end(data, tmp_path):
    with endless(data, tmp_path, "--nproc", 2) as (launcher, _):
        launcher.kill()
        notices = launcher.communicate(timeout=120)[1]  # The ranks hold the pipe until they end.
    assert_stopped_cleanly(tmp_path, notices)


def test_a_killed_loader_worker_is_one_line(data, tmp_path):
    with endless(data, tmp_path, *STREAMED) as (job, workers):
        workers[0].kill()
        notices = job.communicate(timeout=120)[1]
    assert re.search(rf"error: DataLoader worker \(pid.* {workers[0].pid}\)", notices)
    assert "Traceback" not in notices
    assert (job.returncode, summary(tmp_path)["status"]) == (1, "failed")


def test_a_lone_rank_that_hangs_ends_and_says_where(data, tmp_path):
    with endless(data, tmp_path, *STREAMED, "--timeout", 10) as (job, workers):
        workers[0].suspend()
        notices = job.communicate(timeout=120)[1]
    assert "error: No progress for 10 s" in notices
    assert "It was at:\n  File" in notices
    assert (job.returncode, summary(tmp_path)["status"]) == (1, "failed")


def test_in_a_program_a_hang_is_reported_and_ends_nothing(monkeypatch):
    reported = threading.Event()
    monkeypatch.setattr(watchdog, "BEAT_SECONDS", 0.01)
    monkeypatch.setattr(watchdog.log, "warning", lambda *_: reported.set())
    dog = watchdog.Watchdog(0, 1, timeout_seconds=0.05)
    dog.before_ending(pytest.fail)
    with dog:
        assert reported.wait(60)


def test_a_second_ctrl_c_does_not_wait(monkeypatch):
    monkeypatch.setattr(stopping, "ECHO_SECONDS", -1)
    with stopping.StopRequests() as requests:
        signal.raise_signal(signal.SIGINT)
        assert requests.pending()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(data, tmp_path, uninterrupted):
    run = stop_at(10, data, tmp_path / "run", "--keep-every", 1)
    content = bytearray(checkpoints(run)[-1].read_bytes())
    content[len(content) // 2] ^= 1
    checkpoints(run)[-1].write_bytes(content)
    (run / "checkpoints/.step-000000011.pt.partial").write_bytes(b"killed while saving")
    notices = shardtune(*words(data, run)).stderr
    assert "step-000000010.pt is damaged" in notices
    assert "from step 7" in notices
    assert_identical(run, uninterrupted)
    assert not list(run.glob("checkpoints/.*"))


def test_a_failed_save_is_loud_and_the_checkpoint_before_stands(data, tmp_path, uninterrupted):
    run = stop_at(3, data, tmp_path / "run")
    before = {path: path.read_bytes() for path in checkpoints(run)}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, limits[1]))
    try:
        done = shardtune(*words(data, run))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert done.returncode == 1
    assert "step-000000014.pt could not be written" in done.stderr
    assert {path: path.read_bytes() for path in (run / "checkpoints").iterdir()} == before
    assert summary(run)["status"] == "failed"
    assert_identical(train(data, run), uninterrupted)


def spoil_steps(monkeypatch, spoil, steps):
    real_step = TrainStep.take

    def step(train_step, batch, number):
        return real_step(train_step, spoil(batch) if number in steps else batch, number)

    monkeypatch.setattr(TrainStep, "take", step)


def overflow(batch):
    return batch._replace(inputs=batch.inputs * 1e30)


def test_a_worse_model_does_not_replace_the_best_after_a_resume(data, tmp_path, monkeypatch):
    settings = ("--epochs", 4, "--schedule", "constant")
    run = stop_at(15, data, tmp_path / "run", *settings)
    best = (run / "model/model.safetensors").read_bytes()
    spoil_steps(
        monkeypatch, lambda batch: batch._replace(targets=(batch.targets + 1) % 3), range(99)
    )
    train(data, run, *settings)
    assert curve(run, "val/accuracy")[-1][1] < summary(run)["val"]["accuracy"]
    assert (run / "model/model.safetensors").read_bytes() == best


def test_an_fp16_overflow_leaves_no_nan_behind(data, tmp_path, monkeypatch):
    spoil_steps(monkeypatch, overflow, [2])
    settings = ("--precision", "fp16", "--epochs", 1, "--log-every", 50)
    run = train(data, tmp_path / "run", *BATCHNORM_NET, *settings)
    assert all(tensor.isfinite().all() for tensor in last_weights(run).values())
    assert torch.load(checkpoints(run)[-1])["scaler"]["scale"] < 2**16


@pytest.mark.parametrize("settings", [(), ("--log-every", 50, "--checkpoint-seconds", 0)])
def test_a_non_finite_loss_stops_the_run(data, tmp_path, monkeypatch, settings):
    spoil_steps(monkeypatch, lambda batch: batch._replace(inputs=batch.inputs / 0), [9])
    done = shardtune(*words(data, tmp_path / "run", *settings))
    assert done.returncode == 1
    assert "non-finite by step 10" in done.stderr
    assert all(tensor.isfinite().all() for tensor in last_weights(tmp_path / "run").values())


def test_without_a_login_wandb_records_each_segment_offline(
    data, tmp_path, monkeypatch, wandb_rows, fresh_wandb
):
    run = stop_at(3, data, tmp_path / "run")
    checkpoints(run)[-1].unlink()  # So that those steps are taken again.
    time.sleep(1)  # A segment's folder is named to the second.
    stop_at(10, data, run)
    time.sleep(1)
    assert "offline: there is no login" in shardtune(*words(data, run)).stderr
    segments = [wandb_rows(each, "train/lr") for each in sorted(run.glob("wandb/offline-run-*"))]
    history = curve(run, "train/lr")
    assert [step for step, _ in history] == list(range(1, 15))
    assert segments == [history[:3], history[:10], history[10:]]


def test_a_silent_wandb_server_does_not_stop_training(
    data, tmp_path, monkeypatch, wandb_rows, fresh_wandb
):
    monkeypatch.setattr(wandb_logger, "CONNECT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        run = train(data, tmp_path / "run")
    assert summary(run)["status"] == "finished"
    (recording,) = run.glob("wandb/offline-run-*")
    assert wandb_rows(recording, "train/loss") == curve(run, "train/loss")


def test_a_run_from_a_url_equals_the_local_one(data, tmp_path, monkeypatch, uninterrupted):
    monkeypatch.setenv("SHARDTUNE_SHARD_CACHE", str(tmp_path / "downloads"))
    handler = partial(SimpleHTTPRequestHandler, directory=data)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            run = train(f"http://127.0.0.1:{server.server_port}", tmp_path / "run", "--workers", 1)
        finally:
            server.shutdown()
    assert_identical(run, uninterrupted)
