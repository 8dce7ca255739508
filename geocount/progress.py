"""Progress bars on stderr."""

import sys
from typing import Any

from tqdm import tqdm


class _Lines(tqdm):  # type: ignore[misc]
    """For a log file: a plain line now and then, and nothing at all for short work."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None:
            print(self, file=sys.stderr, flush=True)


def progress_bar(title: str, total: float, *, show: bool) -> Any:
    """A bar with the time left."""
    text = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left{postfix}"
    options = {"desc": title, "total": total, "disable": not show, "leave": False, "smoothing": 0, "bar_format": text}
    if sys.stderr.isatty():
        return tqdm(**options)
    return _Lines(**options, delay=2, mininterval=15, maxinterval=60)
