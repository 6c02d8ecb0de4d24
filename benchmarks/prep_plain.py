"""The script that people write in place of `prep`: Pillow and ShardWriter, on every core.

It stores the same three members as `prep`, at the same size, and never enlarges an image.
"""

import io
import json
import random
import sys
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from PIL import Image
from webdataset import ShardWriter

from shardtune.common.machine import usable_cores
from shardtune.data_prep.settings import PrepSettings


def write(
    out: Path, classes: dict[str, int], short_side: int, part: int, paths: list[Path]
) -> None:
    with ShardWriter(f"{out}/{part}-%06d.tar", maxcount=4096, verbose=0, mtime=0) as writer:
        for key, path in enumerate(paths):
            image, content = Image.open(path), io.BytesIO()
            image.draft("RGB", (short_side, short_side))
            image = image.convert("RGB")
            if (scale := short_side / min(image.size)) < 1:
                image = image.resize((round(image.width * scale), round(image.height * scale)))
            image.save(content, "JPEG", quality=90)
            about = json.dumps({"path": str(path)}).encode()
            sample = {"jpg": content.getvalue(), "cls": classes[path.parent.name], "json": about}
            writer.write({"__key__": f"{part}-{key}", **sample})


def main(source: Path, out: Path) -> None:
    paths, cores = list(source.rglob("*.jpg")), usable_cores()
    random.shuffle(paths)
    classes = {name: n for n, name in enumerate(sorted({path.parent.name for path in paths}))}
    out.mkdir()
    with get_context("fork").Pool(cores) as pool:
        parts = [(part, paths[part::cores]) for part in range(cores)]
        pool.starmap(partial(write, out, classes, PrepSettings().stored_size), parts)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
