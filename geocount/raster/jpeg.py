"""Decoding a GeoTIFF's JPEG tiles at a fraction of their size. GDAL gives the same pixels, but takes twice as long."""

import io
import struct

import numpy as np
lazy from PIL import JpegImagePlugin

from geocount.arrays import Array

_START, _END, _RESTARTS = b"\xff\xd8", b"\xff\xd9", b"\xff\xdd\x00\x04"
# A JPEG is coded in squares of this side, and libjpeg fills with grey those that it has no data for.
_SQUARE_PX, _GREY = 16, 128


def _frame_header(width: int, height: int) -> bytes:
    """Of a baseline JPEG whose colour is at half resolution, which is what GDAL writes."""
    return b"\xff\xc0\x00\x11\x08" + struct.pack(">HH", height, width) + b"\x03\x01\x22"


def is_usual(tile: bytes, size_px: tuple[int, int]) -> bool:
    return _frame_header(*size_px) in tile and _RESTARTS not in tile


def decode_reduced(tile: bytes, tables: bytes, size_px: tuple[int, int], factor: int) -> Array | None:
    """A tile that `is_usual` as (3, height, width), or None if it may be damaged.

    Pillow hides libjpeg's warnings of damage. But damage leaves data for too few squares or too many, so the tile is
    decoded with a spare row of them: the data of a sound one ends exactly where that row begins.
    """
    width, height = size_px
    if not tile.endswith(_END):
        return None
    taller = tile.replace(_frame_header(width, height), _frame_header(width, height + _SQUARE_PX), 1)
    stream = tables.removesuffix(_END) + taller.removeprefix(_START) if tables else taller
    try:
        picture = JpegImagePlugin.JpegImageFile(io.BytesIO(stream))
        picture.draft("RGB", (width // factor, height // factor))
        pixels = np.asarray(picture)
    except OSError, SyntaxError:
        return None
    rows, square_px = height // factor, _SQUARE_PX // factor
    if pixels.shape != (rows + square_px, width // factor, 3):
        return None
    ends_early = (pixels[rows - 1, -1] == _GREY).all()
    # The first spare square is made of the bits that pad the last byte.
    ends_late = (pixels[rows:, square_px:] != _GREY).any()
    return None if ends_early or ends_late else pixels[:rows].transpose(2, 0, 1)
