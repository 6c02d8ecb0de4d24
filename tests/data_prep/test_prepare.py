import errno
import os
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from support import write_photos

from shardtune.data_prep import prepare, reuse, workers
from shardtune.data_prep.reuse import prepared_folder
from shardtune.data_prep.settings import PrepSettings, Purpose
from shardtune.data_prep.shards.reader import LocalStore, PreparedData
from shardtune.data_prep.shards.writer import tar_header


@pytest.fixture(autouse=True)
def photos(source):
    write_photos(source, train=45)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def python(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def test_the_same_input_gives_the_same_bytes_anywhere(source, prep, tmp_path, monkeypatch):
    first = prep("--shard-samples", 16).out
    moved = shutil.copytree(source, tmp_path / "far/source", copy_function=shutil.copy)
    monkeypatch.setattr(workers, "usable_cores", lambda: 1)
    second = prep("--shard-samples", 16, source=moved, out=tmp_path / "again").out
    assert contents(first) == contents(second)


def test_stock_webdataset_reads_mixed_shards(prep):
    result = prep("--shard-samples", 16)
    for shard in result.data.manifest.splits["train"].shards:
        dataset = webdataset.WebDataset(str(result.out / shard.name), shardshuffle=False)
        samples = list(dataset.decode("pil").to_tuple("png", "cls", "json"))
        assert len(samples) == shard.samples
        assert len({label for _, label, _ in samples}) == 3
        for image, label, about in samples:
            assert image.size == (48, 40)
            assert f"/{result.data.manifest.classes[label]}/" in about["path"]


@given(st.from_regex(r"[0-9]{9}\.(jpg|cls|json)", fullmatch=True), st.integers(0, 2**32))
def test_headers_are_those_of_tarfile(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    assert tar_header(name, size) == member.tobuf(tarfile.USTAR_FORMAT)


def test_workers_that_are_spawned_give_the_same_bytes(source, prep, tmp_path):
    code = """
import pathlib, sys
from shardtune.data_prep import prepare, settings, workers
workers.START_METHOD = "spawn"
workers.usable_cores = lambda: 2
prepare.prepare(sys.argv[1], pathlib.Path(sys.argv[2]), settings.PrepSettings())
"""
    assert python(code, source, tmp_path / "spawned").wait() == 0
    assert contents(tmp_path / "spawned") == contents(prep().out)


def test_a_script_without_a_main_guard_runs_once(source, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import pathlib, sys
from shardtune.data_prep import prepare, settings, workers
print("started", flush=True)
workers.usable_cores = lambda: 2
prepare.prepare(sys.argv[1], pathlib.Path(sys.argv[2]), settings.PrepSettings())
""")
    command = [sys.executable, script, source, tmp_path / "shards"]
    assert subprocess.check_output(command, text=True, timeout=60) == "started\n"


def test_names_stay_text(source, put, prep):
    put("train/<img src=x>/1.png", os.fsdecode(b"train/caf\xe9/1.png"))
    (source / "=1+1.txt").touch()
    result = prep()
    page = (result.out / "data.html").read_text()
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page
    assert list(result.skipped) == ["'=1+1.txt"]


def test_only_our_own_files_are_replaced(source, prep, refusal):
    out = prep("--shard-samples", 16).out
    (out / "test-000000.tar").write_text("mine")
    prep()
    assert not (out / "train-000001.tar").exists()
    write_photos(source, train=45, test=3)
    assert "'test-000000.tar'" in refusal()
    assert (out / "test-000000.tar").read_text() == "mine"
    assert "did not write" in refusal(out=source.parent)
    assert "never written to" in refusal(out=source / "shards")
    assert "already prepared" in refusal(source=out, out=out.with_name("other"))


def test_a_full_disk_leaves_the_earlier_output(prep, refusal, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = prep().out
    before = contents(out)
    monkeypatch.setattr(prepare, "write_page", full)
    assert "is full" in refusal("--stored-size", 16)
    assert contents(out) == before


KILLED = """
import os, sys, pathlib
from shardtune.data_prep import prepare, settings
replace = pathlib.Path.replace
def replace_or_die(path, target):
    if target.match(sys.argv[3]):
        os.kill(os.getpid(), 9)
    replace(path, target)
pathlib.Path.replace = replace_or_die
assert "torch" not in sys.modules
prepare.prepare(sys.argv[1], pathlib.Path(sys.argv[2]), settings.PrepSettings(stored_size=16))
"""


@pytest.mark.parametrize(("moment", "side"), [("manifest.json", 40), ("out/val-000000.tar", 16)])
def test_a_kill_leaves_the_old_output_or_the_new(source, prep, moment, side):
    out = prep().out
    assert python(KILLED, source, out, moment).wait() == -signal.SIGKILL
    data = PreparedData(LocalStore(prepared_folder(str(out), PrepSettings())))
    assert {data.split(name).image(0, 0).height for name in ("train", "val")} == {side}
    assert len(prep().placed) == 45


def test_jobs_that_start_together_prepare_once(source):
    code = """
import sys
from shardtune.common import logging
from shardtune.data_prep import reuse, settings
logging.configure_logging()
print(reuse.prepared_folder(sys.argv[1], settings.PrepSettings()))
"""
    jobs = [python(code, source) for _ in range(2)]
    folders, notices = zip(*(job.communicate() for job in jobs), strict=True)
    assert folders[0] == folders[1]
    assert Path(folders[0].strip(), "manifest.json").exists()
    assert "".join(notices).count("Prepared") == 1


def test_a_changed_source_gets_new_shards_and_the_old_ones_stay(source, put, monkeypatch):
    class Training(PrepSettings):
        epochs: int = 1

    first = prepared_folder(str(source), PrepSettings())
    before = contents(first)
    with monkeypatch.context() as patch:
        patch.delattr(reuse, "prepare")
        (source / "notes.txt").touch()
        assert prepared_folder(str(source), Training(epochs=2)) == first
    put("train/red/0.png", "train/red/3.png")
    assert contents(prepared_folder(str(source), PrepSettings())) != before
    assert contents(first) == before


def test_scoring_keeps_every_image_of_even_one_class(source, tmp_path):
    shutil.copytree(source / "train/red", tmp_path / "new/red")
    shutil.copy(tmp_path / "new/red/0.png", tmp_path / "new/red/again.png")
    folder = prepared_folder(str(tmp_path / "new"), PrepSettings(), Purpose.SCORING)
    splits = PreparedData(LocalStore(folder)).manifest.splits
    assert {name: split.samples for name, split in splits.items()} == {"test": 16}
