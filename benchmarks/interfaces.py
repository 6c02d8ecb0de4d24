"""Every command and the Python API, as whole processes, each beside a plain script."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from commands import peer, script, shardtune

API = "import sys; from shardtune.classifier import load; load(sys.argv[1]).predict(sys.argv[2])"
ONE_PLAIN_EPOCH = ("--freeze=none", "--head-samples=0", "--image-size=224", "--epochs=1")


def seconds(command):
    start = time.perf_counter()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def contests(data, model, scratch):
    """In an order in which each finds what it needs."""
    shards, run, val = scratch / "shards", scratch / "run", data / "val"
    training = shardtune("train", "--data", shards, "--output", run, "--model", model)
    training += ONE_PLAIN_EPOCH
    yield "--help", shardtune("train", "--help"), peer("--help")
    yield "prep", shardtune("prep", data, shards), script("prep_plain", data, scratch / "tars")
    expert = peer("expert", "--data", data, "--output", scratch, "--model", model, "--epochs", 1)
    yield "train, one epoch", training, expert
    summary = json.loads((run / "summary.json").read_text())
    (run / "summary.json").write_text(json.dumps(summary | {"status": "stopped"}))
    yield "resume after the last step", training, script("plain", "resume", run, val)
    evaluation = script("plain", "evaluate", run, val)
    yield "eval", shardtune("eval", run), evaluation
    yield "eval --data FOLDER", shardtune("eval", run, "--data", val), evaluation
    prediction = script("plain", "predict", run, data / "train")
    yield "predict", shardtune("predict", run, data / "train"), prediction
    yield "Python API", [sys.executable, "-c", API, run, data / "train"], prediction
    twice = script("plain", "predict_twice", run, val)
    yield "eval, an ensemble of two", shardtune("eval", run, run), twice
    yield "predict, an ensemble of two", shardtune("predict", run, run, val), twice
    maps = shardtune("predict", run, val, "--heat-maps", scratch / "maps")
    yield "predict --heat-maps", maps, script("plain", "heat_maps", run, val, scratch)
    audit = shardtune("audit", data / "train", "--output", scratch / "audit", "--model", model)
    yield "audit", audit, script("plain", "audit", run, data / "train")
    export = shardtune("export", run, "--to", "onnx", "--output", scratch / "ours.onnx")
    yield "export", export, script("plain", "export", run, scratch / "plain.onnx")
    comparison = shardtune("compare", run, "--picture", scratch / "ours.png")
    yield "compare", comparison, script("plain", "compare", run, scratch / "plain.png")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="class folders of .jpg files in train/ and val/")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    options = parser.parse_args()
    print("| Command | Seconds | Plain script | Speed-up |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SHARDTUNE_CACHE"] = scratch
        timed = {}
        for name, ours, plain in contests(options.data, options.model, Path(scratch)):
            own = seconds(ours)
            other = timed[str(plain)] = timed.get(str(plain)) or seconds(plain)
            print(f"| {name} | {own:.1f} | {other:.1f} | {other / own:.1f} |", flush=True)


if __name__ == "__main__":
    main()
