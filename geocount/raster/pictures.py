"""Pictures of imagery with points on it."""

import math
from collections.abc import Iterable

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.raster.grid import Box, Grid
from geocount.raster.reader import Patch

_PREVIEW_SIDE_PX = 3000


def preview_step_px(grid: Grid) -> int:
    return math.ceil(max(grid.width, grid.height) / _PREVIEW_SIDE_PX)


def to_rgb(patch: Patch) -> Array:
    """The first three bands, or the first as grey, with white where there is no imagery."""
    colour = np.ascontiguousarray(patch.pixels[..., [0, 1, 2] if patch.pixels.shape[2] >= 3 else [0, 0, 0]])
    colour[~patch.valid] = 255
    return colour


def _shrunk(box: Box, step_px: int) -> Box:
    return Box(*(-(-edge // step_px) for edge in box))


def thumbnail(patch: Patch, box: Box, step_px: int) -> Array:
    """`patch`, which covers `box`, as its part of a picture `step_px` times smaller."""
    target = _shrunk(box, step_px)
    small = cv2.resize(to_rgb(patch), (max(1, target.width), max(1, target.height)), interpolation=cv2.INTER_AREA)
    return small[: target.height, : target.width]


def assemble(extent: Box, parts: Iterable[tuple[Box, Array]], step_px: int) -> Array:
    whole = _shrunk(extent, step_px)
    picture = np.full((whole.height, whole.width, 3), 255, np.uint8)
    for box, part in parts:
        picture[_shrunk(box, step_px).within(whole)] = part
    return picture


def draw_points(picture: Array, points_px: Array, spacing_px: float) -> None:
    radius = 16 * max(0.7, spacing_px / 9)  # OpenCV takes sixteenths of a pixel
    for centre in ((points_px - 0.5) * 16).round().astype(int).tolist():
        cv2.circle(picture, centre, round(radius * 1.3), (0, 0, 0), -1, cv2.LINE_AA, 4)
        cv2.circle(picture, centre, round(radius), (255, 230, 0), -1, cv2.LINE_AA, 4)


def to_png(picture: Array) -> bytes:
    return cv2.imencode(".png", picture[..., ::-1])[1].tobytes()
