"""Reading any vector file or table as a layer."""

import logging
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

import numpy as np
import shapely
lazy import geopandas
lazy import pandas
lazy import pyogrio
lazy from pyogrio.errors import DataLayerError, DataSourceError

from geocount.arrays import Array
from geocount.errors import InputError, reason
from geocount.options import PathArg
from geocount.raster.grid import LON_LAT, horizontal
from geocount.vector.coordinates import Frame, read_features
from geocount.vector.names import DOUBTFUL, layer_name, readable, several_layers, split_layer_name
from geocount.vector.tables import TABLE_SUFFIXES, not_utf8

logger = logging.getLogger(__name__)

type LayerArg = PathArg | geopandas.GeoDataFrame | geopandas.GeoSeries
type Kind = Literal["Point", "Polygon"]

VECTOR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet", ".kml", ".kmz", ".gpx", ".gml", ".gdb")
_KML_FIELDS = ("id", "tessellate", "extrude", "visibility", "altitudeMode", "drawOrder", "icon")
# Which of a survey's layers is meant.
_SURVEY_LAYERS = {"Point": "trees", "Polygon": "blocks"}
# Enough features to tell degrees from map units.
_SAMPLE_FEATURES = 1000


@dataclass(frozen=True)
class Layer:
    """Geometries, none of them missing or empty, their CRS as WKT and, if asked for, a row of attributes for each."""

    name: str
    geometries: Array
    crs: str | None
    attributes: pandas.DataFrame = field(default_factory=lambda: pandas.DataFrame(), compare=False)


@dataclass(frozen=True)
class _Stored:
    """A layer that GDAL can read."""

    dataset: str
    layer: str
    geometry_type: str

    @property
    def count(self) -> int:
        return int(pyogrio.read_info(self.dataset, self.layer)["features"])


def is_layer(path: Path) -> bool:
    """Whether `path` is one source of layers, and not a folder of them. A File Geodatabase is a folder."""
    return not path.is_dir() or path.suffix.lower() == ".gdb"


def read_layer(location: LayerArg, kind: Kind, *, attributes: bool = False, most: int | None = None) -> Layer:
    """Read a file, or take a GeoDataFrame. Among several layers, those of `kind` win.

    A file of over `most` features is refused, where possible before it is read.
    """
    if isinstance(location, geopandas.GeoSeries):
        return _from_frame("The given table", geopandas.GeoDataFrame(geometry=location))
    if isinstance(location, geopandas.GeoDataFrame):
        return _from_frame("The given table", location)
    path, layer = split_layer_name(location)
    if "://" in str(location):
        raise InputError(f"The layer {path.name.partition('?')[0]} is a URL; download it, and give the file.")
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    if path.suffix.lower() in TABLE_SUFFIXES:
        return _from_table(str(location), path, layer, most)
    try:
        with readable(path) as plain:
            if path.suffix.lower() == ".parquet":
                return _from_frame(str(location), geopandas.read_parquet(plain))
            stored = _choose(_stored_layers(plain), path, layer, kind)
            check_count(path, stored.count if most else 0, most)
            return _from_frame(str(location), _read(stored, attributes))
    except InputError:
        raise
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except (
        DataSourceError,
        DataLayerError,
        OSError,
        ValueError,
        zipfile.BadZipFile,
        shapely.errors.GEOSException,
    ) as error:
        raise InputError(
            f"{path} cannot be read as a vector layer ({reason(error).partition(';')[0]}); save it as a GeoPackage."
        ) from error


def check_count(name: Path | str, count: int, most: int | None) -> None:
    if most is not None and count > most:
        raise InputError(f"{name} is over the limit of {most:,} features; split it into sites.")


def sound_layer(name: str, geometries: Array, crs: str | None, attributes: pandas.DataFrame) -> Layer:
    """Leaves out the features that have no place."""
    placed = np.isfinite(shapely.bounds(geometries)).all(axis=1)
    if not placed.all():
        logger.warning("Left out %d feature(s) of %s whose geometry is missing or broken.", (~placed).sum(), name)
    return Layer(name, geometries[placed], crs, attributes[placed].reset_index(drop=True))


def _from_frame(name: str, frame: geopandas.GeoDataFrame) -> Layer:
    geometries = np.asarray(frame.geometry.array)
    crs = None
    # "Undefined" is how a GeoPackage says that it has no CRS.
    if frame.crs is not None and not frame.crs.name.startswith("Undefined"):
        crs = horizontal(frame.crs.to_wkt()).to_wkt()
    layer = sound_layer(name, geometries, crs, pandas.DataFrame(frame.drop(columns=frame.geometry.name)))
    # GeoJSON without a CRS is declared lon/lat even when it holds map coordinates.
    if crs and horizontal(crs).is_geographic and len(layer.geometries):
        reach = np.abs(shapely.bounds(layer.geometries[:_SAMPLE_FEATURES])).max(axis=1)
        if np.median(reach) > 360:
            return Layer(name, layer.geometries, None, layer.attributes)
    return layer


def _from_table(name: str, path: Path, sheet: str | None, most: int | None) -> Layer:
    features = read_features(path, sheet)
    check_count(path, len(features.geometries), most)
    layer = sound_layer(name, features.geometries, features.crs, features.attributes)
    if features.frames == (Frame.LON_LAT,) or (features.crs is None and _drawn_in_degrees(layer.geometries)):
        return Layer(name, layer.geometries, LON_LAT, layer.attributes)
    return layer


def _drawn_in_degrees(geometries: Array) -> bool:
    """No outline of any ground is smaller than a square metre, foot or pixel."""
    within_range = (np.abs(shapely.bounds(geometries)) <= (180, 90, 180, 90)).all()
    return bool(within_range and 0 < shapely.area(geometries).max(initial=0) < 1)


def _stored_layers(path: Path) -> list[_Stored]:
    """The layers with geometry in a file or, for a zip archive, in all the files inside it."""
    datasets = [str(path)]
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            members = [PurePosixPath(name) for name in archive.namelist()]
        inside = {part for member in members for part in (member, member.parent)}  # a .gdb is a folder
        layers = sorted(part for part in inside if part.suffix.lower() in VECTOR_SUFFIXES and part.name[0] != ".")
        datasets = [f"/vsizip/{path.absolute()}/{layer}" for layer in layers] or datasets
    return [_Stored(dataset, *row) for dataset in datasets for row in pyogrio.list_layers(dataset) if row[1]]


def _choose(layers: list[_Stored], path: Path, wanted: str | None, kind: Kind) -> _Stored:
    def called(name: str) -> list[_Stored]:
        return [stored for stored in layers if stored.layer.casefold() == name.casefold()]

    names = [stored.layer for stored in layers]
    if wanted:
        if not called(wanted):
            raise InputError(f"{path} has no layer called {wanted}; name one of {', '.join(names)}.")
        layers = called(wanted)
    elif {*_SURVEY_LAYERS.values(), "gaps"} <= set(names):
        layers = called(_SURVEY_LAYERS[kind])
    elif path.suffix.lower() == ".gpx":
        layers = called("waypoints")
    else:
        layers = [stored for stored in layers if stored.layer != DOUBTFUL or len(names) == 1]
    if not layers:
        raise ValueError("it holds no geometry")
    if len(layers) > 1:
        # A layer of no trees that `detect` wrote is still the one that is meant.
        own = [stored for stored in called(layer_name(path)) if kind in stored.geometry_type]
        layers = own or [stored for stored in layers if stored.count] or layers[:1]
        layers = [stored for stored in layers if kind in stored.geometry_type] or layers
        layers = called(layer_name(path)) or layers
    if len(layers) > 1:
        raise several_layers(path, [stored.layer for stored in layers])
    return layers[0]


def _read(stored: _Stored, attributes: bool) -> geopandas.GeoDataFrame:
    frame: geopandas.GeoDataFrame = pyogrio.read_dataframe(
        stored.dataset, layer=stored.layer, columns=None if attributes else [], force_2d=True
    )
    if not stored.dataset.lower().endswith((".kml", ".kmz", ".gpx")):
        return frame
    # These formats' drivers add fields of their own, and rename a field of the user's.
    own = [name for name in frame.columns if name in _KML_FIELDS or (name != "geometry" and frame[name].isna().all())]
    frame = frame.drop(columns=own).rename(columns=lambda name: "id" if name == "id2" else name.removeprefix("ogr_"))
    return frame.loc[:, ~frame.columns.duplicated(keep="last")]
