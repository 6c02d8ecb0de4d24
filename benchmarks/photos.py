"""Generated photos, each unlike the others, in class folders."""

import argparse
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops


def write_photo(folder: Path, classes: int, size: tuple[int, int], number: int) -> None:
    """Blotches under grain, which at 12 megapixels make a file of a few megabytes."""
    random = np.random.default_rng(number)
    image = Image.fromarray(random.integers(0, 232, (6, 8, 3), np.uint8)).resize(size)
    tile = random.integers(0, 24, (min(size[1], 256), size[0], 1), np.uint8).repeat(3, axis=2)
    grain = Image.fromarray(np.resize(tile, (size[1], size[0], 3)))
    path = folder / f"class{number % classes}" / f"{number}.jpg"
    path.parent.mkdir(parents=True, exist_ok=True)
    ImageChops.add(image, grain).save(path, quality=90)


def write_photos(folder: Path, classes: int, size: tuple[int, int], numbers: range) -> None:
    with Pool() as pool:
        pool.map(partial(write_photo, folder, classes, size), numbers)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the number of the first photo")
    options = parser.parse_args()
    write_photos(
        options.folder, 10, (500, 375), range(options.first, options.first + options.count)
    )
