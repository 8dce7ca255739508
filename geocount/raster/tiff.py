"""The blocks of a local GeoTIFF as they are stored, which tell things that GDAL does not."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from pathlib import Path

import rasterio
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from geocount.raster.grid import Box
from geocount.raster.sources import Source

# A broken download or a bad sector leaves at least this.
_HOLE = bytes(512)
_INFLATE_STEP_BYTES = 1 << 22


class StoredBlocks:
    """`dataset` is the image in `source`, one of its overviews, or its mask."""

    def __init__(self, dataset: DatasetReader, source: Source, stack: ExitStack) -> None:
        self._dataset = dataset
        self._file = stack.enter_context(Path(source.uri).open("rb"))  # noqa: SIM115
        self._height, self._width = dataset.block_shapes[0]
        self._bands = dataset.indexes if dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "BAND" else (1,)

    def under(self, box: Box) -> Iterator[tuple[Box, bytes]]:
        """The pixels and the bytes of each block. One that a sparse file leaves out has no bytes."""
        rows = range(box.top // self._height, -(-box.bottom // self._height))
        columns = range(box.left // self._width, -(-box.right // self._width))
        for row, column, band in product(rows, columns, self._bands):
            offset = self._dataset.get_tag_item(f"BLOCK_OFFSET_{column}_{row}", "TIFF", band)
            size = self._dataset.get_tag_item(f"BLOCK_SIZE_{column}_{row}", "TIFF", band)
            self._file.seek(int(offset or 0))
            square = Box(0, 0, self._width, self._height).moved(column * self._width, row * self._height)
            yield square, self._file.read(int(size or 0))


def mask_blocks(source: Source, shape: tuple[int, int], stack: ExitStack) -> StoredBlocks | None:
    """A file's mask, if it is where GDAL usually stores it: as the second image, at one bit a pixel."""
    try:
        mask = stack.enter_context(rasterio.open(f"GTIFF_DIR:2:{source.uri}"))
    except RasterioIOError:  # it is in a .msk file
        return None
    is_the_mask = mask.shape == shape and mask.get_tag_item("NBITS", "IMAGE_STRUCTURE", 1) == "1"
    return StoredBlocks(mask, source, stack) if is_the_mask else None


def check_deflate(blocks: StoredBlocks, box: Box) -> None:
    """Raises `zlib.error` if a block under `box` holds a run of zeros and fails its checksum.

    libtiff stops inflating once a block is full, so it never reaches the checksum, and zeros inflate to
    wrong pixels without an error. Verifying every block would double the time spent decoding.
    """
    for _, block in blocks.under(box):
        if _HOLE in block:
            inflater = zlib.decompressobj()
            while not inflater.eof and inflater.decompress(block, _INFLATE_STEP_BYTES):  # whatever size it claims
                block = inflater.unconsumed_tail
            if not inflater.eof:
                raise zlib.error("a compressed block has no end")
