"""Reading a file at a fraction of its size, where that is cheaper and shows the same picture."""

from fractions import Fraction
from functools import lru_cache

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.sources import open_dataset, with_retries
from geocount.raster.windows import FileReader, Overview

_JPEG_FACTORS = (2, 4, 8)
# A stored overview is compared with the full pixels at these places, each averaged into a picture of this side.
_CHECK_SPOTS = ((0.25, 0.25), (0.75, 0.25), (0.5, 0.5), (0.25, 0.75), (0.75, 0.75))
_CHECK_PX = 48
# It may differ from them by this share of their spread.
_TOLERANCE = 0.12


def choose_overview(header: Header, reduction: Fraction) -> Overview | None:
    """The smallest version of a file that still has all the detail of pixels `reduction` times as large."""
    if header.warped or header.by_control_points:
        return None
    # Of a stored overview we average at least four pixels ourselves, which evens out how it was made.
    usable = [each for each in _overviews(header) if each.factor * (1 if each.level is None else 2) <= reduction]
    best = max(usable, key=lambda overview: overview.factor, default=None)
    return best if best and (best.level is None or _faithful(header, best)) else None


@lru_cache(maxsize=256)
def _overviews(header: Header) -> tuple[Overview, ...]:
    def listed() -> tuple[list[int], list[str]]:
        with open_dataset(header.source) as dataset:
            return dataset.overviews(1), dataset.files

    factors, files = with_retries(listed)
    if any(name.lower().endswith((".ovr", ".aux", ".rrd")) for name in files):  # often left from an earlier export
        return ()
    jpeg = "JPEG" in header.compression and header.dtype == "uint8"
    if jpeg and (header.driver == "JPEG" or (header.driver == "GTiff" and not factors)):
        return tuple(Overview(factor, None, header.grid.box) for factor in _JPEG_FACTORS)
    stored = (Overview(factor, level, header.grid.box) for level, factor in enumerate(factors))
    return tuple(overview for overview in stored if overview.factor.bit_count() == 1 and header.driver == "GTiff")


@lru_cache(maxsize=256)
def _faithful(header: Header, overview: Overview) -> bool:
    """Whether a stored overview is an average of today's pixels, and not stale or picked from the nearest."""

    def stored_shape() -> tuple[int, int]:
        with open_dataset(header.source, OVERVIEW_LEVEL=str(overview.level)) as dataset:
            return dataset.height, dataset.width

    extent, side_px = overview.box, 2 * _CHECK_PX
    if with_retries(stored_shape) != (extent.height, extent.width):
        return False
    pictures = []
    with FileReader(header) as full, FileReader(header, overview) as reduced:
        for across, down in _CHECK_SPOTS:
            left, top = int(across * extent.width), int(down * extent.height)
            box = Box(left, top, left + side_px, top + side_px).clip(extent)
            pair = _same_ground(full, overview, box), _first_band(reduced, box)
            pictures.append([cv2.resize(each, (_CHECK_PX, _CHECK_PX), interpolation=cv2.INTER_AREA) for each in pair])
    exact, stored = np.array(pictures, float).swapaxes(0, 1)
    return bool(np.abs(exact - stored).mean() < _TOLERANCE * exact.std(axis=(1, 2)).mean())


def _first_band(file: FileReader, box: Box) -> Array:
    values, valid = file.read(box, [1])
    band: Array = np.nan_to_num(values[0].astype(np.float32))
    return band if valid is None else band * valid


def _same_ground(full: FileReader, overview: Overview, box: Box) -> Array:
    """The average of the full pixels under each of the overview's, whose edges may fall between them."""
    (top, bottom), (left, right) = overview.window(box).toranges()
    outer = Box.around(np.array([(left, top), (right, bottom)])).clip(overview.full)
    width, height = box.width * overview.factor, box.height * overview.factor
    centre = left - outer.left + (width - 1) / 2, top - outer.top + (height - 1) / 2
    shifted = cv2.getRectSubPix(_first_band(full, outer), (width, height), centre)
    return cv2.resize(shifted, (box.width, box.height), interpolation=cv2.INTER_AREA)
