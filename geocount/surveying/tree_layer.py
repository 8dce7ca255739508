"""A layer of trees from any source, with its attributes, its record and its place on a map."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.labels.files import labels_for, read_labels
from geocount.labels.labels import Frame, place, tree_centres
from geocount.options import named_files
from geocount.raster.grid import LON_LAT, Grid, crs_name, horizontal, on_earth, reproject
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_places
from geocount.vector.layers import read_layer
from geocount.vector.record import read_record
from geocount.vector.tables import _find_layout, table_rows

logger = logging.getLogger(__name__)

MAX_TREES = 5_000_000
_MAX_STACK = 1000
_TABLE_SUFFIXES = (".csv", ".tsv")
_LABEL_SUFFIXES = (*_TABLE_SUFFIXES, ".txt", ".xml")


@dataclass(frozen=True)
class TreeLayer:
    """`attributes` has a row for each point."""

    name: str
    points: Array
    crs: str | None
    attributes: Any
    record: dict[str, Any]

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array) -> TreeLayer:
        return replace(self, points=self.points[which], attributes=self.attributes[which].reset_index(drop=True))

    def on(self, plane: Plane) -> Array:
        plane.check_holds(self.name, self.crs)
        places = plane.places(self.points, self.crs)
        if not np.isfinite(places).all():
            raise InputError(f"{self.name} has points that lie outside its CRS; assign the CRS that it was made in.")
        return places

    def joined(self, other: TreeLayer) -> TreeLayer:
        points = np.concatenate([self.points, reproject(other.points, other.crs, self.crs)])
        return replace(
            self, points=points, attributes=pandas.concat([self.attributes, other.attributes], ignore_index=True)
        )


def read_trees(location: Any, grids: list[Grid], what: str) -> TreeLayer:
    """Points, crown outlines or boxes. Those with no CRS are placed on `grids`, of the rasters called `what`."""
    path = next(map(Path, named_files(location)), None)
    if path and path.suffix.lower() in _LABEL_SUFFIXES:
        labels = labels_for(read_labels(path), "")
        name, points, attributes = labels.name, labels.points, _table_attributes(path, len(labels.points))
        crs = LON_LAT if labels.frames == (Frame.LON_LAT,) else None
        if crs is None and grids:
            points, crs = grids[0].to_map(place(labels, grids, what)[0]), grids[0].crs
        elif labels.frames == (Frame.PIXEL,) or labels.frames == (Frame.UNIT,):
            raise InputError(f"{name} is in {labels.frames[0].value}; pass its image as --raster.")
    else:
        layer = read_layer(location, "Point", attributes=True, most=MAX_TREES)
        name, crs, shapes = layer.name, layer.crs, layer.geometries
        points = tree_centres(shapes, name)
        parts = np.where(shapely.get_dimensions(shapes) == 0, shapely.get_num_coordinates(shapes), 1)
        if parts.sum() != len(points):
            raise InputError(f"{name} has points whose coordinates are not numbers; delete them.")
        attributes = layer.attributes.iloc[np.repeat(np.arange(len(shapes)), parts)].reset_index(drop=True)
    if len(points) > MAX_TREES:
        raise InputError(f"{name} is over the limit of {MAX_TREES:,} trees; split it into sites.")
    stacks = np.unique(to_places(points), return_counts=True)[1]
    if stacks.max(initial=0) > _MAX_STACK:
        raise InputError(f"{name} has over {_MAX_STACK:,} points on one spot; delete those that have no position.")
    if copies := len(points) - len(stacks):
        logger.warning("%d point(s) of %s lie exactly on another, and are counted; delete any copies.", copies, name)
    if crs and horizontal(crs).is_geographic and np.abs(points[:, 1]).max(initial=0) > 90:
        raise InputError(f"{name} has latitudes above 90; put longitude first, or assign the CRS that it was made in.")
    return TreeLayer(name, points, crs, attributes, read_record(location) or {})


def _table_attributes(path: Path, count: int) -> Any:
    """A table's named columns, less the coordinates, which corrections would leave stale."""
    text = path.read_text("utf-8-sig", errors="replace")
    if path.suffix.lower() not in _TABLE_SUFFIXES or not (layout := _find_layout(text, path)) or not layout.header_line:
        return pandas.DataFrame(index=range(count))
    lines = table_rows(text, layout.delimiter, path)
    header = next(cells for line, cells in lines if line == layout.header_line)
    table = pandas.DataFrame([cells for _, cells in lines if cells != header], dtype="string")
    table = table.reindex(columns=range(layout.width)).astype("string").replace("", None)
    table = table[table[layout.columns].notna().any(axis=1)].reset_index(drop=True)
    if len(table) != count:
        raise InputError(f"{path} has rows that hold several trees; give each tree a row of its own.")
    columns = {}
    for index, name in enumerate(header):
        if name and index not in layout.columns and name.lower() not in ("x", "y", "lon", "lat"):
            numbers = table[index].dropna().str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?").all()
            columns[name] = pandas.to_numeric(table[index]) if numbers else table[index]
    return pandas.DataFrame(columns, index=range(count))


def recorded_pixel_size_m(location: Any) -> float | None:
    """The --pixel-size that a layer was detected with, if its image had no place on a map."""
    grids = [Grid.from_json(raster["grid"]) for raster in (read_record(location) or {}).get("rasters", ())]
    return grids[0].resolution_m if grids and grids[0].plain else None


def plane_for(trees: TreeLayer, grids: list[Grid], other_crs: str | None, unit_m: float | None) -> Plane:
    """Points with no CRS take that of their raster, or else `other_crs`."""
    grids = grids or [Grid.from_json(raster["grid"]) for raster in trees.record.get("rasters", ())]
    crs, points = trees.crs or (grids[0].crs if grids else None), trees.points
    if crs is None and not grids and unit_m is None:
        # No two trees stand a hundredth of any other unit apart.
        degrees = len(points) > 1 and PointSet(to_places(points)).mean_spacing_m < 0.01
        if degrees or (other_crs and not horizontal(other_crs).is_geographic):
            crs = LON_LAT if degrees else other_crs
            logger.warning("%s has no CRS, so it is taken to be in %s.", trees.name, crs_name(crs))
    if crs and on_earth(crs):
        if not len(points) and grids:
            points = grids[0].to_map(grids[0].corners_px, crs)
        if not len(points):
            raise InputError(f"{trees.name} holds no trees; give a layer that has some, or its raster as --raster.")
        if not np.isfinite(reproject(points, crs, LON_LAT)).all():
            raise InputError(f"{trees.name} has points that lie outside its CRS; assign the CRS that it was made in.")
        return Plane.around(points, crs)
    if grids and grids[0].resolution_m:
        unit_m = grids[0].resolution_m / abs(grids[0].transform.determinant) ** 0.5
    elif crs:
        unit_m = horizontal(crs).axis_info[0].unit_conversion_factor
    unit_m = unit_m or trees.record.get("survey", {}).get("unit_m")
    if unit_m is None and grids:
        raise InputError(f"{trees.name} comes from an image with no scale; pass --pixel-size, such as 10cm.")
    if unit_m is None:
        logger.warning("%s has no CRS, so its units are taken as metres; --pixel-size sets their size.", trees.name)
    return Plane(crs, None, unit_m or 1.0)
