"""Finished chunks, kept on disk until the output is written so that a stopped run can resume."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import shapely

from geocount.detection.schedule.search import Found
from geocount.files import digest, unwritable, write_bytes
from geocount.raster.sources import change_stamp


class Journal:
    """A hidden folder beside `output`. Keys are digests of all that a chunk's result depends on."""

    def __init__(self, output: Path) -> None:
        self._folder = output.with_name(f".{output.name}.resume")

    def exists(self) -> bool:
        return self._folder.exists()

    def path(self, name: str) -> Path:
        try:
            self._folder.mkdir(exist_ok=True)
        except OSError as error:
            raise unwritable(self._folder, error) from error
        return self._folder / name

    def get(self, key: str) -> Found | None:
        try:
            with (self._folder / f"{key}.npz").open("rb") as file, np.load(file) as saved:
                return Found(saved["points"], shapely.from_wkb(saved["searched"].tobytes()), saved.get("thumbnail"))
        except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            return None  # never finished, or cut short by a power failure

    def put(self, key: str, found: Found) -> None:
        arrays = {"points": found.points, "searched": np.frombuffer(found.searched_px.wkb, np.uint8)}
        if found.thumbnail is not None:
            arrays["thumbnail"] = found.thumbnail
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)  # type: ignore[arg-type]
        write_bytes(self.path(f"{key}.npz"), buffer.getvalue())

    def note_written(self, output: Path) -> None:
        write_bytes(self.path(_written_name(output)), b"")

    def has_written(self, output: Path) -> bool:
        """Whether the stopped run wrote `output`, and nobody has touched it since."""
        return (self._folder / _written_name(output)).exists()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _written_name(output: Path) -> str:
    return f"{digest(change_stamp([str(output.absolute())]))}.written"
