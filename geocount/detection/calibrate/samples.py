"""A few windows of a raster, on which a model is tried before it is run over the whole."""

import math
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from itertools import groupby, product
from typing import Any

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.schedule.search import Engine
from geocount.raster.grid import Box
from geocount.raster.reader import Patch, Resampled

WINDOW_PX = 192
MOST_WINDOWS = 9
# Windows stand in rows, as a striped file decodes a whole row for any part of it. Later lattices are tried only
# where earlier ones fall on too little imagery.
_LATTICES = (3, 4, 7, 12)
_IMAGED_SHARE = 0.4


def read_samples(image: Resampled, area_px: Any, side_px: int, most: int, pool: Executor) -> list[Patch]:
    """Square windows spread over the imagery inside `area_px`, covering no more than about a third of it."""
    extent = image.grid.box
    if area_px is not None:
        if area_px.is_empty:
            return []
        extent = Box.around(np.reshape(area_px.bounds, (2, 2))).clip(extent)
    wanted = min(most, math.ceil(extent.width * extent.height / (3 * side_px**2)))
    fullest_px = min(side_px, extent.width) * min(side_px, extent.height)
    header, tried, patches = image.mosaic.header, set[Box](), list[Patch]()
    for count in _LATTICES:
        boxes = [box for box in _lattice(extent, side_px, count if len(tried) or wanted > 4 else 2) if box not in tried]
        if area_px is not None:
            boxes = [box for box in boxes if area_px.intersects(shapely.box(*box.grow(-side_px // 4)))]
        if not tried and len(boxes) > wanted:
            boxes = [boxes[at] for at in np.linspace(0, len(boxes) - 1, wanted).round().astype(int)]
        tried.update(boxes)
        rows = [list(row) for _, row in groupby(boxes, lambda box: box.top)]
        shares = [boxes] if header.sequential else rows if header.striped else [[box] for box in boxes]
        for part in pool.map(partial(_read, image), shares):
            patches += [patch for patch in part if patch.valid.any()]
        if sum(patch.valid.sum() for patch in patches) >= _IMAGED_SHARE * wanted * fullest_px:
            break
    return sorted(patches, key=lambda patch: -patch.valid.sum())[:wanted]


def _lattice(extent: Box, side_px: int, count: int) -> list[Box]:
    def starts(start: int, size: int) -> list[int]:
        windows = min(count, max(1, round(size / side_px)))
        middles = (np.arange(windows) + 0.5) * size / windows
        return [start + int(np.clip(middle - side_px / 2, 0, max(0, size - side_px))) for middle in middles]

    corners = product(starts(extent.top, extent.height), starts(extent.left, extent.width))
    return [Box(left, top, left + side_px, top + side_px) for top, left in corners]


def _read(image: Resampled, boxes: Sequence[Box]) -> list[Patch]:
    patches = []
    with image.open() as reader:
        for _, members in groupby(boxes, lambda box: box.top):
            row = list(members)
            whole = Box.union(row)
            strip = reader.read(whole)
            patches += [Patch(*(plane.copy() for plane in strip.crop(box, whole))) for box in row]
    return patches


def look(engine: Engine, patches: Sequence[Patch], threshold: float) -> list[Array]:
    """The engine's rows for each window, less those on no imagery."""
    found = engine.find([patch.pixels for patch in patches], threshold)
    return [rows[imaged(patch, rows)] for patch, rows in zip(patches, found, strict=True)]


def imaged(patch: Patch, points_px: Array) -> Array:
    x, y = np.clip(points_px[:, :2], 0, np.subtract(patch.valid.shape[::-1], 1)).astype(int).T
    valid: Array = patch.valid[y, x]
    return valid


def distances_px(first: Array, second: Array) -> Array:
    """Between all pairs. A window holds few trees, and scipy is slow to import."""
    distances: Array = np.hypot(first[:, None, 0] - second[:, 0], first[:, None, 1] - second[:, 1])
    return distances
