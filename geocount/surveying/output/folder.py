"""The folder that a survey is written to."""

import json
import logging
from pathlib import Path
from typing import Any

from geocount.errors import OutputError
from geocount.files import check_writable, database_sha256, set_aside, write_bytes
from geocount.raster.grid import on_earth
from geocount.surveying.change.stored import SURVEY_VERSION
from geocount.surveying.findings import Findings
from geocount.surveying.output.density import write_density
from geocount.surveying.output.styles import layer_styles
from geocount.surveying.output.tables import Tables
from geocount.vector.writing import StyledLayer, check_output, write_layer, write_layers, write_table

logger = logging.getLogger(__name__)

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
    folder: Path, found: Findings, tables: Tables, record: dict[str, Any], report: str, inputs: list[str]
) -> Path | None:
    """Returns where the old layers went, if they were kept."""
    path, styles, backup = folder / LAYERS, layer_styles(), None
    if path.exists() and (_edited(folder) or any(Path(name).exists() and path.samefile(name) for name in inputs)):
        check_output(path, overwrite=True)
        backup = set_aside(path)
        logger.warning("%s was edited or is an input, so it is kept as %s.", path, backup.name)
    layers = {
        name: StyledLayer(frame, _GEOMETRY.get(name, "Point"), styles[name]) for name, frame in vars(tables).items()
    }
    write_layers(layers, path, record)
    write_table(tables.blocks.drop(columns="geometry"), folder / TABLE)
    if on_earth(found.plane.crs):
        write_layer(_waypoints(tables.gaps), folder / WAYPOINTS)
    else:
        (folder / WAYPOINTS).unlink(missing_ok=True)
    write_density(found, folder / DENSITY)
    write_bytes(folder / REPORT, report.encode())
    summary = {**record["survey"], "format_version": SURVEY_VERSION, "layers_sha256": database_sha256(path)}
    write_bytes(folder / SUMMARY, json.dumps(summary, indent=2).encode())
    return backup


def _edited(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / SUMMARY).read_bytes())["layers_sha256"] != database_sha256(folder / LAYERS))
    except OSError, ValueError, LookupError, TypeError:
        return True


def _waypoints(gaps: Any) -> Any:
    """A handheld GPS shows few characters of a name, so the block goes in the description."""
    name = "R" + gaps["row"].astype("string") + "-" + gaps["position"].astype("string")
    block = ("Block " + gaps["block"].str.replace(r"[\x00-\x1f]", " ", regex=True)).fillna("No block")
    doubt = gaps["confirmed"].map({False: "; may hold a tree"}).astype("string").fillna("")
    return gaps[["geometry"]].assign(name=name, desc=block + doubt)
