"""Reading a file at a fraction of its size, where that is cheaper and shows the same picture."""

import math
import threading
from collections import OrderedDict
from fractions import Fraction
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.sources import open_dataset, with_retries
from geocount.raster.windows import FileReader, Overview, Pixels

# Smaller files decode in the time that choosing would take.
_WORTH_PX = 16_000_000
_JPEG_FACTORS = (2, 4, 8)
# A stored overview is compared with the full pixels at these places, each averaged into a picture of this side.
_CHECK_SPOTS = ((0.25, 0.25), (0.75, 0.25), (0.5, 0.5), (0.25, 0.75), (0.75, 0.75))
_CHECK_PX = 48
# It may differ from them by this share of their spread.
_TOLERANCE = 0.12
# Smaller cells cost more in calls than in decoding.
_LEAST_CELL_PX = 512
# Holds 680 megapixels of RGB at a quarter of their width.
_CELL_CACHE_BYTES = 128_000_000


def choose_overview(header: Header, reduction: Fraction) -> Overview | None:
    """The smallest version of a file that still has all the detail of pixels `reduction` times as large."""
    if header.warped or header.by_control_points or reduction < 2 or header.grid.width * header.grid.height < _WORTH_PX:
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


class _Cells:
    """Decoded squares of overviews, shared by all threads. Those that were used longest ago make room."""

    def __init__(self) -> None:
        self._lock, self._bytes = threading.Lock(), 0
        self._cells: OrderedDict[object, Pixels] = OrderedDict()

    def get(self, key: object) -> Pixels | None:
        with self._lock:
            if key in self._cells:
                self._cells.move_to_end(key)
            return self._cells.get(key)

    def put(self, key: object, cell: Pixels) -> None:
        with self._lock:
            if self._cells.setdefault(key, cell) is cell:
                self._bytes += self._size(cell)
            while self._bytes > _CELL_CACHE_BYTES:
                self._bytes -= self._size(self._cells.popitem(last=False)[1])

    @staticmethod
    def _size(cell: Pixels) -> int:
        return sum(array.nbytes for array in cell if array is not None)


_cells = _Cells()


def read_by_cells(file: FileReader, header: Header, overview: Overview, box: Box, bands: tuple[int, ...]) -> Pixels:
    """`box` of a tiled file's overview. Samples, and chunks that overlap, then share one decoding of each tile."""
    width, height = (math.ceil(_LEAST_CELL_PX / side) * side for side in header.block_px)
    if overview.level is None:
        width, height = width // overview.factor, height // overview.factor
    tops = range(box.top // height * height, box.bottom, height)
    lefts = range(box.left // width * width, box.right, width)
    squares = [Box(left, top, left + width, top + height).clip(overview.box) for top, left in product(tops, lefts)]
    version = header.stamp, overview.factor, bands
    cells = {square: cell for square in squares if (cell := _cells.get((version, square)))}
    if missing := [square for square in squares if square not in cells]:
        for square, cell in zip(missing, file.read_each(missing, bands), strict=True):
            cells[square] = cell
            _cells.put((version, square), cell)

    values, valid = np.empty((len(bands), box.height, box.width), header.read_dtype), None
    for square, cell in cells.items():
        shared = square.clip(box)
        here, there = shared.within(box), shared.within(square)
        values[:, *here] = cell.values[:, *there]
        if cell.valid is not None:
            valid = np.ones(values.shape[1:], bool) if valid is None else valid
            valid[here] = cell.valid[there]
    return Pixels(values, valid)
