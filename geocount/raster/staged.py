"""A raster decoded once onto disk at the working resolution, for reading in any order."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.files import unwritable
from geocount.raster.grid import Box, Grid
from geocount.raster.reader import Patch, Resampled

_SLAB_PX = 8_000_000
_LEAST_SLAB_ROWS = 64
# Kept around an area, for the windows that reach past it.
_CONTEXT_PX = 256


class _Slab(NamedTuple):
    """At `offset` in the file lie the raw pixels of `box`, then their valid flags."""

    box: Box
    offset: int


@dataclass(frozen=True)
class Staged:
    path: Path
    grid: Grid
    band_count: int
    slabs: tuple[_Slab, ...]

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        patch = Patch.blank(box, self.band_count)
        for slab in self.slabs:
            if not (shared := box.clip(slab.box)).empty:
                here = shared.within(box)
                patch.pixels[here], patch.valid[here] = self._mapped(slab).crop(shared, slab.box)
        return patch

    def valid_at(self, points_px: Array) -> Mask:
        valid = np.zeros(len(points_px), bool)
        for slab in self.slabs:
            inside = slab.box.holds(points_px)
            columns, rows = (points_px[inside, :2] - slab.box[:2]).astype(int).T
            valid[inside] = self._mapped(slab).valid[rows, columns]
        return valid

    def _mapped(self, slab: _Slab) -> Patch:
        """Mapped afresh each time, so that the pages of a huge file do not pile up in this process."""
        shape, area_px = (slab.box.height, slab.box.width), slab.box.height * slab.box.width
        stored = np.asarray(np.memmap(self.path, np.uint8, "r", slab.offset, area_px * (self.band_count + 1)))
        return Patch(stored[:-area_px].reshape(*shape, -1), stored[-area_px:].reshape(shape).view(bool))


def stage(image: Resampled, path: Path, area_px: shapely.Geometry | None = None) -> Staged:
    """Decode `image` from top to bottom into `path`. Ground far from `area_px` is left out."""
    slabs = []
    try:
        # Written end to end with no holes, which Windows would fill byte by byte.
        with image.open() as reader, path.open("wb") as file:
            for box in _slab_boxes(image.grid, area_px):
                slabs.append(_Slab(box, file.tell()))
                for plane in reader.read(box):
                    file.write(np.ascontiguousarray(plane).data)
    except OSError as error:
        raise unwritable(path, error) from error
    return Staged(path.absolute(), image.grid, len(image.mosaic.band_names), tuple(slabs))


def _slab_boxes(grid: Grid, area_px: shapely.Geometry | None) -> Iterator[Box]:
    rows = max(1, _SLAB_PX // grid.width // _LEAST_SLAB_ROWS) * _LEAST_SLAB_ROWS
    for top in range(0, grid.height, rows):
        box = Box(0, top, grid.width, top + rows).clip(grid.box)
        if area_px is not None:
            needed = shapely.clip_by_rect(area_px, *box.grow(_CONTEXT_PX))
            if needed.is_empty:
                continue
            box = Box.around(np.reshape(needed.bounds, (2, 2))).grow(_CONTEXT_PX).clip(box)
        if not box.empty:
            yield box
