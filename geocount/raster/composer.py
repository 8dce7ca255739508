"""A mosaic's own pixels, from whichever of its files lie under a window, scaled to bytes."""

import threading
from concurrent.futures import CancelledError

import numpy as np

from geocount.arrays import Mask
from geocount.raster.collar import shows_more
from geocount.raster.grid import Box
from geocount.raster.mosaic import Block, Mosaic
from geocount.raster.radiometry import is_nodata, to_bytes
from geocount.raster.windows import FileReader, Overview, Pixels

_MAX_OPEN_FILES = 16


class Composer:
    """For one thread. With an `overview` of the mosaic's only file, the pixels are that overview's."""

    def __init__(self, mosaic: Mosaic, overview: Overview | None, stop: threading.Event | None) -> None:
        self.mosaic, self.overview, self._stop = mosaic, overview, stop
        self.extent = overview.box if overview else mosaic.grid.box
        self._boxes = np.array([block.box for block in mosaic.blocks])
        self._files: dict[Block, FileReader] = {}

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()

    def read(self, box: Box) -> Pixels | None:
        """None if no pixel of `box` is valid."""
        if self._stop is not None and self._stop.is_set():
            raise CancelledError
        meets = (self._boxes[:, :2] < box[2:]) & (self._boxes[:, 2:] > box[:2])
        blocks = [self.mosaic.blocks[at] for at in np.flatnonzero(meets.all(axis=1))]
        if len(blocks) == 1 and blocks[0].box.clip(box) == box:
            return self._read_block(blocks[0], box)
        planes = np.zeros((len(self.mosaic.band_names), box.height, box.width), np.uint8)
        valid = np.zeros(planes.shape[1:], bool)
        for block in blocks:
            part = block.box.clip(box)
            if (own := self._read_block(block, part)) is None:
                continue
            rows, columns = part.within(box)
            if own.valid is None and not valid[rows, columns].any():
                planes[:, rows, columns], valid[rows, columns] = own.values, True
                continue
            under, take = planes[:, rows, columns], ~valid[rows, columns]
            if not take.all():  # where blocks overlap, the first wins unless it shows only its collar
                take |= shows_more(own.values, under, self.mosaic.collars)
            if own.valid is not None:
                take &= own.valid
            np.copyto(under, own.values, where=take)
            valid[rows, columns] |= take
        return Pixels(planes, valid) if valid.any() else None

    def _read_block(self, block: Block, box: Box) -> Pixels | None:
        header = block.header
        if block not in self._files:
            if len(self._files) == _MAX_OPEN_FILES:  # a window may span thousands of small tiles
                self.close()
            self._files[block] = FileReader(header, self.overview)
        bands = (*block.bands, block.alpha) if block.alpha else block.bands
        pixels = self._files[block].read(box.moved(-block.box.left, -block.box.top), bands)
        if pixels.hidden:
            return None
        values, valid = pixels
        if block.alpha:
            values, valid = values[:-1], _both(valid, values[-1] > 0)
        # A nodata of pure black or white also hits real shadows and glints, so it is left to the collar test.
        if values.dtype.kind == "f" or 0 < (header.nodata or 0) < np.iinfo(values.dtype).max:
            valid = _both(valid, ~is_nodata(values, header.nodata))
        return Pixels(to_bytes(values, block.ranges), None if valid is None or valid.all() else valid)


def _both(first: Mask | None, second: Mask) -> Mask:
    return second if first is None else first & second
