from types import SimpleNamespace

import pytest
from runs import assert_identical, train

from shardtune.loading import streaming


@pytest.fixture(scope="module")
def without_workers(data, tmp_path_factory):
    return train(data, tmp_path_factory.mktemp("plain") / "run", "--epochs", 1)


def test_workers_need_no_shared_memory(data, tmp_path, monkeypatch, without_workers):
    """As in Docker, where there is too little of it for the batches under way."""

    def fail(*_):
        raise RuntimeError("unable to allocate shared memory")

    monkeypatch.setattr(streaming, "fits_shared_memory", lambda size: False)
    monkeypatch.setattr("torch.UntypedStorage._share_fd_cpu_", fail)
    run = train(data, tmp_path / "run", "--epochs", 1, "--workers", 2, "--timeout", 60)
    assert_identical(run, without_workers)


def test_spawned_workers_give_the_same_run(data, tmp_path, monkeypatch, without_workers):
    """As on macOS and Windows."""
    monkeypatch.setattr(streaming, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(streaming, "START_METHOD", "spawn")
    assert_identical(train(data, tmp_path / "run", "--epochs", 1, "--workers", 1), without_workers)
