"""From a source to a prepared folder."""

import errno
import shutil
from dataclasses import asdict
from itertools import chain
from pathlib import Path

import numpy as np

from ..common.atomic import write_json
from ..common.errors import UserError
from ..common.logging import log
from .duplicates import find_duplicates
from .overview import PAGE_NAME, summary, write_page, write_skipped
from .selection import Selection, check_listing, check_share_skipped
from .settings import PrepSettings, Purpose, as_recorded
from .shards.folder import check_output, check_outside_source, is_prepared, staged
from .shards.manifest import MANIFEST_NAME, Manifest, Shard, Split
from .shards.pins import runs_needing
from .shards.writer import plan_shards, write_shards
from .sources.detect import list_source, list_unlabelled
from .sources.listing import Cause, Listing, Skipped
from .sources.siblings import find_siblings
from .sources.split_names import SPLITS
from .splitting import TRAIN, find_families, find_leaks
from .spool import Numbers, Spool, Trait, value_ranges
from .tones import Decoding, window_for

IMAGES_FOR_WINDOW = 400


def prepare(
    source: str,
    out: Path,
    settings: PrepSettings,
    purpose: Purpose = Purpose.TRAINING,
    decoding: Decoding | None = None,
) -> Manifest:
    if is_prepared(Path(source)):
        raise UserError(f"{source} is already prepared. Pass it to `shardtune train --data`.")
    check_outside_source(out, source)
    check_output(out)
    for_training = purpose is Purpose.TRAINING
    if purpose is Purpose.TEACHING:
        listing = list_unlabelled(source)
    else:
        listing = list_source(source, settings, for_scoring=purpose is Purpose.SCORING)
    check_share_skipped(listing.skipped, len(listing.entries), settings.max_skipped)
    if for_training:
        check_listing(listing)
    if settings.grey_window:
        decoding = Decoding(settings.grey_window)
    try:
        with staged(out) as stage:
            spool = Spool(stage / "spool", settings.stored_size, decoding)
            default_split = "test" if purpose is Purpose.SCORING else "train"
            selection = _read(listing, spool, settings, default_split)
            _relate(selection, spool, settings, remove_leaks=for_training)
            if draws_val := for_training and "val" not in selection.members():
                selection.add_validation(settings.val_fraction)
                _store_val_losslessly(listing, selection, spool)
            manifest = _write(selection, spool, stage, settings, draws_val)
            _refuse_to_strand_runs(out, manifest)
            write_skipped(stage, selection)
            write_page(stage, Path(source).resolve().name, selection, manifest, spool)
            shutil.rmtree(spool.folder)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(
            f"The disk of {out} is full. Make room for twice the shards, or lower --stored-size."
        ) from error
    log.info("%s\nHave a look: %s", summary(selection, manifest), out / PAGE_NAME)
    return manifest


def _read(listing: Listing, spool: Spool, settings: PrepSettings, default_split: str) -> Selection:
    entries = listing.entries
    splits = np.array([SPLITS.index(entry.split or default_split) for entry in entries])
    records, reasons = spool.fill(listing, np.arange(len(entries)), splits != TRAIN)
    if len(deep := np.flatnonzero(records["traits"] & Trait.DEEP)):
        seen = deep[splits[deep] == splits[deep].min()]
        ranges = value_ranges(listing, seen[:: 1 + len(seen) // IMAGES_FOR_WINDOW])
        spool.decoding = Decoding(window_for(ranges))
        records[deep], more_reasons = spool.fill(listing, deep, splits[deep] != TRAIN)
        reasons |= more_reasons
    selection = Selection.of(listing, records, splits)
    selection.skip(
        {n: Skipped(entries[n].path, Cause.UNREADABLE, reason) for n, reason in reasons.items()}
    )
    check_share_skipped(selection.skipped, len(selection.entries), settings.max_skipped)
    return selection


def _relate(selection: Selection, spool: Spool, settings: PrepSettings, remove_leaks: bool) -> None:
    entries, has_classes = selection.entries, selection.targets.task == "multiclass"
    selection.originals, motifs = find_duplicates(selection.records, spool)
    siblings = find_siblings(entries, by_label=has_classes, by_name=(settings.class_level or 1) > 1)
    selection.families = find_families(entries, motifs, siblings)
    if remove_leaks:
        leaks = find_leaks(entries, selection.splits, selection.originals, motifs, has_classes)
        selection.skip(leaks)
        selection.check_classes_remain()
        check_share_skipped(selection.skipped, len(selection.entries), settings.max_skipped)


def _store_val_losslessly(listing: Listing, selection: Selection, spool: Spool) -> None:
    """Images that were shrunk for training, and then set aside, are read once more."""
    val = selection.members()["val"]
    shrunk = val[selection.records["width"][val] < selection.records["source_width"][val]]
    if not len(shrunk):
        return
    records, _ = spool.fill(listing, selection.positions[shrunk], np.ones(len(shrunk), bool))
    if (records["source_hash"] != selection.records["source_hash"][shrunk]).any():
        raise UserError("The source changed while it was being read. Run the command again.")
    records["fingerprint"] = selection.records["fingerprint"][shrunk]
    selection.records[shrunk] = records


def _write(
    selection: Selection, spool: Spool, stage: Path, settings: PrepSettings, has_drawn_val: bool
) -> Manifest:
    members, targets = selection.members(), selection.targets
    plans = chain.from_iterable(
        plan_shards(name, numbers, selection, settings.shard_samples)
        for name, numbers in members.items()
    )
    shards = write_shards(stage, spool, plans, len(selection.entries))
    splits = {
        name: _describe(selection, numbers, [s for s in shards if s.name.startswith(name)])
        for name, numbers in members.items()
    }
    target = targets.describe(selection.labels[next(iter(members.values()))])
    decoding = spool.decoding or Decoding()
    manifest = Manifest(
        targets.classes,
        splits,
        as_recorded(settings),
        targets.task,
        target,
        decoding,
        has_drawn_val=has_drawn_val,
        has_groups=any(entry.group for entry in selection.entries),
        folds=selection.folds,
    )
    write_json(stage / MANIFEST_NAME, asdict(manifest))
    return manifest


def _describe(selection: Selection, members: Numbers, shards: list[Shard]) -> Split:
    short_sides = np.minimum(selection.records["width"], selection.records["height"])[members]
    return Split(len(members), selection.class_counts(members), int(short_sides.max()), shards)


def _refuse_to_strand_runs(out: Path, manifest: Manifest) -> None:
    """The same samples again do no harm, as when a script of `prep` and `train` is repeated."""
    path, runs = out / MANIFEST_NAME, runs_needing(out)
    try:
        is_same = (
            Manifest.parse(path.read_bytes(), str(path)).fingerprint() == manifest.fingerprint()
        )
    except (FileNotFoundError, UserError):
        return  # No run can read them as they are.
    if runs and not is_same:
        raise UserError(
            f"The run {runs[0]} has not finished, and needs the shards that are in {out}. "
            "Prepare into another folder, or first finish or delete that run."
        )
