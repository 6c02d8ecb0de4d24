"""Shards that are prepared already: in the cache, or in a folder that a run reads."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import write_photos

from shardtune.common.errors import UserError
from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings, Purpose
from shardtune.data_prep.shards.pins import pin, unpin


@pytest.fixture(autouse=True)
def cache(source, tmp_path, monkeypatch):
    write_photos(source, train=9)
    (tmp_path / "run").mkdir()
    monkeypatch.setenv("SHARDTUNE_CACHE", str(tmp_path / "cache"))
    return lambda: {path.parent for path in tmp_path.glob("cache/data/*/manifest.json")}


@pytest.fixture
def change(source, put):
    def change(**settings):
        put("train/red/new.png")
        return Path(open_data(str(source), PrepSettings(**settings)).store.location)

    return change


def test_the_cache_keeps_the_newest_and_what_a_run_needs(source, tmp_path, cache, change):
    data = open_data(str(source), PrepSettings())
    pin(data, tmp_path / "run")
    folders = [change() for _ in range(4)]
    assert cache() == {Path(data.store.location), *folders[-2:]}
    unpin(tmp_path / "run")
    folders = [change(stored_size=size) for size in range(20, 25)]
    assert cache() == set(folders[-4:])


def test_the_cache_has_a_size_but_spares_what_is_being_read(source, cache, change, monkeypatch):
    code = f"""
from shardtune.data_prep import reuse, settings
print(reuse.prepared_folder({str(source)!r}, settings.PrepSettings()), flush=True)
input()
"""
    monkeypatch.setenv("SHARDTUNE_DATA_CACHE_GB", "0")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as reader:
        read = Path(reader.stdout.readline().strip())
        assert {read, change()} == cache()
        reader.communicate("\n")
    assert {change()} == cache()


@pytest.mark.parametrize("end", [unpin, shutil.rmtree])
def test_prep_replaces_no_shards_that_a_run_needs(tmp_path, put, prep, refusal, end):
    first = prep()
    pin(first.data, tmp_path / "run")
    assert prep().data.manifest == first.data.manifest
    put("train/red/new.png")
    assert f"The run {tmp_path / 'run'} has not finished" in refusal()
    assert open_data(str(first.out), PrepSettings()).manifest == first.data.manifest
    end(tmp_path / "run")
    assert "train/red/new.png" in prep().placed


def test_prep_settings_beside_shards_must_be_their_own(source, tmp_path, prep):
    table, other = tmp_path / "labels.csv", tmp_path / "other.csv"
    table.write_text("".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(9)))
    other.write_text(table.read_text().replace("a", "c"))
    shards = str(prep("--labels", table, "--val-fraction", 0.3).out)
    for same in ({}, {"labels": table, "val_fraction": 0.3}, {"val_fraction": 0.1}):
        assert open_data(shards, PrepSettings(**same)).manifest.classes == ["a", "b"]
    with pytest.raises(UserError, match="so --labels and --val-fraction cannot change it"):
        open_data(shards, PrepSettings(labels=other, val_fraction=0.2))
    with pytest.raises(UserError, match="--stored-size"):
        open_data(shards, PrepSettings(stored_size=64))
    assert open_data(shards, PrepSettings(stored_size=64), Purpose.SCORING)
