"""A grid of small cells over a mosaic, from which its regions are made."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.arrays import Array, Mask
from geocount.vector.areas import outline

# About three trees across at the site's usual scale.
CELL_PX = 64
# Small enough to follow a change of crop, and large enough that checking one window of each costs little.
_BLOCK_CELLS = 12
_CROSS = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)])
_SUBCELLS = 4


@dataclass(frozen=True)
class Cells:
    """They divide `bounds` evenly, so that a mirrored raster has the same ones. Arrays are (rows, columns)."""

    bounds: Array
    shape: tuple[int, int]
    searched: shapely.MultiPolygon

    @classmethod
    def over(cls, bounds: Array, resolution: float, searched: shapely.MultiPolygon) -> Cells:
        columns, rows = np.maximum(((bounds[2:] - bounds[:2]) / (CELL_PX * resolution)).round(), 1).astype(int).tolist()
        return cls(bounds, (rows, columns), searched)

    @property
    def size(self) -> Array:
        size: Array = (self.bounds[2:] - self.bounds[:2]) / self.shape[::-1]
        return size

    @property
    def _transform(self) -> Affine:
        return Affine.translation(*self.bounds[:2]) @ Affine.scale(*self.size)

    @cached_property
    def imaged_area(self) -> Array:
        rows, columns = self.shape
        if self.searched.is_empty:
            return np.zeros(self.shape)
        fine = self._transform @ Affine.scale(1 / _SUBCELLS)
        inside = features.geometry_mask(
            [self.searched], (rows * _SUBCELLS, columns * _SUBCELLS), fine, all_touched=True, invert=True
        )
        area: Array = inside.reshape(rows, _SUBCELLS, columns, _SUBCELLS).mean(axis=(1, 3)) * self.size.prod()
        return area

    @property
    def imaged(self) -> Mask:
        return self.imaged_area > 0

    @cached_property
    def blocks(self) -> Array:
        """The number of the block that each cell belongs to."""
        down, across = (
            ((np.arange(count) + 0.5) * max(1, round(count / _BLOCK_CELLS)) / count).astype(int) for count in self.shape
        )
        numbers: Array = down[:, None] * (across[-1] + 1) + across
        return numbers

    def of(self, xy: Array) -> tuple[Array, Array]:
        """The row and the column of each position, as an index."""
        columns, rows = ((xy - self.bounds[:2]) // self.size).clip(0, np.subtract(self.shape[::-1], 1)).astype(int).T
        return rows, columns

    def centres(self, rows: Array, columns: Array) -> Array:
        centres: Array = self.bounds[:2] + (np.column_stack([columns, rows]) + 0.5) * self.size
        return centres

    def total(self, xy: Array, values: Array | float = 1) -> Array:
        totals = np.zeros(self.shape)
        np.add.at(totals, self.of(xy), values)
        return totals

    def touches(self, mask: Mask, xy: Array, margin: float) -> Mask:
        """Which positions lie on the cells of `mask`, or within `margin` of them."""
        touching: Mask = np.any([mask[self.of(xy + margin * step)] for step in _CROSS], axis=0)
        return touching

    def block_shapes(self, mask: Mask) -> dict[int, shapely.Geometry]:
        """The part of each block that `mask` holds, by the block's number."""
        parts = defaultdict(list)
        for shape, block in features.shapes(self.blocks.astype(np.int32), mask, transform=self._transform):
            parts[int(block)].append(shapely.geometry.shape(shape))
        return {block: shapely.union_all(parts[block]) for block in sorted(parts)}

    def shape_of(self, mask: Mask, margin: float = 0) -> shapely.Geometry:
        shape = outline(np.ascontiguousarray(mask), self._transform)
        return shape.buffer(margin, join_style="mitre") if margin else shape


def grown(mask: Mask, cells: int = 1) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((2 * cells + 1,) * 2, np.uint8)) > 0)


def with_neighbours(values: Array) -> Array:
    """Each cell's value, plus those of the eight around it."""
    return np.asarray(cv2.boxFilter(values.astype(float), -1, (3, 3), normalize=False, borderType=cv2.BORDER_CONSTANT))
