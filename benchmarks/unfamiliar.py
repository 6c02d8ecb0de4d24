"""The share of each folder's images, and of blank and noise frames, that a model finds unfamiliar.

python benchmarks/unfamiliar.py RUN OWN_HELD_OUT_FOLDER UNRELATED_FOLDER...
"""

import argparse
import random
from pathlib import Path
from statistics import mean

import numpy as np

from shardtune.classifier import load
from shardtune.data_prep.images import find_images

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("own", type=Path)
parser.add_argument("unrelated", type=Path, nargs="+")
options = parser.parse_args()


def drawn(folder, most):
    paths = list(find_images(folder))
    return random.Random(0).sample(paths, min(most, len(paths)))


chance = np.random.default_rng(0)
colours = [(0, 0, 0), (255, 255, 255), (128, 128, 128), *chance.integers(256, size=(5, 3))]
frames = [np.full((240, 320, 3), colour, np.uint8) for colour in colours]
frames += [
    chance.normal(level, spread, (240, 320, channels)).clip(0, 255).astype(np.uint8)
    for level, spread in ((128, 80), (128, 20), (10, 5), (200, 10))
    for channels in (1, 3)
]
sets = {options.own: drawn(options.own, 600), "blank and noise": frames}
sets |= {folder: drawn(folder, 100) for folder in options.unrelated}
classifier = load(options.run)
for name, images in sets.items():
    print(f"| {name} | {mean(each.unfamiliar for each in classifier.stream(images)):.1%} |")
