"""Errors that a user can mend. Each message is one sentence: the file, the cause and the remedy."""

from typing import Any


class GeocountError(Exception):
    """Root of every error that geocount raises on purpose."""


class InputError(GeocountError, ValueError):
    """A file or option cannot be used as given."""


class OutputError(GeocountError, OSError):
    """A result cannot be written where it was asked for."""


class Cancelled(GeocountError):
    """The caller stopped the work through its `Progress`. The same call carries on from what was finished."""


class BatchError(GeocountError):
    """Some rasters failed. `trees` holds those of the others, whose outputs were written."""

    def __init__(self, message: str, trees: Any) -> None:
        super().__init__(message)
        self.trees = trees


def reason(error: BaseException) -> str:
    """The innermost cause of a library's error, as a clause that fits into our sentence."""
    while error.__cause__ is not None:
        error = error.__cause__
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.strip().splitlines()[0].rstrip(".")
