"""The imagery as the survey saw it, kept as small JPEGs so that its maps need not read the rasters again."""

from typing import NamedTuple

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.raster.grid import Box, Grid
from geocount.raster.pictures import to_rgb
from geocount.raster.reader import Patch
from geocount.surveying.plane import Plane

# Small enough that no projection bends a picture by a pixel.
_SIDE_PX = 512
# High, as the maps compress these pixels a second time.
_QUALITY = 90


class Picture(NamedTuple):
    """`corners` are the places of its top left, top right and bottom left. `mask` is a PNG, white where imaged."""

    jpeg: bytes
    mask: bytes
    width: int
    height: int
    corners: Array


def cut_pictures(patch: Patch, box: Box, grid: Grid, plane: Plane) -> list[Picture]:
    """The imaged parts of `patch`, which covers `box` of `grid`."""
    pictures = []
    for top in range(box.top, box.bottom, _SIDE_PX):
        for left in range(box.left, box.right, _SIDE_PX):
            piece = Box(left, top, left + _SIDE_PX, top + _SIDE_PX).clip(box)
            part = patch.crop(piece, box)
            if part.valid.any():
                corners = grid.to_map(np.array([(left, top), (piece.right, top), (left, piece.bottom)], float))
                jpeg = to_jpeg(to_rgb(part), _QUALITY)
                mask = cv2.imencode(".png", part.valid.astype(np.uint8), (cv2.IMWRITE_PNG_BILEVEL, 1))[1].tobytes()
                pictures.append(Picture(jpeg, mask, piece.width, piece.height, plane.places(corners, grid.crs)))
    return pictures


def to_jpeg(pixels: Array, quality: int) -> bytes:
    options = (cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, 1)
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


def decode(data: bytes, flags: int = cv2.IMREAD_COLOR_RGB) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), flags))
