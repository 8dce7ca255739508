"""A layer of trees from any source, with its attributes, its record and its place on a map."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas
import pyogrio
from geopandas import GeoDataFrame
from pandas import DataFrame, Series
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.labels.files import read_points
from geocount.labels.labels import Frame, place
from geocount.options import named_files
from geocount.raster.grid import LON_LAT, Grid, crs_name, horizontal, on_earth, reproject
from geocount.raster.mosaic import Mosaic
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_places
from geocount.vector.layers import LayerArg
from geocount.vector.names import DOUBTFUL, readable
from geocount.vector.record import Record, read_record

logger = logging.getLogger(__name__)

MAX_TREES = 5_000_000
# A spatial index slows to a crawl on points that coincide.
_MAX_ON_ONE_SPOT = 1000
# No two trees stand a hundredth of a metre, a foot or a pixel apart, so closer points are in degrees.
_DEGREES_BELOW = 0.01


@dataclass(frozen=True)
class TreeLayer:
    """`attributes` has a row for each point. `record` is the JSON that geocount stores in a layer, or empty."""

    name: str
    points: Array
    crs: str | None
    attributes: DataFrame
    record: Record

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, which: Array) -> TreeLayer:
        return replace(self, points=self.points[which], attributes=self.attributes[which].reset_index(drop=True))

    @property
    def record_crs(self) -> str | None:
        """That of the shapes in the record, which stays when the layer is reprojected."""
        rasters = self.record["rasters"]
        crs: str | None = rasters[0]["grid"]["crs"] if rasters else self.record["survey"]["crs"]
        return crs

    @property
    def class_column(self) -> str | None:
        return next((name for name in self.attributes.columns if str(name).lower() == "class"), None)

    @property
    def classes(self) -> Series | None:
        return None if self.class_column is None else as_text(self.attributes[self.class_column])

    def is_of_class(self, name: str) -> Mask:
        classes = self.classes
        if classes is None:
            raise InputError(f"{self.name} has no column 'class'; leave out --class, or add that column.")
        return (classes.str.casefold() == name.strip().casefold()).to_numpy(bool, na_value=False)

    def with_class_where_blank(self, name: str) -> TreeLayer:
        classes = name if self.classes is None else self.classes.fillna(name)
        return replace(self, attributes=self.attributes.assign(**{self.class_column or "class": classes}))

    def numbers(self, column: str) -> Array:
        """A column's values, with NaN where it has no number or is missing."""
        values = self.attributes.get(column, Series(index=range(len(self))))
        return pandas.to_numeric(values, errors="coerce").to_numpy(float, na_value=np.nan)

    def on(self, plane: Plane) -> Array:
        plane.check_holds(self.name, self.crs)
        places = plane.places(self.points, self.crs)
        if not np.isfinite(places).all():
            raise _outside_crs(self.name)
        return places

    def joined(self, other: TreeLayer) -> TreeLayer:
        points = np.concatenate([self.points, reproject(other.points, other.crs, self.crs)])
        attributes = pandas.concat([self.attributes, other.attributes], ignore_index=True)
        return replace(self, points=points, attributes=attributes)


def as_text(values: Series) -> Series:
    """Values as people wrote them: a column of whole numbers with blanks in it is read as floats."""
    text = values.astype("string").str.strip()
    text = text.str.removesuffix(".0") if values.dtype.kind == "f" else text
    return text.mask(text == "")


def _outside_crs(name: str) -> InputError:
    return InputError(f"{name} has points that lie outside its CRS; assign the CRS that it was made in.")


def read_trees(location: LayerArg, mosaics: list[Mosaic]) -> TreeLayer:
    """Points, crown outlines or boxes. Those with no CRS are placed on the imagery."""
    grids, sources = [mosaic.grid for mosaic in mosaics], [mosaic.header.source for mosaic in mosaics]
    labels = read_points(location, image=sources[0].stem if len(sources) == 1 else None, most=MAX_TREES)
    name, points = labels.name, labels.points
    crs = labels.crs or (LON_LAT if labels.frames == (Frame.LON_LAT,) else None)
    if crs is None and grids:
        points, crs = grids[0].to_map(place(labels, grids, sources[0].name)[0]), grids[0].crs
    elif labels.frames in ((Frame.PIXEL,), (Frame.UNIT,)):
        raise InputError(f"{name} is in {labels.frames[0].value}; pass its image as --raster.")
    on_each_spot = np.unique(to_places(points), return_counts=True)[1]
    if on_each_spot.max(initial=0) > _MAX_ON_ONE_SPOT:
        raise InputError(
            f"{name} has over {_MAX_ON_ONE_SPOT:,} points on one spot; delete those that have no position."
        )
    if copies := len(points) - len(on_each_spot):
        logger.warning("%d point(s) of %s lie exactly on another, and are counted; delete any copies.", copies, name)
    if crs and horizontal(crs).is_geographic and np.abs(points[:, 1]).max(initial=0) > 90:
        raise InputError(f"{name} has latitudes above 90; put longitude first, or assign the CRS that it was made in.")
    layer = TreeLayer(name, points, crs, labels.attributes, read_record(location) or {})
    return _with_doubtful_places(layer, location)


def _with_doubtful_places(layer: TreeLayer, location: LayerArg) -> TreeLayer:
    """Puts a GeoPackage's `doubtful` layer into the record, as the user may have deleted places from it."""
    places = stored_layer(location, DOUBTFUL) if layer.record.get("doubtful_places") else None
    if places is None or "reason" not in places:
        return layer
    places = places[places.geometry.notna()]
    doubtful = [
        {"reason": reason, "ground_wkt": shape.wkt}
        for reason, shape in zip(places["reason"].fillna(""), places.geometry, strict=True)
    ]
    return replace(layer, record={**layer.record, "doubtful": doubtful})


def stored_layer(location: LayerArg | None, name: str, where: str | None = None) -> GeoDataFrame | None:
    """None unless `location` is a GeoPackage that has this layer."""
    path = next(map(Path, named_files(location)), None)
    if path is None or path.suffix.lower() != ".gpkg":
        return None
    try:
        with readable(path) as plain:
            frame: GeoDataFrame = pyogrio.read_dataframe(plain, layer=name, where=where)
    except DataSourceError, DataLayerError:
        return None
    return frame


def _recorded_grids(record: Record) -> list[Grid]:
    return [Grid.from_json(raster["grid"]) for raster in record.get("rasters", ())]


def recorded_pixel_size_m(location: LayerArg) -> float | None:
    """The --pixel-size that a layer was detected with, if its image had no place on a map."""
    grids = _recorded_grids(read_record(location) or {})
    return grids[0].resolution_m if grids and grids[0].plain else None


def plane_for(layer: TreeLayer, grids: list[Grid], other_crs: str | None, unit_m: float | None) -> Plane:
    """Points with no CRS take that of their raster, or else `other_crs`."""
    grid = next(iter(grids or _recorded_grids(layer.record)), None)
    crs = layer.crs or (grid.crs if grid else None)
    if crs is None and grid is None and unit_m is None:
        crs = _assumed_crs(layer, other_crs)
    if crs is None or not on_earth(crs):
        return Plane(crs, None, _unit_m(layer, grid, crs, unit_m))
    points = layer.points
    if not len(points):
        if grid is None:
            raise InputError(f"{layer.name} holds no trees; give a layer that has some, or its raster as --raster.")
        points = grid.to_map(grid.corners_px, crs)
    if not np.isfinite(reproject(points, crs, LON_LAT)).all():
        raise _outside_crs(layer.name)
    return Plane.around(points, crs)


def _assumed_crs(layer: TreeLayer, other_crs: str | None) -> str | None:
    if len(layer) > 1 and PointSet(to_places(layer.points)).mean_spacing_m < _DEGREES_BELOW:
        crs = LON_LAT
    elif other_crs and not horizontal(other_crs).is_geographic:
        crs = other_crs
    else:
        return None
    logger.warning("%s has no CRS, so it is taken to be in %s.", layer.name, crs_name(crs))
    return crs


def _unit_m(layer: TreeLayer, grid: Grid | None, crs: str | None, given_m: float | None) -> float:
    """The length of a unit of a map that has no place on the earth."""
    if grid and grid.resolution_m:
        return float(grid.resolution_m / abs(grid.transform.determinant) ** 0.5)
    if crs:
        return float(horizontal(crs).axis_info[0].unit_conversion_factor)
    if unit_m := given_m or layer.record.get("survey", {}).get("unit_m"):
        return float(unit_m)
    if grid:
        raise InputError(f"{layer.name} comes from an image with no scale; pass --pixel-size, such as 10cm.")
    logger.warning("%s has no CRS, so its units are taken as metres; --pixel-size sets their size.", layer.name)
    return 1.0
