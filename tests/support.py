"""What tests in every folder share."""

import io
import os
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess

import numpy as np
import pytest
from PIL import Image

from shardtune.launch.cli import main

COLOURS = {"red": (200, 60, 60), "green": (60, 200, 60), "blue": (60, 60, 200)}


def shardtune(*words):
    """Run a command in this process, which spares importing torch again."""
    words, code = [str(word) for word in words], 0
    with redirect_stdout(io.StringIO()) as stdout, redirect_stderr(io.StringIO()) as stderr:
        try:
            main(words)
        except SystemExit as stop:
            code = stop.code
    return CompletedProcess(words, code, stdout.getvalue(), stderr.getvalue())


def photo(colour, seed, size=(48, 40)):
    """A blotchy picture, unlike any other seed's, that is mostly of one colour."""
    blotches = np.random.default_rng(seed).normal(COLOURS[colour], 50, (6, 6, 3))
    return Image.fromarray(blotches.clip(0, 255).astype(np.uint8)).resize(size)


def write_photos(folder, **counts):
    """Split folders of class folders, such as `train=50, val=22`, with a class for each colour."""
    samples = [split for split, count in counts.items() for _ in range(count)]
    for seed, split in enumerate(samples):
        colour = list(COLOURS)[seed % len(COLOURS)]
        (folder / split / colour).mkdir(parents=True, exist_ok=True)
        photo(colour, seed).save(folder / split / colour / f"{seed}.png")
    return folder


def need(present, what):
    """Skip a test whose program is not installed, except under CI, which installs them all."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
