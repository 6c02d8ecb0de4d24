"""Images a second at equal work: all layers, 224 px, the same batch, random weights.

Each contender is a process of its own, timed from outside by when its steps end. They take turns,
and the best round of each counts.
"""

import argparse
import os
import shlex
import subprocess
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

from commands import peer, shardtune


def seconds_a_step(command, log, marker, warmup, steps, cores=None):
    """Watches `log`, in which each line with `marker` stands for the same number of steps."""

    def wait_for(count):
        while not log.exists() or log.read_text().count(marker) < count:
            if process.poll() is not None:
                raise SystemExit(f"{command} ended early.")
            time.sleep(0.02)
        return time.perf_counter()

    pin = partial(os.sched_setaffinity, 0, sorted(os.sched_getaffinity(0))[:cores])
    with (
        (log.parent.parent / "stdout").open("w") as stdout,
        subprocess.Popen(command, stdout=stdout, preexec_fn=pin) as process,
    ):
        try:
            start = wait_for(warmup)
            return (wait_for(warmup + steps) - start) / steps
        finally:
            process.terminate()


def measure(name, options, shards):
    work = ["--model", options.model, "--batch-size", options.batch_size, "--epochs", 1000]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        work += ["--pretrained", "false", "--output", folder / "run"]
        if name in ("plain", "tuned", "ready"):
            (folder / "run").mkdir()
            (log := folder / "run/log").symlink_to(folder / "stdout")
            command = peer(name, "--data", options.data, *work)
            return seconds_a_step(command, log, "step", options.warmup, options.steps)
        ranks = {"shardtune": None, "one rank, one core": 1, "two ranks, two cores": 2}[name]
        every = options.warmup
        work += ["--image-size", 224, "--log-every", every, "--nproc", ranks or 1]
        work += shlex.split(options.ours)
        command, log = shardtune("train", "--data", shards, *work), folder / "run/metrics.jsonl"
        return seconds_a_step(command, log, "train/loss", 1, options.steps // every, ranks) / every


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and val/ class folders")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--warmup", type=int, default=2)
    parser.add_argument("--steps", type=int, default=20, help="a multiple of --warmup")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--scaling", action="store_true", help="compare two CPU ranks with one")
    parser.add_argument("--ours", default="", help="more settings for `train`")
    parser.add_argument("--loops", nargs="+", default=["plain", "tuned", "shardtune", "ready"])
    options = parser.parse_args()
    images = len(list(options.data.glob("train/*/*")))
    if (options.warmup + options.steps) * options.batch_size > images:
        parser.error("the steps must fit in one epoch, so that no validation is timed")
    names = options.loops
    if options.scaling:
        names = ["one rank, one core", "two ranks, two cores"]
    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        shards = Path(scratch, "shards")
        subprocess.run(shardtune("prep", options.data, shards), check=True)
        for name in names * options.rounds:
            rates[name].append(options.batch_size / measure(name, options, shards))
    print(f"| Loop | img/s in each round | Best, against {names[0]} |\n|---|---|---|")
    for name in names:
        rounds = ", ".join(f"{rate:.2f}" for rate in rates[name])
        print(f"| {name} | {rounds} | {max(rates[name]) / max(rates[names[0]]):.2f} |")


if __name__ == "__main__":
    main()
