"""The one way in which pixels are read from a file: a window at a time, with its mask, and checked for damage."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from geocount.arrays import Array, Mask
from geocount.raster.grid import Box
from geocount.raster.header import Header
from geocount.raster.integrity import reading
from geocount.raster.jpeg import decode_reduced, is_usual
from geocount.raster.sources import connect, gdal_settings, with_retries
from geocount.raster.tiff import StoredBlocks, check_deflate, mask_blocks


class Pixels(NamedTuple):
    """`values` is (bands, height, width). `valid` is None where all of them are."""

    values: Array
    valid: Mask | None

    @property
    def hidden(self) -> bool:
        return self.valid is not None and not self.valid.any()

    def crop(self, box: Box, covered: Box) -> Pixels:
        """A view of `box` in these pixels, which cover `covered`."""
        part = box.within(covered)
        return Pixels(self.values[:, *part], None if self.valid is None else self.valid[part])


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

    def in_file(self, box: Box) -> Box:
        return Box(*(edge * self.factor for edge in box)).clip(self.full)

    def window(self, box: Box) -> Window:
        """What to ask of GDAL, at the size of `box`, to get exactly these pixels of the overview."""
        across, down = self.full.width / self.box.width, self.full.height / self.box.height
        return Window(box.left * across, box.top * down, box.width * across, box.height * down)


class FileReader:
    """Windows of one file or of its `overview`, for one thread. The file is opened when it is first needed."""

    def __init__(self, header: Header, overview: Overview | None = None) -> None:
        self._header, self._overview = header, overview
        self._open: _OpenFile | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._open:
            self._open.stack.close()
        self._open = None

    def read(self, box: Box, bands: Sequence[int] | None = None) -> Pixels:
        """As uint8, uint16 or float32. Only the file's mask counts here, and what it hides may be left as zeros."""
        return self.read_each([box], bands)[0]

    def read_each(self, boxes: Sequence[Box], bands: Sequence[int] | None = None) -> list[Pixels]:
        numbers = bands or range(1, len(self._header.colours) + 1)

        def attempt() -> list[Pixels]:
            self._open = self._open or _OpenFile(self._header, self._overview)
            try:
                with gdal_settings(self._header.source):
                    return [self._open.read(box, numbers) for box in boxes]
            except BaseException:
                self.close()  # GDAL would remember the failure
                raise

        return with_retries(attempt)


def _window(box: Box) -> Window:
    return Window(box.left, box.top, box.width, box.height)


class _OpenFile:
    def __init__(self, header: Header, overview: Overview | None) -> None:
        self._header, self._overview = header, overview
        self.stack = ExitStack()
        # There are shortcuts only for the full-size tiles of a GeoTIFF on disk.
        self._has_shortcuts = (
            header.is_local_tiff and not header.striped and not (overview and overview.level is not None)
        )
        # By their stored tiles, the windows that show all of their pixels, or none.
        self._shows_all: dict[object, bool] = {}

    def read(self, box: Box, bands: Sequence[int]) -> Pixels:
        header, overview, dataset = self._header, self._overview, self._dataset
        window = overview.window(box) if overview else _window(box)
        values = np.zeros((len(bands), box.height, box.width), header.read_dtype)
        with reading(header.source, overview.in_file(box) if overview else box):
            pixels = Pixels(values, self._valid(box, window) if header.has_mask else None)
            if not (pixels.hidden or self._decode_tiles(box, bands, values)):
                dataset.read(list(bands), out=values, window=window)
                if header.compression == "DEFLATE" and header.is_local_tiff:
                    check_deflate(self._blocks, box)
        return pixels

    def _valid(self, box: Box, window: Window) -> Mask | None:
        """A mask is decoded at full size even for reduced pixels, but most of its tiles are stored alike."""
        key = None
        if self._has_shortcuts and self._mask_blocks:
            in_file = self._overview.in_file(box) if self._overview else box
            squares, blocks = zip(*self._mask_blocks.under(in_file), strict=True)
            key = blocks, in_file.moved(-squares[0].left, -squares[0].top)
            if key in self._shows_all:
                return None if self._shows_all[key] else np.zeros((box.height, box.width), bool)
        mask: Mask = self._dataset.read_masks(1, window=window, out_shape=(box.height, box.width)) > 0
        valid = None if mask.all() else mask
        if key and (valid is None or not valid.any()):
            self._shows_all[key] = valid is None
        return valid

    def _decode_tiles(self, box: Box, bands: Sequence[int], values: Array) -> bool:
        """Fill `values` without GDAL, and say whether that could be done."""
        overview = self._overview
        if not (overview and self._has_shortcuts) or self._header.compression != "YCbCr JPEG":
            return False
        for square, tile in self._blocks.under(overview.in_file(box)):
            if not is_usual(tile, self._header.block_px):
                return False
            pixels = decode_reduced(tile, self._jpeg_tables, self._header.block_px, overview.factor)
            if pixels is None:  # libtiff is the judge of damage, but only at full size
                self._dataset.read(1, window=_window(square.clip(overview.full)))
                return False
            reduced = Box(*(edge // overview.factor for edge in square))
            shared = reduced.clip(box)
            for plane, band in zip(values, bands, strict=True):
                plane[shared.within(box)] = pixels[band - 1][shared.within(reduced)]
        return True

    @cached_property
    def _dataset(self) -> DatasetReader:
        return self._header.open(self.stack)

    @cached_property
    def _blocks(self) -> StoredBlocks:
        source, level = self._header.source, self._overview.level if self._overview else None
        if level is None:
            return StoredBlocks(self._dataset, source, self.stack)
        stored = self.stack.enter_context(connect(source, OVERVIEW_LEVEL=str(level)))
        return StoredBlocks(stored, source, self.stack)

    @cached_property
    def _mask_blocks(self) -> StoredBlocks | None:
        return mask_blocks(self._header.source, self._dataset.shape, self.stack)

    @cached_property
    def _jpeg_tables(self) -> bytes:
        return bytes.fromhex(self._dataset.get_tag_item("JPEGTABLES", "TIFF", 1) or "")
