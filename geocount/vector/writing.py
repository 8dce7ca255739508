"""Point layers in every output format, written whole or not at all."""

import csv
import json
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import geopandas
import pandas
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from geocount.arrays import Array
from geocount.errors import InputError, OutputError
from geocount.files import check_writable, scratch_beside, unwritable, write_bytes
from geocount.raster.grid import LON_LAT, on_earth, reproject
from geocount.vector.names import layer_name, misread

FORMATS: dict[str, dict[str, Any]] = {
    # GDAL's default, GeoPackage 1.4, makes QGIS releases still in use warn of partial support.
    ".gpkg": {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}},
    ".shp": {"driver": "ESRI Shapefile", "encoding": "UTF-8", "layer_options": {"2GB_LIMIT": "YES"}},
    ".geojson": {"driver": "GeoJSON", "layer_options": {"RFC7946": "YES", "COORDINATE_PRECISION": 8}},
    # FlatGeobuf's index would reorder the trees.
    ".fgb": {"driver": "FlatGeobuf", "layer_options": {"SPATIAL_INDEX": "NO"}},
    ".parquet": {},
    ".kml": {"driver": "KML"},
    ".gpx": {"driver": "GPX", "dataset_options": {"GPX_USE_EXTENSIONS": "YES"}},
    ".csv": {},
}
_LON_LAT_FORMATS = (".geojson", ".kml", ".gpx")
_STYLED_FORMATS = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet")
# Indexes and projections that would describe the old Shapefile, not the new one.
_SHAPEFILE_LEFTOVERS = (".qix", ".sbn", ".sbx", ".prj", ".qpj", ".idm", ".ind")
RECORD_KEY = "GEOCOUNT"


def point_frame(points: Array, crs: str | None, **columns: Any) -> Any:
    return geopandas.GeoDataFrame(columns, geometry=shapely.points(points), crs=crs)


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} has no known output format; end it with {', '.join(FORMATS)}.")
    check_writable(path, overwrite=overwrite, inputs=inputs)
    _check_closed(path)
    if path.suffix.lower() == ".shp" and not path.exists():
        for part in filter(Path.exists, map(path.with_suffix, (".prj", ".dbf"))):
            raise OutputError(f"{path} would replace {part.name}, which belongs to another file; choose another name.")


def check_crs(path: Path, crs: str | None) -> None:
    if path.suffix.lower() in _LON_LAT_FORMATS and not on_earth(crs):
        raise InputError(
            f"{path} needs longitude and latitude, but the raster has no CRS that gives them; write a .gpkg instead."
        )


def record_path(path: Path) -> Path:
    """Where formats without room for the record of a run keep it."""
    return path.with_name(f"{path.name}.json")


def write_layer(
    frame: Any,
    path: Path,
    *,
    style: str | None = None,
    record: dict[str, Any] | None = None,
    geometry_type: str = "Point",
) -> None:
    """Write `frame` as the layer named after the file. A GeoPackage keeps its other layers.

    `style` names a QGIS style to put beside it, unless the user has one there.
    """
    suffix = path.suffix.lower()
    with scratch_beside(path) as folder, tempfile.TemporaryDirectory() as elsewhere:
        draft = (Path(elsewhere) if misread(folder) else folder) / f"layer{suffix}"
        text = json.dumps(record) if record else None
        try:
            if suffix == ".gpkg":
                _write_geopackage(frame, path, draft, text, geometry_type)
            else:
                _write(frame, draft, layer_name(path), geometry_type)
        except (DataSourceError, DataLayerError, sqlite3.Error) as error:
            raise unwritable(path, error) from error
        if text and suffix != ".gpkg":
            record_path(draft).write_text(text, "utf-8")
        if style and suffix in _STYLED_FORMATS and not path.with_suffix(".qml").exists():
            shutil.copyfile(Path(__file__).with_name(f"{style}.qml"), draft.with_suffix(".qml"))
        parts = [Path(shutil.move(part, folder / part.name)) for part in list(draft.parent.iterdir())]

        _check_closed(path)
        if suffix == ".shp":  # the .shp goes first and comes back last, so that old and new parts never mix
            for leftover in (path, *map(path.with_suffix, _SHAPEFILE_LEFTOVERS)):
                leftover.unlink(missing_ok=True)
        for part in parts:
            if part.name != draft.name:
                part.replace(record_path(path) if part.suffix == ".json" else path.with_suffix(part.suffix))
        (folder / draft.name).replace(path)


class StyledLayer(NamedTuple):
    frame: Any
    geometry_type: str
    qml: str


def write_layers(layers: dict[str, StyledLayer], path: Path, record: dict[str, Any]) -> None:
    """Write a GeoPackage afresh, with its QGIS styles inside. The first layer carries the record."""
    styles = [
        {
            **dict.fromkeys(("f_table_catalog", "f_table_schema"), ""),
            **{"f_table_name": name, "f_geometry_column": "geom", "styleName": name, "styleQML": layer.qml},
            **{"styleSLD": "", "useAsDefault": True, "description": "", "owner": "", "ui": "", "update_time": ""},
        }
        for name, layer in layers.items()
    ]
    with scratch_beside(path) as folder, tempfile.TemporaryDirectory() as elsewhere:
        draft = (Path(elsewhere) if misread(folder) else folder) / "layers.gpkg"
        try:
            for number, (name, layer) in enumerate(layers.items()):
                metadata = None if number else {RECORD_KEY: json.dumps(record)}
                _write(layer.frame, draft, name, layer.geometry_type, layer_metadata=metadata)
            pyogrio.write_dataframe(pandas.DataFrame(styles), draft, "layer_styles", layer_options={"FID": "id"})
        except (DataSourceError, DataLayerError) as error:
            raise unwritable(path, error) from error
        _check_closed(path)
        Path(shutil.move(draft, folder / "ready.gpkg")).replace(path)


def _write(frame: Any, path: Path, layer: str, geometry_type: str, **options: Any) -> None:
    suffix = path.suffix
    if suffix == ".parquet":
        frame.to_parquet(path, index=False)
        return
    if suffix == ".csv":
        _write_csv(frame, path)
        return
    if suffix in _LON_LAT_FORMATS:
        frame = frame.to_crs(LON_LAT)
    if suffix in (".kml", ".gpx") and "id" in frame:  # what a GPS or Google Earth shows as the label
        frame = frame.assign(name=frame["id"].astype(str))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        layer = {".gpx": "waypoints", ".kml": "trees"}.get(suffix, layer)
        pyogrio.write_dataframe(frame, path, layer=layer, geometry_type=geometry_type, **FORMATS[suffix], **options)


def _write_csv(frame: Any, path: Path) -> None:
    table, crs = frame.drop(columns="geometry"), frame.crs and frame.crs.to_wkt()
    points = frame.get_coordinates().to_numpy()
    if on_earth(crs):
        table["lon"], table["lat"] = reproject(points, crs, LON_LAT).round(8).T
    if not (crs and frame.crs.is_geographic):
        table["x"], table["y"] = points.round(3).T
    _as_text(table).to_csv(path, index=False)


def _as_text(table: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""

    def guarded(values: Any) -> Any:
        return values.astype("string").str.replace(r"^(?=\s*[=+\-@])", "'", regex=True)

    table = table.copy()
    for name in table.columns:
        if table[name].dtype.kind not in "iufb":
            table[name] = guarded(table[name])
    return table.set_axis(guarded(table.columns), axis=1)


def write_table(table: Any, path: Path) -> None:
    """A CSV file for spreadsheets, with all text in quotes."""
    text = _as_text(table).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)
    # Excel reads UTF-8 only after a byte order mark, which plain ASCII is better without.
    write_bytes(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _check_closed(path: Path) -> None:
    """Replacing a GeoPackage under a program that is editing it would corrupt it."""
    if path.suffix.lower() != ".gpkg":
        return
    busy = any(path.with_name(path.name + ending).exists() for ending in ("-wal", "-shm", "-journal"))
    if not busy and path.exists():
        try:
            with closing(sqlite3.connect(path, timeout=0)) as database:
                database.execute("BEGIN IMMEDIATE")
        except sqlite3.DatabaseError as error:
            busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    if busy:
        raise OutputError(f"{path} is open in another program, such as QGIS; close it there, or choose another name.")


def _layer_names(path: Path) -> set[str]:
    with closing(sqlite3.connect(path)) as database:
        return {name.lower() for (name,) in database.execute("SELECT table_name FROM gpkg_contents")}


def _write_geopackage(frame: Any, path: Path, draft: Path, record: str | None, geometry_type: str) -> None:
    others: set[str] = set()
    if path.exists():
        shutil.copyfile(path, draft)
        try:
            others = _layer_names(draft) - {layer_name(path).lower()}
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode not in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
                raise
        if not others:
            draft.unlink()
    _write(frame, draft, layer_name(path), geometry_type, layer_metadata={RECORD_KEY: record} if record else None)
    # pyogrio starts afresh, without a word, on a file that it cannot update.
    if lost := others - _layer_names(draft):
        raise OutputError(f"{path} cannot be updated without losing {', '.join(sorted(lost))}; choose another name.")
