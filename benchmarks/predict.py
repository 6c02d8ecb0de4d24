"""`predict` against an ImageFolder loop with the same weights and the fast settings.

python benchmarks/predict.py RUN FOLDER   # FOLDER holds a folder of photos for each class

Each contender runs in a process of its own, and is timed after its imports and a warm-up.
"""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import plain

from shardtune.classifier.ensemble import Ensemble
from shardtune.classifier.hardware import Hardware, best_device
from shardtune.classifier.prediction import Classifier
from shardtune.classifier.saved import load_model
from shardtune.common.machine import usable_cores


def median_rate(label_all, repeats):
    rates = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        rates.append(len(label_all()) / (time.perf_counter() - began))
    return median(rates[1:])


def theirs(run, folder, repeats, workers):
    model, rule = plain.network(run)
    return median_rate(lambda: plain.answers(model, rule, folder, workers), repeats)


def ours(run, folder, repeats):
    model = load_model(run)
    classifier = Classifier(
        Ensemble([model]), Hardware.tuned(best_device(), usable_cores(), model.precision())
    )
    return median_rate(lambda: classifier.predict(folder, top_k=1), repeats)


def alone(contender, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(contender, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    task = arguments.run, arguments.folder, arguments.repeats
    rates = {workers: alone(theirs, *task, workers) for workers in (0, usable_cores())}
    for workers, rate in rates.items():
        print(f"plain, {workers} workers: {rate:.1f} img/s")
    rate = alone(ours, *task)
    print(f"predict: {rate:.1f} img/s, {rate / max(rates.values()):.2f} times the faster of those")


if __name__ == "__main__":
    main()
