"""Windows of a mosaic at the working resolution, with their valid pixels."""

import math
import os
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import cv2
import numpy as np
from affine import Affine
from rasterio.env import get_gdal_config, set_gdal_config

from geocount.arrays import FILL, Array, Mask
from geocount.options import Length
from geocount.raster.collar import clear_collar, shows_more
from geocount.raster.grid import Box, Grid
from geocount.raster.integrity import DeflateCheck
from geocount.raster.mosaic import Block, Mosaic
from geocount.raster.overviews import Overview, choose_overview
from geocount.raster.radiometry import is_nodata, read_dtype
from geocount.raster.sources import RasterError, open_dataset, reading

MAX_ENLARGEMENT = 6
MAX_REDUCTION = 256
MAX_WORKING_PIXELS = 50_000_000_000
_MAX_OPEN_FILES = 16
_PIECE_BYTES = 8_000_000
_PIECE_COLUMNS = 16_384
_CACHE_BYTES_PER_READER = 32_000_000


class Patch(NamedTuple):
    """uint8 pixels as (height, width, bands). Where `valid` is false they hold FILL."""

    pixels: Array
    valid: Mask

    @classmethod
    def blank(cls, box: Box, band_count: int) -> Patch:
        shape = (box.height, box.width)
        return cls(np.full((*shape, band_count), FILL, np.uint8), np.zeros(shape, bool))

    def crop(self, box: Box, covered: Box) -> Patch:
        """A view of `box` in this patch, which covers `covered`."""
        return Patch(self.pixels[box.within(covered)], self.valid[box.within(covered)])

    def fill_invalid(self) -> None:
        invalid = ~self.valid
        for band in range(self.pixels.shape[2]):
            np.copyto(self.pixels[..., band], FILL, where=invalid)


class Image(Protocol):
    """Anything that the network can be run over."""

    @property
    def grid(self) -> Grid: ...

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        """Any box; the part of it outside the grid is not valid."""


def _snap(factor: float) -> Fraction:
    """The nearest fraction with five significant bits, which is at most 3% away.

    Whole runs of source pixels then make whole runs of working pixels, so no window changes a value.
    """
    unit = Fraction(2) ** min(0, math.floor(math.log2(factor)) - 4)
    return round(factor / unit) * unit


@dataclass(frozen=True)
class Resampled:
    """A mosaic whose working pixels are `across` by `down` of its own."""

    mosaic: Mosaic
    across: Fraction
    down: Fraction
    overview: Overview | None = None

    @classmethod
    def at(cls, mosaic: Mosaic, resolution: Length) -> Resampled:
        """`resolution` is the size of a working pixel. Pixels that are not square become so."""
        sizes = mosaic.grid.pixel_m or (1.0, 1.0)
        if resolution.unit == "m" and mosaic.grid.pixel_m is None:
            raise RasterError(mosaic.header.source, "has no scale; pass --pixel-size, such as 10cm.")
        wanted = resolution.value * (min(sizes) if resolution.unit == "px" else 1)
        if not all(1 / MAX_ENLARGEMENT <= wanted / size <= MAX_REDUCTION for size in sizes):
            raise RasterError(
                mosaic.header.source,
                f"has pixels of {Length(max(sizes), 'm')}, too far from the working resolution of {resolution}; "
                "check its CRS, or pass --pixel-size or --resolution.",
            )
        image = cls(mosaic, _snap(wanted / sizes[0]), _snap(wanted / sizes[1]))
        if image.grid.width * image.grid.height > MAX_WORKING_PIXELS:
            raise RasterError(
                mosaic.header.source,
                f"is past the limit of {MAX_WORKING_PIXELS // 10**9} gigapixels at {resolution} a pixel; "
                "split it into blocks, and end -o with /.",
            )
        return image

    def through_overview(self) -> Resampled:
        """The same image, read from a reduced version of its file if there is a sound one."""
        if len(self.mosaic.blocks) > 1:
            return self
        return replace(self, overview=choose_overview(self.mosaic.header, min(self.across, self.down)))

    @cached_property
    def grid(self) -> Grid:
        grid = self.mosaic.grid.reduced(self.across, self.down)
        return replace(grid, transform=grid.transform @ Affine.scale(*self.overview.stretch)) if self.overview else grid

    def read(self, box: Box, stop: threading.Event | None = None) -> Patch:
        with self.open(stop) as reader:
            return reader.read(box)

    @contextmanager
    def open(self, stop: threading.Event | None = None) -> Iterator[Reader]:
        """A reader for one thread, which keeps the files open between reads."""
        # An overview's blocks are small, but a mask is read at full size.
        small = self.overview is not None and not self.mosaic.header.has_mask
        with _block_cache.share(_CACHE_BYTES_PER_READER // (6 if small else 1)), ExitStack() as stack:
            yield Reader(self, stack, stop)


class _BlockCache:
    """Holds GDAL's process-wide cache, by default 5% of memory, to what the open readers need."""

    def __init__(self) -> None:
        self._lock, self._bytes, self._before = threading.Lock(), 0, 0

    def _add(self, size_bytes: int) -> None:
        with self._lock:
            if not self._bytes:
                self._before = get_gdal_config("GDAL_CACHEMAX")
            self._bytes += size_bytes
            if "GDAL_CACHEMAX" not in os.environ:
                set_gdal_config("GDAL_CACHEMAX", self._bytes or self._before)

    @contextmanager
    def share(self, size_bytes: int) -> Iterator[None]:
        self._add(size_bytes)
        try:
            yield
        finally:
            self._add(-size_bytes)


_block_cache = _BlockCache()


class Reader:
    def __init__(self, image: Resampled, stack: ExitStack, stop: threading.Event | None) -> None:
        self._image, self._mosaic, self._stack, self._stop = image, image.mosaic, stack, stop
        # From here on, a source pixel is one of the overview's.
        shrink = image.overview.factor if image.overview else 1
        self._across, self._down = image.across / shrink, image.down / shrink
        self._extent = image.overview.box if image.overview else image.mosaic.grid.box
        # OpenCV halves 25 times as fast as it reduces by a fraction.
        least, whole = min(self._across, self._down), self._across.denominator == self._down.denominator == 1
        self._halvings = 0 if whole else max(0, int(math.log2(least)) - 1)
        self._step_px = max((factor / 2**self._halvings).denominator for factor in (self._across, self._down))
        self._band_count = len(image.mosaic.band_names)
        self._datasets: dict[Block, tuple[Any, DeflateCheck]] = {}

    def read(self, box: Box) -> Patch:
        image = self._image
        inside = box.clip(image.grid.box)
        if inside.empty:
            return Patch.blank(box, self._band_count)
        enlarging = min(image.across, image.down) < 1
        # Interpolation reaches past a pixel, so an enlarged window is read in one piece, with a margin.
        outer = inside.grow(2 * MAX_ENLARGEMENT * enlarging).clip(image.grid.box).snap(self._step_px)
        whole = Box.union([outer, box])
        canvas = Patch.blank(whole, self._band_count)
        for piece in [outer] if enlarging else self._pieces(outer):
            if self._stop is not None and self._stop.is_set():
                raise CancelledError
            self._resample(piece, canvas.crop(piece, whole), enlarging)
        # Snapping may reach past the grid.
        canvas.valid[image.grid.height - whole.top :] = canvas.valid[:, image.grid.width - whole.left :] = False

        clear_collar(*canvas.crop(inside, whole), white=self._mosaic.white_collar)
        patch = canvas.crop(box, whole)
        patch.fill_invalid()
        return patch

    def _pieces(self, box: Box) -> Iterator[Box]:
        """Parts that are small at full resolution, down each column so that cached blocks are used up."""
        header, step = self._mosaic.header, self._step_px
        pixel_bytes = len(header.colours) * np.dtype(header.dtype).itemsize
        most = box.width if header.striped else _PIECE_COLUMNS * 3 / pixel_bytes / self._across
        width = math.ceil(box.width / math.ceil(box.width / most) / step) * step
        height = math.ceil(_PIECE_BYTES / (width * self._across * self._down * pixel_bytes) / step) * step
        for left in range(box.left, box.right, width):
            for top in range(box.top, box.bottom, height):
                yield Box(left, top, left + width, top + height).clip(box)

    def _resample(self, piece: Box, target: Patch, enlarging: bool) -> None:
        """Fill `target`, which covers `piece`."""
        factors = (self._across, self._down) * 2
        wanted = Box(*(int(edge * factor) for edge, factor in zip(piece, factors, strict=True)))
        box = wanted.clip(self._extent)
        if box.empty or (native := self._compose(box)) is None:
            return
        source_planes, source_valid = native

        def resize(plane: Array, enlarge: int) -> Array:
            if box != wanted:
                plane = cv2.copyMakeBorder(
                    plane, 0, wanted.bottom - box.bottom, 0, wanted.right - box.right, cv2.BORDER_REPLICATE
                )
            for _ in range(self._halvings):
                plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            return cv2.resize(
                plane, (piece.width, piece.height), interpolation=enlarge if enlarging else cv2.INTER_AREA
            )

        for band, plane in enumerate(source_planes):
            target.pixels[..., band] = resize(plane, cv2.INTER_CUBIC)
        target.valid[:] = source_valid is None or resize(source_valid * np.uint8(255), cv2.INTER_LINEAR) > 127

    def _compose(self, box: Box) -> tuple[Array, Mask | None] | None:
        """Full-resolution uint8 planes and their valid pixels (None: all), or None if nothing is valid."""
        blocks = [block for block in self._mosaic.blocks if not block.box.clip(box).empty]
        if len(blocks) == 1 and blocks[0].box.clip(box) == box:
            return self._read_block(blocks[0], box)
        planes = np.zeros((self._band_count, box.height, box.width), np.uint8)
        valid = np.zeros(planes.shape[1:], bool)
        for block in blocks:
            part = block.box.clip(box)
            if (native := self._read_block(block, part)) is None:
                continue
            rows, columns = part.within(box)
            under, take = planes[:, rows, columns], ~valid[rows, columns]
            if not take.all():  # where blocks overlap, the first wins unless it shows only its collar
                take |= shows_more(native[0], under)
            if native[1] is not None:
                take &= native[1]
            np.copyto(under, native[0], where=take)
            valid[rows, columns] |= take
        return (planes, valid) if valid.any() else None

    def _read_block(self, block: Block, box: Box) -> tuple[Array, Mask | None] | None:
        header, overview = block.header, self._image.overview
        if block not in self._datasets:
            if len(self._datasets) == _MAX_OPEN_FILES:  # a window may span thousands of small tiles
                self._stack.close()
                self._datasets.clear()
            dataset = header.open(self._stack)
            stored = dataset
            if overview and overview.level is not None:
                stored = self._stack.enter_context(open_dataset(header.source, OVERVIEW_LEVEL=str(overview.level)))
            self._datasets[block] = dataset, DeflateCheck(stored)
        (dataset, check), valid = self._datasets[block], None
        rows, columns = box.within(block.box)
        own = Box(columns.start, rows.start, columns.stop, rows.stop)
        in_file = Box(*(edge * overview.factor for edge in own)).clip(overview.full) if overview else own
        with reading(header.source, in_file) as window:
            request = overview.request(own) if overview else {"window": window}
            if header.has_mask:
                valid = dataset.read_masks(1, **request) > 0
                if not valid.any():
                    return None
            numbers = [*block.bands, *([block.alpha] if block.alpha else [])]
            values = dataset.read(numbers, out_dtype=read_dtype(header), **request)
            check.verify(own)
        if block.alpha:
            values, valid = values[:-1], _both(valid, values[-1] > 0)
        # A nodata of pure black or white also hits real shadows and glints, so it is left to the collar test.
        if values.dtype.kind == "f" or 0 < (header.nodata or 0) < np.iinfo(values.dtype).max:
            valid = _both(valid, ~is_nodata(values, header.nodata))
        if values.dtype != np.uint8 or set(self._mosaic.ranges) != {(0, 255)}:
            values = np.stack([_to_bytes(band, *span) for band, span in zip(values, self._mosaic.ranges, strict=True)])
        return values, None if valid is None or valid.all() else valid


def _both(first: Mask | None, second: Mask) -> Mask:
    return second if first is None else first & second


def _to_bytes(band: Array, low: float, high: float) -> Array:
    gain = 255 / (high - low)
    return cv2.addWeighted(band, gain, band, 0, -low * gain, dtype=cv2.CV_8U)
