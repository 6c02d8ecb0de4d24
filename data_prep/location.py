"""Opening whatever `--data` names: a URL, a prepared folder, or images to prepare first."""

from pathlib import Path

from ..common.errors import UserError
from .reuse import prepared_folder
from .settings import PrepSettings, Purpose, as_recorded, given_settings
from .shards.folder import is_prepared
from .shards.reader import LocalStore, PreparedData
from .shards.urls import Url
from .tones import Decoding


def open_data(
    source: str,
    settings: PrepSettings,
    purpose: Purpose = Purpose.TRAINING,
    decoding: Decoding | None = None,
) -> PreparedData:
    """`decoding` is that of the model which is to see the images."""
    if url := Url.parse(source):
        from .shards.remote import RemoteStore  # Local runs are spared importing an HTTP client.

        data = PreparedData(RemoteStore(url))
    else:
        folder = prepared_folder(source, settings, purpose, decoding)
        data = PreparedData(LocalStore(folder))
    if names_shards(source):
        _refuse_other_settings(data, settings, for_scoring=purpose is Purpose.SCORING)
        _refuse_another_window(data, decoding)
    return data


def names_shards(source: str) -> bool:
    """And not images that have yet to be prepared."""
    return bool(Url.parse(source)) or is_prepared(Path(source))


def without_credentials(source: str) -> str:
    """What may be shown or saved of a source: a URL loses its user info and its query."""
    return str(Url.parse(source) or source)


def _refuse_other_settings(data: PreparedData, settings: PrepSettings, for_scoring: bool) -> None:
    manifest, asked = data.manifest, as_recorded(settings)
    window = manifest.decoding.window
    made = manifest.source | {"task": manifest.task, "grey_window": window and list(window)}
    if for_scoring:  # The size is the model's, which shrinks what it scores.
        made["stored_size"] = settings.stored_size
    if others := [name for name in given_settings(settings) if asked[name] != made.get(name)]:
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in others)
        raise UserError(
            f"{data.store.location} is already prepared, so {flags} cannot change it. "
            "Leave that out, or give --data the images that it was prepared from."
        )


def _refuse_another_window(data: PreparedData, decoding: Decoding | None) -> None:
    theirs = data.manifest.decoding.window
    if decoding and decoding.window and theirs and decoding.window != theirs:
        black, white = decoding.window
        raise UserError(
            f"{data.store.location} holds deep grey in another window than the model's. Give "
            f"--data the images themselves, or prepare them with --grey-window {black} {white}."
        )
