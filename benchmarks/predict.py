"""`predict` against a plain fp32 ImageFolder loop with the same weights.

python benchmarks/predict.py RUN FOLDER   # FOLDER holds a folder of photos for each class

Each contender runs in a process of its own, and is timed after its imports and a warm-up.
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import torch
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from shardtune.classifier.hardware import Hardware, best_device
from shardtune.classifier.prediction import Classifier
from shardtune.classifier.saved import load_model, model_folder, read_blueprint
from shardtune.data_prep.machine import usable_cores

PLAIN_BATCH = 32


def median_rate(label_all: Callable[[], int], repeats: int) -> float:
    rates = []
    for _ in range(1 + repeats):
        began = time.perf_counter()
        rates.append(label_all() / (time.perf_counter() - began))
    return median(rates[1:])


def plain(run: Path, folder: Path, repeats: int, workers: int) -> float:
    torch.set_num_threads(usable_cores())
    network, device = load_model(run).network, best_device()
    body, rule = network.body, network.blueprint.preprocessing
    body.to(device, memory_format=torch.contiguous_format)
    interpolation = transforms.InterpolationMode(rule.interpolation)
    steps = [
        transforms.Resize(round(rule.size / rule.crop), interpolation),
        transforms.CenterCrop(rule.size),
        transforms.ToTensor(),
        transforms.Normalize(rule.mean, rule.std),
    ]
    # Forked, as in a script of its own; spawned workers would each import torch again.
    options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}

    @torch.inference_mode()
    def label_all() -> int:
        loader = DataLoader(ImageFolder(folder, transforms.Compose(steps)), PLAIN_BATCH, **options)
        return sum(len(body(images.to(device)).argmax(1).tolist()) for images, _ in loader)

    return median_rate(label_all, repeats)


def ours(run: Path, folder: Path, repeats: int) -> float:
    classifier = Classifier(load_model(run), Hardware.tuned(best_device(), usable_cores()))
    return median_rate(lambda: sum(1 for _ in classifier.stream(folder, top_k=1)), repeats)


def alone(contender: Callable[..., float], *arguments: object) -> float:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(contender, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    task = arguments.run, arguments.folder, arguments.repeats
    if read_blueprint(model_folder(arguments.run)).flip_average:
        print("This model averages mirror images: predict makes two passes, the plain loop one.")
    rates = {workers: alone(plain, *task, workers) for workers in (0, usable_cores())}
    for workers, rate in rates.items():
        print(f"plain, {workers} workers: {rate:.1f} img/s")
    rate = alone(ours, *task)
    print(f"predict: {rate:.1f} img/s, {rate / max(rates.values()):.2f} times the faster of those")


if __name__ == "__main__":
    main()
