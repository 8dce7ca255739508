"""Reading the geometries of any vector file."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.arrays import Array
from geocount.errors import InputError, reason
from geocount.raster.grid import horizontal
from geocount.vector.names import DOUBTFUL, layer_name, readable

logger = logging.getLogger(__name__)

VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet", ".kml", ".kmz", ".gpx", ".gml")
_KML_FIELDS = ("id", "tessellate", "extrude", "visibility", "altitudeMode", "drawOrder", "icon")
# Which of a survey's layers is meant.
_SURVEY_LAYERS = {"Point": "trees", "Polygon": "blocks"}


@dataclass(frozen=True)
class Layer:
    """Geometries, none of them missing or empty, their CRS as WKT and, if asked for, a table of attributes."""

    name: str
    geometries: Array
    crs: str | None
    attributes: Any = field(default=None, compare=False)


def split_layer_name(location: Any) -> tuple[Path, str | None]:
    """A path, and the layer named after it in QGIS's way: "survey.gpkg|layername=trees"."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"A {type(location).__name__} is not a layer; give a path or a GeoDataFrame.")
    path, _, layer = str(location).partition("|layername=")
    return Path(path).expanduser(), layer or None


def read_layer(location: Any, kind: str, *, attributes: bool = False, most: int | None = None) -> Layer:
    """Read a file, or take a GeoDataFrame. Among several layers, those of `kind` ("Point", "Polygon") win.

    A file of over `most` features is refused before it is read.
    """
    if isinstance(location, geopandas.GeoDataFrame | geopandas.GeoSeries):
        name, frame = "The given table", location
    else:
        path, layer = split_layer_name(location)
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path.")
        try:
            with readable(path) as plain:
                name, frame = str(location), _read(plain, path, layer, kind, attributes, most)
        except InputError:
            raise
        except (DataSourceError, DataLayerError, OSError, ValueError, shapely.errors.GEOSException) as error:
            raise InputError(
                f"{path} cannot be read as a vector layer ({reason(error).partition(';')[0]}); save it as a GeoPackage."
            ) from error
    geometries = np.asarray(frame.geometry.array)
    if (absent := shapely.is_missing(geometries) | shapely.is_empty(geometries)).any():
        logger.warning("Left out %d feature(s) of %s whose geometry is missing or broken.", absent.sum(), name)
        geometries = geometries[~absent]
    # "Undefined" is how a GeoPackage says that it has no CRS.
    known = frame.crs is not None and not frame.crs.name.startswith("Undefined")
    crs = horizontal(frame.crs.to_wkt()).to_wkt() if known else None
    # GeoJSON without a CRS is declared lon/lat even when it holds map coordinates.
    if crs and horizontal(crs).is_geographic and len(geometries):
        crs = crs if np.median(np.abs(shapely.bounds(geometries[:1000])).max(axis=1)) <= 360 else None
    if not attributes:
        return Layer(name, geometries, crs)
    table = geopandas.GeoDataFrame(geometry=frame) if isinstance(frame, geopandas.GeoSeries) else frame
    return Layer(name, geometries, crs, table.drop(columns=table.geometry.name)[~absent].reset_index(drop=True))


def _read(plain: Path, path: Path, layer: str | None, kind: str, attributes: bool, most: int | None) -> Any:
    if path.suffix.lower() == ".parquet":
        return geopandas.read_parquet(plain)
    if layer is None:
        layers = {name: shape for name, shape in pyogrio.list_layers(plain) if shape and name != DOUBTFUL}
        if not layers:
            raise ValueError("it holds no geometry")
        names = [_SURVEY_LAYERS[kind]] if {*_SURVEY_LAYERS.values(), "gaps"} <= set(layers) else list(layers)
        if len(names) > 1:
            names = [name for name in names if pyogrio.read_info(plain, name)["features"]] or names[:1]
            names = [name for name in names if kind in layers[name]] or names
        if layer_name(path) in names:
            names = [layer_name(path)]
        if path.suffix.lower() == ".gpx":
            names = ["waypoints"]
        if len(names) > 1:
            raise InputError(
                f"{path} has several layers ({', '.join(names)}); name one, as '{path}|layername={names[0]}'."
            )
        layer = names[0]
    if most is not None and pyogrio.read_info(plain, layer)["features"] > most:
        raise InputError(f"{path} is over the limit of {most:,} features; split it into sites.")
    frame = pyogrio.read_dataframe(plain, layer=layer, columns=None if attributes else [], force_2d=True)
    if path.suffix.lower() not in (".kml", ".kmz", ".gpx"):
        return frame
    # These formats' drivers add fields of their own, and rename a field that clashes with one.
    own = [name for name in frame if name in _KML_FIELDS or (name != "geometry" and frame[name].isna().all())]
    return frame.drop(columns=own).rename(columns={"id2": "id", "ogr_id": "id"})
