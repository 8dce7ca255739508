"""survey.qgz, and the copy of the imagery that lets its folder travel to a phone."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import rasterio
import shapely
from affine import Affine

from geocount.files import replacing, unwritable
from geocount.raster.grid import horizontal
from geocount.surveying.output.basemap import TILE_PX, Basemap
from geocount.surveying.output.content import Content
from geocount.surveying.output.qgis.styles import Style, layer_styles, scale_for
from geocount.surveying.output.text import render
from geocount.surveying.output.waypoints import zipped
from geocount.surveying.plane import Plane

_TOP_TO_BOTTOM = ("gaps", "changes", "audit", "trees", "rows", "blocks")
_EDITED = ("gaps", "audit", "trees")
_HIDDEN = ("audit", "rows")
# Closer together on the screen than this, trees hide the imagery, and a phone is slow to draw them.
_SHOWN_SPACING_MM = 2.5


class _Layer(NamedTuple):
    name: str
    style: Style
    visible: bool
    editable: bool
    smallest_scale: int


def make_project(content: Content, layers_file: str, imagery_file: str) -> bytes:
    """The two files are those beside the project."""
    plane, styles = content.plane, layer_styles(content)
    trees_scale = scale_for(content, _SHOWN_SPACING_MM)
    layers = [
        _Layer(name, styles[name], name not in _HIDDEN, name in _EDITED, trees_scale if name == "trees" else 0)
        for name in _TOP_TO_BOTTOM
        if name in _EDITED or len(getattr(content.tables, name))
    ]
    project = render(
        "qgis/project.qgs",
        title=content.cover.title,
        crs=plane.crs and horizontal(plane.crs).to_wkt(),
        view=plane.shapes_to_map(shapely.box(*content.view)).bounds,
        layers=layers,
        file=layers_file,
        imagery=content.basemap and imagery_file,
        imagery_crs=(crs := plane.local or plane.crs) and horizontal(crs).to_wkt(),
    )
    return zipped({"survey.qgs": project})


def write_imagery(basemap: Basemap, plane: Plane, path: Path) -> None:
    """A GeoPackage of tiles. Unlike a GeoTIFF, it takes the finished JPEGs, and costs nothing between far parcels."""
    top_level = len(basemap.levels) - 1
    side_px = TILE_PX << top_level
    in_metres = Affine(basemap.pixel_m, 0, basemap.corner.real, 0, -basemap.pixel_m, basemap.corner.imag)
    place = {"crs": plane.local or plane.crs, "transform": Affine.scale(1 / plane.unit_m) @ in_metres}
    options = {"RASTER_TABLE": "imagery", "BLOCKSIZE": TILE_PX, "VERSION": "1.2", "METADATA_TABLES": "NO"}
    # A GeoPackage counts its levels from the coarsest.
    rows = [
        (top_level - level, column, row, jpeg)
        for level, tiles in enumerate(basemap.levels)
        for (column, row), jpeg in tiles.items()
    ]
    with replacing(path) as draft:
        # GDAL lays out the tables, which stay empty.
        rasterio.open(draft, "w", "GPKG", side_px, side_px, 4, dtype="uint8", **place, **options).close()
        try:
            with closing(sqlite3.connect(draft)) as database, database:
                insert = "INSERT INTO imagery (zoom_level, tile_column, tile_row, tile_data) VALUES (?, ?, ?, ?)"
                database.executemany(insert, rows)
        except sqlite3.Error as error:
            raise unwritable(path, error) from error
