"""How a pipeline tells of its progress, and how its caller stops it."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Never

lazy from tqdm import tqdm

from geocount.errors import Cancelled

_BAR_FORMAT = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed} gone, {remaining} left{postfix}"
_LOG_EVERY_S = 15


@dataclass(frozen=True)
class ProgressEvent:
    """`fraction` is the share of the stage that is done, from 0 to 1."""

    stage: str
    fraction: float
    note: str = ""
    finished: bool = False


class Progress:
    """Hands each event to `listener`, one at a time. `cancel` may be called from any thread."""

    def __init__(self, listener: Callable[[ProgressEvent], None] | None = None) -> None:
        self._listener = listener
        self._lock = threading.RLock()
        self._cancelled = threading.Event()

    @classmethod
    def of(cls, progress: Progress | bool) -> Progress:
        """What a pipeline's `progress` argument means: True is a bar on stderr, and False is silence."""
        if isinstance(progress, Progress):
            return progress
        if not progress or sys.stderr is None:  # as under pythonw
            return cls()
        return cls(_Bars() if sys.stderr.isatty() else _LogLines())

    def cancel(self) -> None:
        """Make the pipeline raise `Cancelled` at its next step."""
        self._cancelled.set()

    def check(self) -> None:
        if self._cancelled.is_set():
            raise Cancelled("Cancelled.")

    def emit(self, event: ProgressEvent) -> None:
        if self._listener:
            with self._lock:
                self._listener(event)

    @contextmanager
    def stage(self, name: str, total: float = 1) -> Iterator[Stage]:
        """A stretch of work that is `total` long, in any unit."""
        stage = Stage(self, name, total)
        try:
            stage.reach(0)
            yield stage
        except BaseException:
            self.emit(ProgressEvent(name, stage.fraction, stage.note, finished=True))
            raise
        self.emit(ProgressEvent(name, 1, stage.note, finished=True))


class Stage:
    """Each step is reported, and is a point at which the work can be cancelled."""

    def __init__(self, progress: Progress, name: str, total: float) -> None:
        self._progress, self._name, self._total = progress, name, total
        self._lock = threading.RLock()
        self._done = 0.0
        self.note = ""

    @property
    def fraction(self) -> float:
        return min(self._done / self._total, 1) if self._total else 0

    def advance(self, amount: float = 1) -> None:
        with self._lock:
            self.reach(self._done + amount)

    def reach(self, done: float) -> None:
        self._done = done
        self._progress.emit(ProgressEvent(self._name, self.fraction, self.note))
        self._progress.check()


class _Bars:
    """For a terminal: a bar for each stage, with the time left."""

    def __init__(self) -> None:
        self._bars: dict[str, tqdm[Never]] = {}

    def __call__(self, event: ProgressEvent) -> None:
        if event.stage not in self._bars:
            self._bars[event.stage] = tqdm(desc=event.stage, total=1, leave=False, smoothing=0, bar_format=_BAR_FORMAT)
        bar = self._bars[event.stage]
        bar.set_postfix_str(event.note, refresh=False)
        bar.update(event.fraction - bar.n)
        if event.finished:
            self._bars.pop(event.stage).close()


class _LogLines:
    """For a log file: a plain line now and then, and nothing at all for short work."""

    def __init__(self) -> None:
        self._last_line_at = time.monotonic()

    def __call__(self, event: ProgressEvent) -> None:
        if time.monotonic() - self._last_line_at >= _LOG_EVERY_S:
            self._last_line_at = time.monotonic()
            print(f"{event.stage} {event.fraction:.0%} {event.note}".rstrip(), file=sys.stderr, flush=True)
