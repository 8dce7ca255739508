"""Ground on which nothing is to be planted: the user's own roads and buildings, and trees of other classes."""

import os
from collections.abc import Sequence

import numpy as np
import pyogrio
import shapely

from geocount.arrays import Array, Mask
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_geometries
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.areas import area_misses
from geocount.vector.layers import Layer, LayerArg, read_layer
from geocount.vector.names import readable, several_layers, split_layer_name

_MAX_FEATURES = 1_000_000
# A line or a point keeps half a spacing clear on every side, and at least half the width of a track.
_LEAST_CLEARANCE_M = 2.5
# A layer this far from every tree has the wrong CRS, or is of another estate.
_ELSEWHERE_M = 2000


def read_exclusions(locations: LayerArg | Sequence[LayerArg] | None) -> list[Layer]:
    return [_read(location) for location in layer_list(locations)]


def layer_list(locations: LayerArg | Sequence[LayerArg] | None) -> list[LayerArg]:
    if locations is None:
        return []
    return list(locations) if isinstance(locations, Sequence) and not isinstance(locations, str) else [locations]


def _read(location: LayerArg) -> Layer:
    """Of a file's several layers the polygons would be taken, and its roads left out without a word."""
    layer = read_layer(location, "Polygon", most=_MAX_FEATURES)
    if isinstance(location, str | os.PathLike):
        path, wanted = split_layer_name(location)
        if wanted is None and path.suffix.lower() in (".gpkg", ".gdb", ".gml", ".kml", ".kmz"):
            with readable(path) as plain:
                names = [name for name, geometry_type in pyogrio.list_layers(plain) if geometry_type]
            if len(names) > 1:
                raise several_layers(path, names)
    return layer


def excluded(places: Array, layers: list[Layer], plane: Plane, trees: PointSet) -> Mask:
    inside, index = np.zeros(len(places), bool), shapely.STRtree(to_geometries(places))
    for layer in layers:
        plane.check_holds(layer.name, layer.crs)
        if not len(layer.geometries) or not len(trees):
            continue
        if not np.isfinite(plane.places(shapely.get_coordinates(layer.geometries), layer.crs)).all():
            raise area_misses(layer, "the trees")
        # Tables of roads and buildings often mix lines and polygons, even in one feature.
        shapes = plane.shapes_from(shapely.get_parts(layer.geometries), layer.crs)
        site = shapely.box(*trees.index.mins, *trees.index.maxes)
        if not shapely.dwithin(site, shapes, _ELSEWHERE_M).any():
            raise area_misses(layer, "the trees")
        clearance_m = max(trees.mean_spacing_m / 2, _LEAST_CLEARANCE_M)
        inside[index.query(shapes, "dwithin", np.where(shapely.get_dimensions(shapes) == 2, 0, clearance_m))[1]] = True
    return inside


def under_trees(places: Array, others: TreeLayer, plane: Plane, spacing_m: float) -> Mask:
    """Which places are under the crown of one of `others`, or within half a spacing of its trunk."""
    under = np.zeros(len(places), bool)
    reach_m = np.fmax(others.numbers("crown_m"), spacing_m) / 2
    under[shapely.STRtree(to_geometries(places)).query(to_geometries(others.on(plane)), "dwithin", reach_m)[1]] = True
    return under
