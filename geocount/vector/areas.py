"""Polygons that limit where to search, learn or score."""

from collections.abc import Sequence

import numpy as np
import shapely
from affine import Affine
from rasterio import features

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.raster.grid import Box, Grid, apply, on_earth
lazy from geocount.vector.layers import Layer, LayerArg, read_layer

# Room for a raster's edges to bow in another CRS, and enough segments around it to follow the bow.
_MARGIN_SHARE, _SEGMENTS = 0.1, 400


def polygons(geometry: shapely.Geometry | Sequence[shapely.Geometry] | Array) -> shapely.MultiPolygon:
    """The polygons of a geometry or of several, as one MultiPolygon: overlays also leave lines and points."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon(list(parts[(shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)]))


def read_area(location: LayerArg) -> Layer:
    """A layer whose one geometry is the union of the file's polygons."""
    layer = read_layer(location, "Polygon")
    # Outlines drawn by hand often cross themselves.
    shapes = shapely.make_valid(layer.geometries, method="structure")
    area = polygons(shapely.union_all(shapely.get_parts(polygons(shapes))))
    if area.is_empty:
        raise InputError(f"{layer.name} holds no polygons; draw the area as a polygon layer.")
    return Layer(layer.name, np.array([area]), layer.crs)


def area_on(area: Layer, grid: Grid) -> shapely.MultiPolygon:
    """The part of `area` that lies on `grid`, in its pixels."""
    shape = area.geometries[0]
    if on_earth(area.crs) and on_earth(grid.crs) and area.crs != grid.crs:
        # A long straight edge in one CRS is a curve in another; ground far away may not convert at all.
        margin_px = int(_MARGIN_SHARE * max(grid.width, grid.height))
        nearby = grid.shape_to_map(shapely.box(*grid.box.grow(margin_px)), area.crs)
        shape = shape.intersection(nearby.envelope).segmentize(nearby.length / _SEGMENTS)
    shape_px = shapely.make_valid(shapely.transform(shape, lambda points: grid.to_pixels(points, area.crs)))
    return polygons(shape_px.intersection(shapely.box(*grid.box)))


def burn(area_px: shapely.Geometry, box: Box) -> Mask:
    """Which pixels of `box` have their centre in `area_px`."""
    shape, frame = (box.height, box.width), shapely.box(*box)
    shapely.prepare(area_px)
    if shapely.covers(area_px, frame):
        return np.ones(shape, bool)
    near = polygons(shapely.clip_by_rect(area_px, *box.grow(1)))
    if near.is_empty:
        return np.zeros(shape, bool)
    mask: Mask = features.geometry_mask([near], shape, Affine.translation(box.left, box.top), invert=True)
    return mask


def outline(mask: Mask, transform: Affine) -> shapely.MultiPolygon:
    """The true pixels of `mask` as a MultiPolygon."""
    if mask.all():
        return polygons(shapely.transform(shapely.box(0, 0, *mask.shape[::-1]), lambda xy: apply(transform, xy)))
    shapes = features.shapes(mask.view(np.uint8), mask, transform=transform)
    return polygons([shapely.geometry.shape(shape) for shape, _ in shapes])


def area_misses(area: Layer, what: str) -> InputError:
    remedy = "check both in QGIS" if area.crs else "it has no CRS, so assign the one that it was drawn in"
    return InputError(f"{area.name} does not overlap {what}; {remedy}.")
