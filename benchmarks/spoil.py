"""Data for the quality gate, with synthetic labels: real photos, of which some are spoilt."""

import argparse
import random
from itertools import cycle
from pathlib import Path

from PIL import Image, ImageDraw, ImageFilter

VERDICTS = ("good", "blurry", "good", "too_far", "occluded")


def spoilt(photo, verdict, backgrounds, chance):
    width, height = photo.size
    if verdict == "blurry":
        return photo.filter(ImageFilter.GaussianBlur(chance.uniform(1.5, 5)))
    if verdict == "too_far":
        scale = chance.uniform(0.2, 0.4)
        scene = Image.open(chance.choice(backgrounds)).resize(photo.size)
        corner = int(width * chance.uniform(0.15, 0.5)), int(height * chance.uniform(0.1, 0.5))
        scene.paste(photo.resize((int(width * scale), int(height * scale))), corner)
        return scene
    if verdict == "occluded":
        left, top = width * chance.uniform(0.1, 0.4), height * chance.uniform(0, 0.4)
        colour = tuple(chance.randint(20, 200) for _ in "rgb")
        ImageDraw.Draw(photo).ellipse((left, top, left + width * 0.55, top + height * 0.65), colour)
    return photo


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="class folders in train/ and val/")
    parser.add_argument("backgrounds", type=Path, help="a folder of other photos")
    parser.add_argument("out", type=Path)
    options, chance = parser.parse_args(), random.Random(0)
    backgrounds = sorted(options.backgrounds.glob("*.jpg"))
    for split, name, every in (("train", "train", 3), ("val", "validation", 2)):
        paths = sorted(options.photos.glob(f"{split}/*/*.jpg"))[::every]
        for path, verdict in zip(paths, cycle(VERDICTS)):
            (folder := options.out / name / verdict).mkdir(parents=True, exist_ok=True)
            photo = spoilt(Image.open(path).convert("RGB"), verdict, backgrounds, chance)
            photo.save(folder / path.name, quality=90)


if __name__ == "__main__":
    main()
