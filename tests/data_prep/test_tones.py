"""Deep grey, colour profiles, and the bands and pages of scientific images."""

import io
import struct
from dataclasses import asdict

import numpy as np
import pytest
from PIL import Image, ImageCms
from support import photo

from shardtune.common.errors import UserError
from shardtune.data_prep.images import read_image
from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings, Purpose
from shardtune.data_prep.tones import Decoding

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
P3_PRIMARIES = {
    b"rXYZ": (0.5151, 0.2412, -0.0011),
    b"gXYZ": (0.2920, 0.6922, 0.0419),
    b"bXYZ": (0.1571, 0.0666, 0.7841),
}


def display_p3():
    """sRGB's profile, with the wider primaries."""
    profile = bytearray(SRGB)
    for tag, xyz in P3_PRIMARIES.items():
        [start] = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, start + 8, *(round(value * 2**16) for value in xyz))
    return bytes(profile)


def stored(data):
    return {
        samples.source_path(0, row): np.asarray(samples.image(0, row))
        for samples in map(data.split, data.manifest.splits)
        for row in range(len(samples))
    }


def write_deep(folder, low, high, seeds, dtype="u2"):
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        grey = np.asarray(photo("red", seed).convert("L"), float)
        values = low + (grey - grey.min()) / np.ptp(grey) * (high - low)
        Image.fromarray(values.astype(dtype)).save(folder / f"{seed}.tif")


def spoil(path, where, value):
    values = np.array(Image.open(path))
    values[where] = value
    Image.fromarray(values).save(path)


def test_dim_stays_dimmer_than_bright_whatever_one_pixel_or_frame_does(source, prep):
    write_deep(source / "dim", 0, 3900, range(10))
    write_deep(source / "bright", 0, 9000, range(10, 20))
    write_deep(source / "bright", 50_000, 60_000, [20])
    spoil(source / "dim/0.tif", (5, 5), 60_000)
    result = prep()
    images, decoding = stored(result.data), result.data.manifest.decoding
    assert images["dim/1.tif"].max() == pytest.approx(255 * 3900 / 9000, abs=6)
    assert images["bright/10.tif"].max() > 245
    assert Decoding(**asdict(decoding)) == decoding
    for path, pixels in images.items():
        assert (pixels == read_image(source / path, None, decoding)).all()


@pytest.mark.parametrize(
    ("low", "high", "dtype", "no_data"), [(51_200, 52_100, "u2", 0), (-3, 2, "f4", np.nan)]
)
def test_a_narrow_range_gets_all_the_levels(source, prep, low, high, dtype, no_data):
    write_deep(source / "a", low, high, range(4), dtype)
    write_deep(source / "b", low, high, range(4, 8), dtype)
    for path in source.rglob("*.tif"):
        spoil(path, np.s_[:3], no_data)
    result = prep()
    assert all(np.ptp(pixels[3:]) > 180 for pixels in stored(result.data).values())
    assert "Deep grey is black at" in result.said


def test_scoring_uses_the_window_of_the_model(source, prep, refusal):
    write_deep(source / "a", 0, 1000, range(3))
    write_deep(source / "b", 0, 1000, range(3, 6))
    model = Decoding((0, 2000))
    raw = open_data(str(source), PrepSettings(), Purpose.SCORING, decoding=model)
    assert stored(raw)["a/0.tif"].max() == 128
    with pytest.raises(UserError, match=r"--grey-window 0\.0 2000\.0"):
        open_data(str(prep().out), PrepSettings(), decoding=model)
    again = open_data(str(prep("--grey-window", 0, 2000).out), PrepSettings(), decoding=model)
    assert (stored(again)["a/0.tif"] == stored(raw)["a/0.tif"]).all()
    assert "black must be below white" in refusal("--grey-window", 5, 1)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
@pytest.mark.parametrize("short_side", [None, 16])
def test_a_colour_profile_is_applied_once_but_not_for_version_1(kind, short_side):
    file = io.BytesIO()
    Image.new("RGB", (64, 64), (200, 100, 50)).save(file, kind, icc_profile=display_p3())
    twice = read_image(read_image(file, short_side))
    assert twice.getpixel((8, 8)) == pytest.approx((215, 93, 31), abs=4)
    as_before = read_image(file, short_side, Decoding(version=1))
    assert read_image(as_before).getpixel((8, 8)) == pytest.approx((200, 100, 50), abs=3)


def test_only_a_profile_that_changes_colours_changes_what_is_stored(source, put, prep):
    put("train/a/1.png", "train/b/1.png", "val/a/1.png")
    for seed, profile in enumerate((SRGB, b"damaged", display_p3())):
        photo("red", seed).save(source / f"val/a/{seed}.jpg", icc_profile=profile)
    result = prep()
    tar = (result.out / "val-000000.tar").read_bytes()
    assert [(source / f"val/a/{n}.jpg").read_bytes() in tar for n in range(3)] == [
        True,
        True,
        False,
    ]
    assert (stored(result.data)["val/a/2.jpg"] == read_image(source / "val/a/2.jpg")).all()


@pytest.mark.parametrize(
    "meaning", [(338, 2), (338, 0), (65_000, 2)], ids=["alpha", "other", "untagged"]
)
def test_a_fourth_band_is_dropped_and_counted(source, put, prep, meaning):
    put("a/1.png", "a/2.png", "b/1.png")
    file, scene = io.BytesIO(), photo("blue", 0)
    Image.merge("RGBA", (*scene.split(), scene.getchannel("R"))).save(file, "TIFF")
    tags = (struct.pack("<HHIH", tag, 3, 1, value) for tag, value in ((338, 2), meaning))
    (source / "b/lake.tif").write_bytes(file.getvalue().replace(*tags))
    result = prep()
    assert (stored(result.data)["b/lake.tif"] == scene).all()
    assert "(infrared, say) were dropped from 1 images, such as b/lake.tif" in result.said


def test_true_transparency_in_a_tiff_is_still_white():
    file, cutout = io.BytesIO(), Image.new("RGBA", (8, 8))
    cutout.paste((9, 9, 9, 255), (0, 0, 4, 4))
    cutout.save(file, "TIFF")
    assert sorted(colour for _, colour in read_image(file).getcolors()) == [(9,) * 3, (255,) * 3]


def test_later_pages_are_counted(source, put, prep):
    put("a/1.png", "a/2.png", "b/1.png")
    photo("red", 0).save(source / "b/stack.tif", save_all=True, append_images=[photo("red", 1)])
    assert "after the first were dropped from 1 images, such as b/stack.tif" in prep().said
