"""Finished chunks, kept on disk until the output is written so that a stopped run can resume."""

import io
import logging
import shutil
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.schedule.search import Found
from geocount.files import digest, unwritable, write_bytes
from geocount.points.detections import Detections
from geocount.raster.sources import change_stamp
from geocount.vector.areas import polygons

logger = logging.getLogger(__name__)


class Journal:
    """A hidden folder beside `output`. Keys are digests of all that a chunk's result depends on."""

    def __init__(self, output: Path) -> None:
        self._folder = output.with_name(f".{output.name}.resume")
        self._resumed = False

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
                found = _unpacked(dict(saved))
        except OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile:
            return None  # never finished, or cut short by a power failure
        if not self._resumed:
            self._resumed = True
            logger.info("Resuming from the chunks that were already done.")
        return found

    def put(self, key: str, found: Found) -> None:
        """Written in place: an entry that is cut short fails its checksum."""
        buffer, path = io.BytesIO(), self.path(f"{key}.npz")
        np.savez(buffer, allow_pickle=False, **_packed(found))
        try:
            path.write_bytes(buffer.getvalue())
        except OSError as error:
            raise unwritable(path, error) from error

    def note_written(self, output: Path) -> None:
        write_bytes(self.path(_written_name(output)), b"")

    def has_written(self, output: Path) -> bool:
        """Whether the stopped run wrote `output`, and nobody has touched it since."""
        return (self._folder / _written_name(output)).exists()

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _written_name(output: Path) -> str:
    return f"{digest(change_stamp([str(output.absolute())]))}.written"


def _packed(found: Found) -> dict[str, Array]:
    return {
        **vars(Detections.concatenate(found.trees)),
        "tile_starts": np.cumsum([0, *map(len, found.trees)]),
        "imaged_px": np.array(found.imaged_px),
        "imagery_px": np.array([shape.wkb_hex for shape in found.imagery_px], bytes),
        **{f"thumbnail-{number}": pixels for number, pixels in enumerate(found.thumbnails)},
    }


def _unpacked(arrays: dict[str, Array]) -> Found:
    trees = Detections(arrays["xy"], arrays["score"], arrays["crown"], arrays["class_chances"])
    return Found(
        [trees[start:end] for start, end in pairwise(arrays["tile_starts"])],
        arrays["imaged_px"].tolist(),
        [polygons(shapely.from_wkb(text.decode())) for text in arrays["imagery_px"]],
        [pixels for name, pixels in arrays.items() if name.startswith("thumbnail")],
    )
