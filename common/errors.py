"""The one kind of error that is shown without a traceback."""

from collections.abc import Iterable

RESUMES = "The same command resumes the run, unless it has --overwrite."


class UserError(Exception):
    """Something that the user can put right. The message names the cause and the remedy."""


def some_of(names: Iterable[str], most: int = 5) -> str:
    """Names for a message."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def first_line(error: BaseException) -> str:
    """A library's error, short enough for a message."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
