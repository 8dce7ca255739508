"""The ground that a survey saw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.arrays import Array, Mask
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, groups, to_xy
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.areas import outline, polygons

# In tree spacings: the outline of bare points spans openings of twice this width.
_CLOSING = 4
_MAX_OUTLINE_CELLS = 25_000_000


@dataclass(frozen=True)
class Ground:
    """`imaged` is false where nothing tells what was seen, and `shape` is only the outline of the trees."""

    shape: Any
    imaged: bool

    def holds(self, places: Array, margin_m: float = 0) -> Mask:
        shapely.prepare(self.shape)
        inside: Mask = shapely.intersects_xy(self.shape, places.real, places.imag)
        if margin_m:
            inside[inside] = ~shapely.dwithin(self._edge, shapely.points(to_xy(places[inside])), margin_m)
        return inside

    @cached_property
    def _edge(self) -> Any:
        edge = self.shape.boundary
        shapely.prepare(edge)
        return edge

    def joined(self, other: Ground) -> Ground:
        return Ground(polygons(self.shape.union(other.shape)), self.imaged)

    def without_holes(self) -> Ground:
        """A hole among bare points was more likely felled than left out of the flight."""
        if self.imaged:
            return self
        filled = shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(self.shape)))
        return Ground(polygons(shapely.union_all(filled)), imaged=False)

    def within(self, shapes: Array) -> Array:
        """The part of each shape that lies on this ground."""
        shapely.prepare(self.shape)
        parts = shapes.copy()
        for index in np.flatnonzero(~shapely.covers(self.shape, shapes) & ~shapely.is_empty(shapes)):
            near = shapely.clip_by_rect(self.shape, *(shapes[index].bounds + np.array([-1, -1, 1, 1])))
            parts[index] = polygons(shapely.intersection(shapely.make_valid(near), shapes[index]))
        return parts

    def cells(self, side_m: float, places: Array) -> tuple[Array, Array]:
        """The squares of a north-aligned grid that touch this ground or hold a place, and which holds each place."""
        corners = [np.floor(places.real / side_m) + 1j * np.floor(places.imag / side_m)]
        for part in shapely.get_parts(self.shape):
            left, bottom, right, top = np.floor(np.divide(part.bounds, side_m)).astype(int)
            size, transform = (
                (top - bottom + 1, right - left + 1),
                Affine.scale(side_m) @ Affine.translation(left, bottom),
            )
            rows, columns = np.nonzero(features.geometry_mask([part], size, transform, all_touched=True, invert=True))
            corners.append(columns + left + 1j * (rows + bottom))
        # Sorted as a page is read.
        keys, cell_of = np.unique(1j * np.concatenate(corners), return_inverse=True)
        x, y = keys.imag * side_m, -keys.real * side_m
        return shapely.box(x, y, x + side_m, y + side_m), cell_of[: len(places)]


def recorded_ground(trees: TreeLayer, plane: Plane) -> Ground | None:
    record = trees.record
    if not record.get("searched_wkt"):
        return None
    crs = record["rasters"][0]["grid"]["crs"] if record["rasters"] else record["survey"]["crs"]
    return Ground(polygons(plane.shapes_from(shapely.from_wkt(record["searched_wkt"]), crs)), imaged=True)


def ground_around(trees: PointSet) -> Ground:
    """The outline of the trees, half a spacing beyond the outermost."""
    mean_spacing_m, parts = trees.mean_spacing_m, []
    # Sites that lie far apart are drawn one at a time.
    coarse, coarse_of = np.unique(np.round(trees.places / (4 * _CLOSING * mean_spacing_m)), return_inverse=True)
    site = groups(len(coarse), *PointSet(coarse).index.query_pairs(1.5, output_type="ndarray").T)[coarse_of]
    order = np.argsort(site, kind="stable")
    for places in np.split(trees.places[order], np.flatnonzero(np.diff(site[order])) + 1) if len(trees) else ():
        points = to_xy(places)
        low = points.min(axis=0) - (_CLOSING + 2) * mean_spacing_m
        extent_m = points.max(axis=0) + (_CLOSING + 2) * mean_spacing_m - low
        cell_m = max(mean_spacing_m / 4, np.sqrt(extent_m.prod() / _MAX_OUTLINE_CELLS))
        empty = np.ones((extent_m[::-1] / cell_m + 1).astype(int), np.uint8)
        empty[tuple(((points - low) / cell_m).astype(int).T[::-1])] = 0
        near = cv2.distanceTransform(empty, cv2.DIST_L2, 5) <= _CLOSING * mean_spacing_m / cell_m
        inside = cv2.distanceTransform(near.view(np.uint8), cv2.DIST_L2, 5) > (_CLOSING - 0.5) * mean_spacing_m / cell_m
        shape = outline(inside | (empty == 0), Affine.translation(*low) @ Affine.scale(cell_m))
        parts.append(shapely.make_valid(shape.simplify(0.9 * cell_m, preserve_topology=False)))
    return Ground(polygons(np.array(parts, object)), imaged=False)
