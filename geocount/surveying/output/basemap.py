"""The imagery under every map: a pyramid of JPEG tiles on the survey's plane."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.progress import Progress
from geocount.raster.grid import Box
from geocount.surveying.imagery.pictures import Picture, decode, to_jpeg
from geocount.surveying.point_set import to_xy

TILE_PX = 512
_TILE = Box(0, 0, TILE_PX, TILE_PX)
_QUALITY = 70
_WHITE = 255
# Neighbouring tiles are made one after another, and share their pictures.
_DECODED_PICTURES = 32

# Column and row, from the top left.
type TileKey = tuple[int, int]
# Left, bottom, right and top, in metres on the plane.
type Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class Basemap:
    """Level 0 has pixels of `pixel_m`, and each next level doubles them. Only tiles with imagery exist."""

    corner: complex
    pixel_m: float
    levels: list[dict[TileKey, bytes]]

    def tile_m(self, level: int) -> float:
        return TILE_PX * self.pixel_m * (1 << level)

    def bounds(self, level: int, key: TileKey) -> Bounds:
        side_m = self.tile_m(level)
        left, top = self.corner.real + key[0] * side_m, self.corner.imag - key[1] * side_m
        return left, top - side_m, left + side_m, top

    def keys_within(self, level: int, bounds: Bounds) -> list[TileKey]:
        left, bottom, right, top = bounds
        corners_px = self.to_pixels(np.array([complex(left, top), complex(right, bottom)])) / 2**level
        return [key for key in _keys_around(corners_px) if key in self.levels[level]]

    def to_pixels(self, places: Array) -> Array:
        """At level 0."""
        return to_xy((places - self.corner).conj() / self.pixel_m)

    def finest_level(self, most_bytes: int) -> int:
        """The finest level whose tiles take no more than `most_bytes`."""
        return next(level for level, tiles in enumerate(self.levels) if sum(map(len, tiles.values())) <= most_bytes)


def make_basemap(pictures: list[Picture], progress: Progress) -> Basemap | None:
    if not pictures:
        return None
    top_left, top_right, bottom_left = np.array([picture.corners for picture in pictures]).T
    across, down = top_right - top_left, bottom_left - top_left
    outlines = np.column_stack([top_left, top_right, bottom_left, top_right + down])
    # As many pixels as the pictures have, even where rasters differ in resolution.
    pixel_m = math.sqrt(np.abs(across * down).sum() / sum(picture.width * picture.height for picture in pictures))
    extent_px = max(np.ptp(outlines.real), np.ptp(outlines.imag)) / pixel_m
    level_count = (int(extent_px) // TILE_PX).bit_length() + 1
    basemap = Basemap(complex(outlines.real.min(), outlines.imag.max()), pixel_m, [{} for _ in range(level_count)])

    pictures_in: dict[TileKey, list[int]] = defaultdict(list)
    for index, outline in enumerate(outlines):
        for key in _keys_around(basemap.to_pixels(outline)):
            pictures_in[key].append(index)

    @lru_cache(_DECODED_PICTURES)
    def decoded(index: int) -> tuple[Array, Array]:
        return decode(pictures[index].jpeg), decode(pictures[index].mask, cv2.IMREAD_GRAYSCALE)

    with progress.stage("Making the maps", len(pictures_in)) as bar:

        def paint(key: TileKey) -> Array:
            tile = np.full((TILE_PX, TILE_PX, 3), _WHITE, np.uint8)
            for index in reversed(pictures_in[key]):  # where rasters overlap, the first wins
                corners_px = basemap.to_pixels(pictures[index].corners) - np.multiply(key, TILE_PX)
                _paste(tile, *decoded(index), corners_px)
            bar.advance()
            return tile

        _fill(basemap, level_count - 1, (0, 0), list(pictures_in), paint)
    return basemap


def _keys_around(points_px: Array) -> Iterable[TileKey]:
    low, high = (np.maximum(edge // TILE_PX, 0).astype(int) for edge in (points_px.min(axis=0), points_px.max(axis=0)))
    return product(range(low[0], high[0] + 1), range(low[1], high[1] + 1))


def _paste(tile: Array, pixels: Array, mask: Array, corners_px: Array) -> None:
    height, width = mask.shape
    box = Box.around(np.vstack([corners_px, corners_px[1] + corners_px[2] - corners_px[0]])).clip(_TILE)
    if box.empty:
        return
    own_corners_px = np.array([(0, 0), (width, 0), (0, height)])
    # OpenCV counts from the centre of a pixel.
    matrix = cv2.getAffineTransform(*(np.array([own_corners_px, corners_px - box[:2]], np.float32) - 0.5))
    size = box.width, box.height
    warped = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    # Any part of an imaged pixel counts, so that no crack opens between two pictures.
    cv2.copyTo(warped, cv2.warpAffine(mask, matrix, size), tile[box.within(_TILE)])


def _fill(
    basemap: Basemap, level: int, key: TileKey, leaves: list[TileKey], paint: Callable[[TileKey], Array]
) -> Array:
    """Make a tile, and those below it down to the `leaves` of level 0. Returns its pixels."""
    if level == 0:
        pixels = paint(key)
    else:
        children: dict[TileKey, list[TileKey]] = defaultdict(list)
        for column, row in leaves:
            children[column >> (level - 1), row >> (level - 1)].append((column, row))
        doubled = np.full((2 * TILE_PX, 2 * TILE_PX, 3), _WHITE, np.uint8)
        for child, own_leaves in children.items():
            left, top = child[0] % 2 * TILE_PX, child[1] % 2 * TILE_PX
            doubled[top : top + TILE_PX, left : left + TILE_PX] = _fill(basemap, level - 1, child, own_leaves, paint)
        pixels = cv2.resize(doubled, (TILE_PX, TILE_PX), interpolation=cv2.INTER_AREA)
    basemap.levels[level][key] = to_jpeg(pixels, _QUALITY)
    return pixels
