"""A mosaic's pixels, decoded and reduced a square at a time and kept, so that samples and chunks share the work."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import product
from weakref import WeakValueDictionary

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.raster.composer import Composer
from geocount.raster.grid import Box
from geocount.raster.mosaic import Mosaic
from geocount.raster.windows import Pixels

# Smaller squares cost more in calls than in decoding: in pixels that are decoded, and in those that are kept.
_LEAST_SIDE_PX, _LEAST_REDUCED_SIDE_PX = 512, 128
# A striped file decodes whole rows, so its squares are bands of about this size.
_BAND_BYTES = 8_000_000
_SMALL_PX = 1024**2
# Holds 680 megapixels of RGB at a quarter of their width.
_CACHE_BYTES = 128_000_000
# What a square takes beside its pixels, so that empty ones, too, make room.
_OVERHEAD_BYTES = 1000


class _Cache:
    """Shared by all threads. The squares that were used longest ago make room."""

    def __init__(self) -> None:
        self._lock, self._bytes = threading.Lock(), 0
        self._squares: OrderedDict[object, Pixels | None] = OrderedDict()
        # A thread that wants a square which another is decoding waits for it.
        self._turns: WeakValueDictionary[object, threading.Lock] = WeakValueDictionary()

    def recall(self, key: object, decode: Callable[[], Pixels | None]) -> Pixels | None:
        with self._lock:
            turn = self._turns.setdefault(key, threading.Lock())
        with turn:
            with self._lock:
                if key in self._squares:
                    self._squares.move_to_end(key)
                    return self._squares[key]
            square = decode()
            with self._lock:
                self._squares[key] = square
                self._bytes += self._size(square)
                while self._bytes > _CACHE_BYTES:
                    self._bytes -= self._size(self._squares.popitem(last=False)[1])
            return square

    @staticmethod
    def _size(square: Pixels | None) -> int:
        return _OVERHEAD_BYTES + sum(array.nbytes for array in square or () if array is not None)


_cache = _Cache()


def halved(plane: Array, times: int) -> Array:
    """OpenCV halves 25 times as fast as it reduces by a fraction."""
    for _ in range(times):
        plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return plane


def padded(plane: Array, box: Box, wanted: Box) -> Array:
    """`plane`, which covers `box`, with its last row and column repeated to cover `wanted`."""
    if box == wanted:
        return plane
    return cv2.copyMakeBorder(plane, 0, wanted.bottom - box.bottom, 0, wanted.right - box.right, cv2.BORDER_REPLICATE)


def is_one_square(mosaic: Mosaic) -> bool:
    """A small one is searched a dozen times, and opening its file takes longer than any of the searches."""
    return mosaic.grid.width * mosaic.grid.height <= _SMALL_PX


class Squares:
    """What `composer` reads, halved so many times."""

    def __init__(self, composer: Composer, halvings: int) -> None:
        self._composer, self._halvings = composer, halvings
        self._factor = 2**halvings
        self.extent = Box(0, 0, *(math.ceil(side / self._factor) for side in composer.extent[2:]))
        self._version = composer.mosaic.version, composer.overview, halvings

        header, overview = composer.mosaic.header, composer.overview
        # A stored overview has blocks of its own, which are as large as the file's.
        shrink = self._factor * (overview.factor if overview and overview.level is None else 1)
        sides_px: tuple[float, float]
        if is_one_square(composer.mosaic):
            sides_px = composer.mosaic.grid.box[2:]
        elif header.striped and not (overview and overview.level is not None):
            band_px = _BAND_BYTES / header.pixel_bytes / header.grid.width
            sides_px = header.grid.width, band_px
        else:
            least_px = max(_LEAST_SIDE_PX, _LEAST_REDUCED_SIDE_PX * shrink)
            across_px, down_px = (math.ceil(least_px / side) * side for side in header.block_px)
            sides_px = across_px, down_px
        self._width, self._height = (math.ceil(side / shrink) for side in sides_px)

    def read(self, box: Box) -> Pixels | None:
        """None if no pixel of `box` is valid."""
        tops = range(box.top // self._height * self._height, box.bottom, self._height)
        lefts = range(box.left // self._width * self._width, box.right, self._width)
        values = np.zeros((len(self._composer.mosaic.band_names), box.height, box.width), np.uint8)
        valid = np.zeros(values.shape[1:], bool)
        for top, left in product(tops, lefts):
            square = Box(left, top, left + self._width, top + self._height).clip(self.extent)
            if pixels := _cache.recall((self._version, square), partial(self._decode, square)):
                shared = square.clip(box)
                own = pixels.crop(shared, square)
                values[:, *shared.within(box)] = own.values
                valid[shared.within(box)] = True if own.valid is None else own.valid
        return Pixels(values, None if valid.all() else valid) if valid.any() else None

    def _decode(self, square: Box) -> Pixels | None:
        wanted = Box(*(edge * self._factor for edge in square))
        box = wanted.clip(self._composer.extent)
        pixels = self._composer.read(box)
        if not (pixels and self._halvings):
            return pixels

        def reduced(plane: Array) -> Array:
            return halved(padded(plane, box, wanted), self._halvings)

        valid = None if pixels.valid is None else reduced(pixels.valid * np.uint8(255)) > 127
        return Pixels(np.stack([reduced(plane) for plane in pixels.values]), valid)
