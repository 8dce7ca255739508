"""The folder in which the panel keeps its work on one raster.

No file in it is ever replaced: each run writes the next number, since Windows locks what QGIS has open.
"""

from __future__ import annotations

import itertools
import json
from pathlib import Path
from typing import Any

from .command import Failure

_NOTES = "panel.json"


class Workspace:
    """`notes` name the latest count, review, model and survey, and hold what was said of them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self.notes: dict[str, Any] = json.loads((folder / _NOTES).read_bytes())
        except (OSError, ValueError):  # nothing has been done here yet
            self.notes = {}

    def latest(self, kind: str) -> Path | None:
        """None also if the user has deleted it."""
        name = self.notes.get(kind)
        return self.folder / name if name and (self.folder / name).exists() else None

    def new(self, stem: str, suffix: str = "") -> Path:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._unwritable(error) from error
        paths = (self.folder / f"{stem}-{number}{suffix}" for number in itertools.count(1))
        return next(path for path in paths if not path.exists())

    def note(self, **notes: object) -> None:
        self.notes.update({key: value.name if isinstance(value, Path) else value for key, value in notes.items()})
        draft = self.folder / f".{_NOTES}"
        try:
            draft.write_text(json.dumps(self.notes, indent=2), "utf-8")
            draft.replace(self.folder / _NOTES)
        except OSError as error:
            raise self._unwritable(error) from error

    def _unwritable(self, error: OSError) -> Failure:
        return Failure(f"{self.folder} cannot be written ({error.strerror}); choose another folder.")
