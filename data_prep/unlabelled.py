"""Images without labels, as further training samples for a teacher to label."""

from pathlib import Path

import numpy as np

from ..common.errors import UserError
from ..common.logging import log
from .fingerprints import matches
from .reuse import prepared_folder
from .settings import PrepSettings, Purpose
from .shards.reader import LocalStore, PreparedData
from .shards.subsets import Pick, PickedData


def with_unlabelled(data: PreparedData, source: Path | None) -> PreparedData:
    """Copies of the data's own images are left out, so that its held-out images stay unseen."""
    if source is None:
        return data
    if not source.is_dir():
        raise UserError(f"There is no folder {source}. Give --unlabelled a folder of images.")
    manifest = data.manifest
    settings = PrepSettings(stored_size=manifest.source["stored_size"])
    folder = prepared_folder(str(source), settings, Purpose.TEACHING, manifest.decoding)
    more = PreparedData(LocalStore(folder))
    known = np.concatenate([data.whole.split(name).fingerprints() for name in manifest.splits])
    picks = [Pick(data, "train", np.arange(manifest.splits["train"].samples))]
    for split in more.manifest.splits:
        new = np.flatnonzero(~matches(more.split(split).fingerprints(), known))
        picks.append(Pick(more, split, new, is_labelled=False))
    used = sum(len(each.ids) for each in picks[1:])
    copies = sum(each.samples for each in more.manifest.splits.values()) - used
    log.info("Training on %d unlabelled images too; %d more are in the data already.", used, copies)
    return PickedData(data, {"train": picks})
