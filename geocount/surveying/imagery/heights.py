"""Tree heights from an elevation model."""

import logging
import re
from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from pyproj import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window
from scipy import ndimage

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.options import Paths, path_list
from geocount.progress import Progress
from geocount.raster.grid import Box
from geocount.raster.header import Header, read_header
from geocount.raster.integrity import reading
from geocount.raster.sources import RasterError, find_sources, open_dataset
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_places

logger = logging.getLogger(__name__)

# Lengths are in tree spacings. Finer pixels than these find no higher top.
_PIXELS_PER_SPACING = 24
_WINDOW, _MARGIN = 50, 5
# A top is looked for within this share of the crown's width, or of the spacing if that is less or is all that is known.
_TOP_WITHIN = 0.25
# No crown, and few stretches of closed canopy, are this wide, so what is narrower is taken off to find the ground.
_WIDEST_CANOPY = 3.0
# A low point this near to what is then left is on the ground. A plane through this many gives that under a tree.
_ON_GROUND_M, _GROUND_POINTS = 0.75, 8
# It keeps that plane level across points that lie in one line.
_LEVELLING = 0.05
# A model is of heights above the ground if that is this near to 0 around this share of the trees.
_NEAR_ZERO_M, _LEAST_AT_ZERO = 0.3, 0.2
# Anything outside the range of the earth's land is an unmarked nodata.
_LOWEST_M, _HIGHEST_M = -450, 9000
# So is 0, if everything else is this far above it.
_CLIFF_M = 20
# Enough pixels and rounds for a plane to settle among the low ones.
_SLOPE_SAMPLES, _SLOPE_ROUNDS = 3000, 6
# Scattered trees are far apart, but the ground between them must still be followed this closely.
_WIDEST_SPACING_M = 9
_FOOT_M = 0.3048


@dataclass(frozen=True)
class Elevation:
    """The files of a surface or canopy height model, and of the terrain, if that is known."""

    surface: list[Header]
    terrain: list[Header]


def open_elevation(heights: Paths | None, terrain: Paths | None, pixel_size_m: float | None) -> Elevation | None:
    if not heights:
        if terrain:
            raise InputError("--terrain is the ground under a surface model; pass that model as --heights too.")
        return None
    return Elevation(_headers(heights, pixel_size_m), _headers(terrain or [], pixel_size_m))


def _headers(paths: Paths, pixel_size_m: float | None) -> list[Header]:
    headers = []
    for source in (source for location in path_list(paths) for source in find_sources(location)):
        header = read_header(source)
        if len([colour for colour in header.colours if colour != "alpha"]) > 1:
            raise RasterError(source, "is a picture, not heights; export the elevation as a GeoTIFF of one band.")
        if header.by_control_points:
            raise RasterError(source, "is placed only by control points; warp it first, as with gdalwarp.")
        headers.append(read_header(source, pixel_size_m) if header.grid.plain else header)
    return headers


def tree_heights(elevation: Elevation, plane: Plane, trees: PointSet, crown_m: Array, progress: Progress) -> Array:
    """In metres; NaN where the models have no value."""
    top_m, ground_m = np.full((2, len(trees)), np.nan)
    radius_m = _TOP_WITHIN * np.fmin(crown_m, trees.mean_spacing_m)
    with progress.stage("Reading heights", len(trees) * (1 + bool(elevation.terrain))) as stage:
        for window in _windows(elevation.surface, plane, trees):
            which = window.trees
            top_m[which] = np.fmax(top_m[which], window.highest(radius_m[which]))
            if not elevation.terrain:
                ground_m[which] = np.fmin(ground_m[which], window.ground())
            stage.advance(len(which))
        for window in _windows(elevation.terrain, plane, trees):
            ground_m[window.trees] = np.fmin(ground_m[window.trees], window.at_trees())
            stage.advance(len(window.trees))

    measured = np.isfinite(top_m - ground_m)
    name = elevation.surface[0].source.name
    if len(trees) and not measured.any():
        missing = elevation.terrain[0].source.name if np.isfinite(top_m).any() and elevation.terrain else name
        raise InputError(f"{missing} has no value at any tree; check both in QGIS.")
    if not measured.all():
        logger.warning("%d trees lie off the elevation model, and have no height.", (~measured).sum())
    if elevation.terrain and (top_m < ground_m - 1).sum() > measured.sum() / 2:
        raise InputError(f"{name} lies below the terrain; swap the two, or give a canopy height model no --terrain.")
    if not elevation.terrain and (np.abs(ground_m) < _NEAR_ZERO_M).sum() >= _LEAST_AT_ZERO * measured.sum():
        ground_m[measured] = 0
    height_m: Array = np.maximum(top_m - ground_m, 0)
    return height_m


@dataclass(frozen=True)
class _Window:
    """Square pixels of elevation in metres, NaN where unknown, and the trees that stand well inside them."""

    values: Array
    pixel_m: float
    spacing_px: float
    trees: Array
    places_px: Array

    def highest(self, radius_m: Array) -> Array:
        radius_px = np.maximum(np.rint(radius_m / self.pixel_m), 1).astype(np.int32)
        rows, columns = self.places_px.imag.astype(int), self.places_px.real.astype(int)
        known, top = np.nan_to_num(self.values, nan=-np.inf), np.empty(len(rows))
        for radius in np.unique(radius_px):
            disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
            own = radius_px == radius
            top[own] = cv2.dilate(known, disc)[rows[own], columns[own]]
        return np.where(top > _LOWEST_M, top, np.nan)

    def at_trees(self) -> Array:
        """Interpolated, as a terrain model is often coarse."""
        at = np.array([self.places_px.imag, self.places_px.real]) - 0.5
        known = np.isfinite(self.values)
        total, weight = (
            ndimage.map_coordinates(plane.astype(float), at, order=1, mode="nearest")
            for plane in (np.nan_to_num(self.values), known)
        )
        return np.where(weight > 0, total / np.maximum(weight, 1e-9), np.nan)

    def ground(self) -> Array:
        """Under each tree, from the lowest points between the trees."""
        places, level = self._ground_points()
        if not len(places):
            return np.full(len(self.trees), np.nan)
        near = PointSet(places).around(self.places_px, _GROUND_POINTS)
        offsets = (places[near] - self.places_px[:, None]) / self.spacing_px
        terms = np.stack([np.ones(near.shape), offsets.real, offsets.imag], axis=1)
        normal = terms @ terms.transpose(0, 2, 1) + np.diag([0, _LEVELLING, _LEVELLING])
        under: Array = np.linalg.solve(normal, terms @ level[near][..., None])[:, 0, 0]
        return under

    def _ground_points(self) -> tuple[Array, Array]:
        """The place and level of the best bit of ground in each square of one spacing."""
        values = np.nan_to_num(self.values, nan=np.inf)
        if self.spacing_px > _PIXELS_PER_SPACING / 2:  # photogrammetry leaves pits of a pixel or two
            values = cv2.medianBlur(values, 3)
        width = int(_WIDEST_CANOPY * self.spacing_px) | 1
        # Opening follows a slope everywhere but at the uphill edge of the model, so the main slope is taken out first.
        slope = _main_slope(values)
        bare = slope + cv2.morphologyEx(values - slope, cv2.MORPH_OPEN, np.ones((width, width), np.uint8))
        rows, columns = np.nonzero((values < bare + _ON_GROUND_M) & np.isfinite(values))
        side = max(1, int(self.spacing_px))
        square = rows // side * values.shape[1] + columns // side
        order = np.lexsort((values[rows, columns] - bare[rows, columns], square))
        best = order[np.unique(square[order], return_index=True)[1]]
        return columns[best] + 0.5 + 1j * (rows[best] + 0.5), values[rows[best], columns[best]].astype(float)


def _main_slope(values: Array) -> Array:
    """The plane that rises as the lower half of the pixels does. Unknown pixels are infinite."""
    rows, columns = np.indices(values.shape, np.float32)
    known = np.flatnonzero(np.isfinite(values))
    some = known[:: 1 + len(known) // _SLOPE_SAMPLES]
    if not len(some):
        return np.zeros_like(values)
    terms, level = np.c_[np.ones(len(some)), rows.flat[some], columns.flat[some]], values.flat[some]
    low = np.ones(len(some), bool)
    for _ in range(_SLOPE_ROUNDS):
        plane = np.linalg.lstsq(terms[low], level[low])[0]
        above = level - terms @ plane
        low = above <= np.median(above)
    slope: Array = (plane[1] * rows + plane[2] * columns).astype(np.float32)
    return slope


def _windows(headers: list[Header], plane: Plane, trees: PointSet) -> Iterator[_Window]:
    for header in headers:
        grid, source = header.grid, header.source
        plane.check_holds(source.name, grid.crs)
        if grid.pixel_m is None:
            raise RasterError(source, "has no scale; pass --pixel-size, such as 10cm.")
        trees_px = plane.pixels(trees.places, grid)
        shown = np.flatnonzero(grid.box.holds(trees_px))
        spacing_m = min(trees.mean_spacing_m, _WIDEST_SPACING_M)
        spacing_px = spacing_m / np.array(grid.pixel_m)
        pixel_m = max(min(grid.pixel_m), spacing_m / _PIXELS_PER_SPACING)
        square = to_places(trees_px[shown, ::-1] // (_WINDOW * spacing_px))
        order = np.argsort(square, kind="stable")
        with open_dataset(source) as dataset:
            unit_m = _unit_m(dataset, source.name)
            for which in np.split(shown[order], np.flatnonzero(np.diff(square[order])) + 1) if len(shown) else ():
                box = Box.around(trees_px[which]).grow(int(_MARGIN * spacing_px.max()) + 2).clip(grid.box)
                native = np.array([box.width, box.height])
                size = np.maximum(np.rint(native * grid.pixel_m / pixel_m), 1).astype(int)
                with reading(source, box):
                    values = _metres(dataset, box, size, unit_m)
                places_px = to_places((trees_px[which] - box[:2]) * size / native)
                yield _Window(values, pixel_m, spacing_m / pixel_m, which, places_px)


def _metres(dataset: DatasetReader, box: Box, size: Array, unit_m: float) -> Array:
    window = Window(box.left, box.top, box.width, box.height)
    stored = dataset.read(1, window=window, out_shape=tuple(size[::-1]), masked=True, out_dtype="f8")
    values: Array = (stored.filled(np.nan) * dataset.scales[0] + dataset.offsets[0]) * unit_m
    values[~((values > _LOWEST_M) & (values < _HIGHEST_M))] = np.nan
    if values[values > 0].min(initial=np.inf) > _CLIFF_M:
        values[(values == 0) & (values > 0).any()] = np.nan
    return values.astype(np.float32)


def _unit_m(dataset: DatasetReader, name: str) -> float:
    """That of the band, or else of the CRS's heights, or else of its map."""
    if stated := dataset.units[0]:
        return _FOOT_M if re.search(r"\b(ft|foot|feet)\b|ftus", stated.lower()) else 0.01 if stated == "cm" else 1
    crs = CRS(dataset.crs.to_wkt()) if dataset.crs else None
    if crs is None or (crs.is_geographic and len(crs.axis_info) == 2):
        return 1
    axis = crs.axis_info[-1]
    if axis.unit_conversion_factor != 1 and len(crs.axis_info) == 2:
        logger.warning(
            "%s gives no unit for its heights, so they are taken in that of its map: %s.", name, axis.unit_name
        )
    return axis.unit_conversion_factor
