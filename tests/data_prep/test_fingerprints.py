import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps
from support import photo

from shardtune.common.errors import UserError
from shardtune.data_prep.fingerprints import FINGERPRINT, distinct, matches
from shardtune.data_prep.folds import assign_folds
from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings, Purpose
from shardtune.data_prep.shards.reader import LocalStore, PreparedData
from shardtune.data_prep.tones import Decoding


def write(folder, images, suffix="png", **options):
    for number, image in enumerate(images):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        image.save(folder / str(number % 2) / f"{number}.{suffix}", **options)
    return folder


def scored(folder, stored_size=256):
    data = open_data(str(folder), PrepSettings(stored_size=stored_size), Purpose.SCORING)
    return data.split("test").fingerprints()


def everything(data):
    return np.concatenate([data.split(name).fingerprints() for name in data.manifest.splits])


def scenes(seeds):
    return [photo("red", seed, (160, 120)) for seed in seeds]


@pytest.mark.parametrize(
    "change",
    [lambda image: image, ImageOps.mirror, lambda image: image.resize((80, 60))],
    ids=["saved again", "mirrored", "resized"],
)
def test_copies_are_recognised_at_any_stored_size_and_others_are_not(
    source, prep, tmp_path, change
):
    write(source, scenes(range(20)))
    known = everything(prep("--stored-size", 64).data)
    copies = write(tmp_path / "copies", map(change, scenes(range(20))), "jpg", quality=60)
    assert matches(scored(copies), known).all()
    assert not matches(scored(write(tmp_path / "new", scenes(range(20, 40)))), known).any()
    assert FINGERPRINT.itemsize == 32
    assert len(distinct(np.concatenate([known, known]))) == 20
    assert not matches(known, known[:0]).any()


def test_frames_of_a_fixed_camera_are_no_copies_of_each_other(source, prep, tmp_path):
    def frame(number):
        image, x, y = photo("green", 0, (128, 128)), 10 + number % 6 * 18, 10 + number // 6 * 18
        ImageDraw.Draw(image).ellipse((x, y, x + 5, y + 5), "white")
        return image

    write(source, map(frame, range(0, 36, 2)))
    known = everything(prep().data)
    assert not matches(scored(write(tmp_path / "new", map(frame, range(1, 36, 2)))), known).any()
    assert matches(scored(source, 32), known).all()


def test_plain_colours_match_only_themselves(source, tmp_path):
    known = scored(write(source, [Image.new("L", (32, 32), 100)]))
    assert not matches(scored(write(tmp_path / "new", [Image.new("L", (32, 32), 101)])), known)[0]
    assert matches(known, known)[0]


def test_shards_of_version_1_give_the_same_answers(source, prep):
    write(source, scenes(range(12)))
    shutil.copy(source / "0/0.png", source / "0/again.png")
    new = prep()
    fingerprints = everything(new.data)
    folds = assign_folds(new.data, ["train"], 2, follows_column=False)
    fields = json.loads((new.out / "manifest.json").read_text())
    for split in fields["splits"].values():
        split["shards"][0].pop("meta_sha256")
    old = {key: fields[key] for key in ("classes", "splits", "source")} | {"format_version": 1}
    (new.out / "manifest.json").write_text(json.dumps(old))
    for path in new.out.glob("*.meta"):
        path.unlink()
    data = PreparedData(LocalStore(new.out))
    assert data.manifest.fingerprint() == new.data.manifest.fingerprint()
    assert data.manifest.decoding == Decoding(version=1)
    assert everything(data).tobytes() == fingerprints.tobytes()
    assert (assign_folds(data, ["train"], 2, follows_column=False) == folds).all()


def test_a_damaged_or_missing_meta_file_is_named(source, prep):
    write(source, scenes(range(6)))
    result = prep()
    (result.out / "train-000000.meta").write_bytes(b"")
    with pytest.raises(UserError, match=r"train-000000\.meta .* is damaged"):
        result.data.split("train").fingerprints()
    (result.out / "train-000000.meta").unlink()
    with pytest.raises(UserError, match=r"train-000000\.meta .* is missing"):
        result.data.split("train")
