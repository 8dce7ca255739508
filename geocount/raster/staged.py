"""A raster decoded once onto disk at the working resolution, for reading in any order."""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.files import unwritable
from geocount.raster.grid import Box, Grid
from geocount.raster.reader import Patch, Resampled

_SLAB_PX = 8_000_000
_CONTEXT_PX = 256


@dataclass(frozen=True)
class Staged:
    """`path` holds raw rows of pixels, then raw rows of their valid flags."""

    path: Path
    grid: Grid
    band_count: int

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        patch = Patch.blank(box, self.band_count)
        inside = box.clip(self.grid.box)
        if not inside.empty:
            # Mapped afresh each time, so that the pages of a huge file do not pile up in this process.
            stored = np.asarray(np.memmap(self.path, np.uint8, "r"))
            shape = (self.grid.height, self.grid.width)
            flags_at = shape[0] * shape[1] * self.band_count
            here, there = inside.within(box), inside.within(self.grid.box)
            patch.pixels[here] = stored[:flags_at].reshape(*shape, -1)[there]
            patch.valid[here] = stored[flags_at:].reshape(shape)[there].view(bool)
        return patch

    def valid_at(self, points_px: Array) -> Mask:
        shape = (self.grid.height, self.grid.width)
        flags = np.memmap(self.path, bool, "r", shape[0] * shape[1] * self.band_count, shape)
        return np.array(flags[points_px[:, 1].astype(int), points_px[:, 0].astype(int)])


def stage(image: Resampled, path: Path, area_px: Any = None) -> Staged:
    """Decode `image` from top to bottom into `path`. Ground far from `area_px` is left out."""
    grid, band_count = image.grid, len(image.mosaic.band_names)
    slab_rows = max(64, _SLAB_PX // grid.width // 64 * 64)
    try:
        with image.open() as reader, path.open("wb") as file:
            file.truncate(grid.height * grid.width * (band_count + 1))
            for top in range(0, grid.height, slab_rows):
                box = slab = Box(0, top, grid.width, top + slab_rows).clip(grid.box)
                if area_px is not None:
                    needed = shapely.clip_by_rect(area_px, *slab.grow(_CONTEXT_PX))
                    if needed.is_empty:
                        continue
                    box = Box.around(np.reshape(needed.bounds, (2, 2))).grow(_CONTEXT_PX).clip(slab)
                if box.empty:
                    continue
                patch = Patch.blank(slab, band_count)
                patch.pixels[box.within(slab)], patch.valid[box.within(slab)] = reader.read(box)
                file.seek(top * grid.width * band_count)
                file.write(patch.pixels.data)
                file.seek((grid.height * band_count + top) * grid.width)
                file.write(patch.valid.data)
    except OSError as error:
        raise unwritable(path, error) from error
    return Staged(path.absolute(), grid, band_count)
