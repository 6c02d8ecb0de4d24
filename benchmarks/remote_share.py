"""The bytes that each node fetches in one epoch of training from HTTP, against its share.

python benchmarks/remote_share.py --nodes 3 --shards 250

A node is one rank on this machine with a shard cache and a URL of its own. Linux only.
"""

import argparse
import os
import socket
import subprocess
import sys
from collections import Counter
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock, Thread
from typing import Any

from photos import write_photo

from shardtune.launch.cli import main as command

SETTINGS = "--model lenet5 --epochs 1 --batch-size 64 --threads 1 --workers 2"
fetched: Counter[tuple[str, str]] = Counter()  # Bytes, by node and split.
counting = Lock()


class CountingHandler(SimpleHTTPRequestHandler):
    """Serves the same folder as /0/, /1/ and so on, to tell the nodes apart."""

    def translate_path(self, path: str) -> str:
        return super().translate_path(Path(path).name)

    def copyfile(self, source: Any, target: Any) -> None:
        _, node, name = self.path.split("/")
        size = target.write(source.read())
        with counting:
            fetched[node, name.partition("-")[0]] += size

    def log_message(self, format: str, *words: Any) -> None:
        pass


def train(nodes: int, url: str, scratch: Path, more_settings: list[str]) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shared = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(nodes),
        "GROUP_WORLD_SIZE": str(nodes),
        "LOCAL_RANK": "0",
        "LOCAL_WORLD_SIZE": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
        "OMP_NUM_THREADS": "1",
        "WANDB_MODE": "disabled",
        "no_proxy": "127.0.0.1",
    }
    words = [sys.executable, "-m", "shardtune.train", *SETTINGS.split(), *more_settings]
    ranks = [
        subprocess.Popen(
            [*words, "--data", f"{url}/{node}", "--output", scratch / "run"],
            env=shared | {"RANK": str(node), "SHARDTUNE_SHARD_CACHE": f"{scratch}/cache{node}"},
        )
        for node in range(nodes)
    ]
    if {rank.wait() for rank in ranks} != {0}:
        sys.exit("Training failed.")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure each node's share of remote shards.")
    # The defaults do not divide evenly, which would be the best case.
    parser.add_argument("--nodes", type=int, default=3)
    parser.add_argument("--shards", type=int, default=250)
    parser.add_argument("--shard-samples", type=int, default=25)
    arguments, more_settings = parser.parse_known_args()
    with TemporaryDirectory() as name:
        scratch, images = Path(name), arguments.shards * arguments.shard_samples
        photos, shards = scratch / "photos", scratch / "shards"
        for number in range(images + images // 10):
            write_photo(photos / ("train" if number < images else "val"), 10, (32, 32), number)
        command(["prep", str(photos), str(shards), f"--shard-samples={arguments.shard_samples}"])
        share = sum(path.stat().st_size for path in shards.glob("train-*")) / arguments.nodes
        handler = partial(CountingHandler, directory=str(shards))
        with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
            Thread(target=server.serve_forever, daemon=True).start()
            train(arguments.nodes, f"http://127.0.0.1:{server.server_port}", scratch, more_settings)
            server.shutdown()
    print("| Node | Training MB | Times its share | Validation MB |\n" + "|---" * 4 + "|")
    for node in map(str, range(arguments.nodes)):
        training, validation = fetched[node, "train"], fetched[node, "val"]
        print(
            f"| {node} | {training / 1e6:.2f} | {training / share:.3f} | {validation / 1e6:.2f} |"
        )


if __name__ == "__main__":
    main()
