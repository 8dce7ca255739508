"""The folder that a survey is written to."""

import json
from contextlib import suppress
from pathlib import Path

from geocount.errors import OutputError
from geocount.files import check_writable, content_sha256, remove_output, set_aside, vouch_for, write_output
from geocount.progress import Progress
from geocount.surveying.findings import Findings
from geocount.surveying.output.basemap import make_basemap
from geocount.surveying.output.content import Content
from geocount.surveying.output.cover import Cover
from geocount.surveying.output.density import write_density
from geocount.surveying.output.pdf.report import make_pdf
from geocount.surveying.output.qgis.project import make_project, write_imagery
from geocount.surveying.output.qgis.styles import layer_styles, with_crew_columns
from geocount.surveying.output.tables import Tables
from geocount.surveying.output.waypoints import make_kmz, waypoints
from geocount.surveying.output.web.report import make_page
from geocount.surveying.output.workbook import make_workbook
from geocount.vector.record import Record
from geocount.vector.writing import StyledLayer, check_output, write_layer, write_layers, write_table

LAYERS, SUMMARY, TABLE, DENSITY = "survey.gpkg", "survey.json", "blocks.csv", "density.tif"
REPORT, PDF, WORKBOOK = "report.html", "report.pdf", "survey.xlsx"
PROJECT, IMAGERY, GPX, KMZ = "survey.qgz", "imagery.gpkg", "gaps.gpx", "gaps.kmz"
FILES = (LAYERS, SUMMARY, TABLE, DENSITY, REPORT, PDF, WORKBOOK, PROJECT, IMAGERY, GPX, KMZ)
_GEOMETRY = {"blocks": "MultiPolygon", "rows": "LineString", "audit": "Polygon"}


def check_folder(folder: Path, inputs: list[str], *, overwrite: bool) -> None:
    # The layers may be an input, since they are set aside before they are replaced.
    check_output(folder / LAYERS, overwrite=overwrite)
    check_output(folder / IMAGERY, overwrite=overwrite, inputs=inputs)
    for name in FILES:
        if name not in (LAYERS, IMAGERY):
            check_writable(folder / name, overwrite=overwrite, inputs=inputs)


def check_name(folder: Path) -> None:
    suffixes = {Path(name).suffix for name in FILES}
    if folder.is_file() or (folder.suffix.lower() in suffixes and not folder.is_dir()):
        raise OutputError(f"{folder} is a file's name, but a survey writes several files; give a folder.")


def write_folder(
    folder: Path,
    found: Findings,
    tables: Tables,
    record: Record,
    cover: Cover,
    *,
    inputs: list[str],
    progress: Progress,
) -> Path | None:
    """Returns where the old layers went, if they were kept."""
    basemap = make_basemap(found.imagery.pictures if found.imagery else [], progress)
    content = Content(
        cover, tables, record, found.plane, found.trees.mean_spacing_m, not found.blocks.from_user, basemap
    )
    # These take the time, so they are made first: a survey that is cancelled leaves the old one whole.
    documents = {
        PDF: make_pdf(content, progress),
        REPORT: make_page(content),
        WORKBOOK: make_workbook(content),
        PROJECT: make_project(content, LAYERS, IMAGERY),
    }
    progress.check()

    backup = _write_layers(content, folder, inputs)
    write_table(tables.blocks.drop(columns="geometry"), folder / TABLE)
    write_density(found, folder / DENSITY)
    if basemap:
        write_imagery(basemap, found.plane, folder / IMAGERY)
    else:
        remove_output(folder / IMAGERY)
    if content.on_earth:
        write_layer(waypoints(content), folder / GPX)
        write_output(folder / KMZ, make_kmz(content))
    else:
        remove_output(folder / GPX)
        remove_output(folder / KMZ)
    for name, document in documents.items():
        write_output(folder / name, document)
    write_output(folder / SUMMARY, json.dumps(record["survey"], indent=2).encode())
    return backup


def _write_layers(content: Content, folder: Path, inputs: list[str]) -> Path | None:
    path, backup = folder / LAYERS, None
    _vouch_for_old_layers(folder)
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        check_output(path, overwrite=True)
        backup = set_aside(path)
    frames = vars(content.tables) | {"gaps": with_crew_columns(content.tables.gaps)}
    styles = layer_styles(content)
    layers = {
        name: StyledLayer(frame, _GEOMETRY.get(name, "Point"), styles[name].qml) for name, frame in frames.items()
    }
    return write_layers(layers, path, content.record) or backup


def _vouch_for_old_layers(folder: Path) -> None:
    """geocount 0.1 noted in the summary what it had written."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        if json.loads((folder / SUMMARY).read_bytes())["layers_sha256"] == content_sha256(folder / LAYERS):
            vouch_for(folder / LAYERS)
