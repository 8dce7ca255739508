"""Windows of a mosaic at the working resolution, with their valid pixels."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import NamedTuple, Protocol

import cv2
import numpy as np
from affine import Affine
from rasterio.env import get_gdal_config, set_gdal_config

from geocount.arrays import FILL, Array, Mask
from geocount.options import Length
from geocount.raster.collar import clear_collar
from geocount.raster.composer import Composer
from geocount.raster.grid import Box, Grid
from geocount.raster.mosaic import Mosaic
from geocount.raster.overviews import choose_overview
from geocount.raster.sources import RasterError
from geocount.raster.squares import Squares, halved, is_one_square, padded
from geocount.raster.windows import Overview

MAX_ENLARGEMENT = 6
MAX_REDUCTION = 256
MAX_WORKING_PIXELS = 50_000_000_000
# Smaller files decode in the time that choosing an overview would take.
_WORTH_REDUCING_PX = 16_000_000
# Coarser resolutions then all share one reduced version.
_MOST_HALVINGS = 3
# A window is read in pieces of about this size at full resolution, whose rows are at most this long.
_PIECE_BYTES, _PIECE_ROW_BYTES = 8_000_000, 49_152
# GDAL's cache must hold the blocks that one piece shares with the next.
_CACHE_BYTES_PER_READER, _CACHE_BYTES_PER_OVERVIEW = 32_000_000, 8_000_000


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
        if self.valid.all():
            return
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
    # With no overview, the pixels may be halved this often as they are decoded, and kept so for other readers.
    halvings: int = 0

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
        """Nearly the same image, from a reduced version: the file's own if it is sound, or one made as needed."""
        reduction = min(self.across, self.down)
        if reduction < 2 or self.mosaic.grid.width * self.mosaic.grid.height < _WORTH_REDUCING_PX:
            return self
        if len(self.mosaic.blocks) == 1 and (overview := choose_overview(self.mosaic.header, reduction)):
            return replace(self, overview=overview)
        return replace(self, halvings=min(int(math.log2(reduction)), _MOST_HALVINGS))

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
        cache_bytes = _CACHE_BYTES_PER_READER if self.overview is None else _CACHE_BYTES_PER_OVERVIEW
        with _block_cache.share(cache_bytes), closing(Composer(self.mosaic, self.overview, stop)) as composer:
            yield Reader(self, composer)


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
    """Resamples what `composer` reads of the image's files, and finds their collar."""

    def __init__(self, image: Resampled, composer: Composer) -> None:
        self._image, self._mosaic = image, image.mosaic
        by_squares = image.overview or image.halvings or is_one_square(image.mosaic)
        self._source = Squares(composer, image.halvings) if by_squares else composer
        # From here on, a source pixel is one that has been reduced so far.
        shrink = image.overview.factor if image.overview else 2**image.halvings
        self._across, self._down = image.across / shrink, image.down / shrink
        least = min(self._across, self._down)
        whole = self._across.denominator == self._down.denominator == 1
        self._halvings = 0 if whole else max(0, int(math.log2(least)) - 1)
        self._step_px = max((factor / 2**self._halvings).denominator for factor in (self._across, self._down))
        self._band_count = len(image.mosaic.band_names)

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
            self._resample(piece, canvas.crop(piece, whole), enlarging)
        # Snapping may reach past the grid.
        canvas.valid[image.grid.height - whole.top :] = canvas.valid[:, image.grid.width - whole.left :] = False

        clear_collar(*canvas.crop(inside, whole), self._mosaic.collars)
        patch = canvas.crop(box, whole)
        patch.fill_invalid()
        return patch

    def _pieces(self, box: Box) -> Iterator[Box]:
        """Parts that are small at full resolution, down each column so that cached blocks are used up."""
        header, step = self._mosaic.header, self._step_px
        pixel_bytes = header.pixel_bytes
        most = box.width if header.striped else _PIECE_ROW_BYTES / pixel_bytes / self._across
        width = math.ceil(box.width / math.ceil(box.width / most) / step) * step
        height = math.ceil(_PIECE_BYTES / (width * self._across * self._down * pixel_bytes) / step) * step
        for left in range(box.left, box.right, width):
            for top in range(box.top, box.bottom, height):
                yield Box(left, top, left + width, top + height).clip(box)

    def _resample(self, piece: Box, target: Patch, enlarging: bool) -> None:
        """Fill `target`, which covers `piece`."""
        factors = (self._across, self._down) * 2
        wanted = Box(*(int(edge * factor) for edge, factor in zip(piece, factors, strict=True)))
        box = wanted.clip(self._source.extent)
        if box.empty or (native := self._source.read(box)) is None:
            return
        source_planes, source_valid = native

        def resize(plane: Array, enlarge: int) -> Array:
            plane = halved(padded(plane, box, wanted), self._halvings)
            return cv2.resize(
                plane, (piece.width, piece.height), interpolation=enlarge if enlarging else cv2.INTER_AREA
            )

        for band, plane in enumerate(source_planes):
            target.pixels[..., band] = resize(plane, cv2.INTER_CUBIC)
        target.valid[:] = source_valid is None or resize(source_valid * np.uint8(255), cv2.INTER_LINEAR) > 127
