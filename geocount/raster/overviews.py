"""Reading a file at a fraction of its size, where that is cheaper and shows the same picture."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from rasterio.enums import Resampling
from rasterio.windows import Window

from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.sources import open_dataset, reading

# Smaller files decode in the time that choosing would take.
_WORTH_PX = 16_000_000
_CHECK_PX = 48
# A stored overview may differ from an average of the full pixels by this share of their spread.
_TOLERANCE = 0.12


@dataclass(frozen=True)
class Overview:
    """A file `factor` times smaller, rounded up. `level` numbers a stored overview; None is JPEG's reduced decoding."""

    factor: int
    level: int | None
    full: Box

    @property
    def box(self) -> Box:
        return Box(0, 0, math.ceil(self.full.width / self.factor), math.ceil(self.full.height / self.factor))

    @property
    def stretch(self) -> tuple[float, float]:
        """A pixel's true size as a share of `factor`: GDAL spreads a stored overview over the file's exact extent."""
        if self.level is None:
            return 1, 1
        return self.full.width / self.box.width / self.factor, self.full.height / self.box.height / self.factor

    def request(self, box: Box) -> dict[str, Any]:
        """The arguments of rasterio's `read` for exactly these pixels of the overview."""
        across, down = self.full.width / self.box.width, self.full.height / self.box.height
        window = Window(box.left * across, box.top * down, box.width * across, box.height * down)
        return {"window": window, "out_shape": (box.height, box.width)}


def choose_overview(header: Header, reduction: Fraction) -> Overview | None:
    """The smallest version of a file that still has all the detail of pixels `reduction` times as large."""
    full = header.grid.box
    if header.warped or header.by_control_points or reduction < 2 or full.width * full.height < _WORTH_PX:
        return None
    with open_dataset(header.source) as dataset:
        factors, driver = dataset.overviews(1), dataset.driver
        beside = any(name.lower().endswith((".ovr", ".aux", ".rrd")) for name in dataset.files)
        jpeg = "JPEG" in dataset.tags(ns="IMAGE_STRUCTURE").get("COMPRESSION", "") and header.dtype == "uint8"
    if beside:  # often left over from an earlier export
        return None
    if jpeg and (driver == "JPEG" or (driver == "GTiff" and not factors)):
        return Overview(min(8, 2 ** int(math.log2(reduction))), None, full)
    # We average at least four pixels ourselves, which evens out how the overview was made.
    usable = [Overview(factor, level, full) for level, factor in enumerate(factors) if 2 * factor <= reduction]
    usable = [overview for overview in usable if overview.factor.bit_count() == 1 and driver == "GTiff"]
    return usable[-1] if usable and _faithful(header, usable[-1]) else None


def _faithful(header: Header, overview: Overview) -> bool:
    """Whether an overview is an average of today's pixels, and not stale or picked from the nearest."""
    full, side_px = overview.full, 2 * overview.factor * _CHECK_PX
    shares = (0.25, 0.5, 0.75)
    corners = [
        (int(x * full.width), int(y * full.height)) for x, y in zip(shares * 2, shares + shares[::-1], strict=True)
    ]
    boxes = [Box(left, top, left + side_px, top + side_px).clip(full) for left, top in dict.fromkeys(corners)]
    pictures = []
    for level in ("NONE", f"{overview.level}only"):
        with open_dataset(header.source, OVERVIEW_LEVEL=level) as dataset:
            if level != "NONE" and dataset.shape != (overview.box.height, overview.box.width):
                return False
            across, down = dataset.width / full.width, dataset.height / full.height
            for box in boxes:
                with reading(header.source, box):
                    window = Window(box.left * across, box.top * down, box.width * across, box.height * down)
                    size = (_CHECK_PX, _CHECK_PX)
                    pictures.append(dataset.read(1, window=window, out_shape=size, resampling=Resampling.average))
    exact, stored = np.nan_to_num(np.reshape(pictures, (2, len(boxes), -1)).astype(float))
    return bool(np.abs(exact - stored).mean() < _TOLERANCE * exact.std(axis=1).mean())
