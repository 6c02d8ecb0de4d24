"""A prepared folder on HTTP or S3, read through the node's cache."""

import errno
import hashlib
import math
import os
import random
import time
from base64 import b64encode
from collections.abc import Callable
from functools import cache, partial
from http import HTTPStatus
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import aiohttp
import fsspec

from ...common.errors import UserError
from ...common.logging import log
from .download_cache import ShardCache
from .manifest import INDEX_ROW, Shard
from .prefetch import CONNECTIONS, Downloads
from .reader import damaged
from .urls import Url

PAUSES = (0.5, 1, 2, 4, 8, 16, 32)  # Seconds before each retry.
SILENCE_SECONDS = 30
BAD_COPIES = 3  # Once may be the network. This often is the file.
LIVE_SHARDS = 64 * 3  # The most that an epoch has in use at once, over all nodes.
LEAST_PIECE, MOST_PIECE = 2**17, 2**23  # Bytes in one request.


class _File(NamedTuple):
    sha256: str
    size: int


class RemoteStore:
    def __init__(self, url: Url) -> None:
        if url.scheme not in ("http", "https", "s3"):
            raise UserError(f"Cannot read {url}. Give a folder, or an http, https or s3 URL.")
        if url.scheme == "s3" and not find_spec("s3fs"):
            raise UserError("Reading from S3 needs s3fs. Install shardtune's `s3` extra.")
        self.url = url
        self.location = str(url)
        self.cache = ShardCache.from_environment()
        self._downloads = Downloads()
        self._has_ranges: bool | None = None
        self._files: dict[str, _File] = {}
        self._next_meta: dict[str, str] = {}
        # The rest of the cache holds the shards in use, and what the node's other ranks fetch.
        ranks = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        self.prefetch_bytes = max(1, self.cache.capacity // (3 * ranks))

    def read_file(self, name: str) -> bytes:
        following = name
        for _ in range(CONNECTIONS):  # Whoever reads one shard's fingerprints reads them all.
            if following := self._next_meta.get(following, ""):
                self._prefetch(following)
        if name in self._files:
            return self._read_cached(name, 0, None)
        return self._request(name, lambda files, path: bytes(files.cat_file(path)))

    def read_range(self, shard: Shard, offset: int, size: int) -> bytes:
        return self._read_cached(shard.name, offset, size)

    def check(self, shards: list[Shard]) -> None:
        """Asks only for the last shard, which is the one that an unfinished upload lacks."""
        if not shards or shards[-1].name in self._files:
            return
        last = shards[-1]
        size = self._request(last.name, lambda files, path: files.size(path))
        if size not in (None, last.size):
            raise damaged(self, last.name, f"has {size} bytes, not {last.size}")
        for shard in shards:
            index_size = shard.samples * INDEX_ROW.itemsize
            self._files[shard.name] = _File(shard.sha256, shard.size)
            self._files[shard.index_name] = _File(shard.index_sha256, index_size)
            if shard.meta_sha256:  # It is about as large as the index.
                self._files[shard.meta_name] = _File(shard.meta_sha256, index_size)
        self._next_meta |= pairwise(shard.meta_name for shard in shards if shard.meta_sha256)
        nodes = int(os.environ.get("GROUP_WORLD_SIZE", 1))
        needed = sum(shard.size for shard in shards[: max(LIVE_SHARDS // nodes, 3)])
        if needed > self.cache.capacity:
            log.warning(
                "The shard cache holds %.3g GB, but %.3g GB of shards can be in use at once, so "
                "some may be fetched again and again. Raise SHARDTUNE_SHARD_CACHE_GB.",
                self.cache.capacity / 1e9,
                needed / 1e9,
            )

    def prefetch(self, shards: list[Shard]) -> None:
        for name in [shard.index_name for shard in shards] + [shard.name for shard in shards]:
            self._prefetch(name)

    def cancel_prefetch(self) -> None:
        self._downloads.cancel()

    def _prefetch(self, name: str) -> None:
        if not self.cache.holds(*self._files[name]):
            self._downloads.add(name, partial(self._read_cached, name, 0, 0))

    def _read_cached(self, name: str, offset: int, length: int | None) -> bytes:
        return self.cache.read(*self._files[name], partial(self._download, name), offset, length)

    def _download(self, name: str, target: Path) -> None:
        sha256, size = self._files[name]
        for _ in range(BAD_COPIES):
            if name.endswith(".tar") and size > 2 * LEAST_PIECE and self._serves_ranges():
                self._download_in_pieces(name, size, target)
            else:
                self._request(name, lambda files, path: files.get_file(path, str(target)))
            with target.open("rb") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() == sha256:
                    return
        raise damaged(self, name, "is damaged: it fails its checksum")

    def _serves_ranges(self) -> bool:
        """A server that does not sends the whole file, so a small one is tried."""
        if self._has_ranges is None:
            name = next(name for name in self._files.copy() if name.endswith(".idx"))
            self._has_ranges = self._request(name, _gives_second_byte)
        return self._has_ranges

    def _download_in_pieces(self, name: str, size: int, target: Path) -> None:
        """A server limits each connection, so a few shards share out those that many would use."""
        target.write_bytes(b"")
        start = 0
        while start < size:
            shards = sum(each.endswith(".tar") for each in self._downloads.unfinished.copy())
            pieces = max(1, CONNECTIONS // max(1, shards))
            piece = min(MOST_PIECE, max(LEAST_PIECE, math.ceil((size - start) / pieces)))
            end = min(size, start + pieces * piece)
            self._request(name, partial(_copy_ranges, target, [*range(start, end, piece), end]))
            start = end

    def _request[T](self, name: str, call: Callable[[fsspec.AbstractFileSystem, str], T]) -> T:
        path = f"{self.url}/{name}"
        if self.url.query and self.url.scheme != "s3":
            path += f"?{self.url.query}"
        pauses = iter(PAUSES)
        while True:
            self._downloads.stop_if_cancelled()
            try:
                return call(_file_system(self.url, os.getpid()), path)
            except Exception as error:
                # The libraries' messages quote the whole URL, so none is shown or chained.
                cause = _network_cause(error)
                refusal, kind = self._refusal(name, cause), _describe(cause)
            if refusal:
                raise refusal
            if (pause := next(pauses, None)) is None:
                raise UserError(
                    f"Could not fetch {name} from {self.location} in {len(PAUSES) + 1} tries "
                    f"({kind}). Check the URL, and that this machine can reach the server."
                )
            log.warning("Fetching %s failed (%s). Trying again.", name, kind)
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # Ranks share a seed.

    def _refusal(self, name: str, error: BaseException) -> UserError | None:
        """The message for a failure that trying again will not cure."""
        status = getattr(error, "status", None)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            return UserError(
                f"The disk of {self.cache.folder} is full. Lower SHARDTUNE_SHARD_CACHE_GB, or set "
                "SHARDTUNE_SHARD_CACHE to a folder on another disk."
            )
        if isinstance(error, FileNotFoundError) or status == HTTPStatus.NOT_FOUND:
            return UserError(
                f"{self.location} has no {name}. The URL must name a whole copy of a folder that "
                "`shardtune prep` wrote."
            )
        if (
            isinstance(error, PermissionError)
            or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            or "Credentials" in type(error).__name__  # botocore's, which may not be installed.
        ):
            return UserError(f"{self.location} refused access to {name}. Check your credentials.")
        if isinstance(error, aiohttp.InvalidURL):
            return UserError(f"{self.location} is not a valid URL. Check its host and port.")
        return None


def _gives_second_byte(files: fsspec.AbstractFileSystem, path: str) -> bool:
    try:
        return len(files.cat_file(path, start=1, end=2)) == 1
    except ValueError:  # fsspec's word for a server that ignores ranges.
        return False


def _copy_ranges(
    target: Path, bounds: list[int], files: fsspec.AbstractFileSystem, path: str
) -> None:
    """Fetched all at once."""
    pieces = files.cat_ranges([path] * (len(bounds) - 1), bounds[:-1], bounds[1:])
    for piece in pieces:
        if isinstance(piece, Exception):
            raise piece
    with target.open("r+b") as file:
        file.seek(bounds[0])
        file.writelines(pieces)


def _network_cause(error: Exception) -> BaseException:
    """When asked for a size, fsspec calls every HTTP failure a missing file."""
    wrapped = isinstance(error, FileNotFoundError) and error.__cause__
    return wrapped if isinstance(wrapped, aiohttp.ClientError | TimeoutError) else error


def _describe(error: BaseException) -> str:
    if isinstance(error, aiohttp.ClientResponseError):
        return f"HTTP {error.status}"
    return type(error).__name__


@cache
def _file_system(url: Url, pid: int) -> fsspec.AbstractFileSystem:
    """One for each process. A forked worker keeps its parent's too, unused, because collecting
    that one would close the parent's connections."""
    if url.scheme == "s3":
        keys = {"key": url.user, "secret": url.password} if url.user else {}
        pool = {"max_pool_connections": CONNECTIONS}
        return fsspec.filesystem("s3", skip_instance_cache=True, config_kwargs=pool, **keys)
    login = b64encode(f"{url.user}:{url.password}".encode()).decode()
    timeout = aiohttp.ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
    return fsspec.filesystem(
        "http",
        skip_instance_cache=True,
        retries=0,  # Its own would log the URL, token and all.
        client_kwargs={"timeout": timeout, "trust_env": True},  # Compute nodes often need a proxy.
        headers={"Authorization": f"Basic {login}"} if url.user or url.password else {},
    )
