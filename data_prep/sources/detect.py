"""Telling what kind of source the user gave, and whether it has changed."""

import hashlib
import re
import shlex
from contextlib import suppress
from pathlib import Path

from ...common.errors import UserError, some_of
from ...common.logging import log
from ..images import is_image_file
from ..settings import PrepSettings
from .class_names import name_classes
from .exclusions import find_excluded, find_masks
from .files import find_files
from .folders import by_folder, by_pattern
from .listing import Cause, Entry, Listing, Skipped
from .named import by_name, dataset_named
from .siblings import grouped
from .split_names import SPLITS
from .tables.joining import by_tables
from .tables.mentions import TableReader
from .tables.table import UnclearColumns
from .tars import CLASS_NAMES_FILE, TAR_SUFFIX, from_tars
from .task import settle_task

DATA_FILE = re.compile(rf"(/{CLASS_NAMES_FILE}|-ubyte(\.gz)?)$")
ARCHIVE = re.compile(r"\.(zip|7z|rar)$", re.I)
TABLE = re.compile(r"\.(csv|tsv|txt|lst|jsonl?|ndjson|xlsx)$", re.I)
NO_TABLE = re.compile(r"(^|/)(readme|licen[cs]e)[^/]*$", re.I)
TABLES_TRIED = 12


def list_source(source: str, settings: PrepSettings, for_scoring: bool = False) -> Listing:
    root, name = Path(source), dataset_named(source)
    if settings.exclude and (root.is_file() or (name and not root.is_dir())):
        raise UserError(f"--exclude leaves out files of a folder, and {source} is none.")
    if name and (settings.dataset_folder or not root.exists()):
        listing = _with_own_labels(by_name(name, settings.dataset_folder), settings, are_names=True)
    elif root.is_file() and TAR_SUFFIX.search(source):
        listing = from_tars(root.parent, [root.name], settings.split_folders)
        listing = _with_own_labels(listing, settings, are_names=False)
    elif root.is_file() and ARCHIVE.search(source):
        raise UserError(f"{source} is an archive. Unpack it, and give the folder.")
    elif root.is_file():
        raise UserError(f"{source} is a file. Give the images' folder; a table goes in --labels.")
    elif source and root.is_dir():
        listing = _list_folder(root, settings, for_scoring)
    else:
        raise UserError(
            f"There is no folder {source}. Check the path, or name a data set: "
            "cifar10, cifar100, mnist or fashion-mnist."
        )
    if settings.class_names:
        name_classes(listing, settings.class_names, settings.labels_encoding)
    if settings.group_pattern:
        listing.entries = grouped(listing.entries, settings.group_pattern)
    return listing


def list_unlabelled(source: str) -> Listing:
    """Every image of a folder, in one class that means nothing."""
    prefix = f"{Path(source)}/"
    paths = list(filter(is_image_file, find_files(str(Path(source)))))
    if not paths:
        raise UserError(f"{source} holds no images. Check the path, and unpack any archive.")
    entries = [Entry(path.removeprefix(prefix), "unlabelled", "train") for path in paths]
    return Listing(entries, contents=lambda: paths)


def _with_own_labels(listing: Listing, settings: PrepSettings, are_names: bool) -> Listing:
    if settings.labels or settings.label_pattern:
        raise UserError(
            "This source brings its own labels. Leave out --labels and --label-pattern."
        )
    settle_task(listing, settings, are_names)
    return listing


def _list_folder(root: Path, settings: PrepSettings, for_scoring: bool) -> Listing:
    prefix = f"{root}/"
    paths = [path.removeprefix(prefix) for path in find_files(str(root))]
    left_out = list(find_excluded(paths, settings.exclude))
    images: list[str] = []
    others: list[str] = []
    for path in _without(paths, left_out):
        (images if is_image_file(prefix + path) else others).append(path)
    if not images and (name := dataset_named(root.resolve().name)) and not _has_shards(others):
        return _with_own_labels(by_name(name, root), settings, are_names=True)
    if not settings.keep_masks:
        left_out += find_masks(root, images)
        images = _without(images, left_out)
    listing = _label_images(root, images, settings, for_scoring) if images else Listing()
    tars = [path for path in others if TAR_SUFFIX.search(path)]
    if tars and not listing.entries and len(images) <= len(tars):  # A preview may lie beside them.
        listing = from_tars(root, tars, settings.split_folders)
        return _with_own_labels(listing, settings, are_names=False)
    if not images:
        raise UserError(f"{root} holds no images. Check the path, and unpack any archive.")
    tables = _unused_tables(root, others, settings)
    is_labelled = len({entry.label for entry in listing.entries}) > (0 if for_scoring else 1)
    if not (is_labelled or settings.labels) and (advice := _advice(root, images, tables, settings)):
        raise UserError(f"The folders of {root} are no classes, but it has labels. Pass {advice}.")
    if not (listing.entries or settings.labels):
        raise UserError(
            f"No image in {root} has a label. Put each class in a folder of its own, "
            "or pass --labels FILE.csv or --label-pattern REGEX."
        )
    if tables:
        log.info("Not read: %s. To use a table or a list, give it to --labels.", some_of(tables))
    listing.unify_spellings(settings.exact_labels)
    listing.contents = lambda: (prefix + entry.path for entry in listing.entries)
    listing.skipped += left_out + [Skipped(path, Cause.NOT_AN_IMAGE) for path in others]
    return listing


def _without(paths: list[str], left_out: list[Skipped]) -> list[str]:
    gone = {each.path for each in left_out}
    return [path for path in paths if path not in gone]


def _label_images(
    root: Path, images: list[str], settings: PrepSettings, for_scoring: bool
) -> Listing:
    def by_names(paths: list[str]) -> Listing:
        if settings.label_pattern:
            return by_pattern(paths, settings.label_pattern, settings.split_folders)
        return by_folder(paths, settings.split_folders, settings.class_level)

    if settings.labels:
        listing = by_tables(root, images, settings, by_names, for_scoring)
    else:
        listing = by_names(images)
    settle_task(listing, settings, are_names=not listing.is_from_table)
    return listing


def _unused_tables(root: Path, others: list[str], settings: PrepSettings) -> list[str]:
    """The outermost first."""
    used = {path.resolve() for path in (*settings.labels, settings.class_names) if path}
    tables = [path for path in others if TABLE.search(path) and not NO_TABLE.search(path)]
    tables.sort(key=lambda path: path.count("/"))
    names = {path.name for path in used}
    return [
        t for t in tables if t.rpartition("/")[2] not in names or (root / t).resolve() not in used
    ]


def _advice(root: Path, images: list[str], tables: list[str], settings: PrepSettings) -> str:
    """The flags that read a source's own tables: one for each split, or one of several."""
    reader = TableReader(root, images, settings)
    flags: dict[str | None, list[str]] = {}
    for path in (root / table for table in tables[:TABLES_TRIED]):
        try:
            is_of_use = reader.open(path).has_labels
        except UserError as error:
            is_of_use = isinstance(error, UnclearColumns)
        if is_of_use:
            flags.setdefault(reader.split_of(path), []).append(f"--labels {shlex.quote(str(path))}")
    if "train" in flags:
        return " ".join(flags[split][0] for split in SPLITS if split in flags)
    return " or ".join(flag for each in flags.values() for flag in each)


def _has_shards(paths: list[str]) -> bool:
    return any(TAR_SUFFIX.search(path) and "-python.tar" not in path for path in paths)


def stamp(source: str, settings: PrepSettings) -> str:
    """Changes when a file that `prep` would read is added, removed, renamed or written to."""
    root = settings.dataset_folder or Path(source)
    files = find_files(str(root.resolve())) if root.is_dir() else [str(root.resolve())]
    digest = hashlib.sha256((dataset_named(source) or "").encode())
    for path in files:
        if is_image_file(path) or TAR_SUFFIX.search(path) or DATA_FILE.search(path):
            with suppress(OSError):  # What cannot be read is left out of the shards too.
                status = Path(path).stat()
                times = status.st_mtime_ns, status.st_ctime_ns
                digest.update(ascii((path, status.st_size, times)).encode())
    for table in (*settings.labels, settings.class_names):
        if table and table.is_file():  # Where it lies, and its name, say which split it is for.
            digest.update(ascii(table.resolve()).encode() + table.read_bytes())
    return digest.hexdigest()
