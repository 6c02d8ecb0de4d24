"""Time to accuracy: from an image folder to a saved model, whole process, against tuned timm."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import mean

from commands import peer, shardtune


def ours(settings, folder):
    # An empty cache, so that preparing the shards is part of every run.
    environment = os.environ | {"SHARDTUNE_CACHE": str(folder)}
    command = shardtune("train", *settings, "--output", folder / "run")
    subprocess.run(command, env=environment, check=True)
    return json.loads((folder / "run/summary.json").read_text())["val"]["accuracy"]


def tuned_timm(settings, folder):
    return float(subprocess.check_output(peer("tuned", *settings, "--output", folder)).split()[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train/ and val/ class folders")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    results = {tuned_timm: [], ours: []}
    for seed in range(options.seeds):
        settings = ["--data", options.data, "--model", options.model, "--seed", seed]
        for contender, runs in results.items():
            with tempfile.TemporaryDirectory() as scratch:
                start = time.perf_counter()
                accuracy = contender(settings, Path(scratch))
                runs.append((accuracy, time.perf_counter() - start))
    print("| Run | Best val accuracy, mean | Seconds, mean |\n|---|---|---|")
    for contender, runs in results.items():
        accuracy, seconds = map(mean, zip(*runs, strict=True))
        print(f"| {contender.__name__} | {accuracy:.2%} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
