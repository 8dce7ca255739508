"""The folder that a survey is written to."""

import json
from contextlib import suppress
from pathlib import Path

from geopandas import GeoDataFrame

from geocount.errors import OutputError
from geocount.files import check_writable, content_sha256, remove_output, set_aside, vouch_for, write_output
from geocount.raster.grid import on_earth
from geocount.surveying.findings import Findings
from geocount.surveying.output.density import write_density
from geocount.surveying.output.styles import layer_styles
from geocount.surveying.output.tables import Tables
from geocount.vector.record import Record
from geocount.vector.writing import StyledLayer, check_output, write_layer, write_layers, write_table

LAYERS, SUMMARY, TABLE, WAYPOINTS, DENSITY, REPORT = FILES = (
    "survey.gpkg",
    "survey.json",
    "blocks.csv",
    "gaps.gpx",
    "density.tif",
    "report.html",
)
_GEOMETRY = {"blocks": "MultiPolygon", "rows": "LineString", "audit": "Polygon"}


def check_folder(folder: Path, inputs: list[str], *, overwrite: bool) -> None:
    # The layers may be an input, since they are set aside before they are replaced.
    check_output(folder / LAYERS, overwrite=overwrite)
    for name in FILES[1:]:
        check_writable(folder / name, overwrite=overwrite, inputs=inputs)


def check_name(folder: Path) -> None:
    if folder.is_file() or (folder.suffix.lower() in (".gpkg", ".html", ".csv") and not folder.is_dir()):
        raise OutputError(f"{folder} is a file's name, but a survey writes several files; give a folder.")


def write_survey(
    folder: Path, found: Findings, tables: Tables, record: Record, report: str, inputs: list[str]
) -> Path | None:
    """Returns where the old layers went, if they were kept."""
    path, styles, backup = folder / LAYERS, layer_styles(), None
    _vouch_for_old_layers(folder)
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        check_output(path, overwrite=True)
        backup = set_aside(path)
    layers = {
        name: StyledLayer(frame, _GEOMETRY.get(name, "Point"), styles[name]) for name, frame in vars(tables).items()
    }
    backup = write_layers(layers, path, record) or backup
    write_table(tables.blocks.drop(columns="geometry"), folder / TABLE)
    if on_earth(found.plane.crs):
        write_layer(_waypoints(tables.gaps), folder / WAYPOINTS)
    else:
        remove_output(folder / WAYPOINTS)
    write_density(found, folder / DENSITY)
    write_output(folder / REPORT, report.encode())
    write_output(folder / SUMMARY, json.dumps(record["survey"], indent=2).encode())
    return backup


def _vouch_for_old_layers(folder: Path) -> None:
    """geocount 0.1 noted in the summary what it had written."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((folder / SUMMARY).read_bytes())["layers_sha256"] == content_sha256(folder / LAYERS):
            vouch_for(folder / LAYERS)


def _waypoints(gaps: GeoDataFrame) -> GeoDataFrame:
    """A handheld GPS shows few characters of a name, so the block goes in the description."""
    name = "R" + gaps["row"].astype("string") + "-" + gaps["position"].astype("string")
    block = ("Block " + gaps["block"].str.replace(r"[\x00-\x1f]", " ", regex=True)).fillna("No block")
    doubt = gaps["confirmed"].map({False: "; may hold a tree"}).astype("string").fillna("")
    return gaps[["geometry"]].assign(name=name, desc=block + doubt)
