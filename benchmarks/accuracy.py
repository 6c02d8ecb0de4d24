"""Time to accuracy: from an image folder to a saved model, whole process, against a peer.

python benchmarks/accuracy.py flowers tuned --ours='--model resnet18.a1_in1k' --once=''
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from commands import peer, shardtune

SCORED = re.compile(r"val accuracy ([\d.]+)%, loss")


class Result(NamedTuple):
    accuracy: float
    seconds: float
    saved: tuple[tuple[float, float], ...] = ()
    """The accuracy of each model on the way, and when it was ready."""


def ours(settings, data, seed, folder):
    # An empty cache, so that preparing the shards is part of every run.
    environment = os.environ | {"SHARDTUNE_CACHE": str(folder)}
    words = [*shlex.split(settings), "--data", data, "--seed", seed, "--output", folder / "run"]
    start, saved = time.perf_counter(), []
    command = shardtune("train", *words)
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            sys.stderr.write(line)
            if score := SCORED.search(line):
                saved.append((float(score[1]) / 100, time.perf_counter() - start))
    seconds = time.perf_counter() - start
    summary = json.loads((folder / "run/summary.json").read_text())
    scored = "val" if (data / "val").exists() else "test"
    return Result(summary[scored]["accuracy"], seconds, tuple(saved) if scored == "val" else ())


def theirs(loop, data, seed, folder):
    start = time.perf_counter()
    printed = subprocess.check_output(
        peer(loop, "--data", data, "--seed", seed, "--output", folder)
    )
    return Result(float(printed.split()[-1]), time.perf_counter() - start)


def print_table(results, loop):
    target, budget = (mean(each[column] for each in results[loop]) for column in (0, 1))
    print("| Run | Accuracy by seed | Mean | Seconds | Speed-up | Ahead of the peer after |")
    print("|---" * 6 + "|")
    for name, runs in results.items():
        each = ", ".join(f"{run.accuracy:.1%}" for run in runs)
        accuracy, seconds = (mean(run[column] for run in runs) for column in (0, 1))
        ahead = [next((at for score, at in run.saved if score > target), None) for run in runs]
        when = f"{mean(ahead):.0f} s" if all(ahead) else ""
        speedup = f"{budget / seconds:.1f}"
        print(f"| {name} | {each} | {accuracy:.2%} | {seconds:.0f} | {speedup} | {when} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders in train/, and in val/ or test/")
    parser.add_argument("peer", choices=["tuned", "frozen", "lenet"], help="a loop of peers.py")
    parser.add_argument("--ours", action="append", default=[], help="settings for `train`")
    parser.add_argument("--once", action="append", default=[], help="the same, for one seed only")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    results = defaultdict(list)
    for seed in range(options.seeds):
        settings = options.ours + (options.once if seed == 0 else [])
        for contender, how in [(theirs, options.peer), *((ours, each) for each in settings)]:
            with tempfile.TemporaryDirectory() as scratch:
                result = contender(how, options.data, seed, Path(scratch))
            results[how or "no settings"].append(result)
            print(how, result, file=sys.stderr)
    print_table(results, options.peer)


if __name__ == "__main__":
    main()
