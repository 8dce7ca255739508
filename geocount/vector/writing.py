"""Layers in every output format, written whole or not at all."""

import csv
import io
import json
import shutil
import sqlite3
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from numpy.typing import ArrayLike
lazy import geopandas
lazy import pandas
lazy import pyogrio
lazy from pyogrio.errors import DataLayerError, DataSourceError

from geocount.arrays import Array
from geocount.errors import InputError, OutputError
from geocount.files import (
    SHAPEFILE_PARTS,
    check_writable,
    keep_if_edited,
    scratch_beside,
    set_aside,
    unwritable,
    vouch_for,
    write_output,
)
from geocount.raster.grid import LON_LAT, on_earth, reproject
from geocount.vector import geopackage
from geocount.vector.names import layer_name, misread

# Both are about a millimetre.
_DEGREE_DECIMALS, _MAP_DECIMALS = 8, 3
FORMATS: dict[str, dict[str, object]] = {
    # GDAL's default, GeoPackage 1.4, makes QGIS releases still in use warn of partial support.
    ".gpkg": {"driver": "GPKG", "dataset_options": {"VERSION": "1.2"}},
    ".shp": {"driver": "ESRI Shapefile", "encoding": "UTF-8", "layer_options": {"2GB_LIMIT": "YES"}},
    ".geojson": {"driver": "GeoJSON", "layer_options": {"RFC7946": "YES", "COORDINATE_PRECISION": _DEGREE_DECIMALS}},
    # FlatGeobuf's index would reorder the trees.
    ".fgb": {"driver": "FlatGeobuf", "layer_options": {"SPATIAL_INDEX": "NO"}},
    ".parquet": {},
    ".kml": {"driver": "KML"},
    ".gpx": {"driver": "GPX", "dataset_options": {"GPX_USE_EXTENSIONS": "YES"}},
    ".csv": {},
}
_LON_LAT_FORMATS = (".geojson", ".kml", ".gpx")
_STYLED_FORMATS = (".gpkg", ".shp", ".geojson", ".fgb", ".parquet")
# These would describe the old Shapefile, not the new one.
_SHAPEFILE_LEFTOVERS = (".qix", ".sbn", ".sbx", ".qpj", ".idm", ".ind")
RECORD_KEY = "GEOCOUNT"
# SQLite waits for the disk many times while it builds a file, which is most of the cost of a small one.
_IN_MEMORY_FEATURES = 100_000


# As a field's own annotation, it would be imported at once.
type _Table = geopandas.GeoDataFrame


@dataclass(frozen=True)
class StyledLayer:
    """`qml` is the text of a QGIS style."""

    frame: _Table
    geometry_type: str
    qml: str


def named_style(name: str) -> str:
    return Path(__file__).with_name(f"{name}.qml").read_text("utf-8")


def point_frame(points: Array, crs: str | None, **columns: ArrayLike) -> geopandas.GeoDataFrame:
    geometry = geopandas.points_from_xy(points[:, 0], points[:, 1], crs=crs)
    return geopandas.GeoDataFrame(columns, geometry=geometry)


def check_output(path: Path, *, overwrite: bool, inputs: Iterable[str] = ()) -> None:
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} has no known output format; end it with {', '.join(FORMATS)}.")
    check_writable(path, overwrite=overwrite, inputs=inputs)
    geopackage.check_closed(path)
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
    frame: geopandas.GeoDataFrame,
    path: Path,
    *,
    style: str | None = None,
    record: Mapping[str, object] | None = None,
    geometry_type: str = "Point",
    extra: Mapping[str, StyledLayer] | None = None,
) -> Path | None:
    """Write `frame` as the layer named after the file. Returns where the old file was kept, if it was.

    `style` names a QGIS style to put beside it, unless the user has one there. A GeoPackage keeps its other
    layers, and also takes the `extra` ones, of which an empty one is left out.
    """
    suffix = path.suffix.lower()
    with _drafting(path) as draft:
        if suffix == ".gpkg":
            _update_geopackage(frame, path, draft, geometry_type, record, extra or {})
        else:
            _write(frame, draft, layer_name(path), geometry_type)
            if record:
                record_path(draft).write_text(json.dumps(record), "utf-8")
        if style and suffix in _STYLED_FORMATS and not path.with_suffix(".qml").exists():
            draft.with_suffix(".qml").write_text(named_style(style), "utf-8")
        return _publish(draft, path)


def write_layers(layers: Mapping[str, StyledLayer], path: Path, record: Mapping[str, object]) -> Path | None:
    """Write a GeoPackage afresh, with its QGIS styles inside. The first layer carries the record."""
    with _drafting(path) as draft:
        for number, (name, layer) in enumerate(layers.items()):
            _write(layer.frame, draft, name, layer.geometry_type, None if number else record)
        geopackage.store_styles(draft, {name: layer.qml for name, layer in layers.items()})
        geopackage.check_closed(path)
        # A file that geocount last wrote may still hold layers that it only carried over.
        loses_layers = geopackage.layer_names(path) - geopackage.layer_names(draft)
        backup = set_aside(path) if loses_layers else None
        return _publish(draft, path) or backup


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    """Where to write the files that are to become `path`."""
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_beside(path))
        if misread(folder):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        try:
            yield folder / f"layer{path.suffix.lower()}"
        except (DataSourceError, DataLayerError, sqlite3.Error) as error:
            raise unwritable(path, error) from error


def _publish(draft: Path, path: Path) -> Path | None:
    """Make `draft` the output `path`, and give the files beside it the matching names."""
    if not draft.parent.parent.samefile(path.parent):  # it was written elsewhere, perhaps on another disk
        with scratch_beside(path) as folder:
            for part in draft.parent.iterdir():
                shutil.copyfile(part, folder / part.name)
            return _publish(folder / draft.name, path)
    geopackage.check_closed(path)
    backup = keep_if_edited(path)
    if path.exists():
        record_path(path).unlink(missing_ok=True)
    if draft.suffix == ".shp":  # the .shp goes first and comes back last, so that old and new parts never mix
        for old in (path, *map(path.with_suffix, (*SHAPEFILE_PARTS, *_SHAPEFILE_LEFTOVERS))):
            old.unlink(missing_ok=True)
    for part in list(draft.parent.iterdir()):
        if part != draft:
            part.replace(record_path(path) if part == record_path(draft) else path.with_suffix(part.suffix))
    draft.replace(path)
    vouch_for(path)
    return backup


def _update_geopackage(
    frame: geopandas.GeoDataFrame,
    path: Path,
    draft: Path,
    geometry_type: str,
    record: Mapping[str, object] | None,
    extra: Mapping[str, StyledLayer],
) -> None:
    """Write into `draft` the new layers, and all else that `path` holds."""
    geopackage.check_closed(path)
    kept = geopackage.layer_names(path) - {layer_name(path).lower(), *extra}
    if kept == {geopackage.STYLES} and geopackage.styled_layers(path) <= extra.keys():
        kept = set()
    if kept:
        shutil.copyfile(path, draft)
    _write(frame, draft, layer_name(path), geometry_type, record)
    for name, layer in extra.items():
        if len(layer.frame):
            _write(layer.frame, draft, name, layer.geometry_type)
            geopackage.store_styles(draft, {name: layer.qml})
        elif kept:
            geopackage.drop_layer(draft, name)
    # pyogrio starts afresh, without a word, on a file that it cannot update.
    if kept and (lost := kept - geopackage.layer_names(draft)):
        raise OutputError(f"{path} cannot be updated without losing {', '.join(sorted(lost))}; choose another name.")


def _write(
    frame: geopandas.GeoDataFrame,
    path: Path,
    layer: str,
    geometry_type: str,
    record: Mapping[str, object] | None = None,
) -> None:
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
    layer = {".gpx": "waypoints", ".kml": "trees"}.get(suffix, layer)
    metadata = {RECORD_KEY: json.dumps(record)} if record else None
    in_memory = suffix == ".gpkg" and len(frame) < _IN_MEMORY_FEATURES and not path.exists()
    target = io.BytesIO() if in_memory else path
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "'crs' was not provided")
        pyogrio.write_dataframe(
            frame, target, layer=layer, geometry_type=geometry_type, layer_metadata=metadata, **FORMATS[suffix]
        )
    if isinstance(target, io.BytesIO):
        path.write_bytes(target.getvalue())


def _write_csv(frame: geopandas.GeoDataFrame, path: Path) -> None:
    table = pandas.DataFrame(frame.drop(columns="geometry"))
    crs = frame.crs.to_wkt() if frame.crs else None
    points = frame.get_coordinates().to_numpy()
    if on_earth(crs):
        table["lon"], table["lat"] = reproject(points, crs, LON_LAT).round(_DEGREE_DECIMALS).T
    if not (frame.crs and frame.crs.is_geographic):
        table["x"], table["y"] = points.round(_MAP_DECIMALS).T
    path.write_bytes(_for_excel(_as_text(table).to_csv(index=False)))


def write_table(table: pandas.DataFrame, path: Path) -> Path | None:
    """A CSV file for spreadsheets, with all text in quotes. Returns where the old file was kept, if it was."""
    return write_output(path, _for_excel(_as_text(table).to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC)))


def _for_excel(text: str) -> bytes:
    """Excel reads UTF-8 only after a byte order mark, which plain ASCII is better without."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _as_text(table: pandas.DataFrame) -> pandas.DataFrame:
    """A spreadsheet would run text that starts like a formula."""
    formula_start = r"^(?=\s*[=+\-@])"
    table = table.copy()
    for name in table.columns:
        if table[name].dtype.kind not in "iufb":
            table[name] = table[name].astype("string").str.replace(formula_start, "'", regex=True)
    return table.set_axis(table.columns.astype("string").str.replace(formula_start, "'", regex=True), axis=1)
