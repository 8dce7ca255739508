"""Damage that GDAL passes over."""

import zlib
from pathlib import Path
from typing import Any

from geocount.raster.grid import Box

# A broken download or a bad sector leaves at least this.
_HOLE = bytes(512)


class DeflateCheck:
    """Verifies the checksum of each DEFLATE block that holds a run of zeros.

    libtiff stops inflating once a block is full, so it never reaches the checksum, and zeros inflate to
    wrong pixels without an error. Verifying every block would double the time spent decoding.
    """

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._checked = dataset, set[tuple[int, int]]()
        tags = dataset.tags(ns="IMAGE_STRUCTURE")
        self._applies = (
            dataset.driver == "GTiff" and tags.get("COMPRESSION") == "DEFLATE" and Path(dataset.name).is_file()
        )
        self._bands = dataset.indexes if tags.get("INTERLEAVE") == "BAND" else (1,)

    def verify(self, box: Box) -> None:
        """Raises `zlib.error` if a block under `box` is damaged."""
        if not self._applies:
            return
        height, width = self._dataset.block_shapes[0]
        rows, columns = (
            range(box.top // height, -(-box.bottom // height)),
            range(box.left // width, -(-box.right // width)),
        )
        blocks = {(column, row) for row in rows for column in columns}
        fresh, self._checked = blocks - self._checked, blocks
        with Path(self._dataset.name).open("rb") as file:
            for column, row in fresh:
                for band in self._bands:
                    offset, size = (
                        self._dataset.get_tag_item(f"BLOCK_{item}_{column}_{row}", "TIFF", band)
                        for item in ("OFFSET", "SIZE")
                    )
                    if offset and size:  # a sparse file leaves empty blocks out
                        file.seek(int(offset))
                        if _HOLE in (block := file.read(int(size))):
                            _inflate(block)


def _inflate(block: bytes) -> None:
    inflater = zlib.decompressobj()
    while not inflater.eof and inflater.decompress(block, 1 << 22):  # in parts, whatever size it claims
        block = inflater.unconsumed_tail
    if not inflater.eof:
        raise zlib.error("a compressed block has no end")
