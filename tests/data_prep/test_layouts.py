"""Labels as public data sets and labelling tools ship them."""

import json
import os
from collections import Counter
from itertools import product
from urllib.parse import quote

import openpyxl
import pytest
from PIL import Image, ImageDraw
from support import photo

from shardtune.data_prep.location import open_data
from shardtune.data_prep.settings import PrepSettings, Purpose

FOLDERS = {"train": "train", "validation": "val", "test": "test"}


def sizes(result):
    return Counter(split for split, _ in result.placed.values())


@pytest.fixture
def imagefolder(put, write):
    """Every split has a 0.png, under another label."""

    def imagefolder(kind):
        truth = {}
        for shift, (folder, split) in enumerate(FOLDERS.items()):
            rows = [(f"{n}.png", ("cat", "dog", "eel")[(n + shift) % 3]) for n in range(6)]
            truth |= {f"{folder}/{name}": (split, label) for name, label in rows}
            if kind == "csv":
                write(f"{folder}/metadata.csv", "file_name,label", *map(",".join, rows))
            else:
                objects = ({"file_name": name, "label": label} for name, label in rows)
                write(f"{folder}/metadata.jsonl", *map(json.dumps, objects))
        put(*truth)
        return truth

    return imagefolder


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_a_table_in_each_split(imagefolder, prep, advised, kind):
    truth = imagefolder(kind)
    assert prep(*advised()).placed == truth


def test_a_table_means_only_the_files_beside_it(source, imagefolder, prep):
    truth = imagefolder("csv")
    (source / "test/0.png").unlink()
    settings = PrepSettings(labels=source / "test/metadata.csv")
    data = open_data(str(source), settings, Purpose.SCORING)
    assert {name: split.samples for name, split in data.manifest.splits.items()} == {"test": 5}
    samples = data.split("test")
    for row in range(5):
        label = data.manifest.classes[samples.label(0, row)]
        assert truth[samples.source_path(0, row)] == ("test", label)
    said = prep("--labels", source / "train/metadata.csv").said
    assert "Not read: 'test/metadata.csv', 'validation/metadata.csv'" in said


def test_roboflows_columns_of_0_and_1(put, write, prep, advised):
    truth, names = {}, ("glass", "person", "paper")
    for folder, split in {"train": "train", "valid": "val"}.items():
        rows = {f"{folder}{n}_jpg.rf.a{n}.jpg": n % 3 for n in range(6)}
        truth |= {f"{folder}/{name}": (split, names[kind]) for name, kind in rows.items()}
        lines = (f"{name}, {k == 0:d}, {k == 1:d}, {k == 2:d}" for name, k in rows.items())
        write(f"{folder}/_classes.csv", "filename, glass, person, paper", *lines)
    put(*truth)
    result = prep(*advised())
    assert (result.placed, result.data.manifest.task) == (truth, "multiclass")


def test_class_folders_beside_a_flat_val_with_a_table(put, write, prep):
    put(*(f"train/n0{k}/images/{k}_{n}.JPEG" for k in range(3) for n in range(3)))
    put(*(f"val/images/val_{n}.JPEG" for n in range(4)), "test/images/test_0.JPEG")
    rows = (f"val_{n}.JPEG\tn0{n % 3}\t0\t{n}\t50\t60" for n in range(4))
    flags = write("val/val_annotations.txt", *rows)
    result = prep(*flags)
    assert sizes(result) == {"train": 9, "val": 4}
    assert result.placed["val/images/val_2.JPEG"] == ("val", "n02")
    _, words = write("words.txt", "n00\tcrane", "n09\tkite", "n01\tsea lion", "n02\tcrane")
    classes = prep(*flags, "--class-names", words).data.manifest.classes
    assert classes == ["crane (0)", "sea lion", "crane (3)"]


def test_a_table_for_one_split_and_names_for_another(put, write, prep):
    put("train/cat.1.jpg", "train/dog.1.jpg", "val/1.jpg", "test/batch/1.jpg")
    result = prep(*write("val.csv", "1.jpg,dog"), "--label-pattern", r"^([a-z]+)\.")
    assert result.labels == {"train/cat.1.jpg": "cat", "train/dog.1.jpg": "dog", "val/1.jpg": "dog"}


def test_bare_lists_give_the_splits(put, write, prep):
    names = [f"{food}/{food}{n}" for food in ("pie", "soup") for n in range(5)]
    put(*(f"images/{name}.jpg" for name in names))
    train, test = write("meta/train.txt", *names[1:-2]), write("meta/test.txt", *names[::9])
    assert "Not read: 'meta/test.txt', 'meta/train.txt'" in prep().said
    result = prep(*train, *test)
    tested = {path: label for path, (split, label) in result.placed.items() if split == "test"}
    assert tested == {"images/pie/pie0.jpg": "pie", "images/soup/soup4.jpg": "soup"}
    assert result.skipped["images/soup/soup3.jpg"].startswith("unlabelled")
    assert (len(prep(*train).placed), len(prep(*test).placed)) == (7, 10)


def test_lists_give_the_splits_of_a_table(put, write, prep):
    put(*(f"scan ({n}).png" for n in range(5)))
    table = write("labels.csv", *(f"scan ({n}).png,{n % 2}" for n in range(5)))
    result = prep(*table, *write("val.txt", "scan (3).png", "scan (4).png"))
    assert sizes(result) == {"train": 3, "val": 2}
    assert result.placed["scan (3).png"] == ("val", "1")


def test_lists_parted_by_spaces_with_a_file_of_class_names(put, write, prep):
    places = ["/a/airfield", "/a/arena/hockey", "/b/beach"]
    train = [f"{place}/0{n}.jpg {k}" for k, place in enumerate(places) for n in range(2)]
    put(*(f"data_256{line.split()[0]}" for line in train), "val_256/v 0.jpg", "val_256/v1.jpg")
    flags = *write("places_train.txt", *train), *write("places_val.txt", "v 0.jpg 2", "v1.jpg 0")
    assert prep(*flags).placed["val_256/v 0.jpg"] == ("val", "2")
    names = ["airfield", "arena/hockey", "beach"]
    for lines in ([f"{place} {k}" for k, place in enumerate(places)], names):
        result = prep(*flags, "--class-names", write("categories.txt", *lines)[1])
        assert result.data.manifest.classes == names
        assert result.placed["data_256/a/arena/hockey/01.jpg"] == ("train", "arena/hockey")


def test_a_label_after_a_space_may_have_spaces(put, write, prep):
    truth = {f"{n}.png": ("sea lion", "eel")[n % 2] for n in range(4)}
    put(*truth)
    assert prep(*write("labels.txt", *map(" ".join, truth.items()))).labels == truth


@pytest.mark.parametrize(
    "address",
    [
        lambda name: f"/data/local-files/?d=source/{quote(name)}",
        lambda name: f"/data/upload/1/0a1b2c3d-{name}",
        lambda name: f"/data/upload/1/0a1b2c3d-{quote(name.replace(' ', '_'))}",
        lambda name: f"https://bucket.example/{quote(name)}?signature=1",
    ],
)
def test_label_studios_addresses(put, write, prep, address):
    truth = {"chat é 1.jpg": "cat", "2.jpg": "cat", "3.jpg": "dog", "a+b 4.jpg": "dog"}
    put(*truth)
    rows = (f"{n},1,{truth[name]},{n},{address(name)},2.5" for n, name in enumerate(truth, 1))
    flags = write("export.csv", "annotation_id,annotator,choice,id,image,lead_time", *rows)
    assert prep(*flags).labels == truth


def test_a_workbook(source, put, prep, refusal):
    put("007.png", "8.png", "9.png", "10.png")
    workbook, path = openpyxl.Workbook(), source / "labels.xlsx"
    workbook.active.append(["Notes on the survey"])
    sheet = workbook.create_sheet("Labels")
    for row in (["Survey"], [], ["file", "label"], [7, 1], [8, 1], [9, 2], ["10.png", 2.0]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    workbook.save(path)
    truth = {"007.png": "1", "8.png": "1", "9.png": "2", "10.png": "2"}
    assert prep("--labels", path).labels == truth
    workbook.copy_worksheet(sheet)
    workbook.save(path)
    assert "'Labels', 'Labels Copy'" in refusal("--labels", path)
    path.write_bytes(path.read_bytes()[:500])
    assert "not a whole workbook" in refusal("--labels", path)


def test_a_table_that_cannot_be_read_is_named(source, put, write, refusal):
    put("1.png")
    os.mkfifo(source / "pipe.csv")
    assert "pipe.csv is not an ordinary file" in refusal("--labels", source / "pipe.csv")
    assert "a.jsonl, line 2" in refusal(*write("a.jsonl", '{"file": "1.png"}', '{"file": '))


@pytest.mark.parametrize(
    ("folders", "flags", "splits"),
    [
        (("line_a", "test_bench", "dev_kit"), (), {"train", "val"}),
        (("line_a", "test"), ("--split-folders", "false"), {"train", "val"}),
        (("raw", "chest_train", "chest_test"), (), {"train", "val", "test"}),
    ],
)
def test_a_word_in_a_folders_name_makes_no_split(put, write, prep, folders, flags, splits):
    truth = {f"{folder}/{n}.png": "ab"[n % 2] for folder in folders for n in range(4)}
    put(*truth)
    result = prep(*write("test_bench.csv", *map(",".join, truth.items())), *flags)
    assert result.labels == truth
    assert set(sizes(result)) == splits
    assert sizes(result)["train"] >= 4


def test_classes_that_hold_the_words_of_splits(put, prep):
    put(*(f"{name}/{n}.png" for name in ("bullet train", "test tube") for n in range(2)))
    assert prep().data.manifest.classes == ["bullet train", "test tube"]


@pytest.mark.parametrize(
    ("folders", "classes"),
    [
        (("a/alley", "a/arena/hockey", "b/beach"), ["alley", "arena/hockey", "beach"]),
        (("rust", "scab", "leaves/rust", "leaves/scab"), ["rust", "scab"]),
        (("ill/patient_1", "ill/patient_2", "well/patient_3"), ["ill", "well"]),
    ],
)
def test_nested_folders_that_leave_no_doubt(put, prep, folders, classes):
    put(*(f"{folder}/{n}.png" for folder in folders for n in range(2)))
    assert prep().data.manifest.classes == classes


def test_nested_folders_that_do(put, prep, refusal):
    put(*map("/".join, product(("colour", "grey"), ("rust", "scab"), ("1.png", "2.png", "3.png"))))
    assert "--class-level 1 for 'colour', 'grey', or --class-level 2 for 'rust'" in refusal()
    assert prep("--class-level", 1).data.manifest.classes == ["colour", "grey"]
    placed = prep("--class-level", 2).placed
    for path, (split, label) in placed.items():
        assert label == path.split("/")[1]
        assert placed[path.replace("colour", "grey")][0] == split


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{c}/scan ({n}).png", "{c}/scan ({n})_mask.png"),
        ("{c}/images/{n}.png", "{c}/masks/{n}.jpg"),
        ("{c}/{c}{n}.png", "ground_truth/{c}{n}.png"),
        ("{c}/{n}.jpg", "{c}/{n}.png"),
    ],
)
def test_masks_are_left_out(source, put, prep, image, mask):
    places = [{"c": name, "n": n} for name in ("benign", "malign") for n in range(3)]
    put(*map(image.format_map, places))
    for number, path in enumerate(map(mask.format_map, places)):
        drawn = Image.new("L", (48, 40))
        ImageDraw.Draw(drawn).ellipse((4 * number, 5, 20 + 4 * number, 30), 255)
        (source / path).parent.mkdir(exist_ok=True)
        drawn.save(source / path)
    result = prep()
    assert set(result.placed) == set(map(image.format_map, places))
    assert result.skipped == {mask.format_map(p): f"mask: {image.format_map(p)}" for p in places}
    assert len(prep("--keep-masks").placed) == 12


def test_faces_with_masks_are_no_masks(put, prep):
    put(*(f"{name}/{n}.png" for name in ("mask", "bare") for n in range(3)), "mask/1_mask.png")
    assert len(prep().placed) == 7


def test_exclude_takes_files_and_folders(put, prep):
    kept = {f"{name}/{n}.png" for name in "ab" for n in range(2)}
    put(*kept, "a/1_preview.png", "a/old/1.png", "drafts/1.png")
    globs = ("*_preview.*", "old", "drafts/*", "nothing")
    result = prep(*(word for glob in globs for word in ("--exclude", glob)))
    assert set(result.placed) == kept
    assert result.skipped["a/old/1.png"] == "excluded: old"
    assert "'nothing' matches no file" in result.said


def test_a_pattern_names_the_group(source, prep, refusal):
    for patient, n in product(range(12), range(3)):
        (folder := source / "ab"[patient % 2]).mkdir(exist_ok=True)
        photo("red", 3 * patient + n).save(folder / f"p{patient}_{n}.png")
    placed = prep("--group-pattern", r"^(p\d+)_", "--val-fraction", 0.5).placed
    assert len({(path.split("_")[0], split) for path, (split, _) in placed.items()}) == 12
    assert "matches no file" in refusal("--group-pattern", "x")
