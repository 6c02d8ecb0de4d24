import json
import os
import shutil
import subprocess
import sys

import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file
from support import need, shardtune, write_photos

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

os.environ.update(
    WANDB_MODE="disabled",
    WANDB_ERROR_REPORTING="false",
    WANDB_X_DISABLE_STATS="true",
    WANDB_X_DISABLE_META="true",
    WANDB_X_DISABLE_MACHINE_INFO="true",
    AWS_EC2_METADATA_DISABLED="true",
    GLOO_SOCKET_IFNAME="lo",
)
PATIENCE_MS = 120_000
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run the GPU's tests, and only those")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif not config.option.markexpr:
        config.option.markexpr = "gpu or gpu_too"


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["SHARDTUNE_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    """A file to stand for a small ResNet's pretrained weights."""
    path = tmp_path_factory.mktemp("weights") / "test_resnet.safetensors"
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet", zero_init_last=False).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def prepare(tmp_path_factory):
    def prepare(shard_samples, **counts):
        folder = tmp_path_factory.mktemp("data")
        photos = write_photos(folder / "photos", **counts)
        done = shardtune("prep", photos, folder / "shards", "--shard-samples", shard_samples)
        assert done.returncode == 0, done.stderr
        return folder / "shards"

    return prepare


@pytest.fixture(scope="session")
def data(prepare):
    """Three shards. In batches of 8, an epoch has 7 steps, the last with 2 samples."""
    return prepare(20, train=50, val=22, test=9)


@pytest.fixture
def wandb_rows():
    """Reads an offline run back with W&B's own reader."""

    def read(recording, metric):
        command = [sys.executable, "-m", "wandb", "leet", "history", recording]
        keys = ["--keys", metric]
        printed = subprocess.run([*command, *keys], capture_output=True, text=True, check=True)
        return [(row["step"], row[metric]) for row in json.loads(printed.stdout)["rows"]]

    return read


@pytest.fixture
def fresh_wandb(monkeypatch, tmp_path):
    """W&B as a new user has it, but with no address to reach except this machine's."""
    import wandb

    for name in ("WANDB_MODE", "WANDB_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    wandb.teardown()
    yield
    wandb.teardown()


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = shutil.which("chromium")
    need(chromium, "chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 360, "height": 720}, has_touch=True) as context:
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()
