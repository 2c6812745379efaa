"""The errors that a user can cause, each worded as one short line."""

from collections.abc import Collection
from pathlib import Path

NAMES_SHOWN = 5


class BurstsrError(Exception):
    """A job failed for a reason that the message gives."""


class UsageError(BurstsrError, ValueError):
    """The options or arguments make no sense."""


class FileError(BurstsrError):
    def __init__(self, path: Path | str, cause: str):
        super().__init__(f"{path}: {cause}")
        self.path, self.cause = path, cause


def is_out_of_memory(error: Exception) -> bool:
    """torch and OpenCV say so only in words."""
    words = (
        "out of memory",
        "can't allocate memory",
        "not enough memory",
        "insufficient memory",
        "bad_alloc",
    )
    return isinstance(error, MemoryError) or any(word in str(error).lower() for word in words)


def some_of(items: Collection[object], shown: int = NAMES_SHOWN) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(items) - shown} more" if len(items) > shown else ""
    return ", ".join(map(str, list(items)[:shown])) + more


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror.lower()}"
    return str(error)
