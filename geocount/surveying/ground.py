"""The ground that a survey saw."""

import logging
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.arrays import Array, Mask
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, groups, to_geometries, to_xy
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.areas import outline, polygons

logger = logging.getLogger(__name__)

M2_PER_HA = 10_000
# In tree spacings: the outline of bare points spans openings of twice this width, such as roads.
_CLOSING = 4
_OUTLINE_CELLS_PER_SPACING, _MAX_OUTLINE_CELLS = 4, 25_000_000
# Shares of a recorded count. Up to the first are a few trees deleted or added by hand. Past the second, the layer is
# a part of what was found.
_FEW, _MANY = 0.02, 0.15
# Between the two, it is a part if the missing trees would fill this share of the ground that is left without any.
_FILLS_EMPTY_GROUND = 0.5
# A layer whose lowest score is this far above the threshold was thinned by score, which explains some missing trees.
_RAISED_SCORE = 0.03


@dataclass(frozen=True)
class Ground:
    """`imaged` is false where nothing tells what was seen, and `shape` is only the outline of the trees."""

    shape: shapely.MultiPolygon
    imaged: bool

    def holds(self, places: Array, margin_m: float = 0) -> Mask:
        shapely.prepare(self.shape)
        inside: Mask = shapely.intersects_xy(self.shape, places.real, places.imag)
        if margin_m:
            inside[inside] = ~shapely.dwithin(self._edge, to_geometries(places[inside]), margin_m)
        return inside

    @cached_property
    def _edge(self) -> shapely.Geometry:
        edge = self.shape.boundary
        shapely.prepare(edge)
        return edge

    def covering(self, trees: PointSet, name: str) -> Ground:
        """With the outline of the trees that lie beyond it, if those are more than a few."""
        beyond = trees.places[~self.holds(trees.places)]
        if len(beyond) <= _FEW * len(trees):
            return self
        logger.warning(
            "%d trees of %s lie off the imagery; their ground is taken from their outline.", len(beyond), name
        )
        return Ground(polygons(self.shape.union(ground_around(PointSet(beyond)).shape)), self.imaged)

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
            size = (top - bottom + 1, right - left + 1)
            transform = Affine.scale(side_m) @ Affine.translation(left, bottom)
            rows, columns = np.nonzero(features.geometry_mask([part], size, transform, all_touched=True, invert=True))
            corners.append(columns + left + 1j * (rows + bottom))
        # A quarter turn sorts them as a page is read.
        keys, cell_of = np.unique(1j * np.concatenate(corners), return_inverse=True)
        x, y = keys.imag * side_m, -keys.real * side_m
        return shapely.box(x, y, x + side_m, y + side_m), cell_of[: len(places)]


def recorded_ground(layer: TreeLayer, trees: PointSet, plane: Plane) -> Ground | None:
    """The ground that `detect` searched, or the part of it that the layer was cut down to."""
    if not layer.record.get("searched_wkt"):
        return None
    searched = plane.shapes_from(shapely.from_wkt(str(layer.record["searched_wkt"])), layer.record_crs)
    ground = Ground(polygons(searched), imaged=True)
    found = layer.record["count"]
    missing = found - len(trees)
    if missing <= _FEW * found or not len(trees):
        return ground.covering(trees, layer.name)

    # Slivers between the outermost trees and the edge of the imagery are not ground that was cut away.
    sliver_m = trees.mean_spacing_m
    empty = ground.shape.difference(ground_around(trees).shape)
    empty = empty.buffer(-sliver_m, join_style="mitre").buffer(2 * sliver_m, join_style="mitre").intersection(empty)
    room_for = empty.area / trees.mean_spacing_m**2
    if _thinned_by_score(layer):
        cut_away = missing > room_for
    else:
        cut_away = missing > min(_MANY * found, _FILLS_EMPTY_GROUND * room_for)
    if room_for and cut_away:
        logger.warning(
            "%s holds %d of the %d trees that were found, so the %.2f ha that have none left are not surveyed.",
            *(layer.name, len(trees), found, empty.area / M2_PER_HA),
        )
        ground = Ground(polygons(ground.shape.difference(empty)), imaged=True)
    return ground.covering(trees, layer.name)


def _thinned_by_score(layer: TreeLayer) -> bool:
    threshold, scores = layer.record["settings"].get("threshold"), layer.numbers("score")
    return threshold is not None and bool(np.nan_to_num(scores).min() > threshold + _RAISED_SCORE)


def ground_around(trees: PointSet) -> Ground:
    """The outline of the trees, half a spacing beyond the outermost."""
    if not len(trees):
        return Ground(shapely.MultiPolygon(), imaged=False)
    # Sites that lie far apart are drawn one at a time, or the ground between them would fill the memory.
    cell_m = 4 * _CLOSING * trees.mean_spacing_m
    cells, cell_of = np.unique(np.round(trees.places / cell_m), return_inverse=True)
    touching = PointSet(cells).index.query_pairs(1.5, output_type="ndarray")
    site = groups(len(cells), *touching.T)[cell_of]
    order = np.argsort(site, kind="stable")
    sites = np.split(trees.places[order], np.flatnonzero(np.diff(site[order])) + 1)
    outlines = [_outline(to_xy(places), trees.mean_spacing_m) for places in sites]
    return Ground(polygons(np.array(outlines, object)), imaged=False)


def _outline(points: Array, spacing_m: float) -> shapely.Geometry:
    """Grows the points until they merge, and shrinks the result again."""
    margin_m = (_CLOSING + 2) * spacing_m
    corner = points.min(axis=0) - margin_m
    extent_m = points.max(axis=0) + margin_m - corner
    cell_m = max(spacing_m / _OUTLINE_CELLS_PER_SPACING, np.sqrt(extent_m.prod() / _MAX_OUTLINE_CELLS))
    empty = np.ones((extent_m[::-1] / cell_m + 1).astype(int), np.uint8)
    columns, rows = ((points - corner) / cell_m).astype(int).T
    empty[rows, columns] = 0
    grown = cv2.distanceTransform(empty, cv2.DIST_L2, cv2.DIST_MASK_5) <= _CLOSING * spacing_m / cell_m
    depth = cv2.distanceTransform(grown.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    inside = (depth > (_CLOSING - 0.5) * spacing_m / cell_m) | (empty == 0)
    shape = outline(inside, Affine.translation(*corner) @ Affine.scale(cell_m))
    # Just under a cell takes out the stairs, and leaves a lone cell standing.
    smooth: shapely.Geometry = shapely.make_valid(shape.simplify(0.9 * cell_m, preserve_topology=False))
    return smooth
