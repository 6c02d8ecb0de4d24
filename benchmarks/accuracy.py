"""Time to accuracy: from an image folder to a saved model, whole process, against the peers.

    python benchmarks/accuracy.py DATA/flowers DATA/trashnet DATA/gtsrb DATA/eurosat DATA/magtile

Every contender gets the same seeds. The peers are told what an expert sees at a glance; shardtune
is told nothing. The first contender is the one that the others are compared with.
"""

import argparse
import json
import shlex
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import numpy as np
from commands import timed_rows

from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings

EXPERTS_CHOICES = {
    "gtsrb": "--flips none",
    "eurosat": "--flips both",
    "magtile": "--flips both --whole",
    "steering": "--flips none --whole",
}
TABLES = {"scenes": "tags.csv", "steering": "labels.csv"}
HEADLINES = ("accuracy", "mean_average_precision", "r2")
PEERS = {
    "expert": "expert",
    "quick": "expert --size 128",
    "frozen": "frozen --epochs 15",
    "lenet": "lenet --epochs 20",
}
CONTENDERS = ["expert", "quick", "--model resnet18.a1_in1k", ""]


def write_table(data, labels, path):
    """For the peers: the split that shardtune makes of a table of tags or numbers."""
    shards, rows = open_data(str(data), PrepSettings(labels=labels)), []
    for split in ("train", "val"):
        samples = shards.split(split)
        ids = np.arange(len(samples))
        targets = samples.targets(ids).reshape(len(ids), -1).tolist()
        paths = (samples.source_path(*place) for place in samples.locate(ids))
        rows += [(path, split, own) for path, own in zip(paths, targets, strict=True)]
    path.write_text(json.dumps(rows))


def measure(contender, data, seed, experts_choices):
    labels = data / TABLES[data.name] if data.name in TABLES else None
    with TemporaryDirectory() as scratch:
        if contender in PEERS:
            loop, *words = shlex.split(f"{PEERS[contender]} {experts_choices}")
            if labels:
                write_table(data, labels, table := Path(scratch, "table.json"))
                words += ["--table", table]
        else:
            loop, words = "shardtune", shlex.split(contender) + ["--labels", labels] * bool(labels)
        rows, seconds = timed_rows(loop, [*words, "--data", data, "--seed", seed])
    split = "test" if loop == "shardtune" and any("test/loss" in row for row in rows) else "val"
    scores = [
        (row[key], row.get(f"{split}/balanced_accuracy", row[key]), row["at"])
        for row in rows
        for key in row.keys() & {f"{split}/{name}" for name in HEADLINES}
    ]
    return {"scores": scores, "seconds": seconds}


def best(run):
    return max(run["scores"])[0]


def seconds_to(accuracy, runs):
    times = [next((at for score, _, at in run["scores"] if score >= accuracy), 0) for run in runs]
    return f"{mean(times):.0f}" if all(times) else "not always"


def print_table(name, results):
    peers = {peer: mean(map(best, runs)) for peer, runs in results.items() if peer in PEERS}
    budget = mean(run["seconds"] for run in next(iter(results.values())))
    headings = [name, "Best by seed", "Best", "Last", "Last, balanced", "Seconds", "Speed-up"]
    headings += [f"Seconds to {peer}'s {accuracy:.1%}" for peer, accuracy in peers.items()]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    for contender, runs in results.items():
        seconds = mean(run["seconds"] for run in runs)
        cells = [contender or "no settings", ", ".join(f"{best(run):.1%}" for run in runs)]
        cells.append(f"{mean(map(best, runs)):.1%}")
        cells += [f"{mean(run['scores'][-1][column] for run in runs):.1%}" for column in (0, 1)]
        cells += [f"{seconds:.0f}", f"{budget / seconds:.1f}"]
        cells += [seconds_to(accuracy, runs) for accuracy in peers.values()]
        print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "sets", nargs="+", type=Path, help="class folders in train/, and val/ or test/"
    )
    parser.add_argument(
        "--run", action="append", help=f"one of {[*PEERS]}, or settings for `train`"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--expert", help="the peers' --flips and --whole, for another set")
    parser.add_argument("--results", type=Path, help="a JSON file; what it holds is not run again")
    options = parser.parse_args()
    saved = options.results and options.results.exists()
    known = json.loads(options.results.read_text()) if saved else {}
    for data in options.sets:
        choices = options.expert or EXPERTS_CHOICES.get(data.name, "")
        results = {contender: [] for contender in options.run or CONTENDERS}
        for seed in options.seeds:
            for contender, runs in results.items():
                if (key := f"{data.name} {seed} {contender}") not in known:
                    known[key] = measure(contender, data, seed, choices)
                if options.results:
                    options.results.write_text(json.dumps(known))
                runs.append(known[key])
        print_table(data.name, results)


if __name__ == "__main__":
    main()
