import io
import multiprocessing
import os
import shutil
import time
import traceback
from base64 import b64encode
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Barrier, Thread
from types import SimpleNamespace
from urllib.parse import urlsplit

import numpy as np
import pytest
from support import shardtune, write_photos

from shardtune.common.errors import UserError
from shardtune.data_prep.location import open_data, without_credentials
from shardtune.data_prep.settings import PrepSettings
from shardtune.data_prep.shards import remote
from shardtune.data_prep.shards.download_cache import ShardCache
from shardtune.data_prep.shards.prefetch import prefetching

FIRST, LAST = "train-000000.tar", "train-000005.tar"
PASSWORD, TOKEN = "open/sesame", "swordfish"


class Handler(SimpleHTTPRequestHandler):
    """Wants a password and a token, counts downloads, and misbehaves when told to."""

    protocol_version = "HTTP/1.1"

    def send_head(self):
        url = urlsplit(self.path)
        name = Path(url.path).name
        login = "Basic " + b64encode(f"ada:{PASSWORD}".encode()).decode()
        if (self.headers["Authorization"], url.query) != (login, f"token={TOKEN}"):
            return self.send_error(403)
        self.server.downloads[name] += self.command == "GET"
        self.fault = next(self.server.faults.get(name, iter(())), None)
        if self.server.gate and self.command == "GET" and name.endswith(".tar"):
            self.server.gate.wait(30)
        if self.fault == "busy":
            return self.send_error(503)
        if self.server.serves_ranges and self.headers["Range"]:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            content = (self.server.folder / name).read_bytes()[first : last + 1]
            self.send_response(206)
            self.send_header("Content-Length", len(content))
            self.end_headers()
            return io.BytesIO(content)
        return super().send_head()

    def copyfile(self, source, target):
        content = source.read()
        self.close_connection = self.fault == "drop"
        target.write({"drop": content[:1000], "garble": content[::-1]}.get(self.fault, content))

    def log_message(self, *words):
        pass


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remote")
    photos = write_photos(folder / "photos", train=24, val=6)
    assert shardtune("prep", photos, folder / "shards", "--shard-samples", 4).returncode == 0
    return folder / "shards"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDTUNE_SHARD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(remote, "PAUSES", (0, 0, 0))
    return tmp_path / "cache"


@pytest.fixture
def server(prepared, tmp_path, caplog):
    folder = shutil.copytree(prepared, tmp_path / "served")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.folder, server.downloads, server.faults = folder, Counter(), {}
        server.gate, server.serves_ranges = None, False
        server.url = f"http://ada:{PASSWORD}@127.0.0.1:{server.server_port}/?token={TOKEN}"
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()
    assert not [each for each in caplog.get_records("call") if TOKEN in each.getMessage()]


def training_split(source):
    return open_data(str(source), PrepSettings()).split("train")


def contents(samples):
    return [
        (samples.image(*place).tobytes(), samples.label(*place), samples.source_path(*place))
        for place in samples.locate(np.arange(len(samples)))
    ]


def read_in_forked_workers(samples, expected):
    def read():
        assert contents(samples) == expected

    workers = [multiprocessing.get_context("fork").Process(target=read) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]


def refusal(source):
    """The message, once it is known that not even a traceback would give a secret away."""
    with pytest.raises(UserError) as caught:
        contents(training_split(source))
    shown = "".join(traceback.format_exception(caught.value))
    assert "sesame" not in shown and TOKEN not in shown
    return str(caught.value)


@pytest.mark.parametrize(
    ("source", "shown"),
    [
        ("photos/me@home?.d", "photos/me@home?.d"),
        ("https://ada:secret@host:8443/pets/?sig=a@b#top", "https://host:8443/pets"),
        ("https://token@host/pets", "https://host/pets"),
        ("https://ada:a@b/c#d@host/pets", "https://host/pets"),
        ("https://ada:what?@host/pets", "https://host/pets"),
        ("https://host:8443/pets@2", "https://host:8443/pets@2"),
        ("http://[::1]:8000/pets@2?sig=1", "http://[::1]:8000/pets@2"),
        ("S3://KEY:se/cr+et@bucket/pets", "s3://bucket/pets"),
    ],
)
def test_credentials_are_left_out(source, shown):
    assert without_credentials(source) == shown


def test_forked_workers_fetch_each_file_once_between_them(server, prepared):
    samples = training_split(server.url)
    read_in_forked_workers(samples, contents(training_split(prepared)))
    names = ["manifest.json", *(path.name for path in prepared.glob("train-*.???"))]
    assert server.downloads == dict.fromkeys(names, 1)
    assert samples.store.read_file("manifest.json") == (prepared / "manifest.json").read_bytes()


def steps_of(*ids):
    return [SimpleNamespace(ids=np.array(each)) for each in ids]


def wait_for_downloads(samples):
    while samples.store._downloads.unfinished:
        time.sleep(0.01)


def test_the_shards_of_later_steps_are_fetched_at_once_and_only_once(server, prepared):
    samples, steps = training_split(server.url), steps_of([0, 4], [8, 1], [12, 16, 20])
    server.gate = Barrier(6)  # No shard is sent until all are asked for.
    ahead = prefetching(samples, steps)
    assert next(ahead) is steps[0]
    read_in_forked_workers(samples, contents(training_split(prepared)))
    assert not server.gate.broken
    assert list(ahead) == steps[1:]
    assert set(server.downloads.values()) == {1}


def test_fetching_ahead_keeps_within_its_share_of_the_cache(server):
    samples = training_split(server.url)
    samples.store.prefetch_bytes = samples.shards[0].size + 1
    next(prefetching(samples, steps_of([0], [4], [8], [12])))
    wait_for_downloads(samples)
    assert sorted(name for name in +server.downloads if ".tar" in name) == [
        FIRST,
        "train-000001.tar",
    ]


def test_a_failure_to_fetch_ahead_is_reported_by_the_read(server):
    (server.folder / FIRST).unlink()
    samples = training_split(server.url)
    samples.store.prefetch(samples.shards)
    wait_for_downloads(samples)
    with pytest.raises(UserError, match=f"has no {FIRST}"):
        contents(samples)


@pytest.mark.parametrize("serves_ranges", [True, False])
def test_a_large_shard_comes_in_pieces_if_it_can(server, prepared, monkeypatch, serves_ranges):
    monkeypatch.setattr(remote, "LEAST_PIECE", 3000)
    server.serves_ranges, server.faults[FIRST] = serves_ranges, iter(["drop", "busy"])
    assert contents(training_split(server.url)) == contents(training_split(prepared))
    pieces = -(-(prepared / LAST).stat().st_size // 3000)
    assert server.downloads[LAST] == (pieces if serves_ranges else 1)


def test_fingerprints_are_fetched_once(server, prepared):
    expected = training_split(prepared).fingerprints()
    for _ in range(2):
        assert (training_split(server.url).fingerprints() == expected).all()
    assert {count for name, count in server.downloads.items() if ".meta" in name} == {1}


def test_a_bad_network_costs_only_retries(server, prepared):
    server.faults[FIRST] = iter(["drop", "busy", "garble"])
    server.faults[LAST] = iter(["busy", "busy"])
    server.faults["manifest.json"] = iter(["busy"])
    assert contents(training_split(server.url)) == contents(training_split(prepared))
    assert server.downloads[FIRST] == 4


def test_a_server_that_stays_down_is_given_up_on(server):
    server.faults[FIRST] = iter(["busy"] * 9)
    assert "in 4 tries (HTTP 503)" in refusal(server.url)


def test_a_damaged_shard_is_named_and_not_kept(server, cache):
    shard = server.folder / FIRST
    shard.write_bytes(shard.read_bytes()[::-1])
    assert refusal(server.url).startswith(f"{FIRST} in http://127.0.0.1")
    assert not list(cache.glob(f"*-{shard.stat().st_size}.*"))


def test_an_unfinished_upload_is_refused_before_any_shard_is_fetched(server):
    os.truncate(server.folder / LAST, 512)
    assert "has 512 bytes" in refusal(server.url)
    (server.folder / LAST).unlink()
    assert f"has no {LAST}" in refusal(server.url)
    assert not server.downloads[FIRST]


def test_mistakes_are_named(server, monkeypatch):
    assert "Check your credentials" in refusal(server.url + "x")
    assert "has no manifest.json" in refusal(server.url.replace("/?", "/elsewhere?"))
    assert "http, https or s3" in refusal(server.url.replace("http", "ftp"))
    monkeypatch.setenv("SHARDTUNE_SHARD_CACHE_GB", "hash_scores")
    assert "SHARDTUNE_SHARD_CACHE_GB cannot be 'hash_scores'" in refusal(server.url)


def test_a_cache_smaller_than_a_shard_still_serves_everyone(server, prepared, cache, monkeypatch):
    monkeypatch.setenv("SHARDTUNE_SHARD_CACHE_GB", "1e-9")
    read_in_forked_workers(training_split(server.url), contents(training_split(prepared)))
    assert len(list(cache.glob("*.download"))) <= 3  # Each worker's last.


def test_the_least_recently_used_file_goes_first(tmp_path):
    cache, fetched = ShardCache(tmp_path, capacity=20), []
    abandoned = tmp_path / f"{'0' * 32}-10.download.partial"
    abandoned.touch()
    (tmp_path / "notes.txt").write_text("Not the cache's to delete.")

    def download(letter, target):
        fetched.append(letter)
        target.write_text(letter * 10)

    for letter in "abacab":
        for path in tmp_path.iterdir():  # File times are too coarse to tell these reads apart.
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.read(letter, 10, partial(download, letter), 4, 2) == letter.encode() * 2
    assert fetched == list("abcb")
    assert len(list(tmp_path.glob("*.download*"))) == 2
    assert (tmp_path / "notes.txt").exists()


def test_s3(prepared, tmp_path, monkeypatch):
    from moto.server import ThreadedMotoServer
    from s3fs import S3FileSystem

    monkeypatch.setattr(remote, "LEAST_PIECE", 8000)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        bucket = S3FileSystem(key="dummy", secret="dummy", skip_instance_cache=True)
        bucket.mkdir("data")
        bucket.put(str(prepared), "data/pets", recursive=True)
        url = f"s3://dummy:{PASSWORD}@data/pets"
        read_in_forked_workers(training_split(url), contents(training_split(prepared)))

        monkeypatch.setenv("SHARDTUNE_SHARD_CACHE", str(tmp_path / "another node"))
        bucket.pipe_file(f"data/pets/{FIRST}", (prepared / FIRST).read_bytes()[::-1])
        assert refusal(url).startswith(f"{FIRST} in s3://data/pets is damaged")
        assert "has no manifest.json" in refusal(url + "/elsewhere")
    finally:
        server.stop()
