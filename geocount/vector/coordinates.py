"""Which columns of a table are coordinates, and the geometries that they give."""

import math
import re
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from pyproj.exceptions import CRSError
lazy import pandas

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.raster.grid import horizontal
from geocount.vector.tables import Table, parse_number, read_table, read_text


class Frame(Enum):
    """What a pair of numbers may mean."""

    MAP = "map coordinates"
    LON_LAT = "longitude and latitude"
    PIXEL = "pixel coordinates"
    UNIT = "shares of the image's size"


class _Layout(NamedTuple):
    """`columns` are those of x and y, of a box's four edges, or of WKT."""

    columns: list[int]
    frames: tuple[Frame, ...]


_ANY_FRAME = (Frame.MAP, Frame.PIXEL, Frame.LON_LAT)
_HEADINGS: tuple[tuple[tuple[str, ...], tuple[Frame, ...]], ...] = (
    (("lon|long|lng|longitude", "lat|latitude"), (Frame.LON_LAT,)),
    (("easting|east|mapx|utmx", "northing|north|mapy|utmy"), (Frame.MAP,)),
    (("xpx|pixelx|xpixel|px", "ypx|pixely|ypixel|py"), (Frame.PIXEL,)),
    (("x|pointx|xcoord|centerx|centrex|xcenter|cx", "y|pointy|ycoord|centery|centrey|ycenter|cy"), _ANY_FRAME),
    (("xmin|x1", "ymin|y1", "xmax|x2", "ymax|y2"), _ANY_FRAME),
    (("wkt|geometry|geom",), _ANY_FRAME),
    (("col|column", "row"), (Frame.PIXEL,)),
)
_IMAGE_HEADING = "image|imagepath|imagename|filename|file|raster"
_FOOTER = re.compile(r"(grand |sub)?totals?:?|(sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Features:
    """A table's rows. The geometry of one with no coordinates is None. `images` are the files that they name."""

    geometries: Array
    frames: tuple[Frame, ...]
    crs: str | None
    attributes: pandas.DataFrame
    images: list[str] | None


def read_features(path: Path, sheet: str | None = None) -> Features:
    table = read_table(path, _layouts, sheet)
    layouts = _layouts(table.names) or _bare_layouts(table)
    if not layouts:
        raise InputError(f"{path} has no coordinate columns; give it a header such as x,y or lon,lat or col,row.")
    layout = layouts[0]
    # Other coordinates would go stale when a point is moved. A row and a column are places in the planting.
    others = [other for other in layouts[1:] if len(other.columns) == 2 and table.names[other.columns[-1]] != "row"]
    coordinates = {column for each in (layout, *others) for column in each.columns}
    geometries = _geometries(table, layout)
    # A note under the table must not turn a column of numbers into text.
    rows = [
        row if shape is not None else row._replace(cells=[]) for row, shape in zip(table.rows, geometries, strict=True)
    ]
    attributes = replace(table, rows=rows).frame(sorted(set(range(len(table.header))) - coordinates))
    image_column = _column(_IMAGE_HEADING, table.names) if Frame.PIXEL in layout.frames else None
    images = [] if image_column is None else table.cells(image_column)
    return Features(geometries, layout.frames, _crs_beside(path), attributes, images if any(images) else None)


def _column(heading: str, names: list[str]) -> int | None:
    return next((index for index, name in enumerate(names) if re.fullmatch(heading, name)), None)


def _layouts(names: list[str]) -> list[_Layout]:
    """Each set of coordinates in a header, with the one to use first."""
    layouts = []
    for headings, frames in _HEADINGS:
        columns = [index for heading in headings if (index := _column(heading, names)) is not None]
        if len(columns) == len(headings):
            layouts.append(_Layout(columns, frames))
    # QGIS exports the geometry first, before attributes that its edits have left stale.
    return sorted(layouts, key=lambda layout: (names[layout.columns[-1]] == "row", min(layout.columns)))


def _bare_layouts(table: Table) -> list[_Layout]:
    """With no header, only "x y" and "id x y" are clear."""
    first = table.rows[0].cells if table.rows else []
    if len(first) not in (2, 3) or any(math.isnan(parse_number(cell)) for cell in first[-2:]):
        return []
    for line, cells in table.rows:
        if any(cells[len(first) :]):
            raise InputError(f"{table.path} has more values on line {line} than on its first; give it a header.")
    return [_Layout([len(first) - 2, len(first) - 1], _ANY_FRAME)]


def _geometries(table: Table, layout: _Layout) -> Array:
    cells = np.array([table.cells(column) for column in layout.columns], object)
    blank = (cells == "").all(axis=0)  # an image with no trees, or a note under the table
    geometries = np.full(len(table.rows), None)
    if len(layout.columns) == 1:
        geometries[~blank] = shapely.from_wkt(cells[0, ~blank], on_invalid="fix")
        unreadable = shapely.is_missing(geometries)[None]
    else:
        numbers = np.array([table.numbers(column) for column in layout.columns])
        unreadable = ~np.isfinite(numbers)
        sound = ~unreadable.any(axis=0)
        geometries[sound] = shapely.points(*numbers[:, sound]) if len(numbers) == 2 else shapely.box(*numbers[:, sound])
    for row, is_blank in zip(table.rows, blank, strict=True):
        if not is_blank and _FOOTER.fullmatch(first := row.cells[0]):
            raise InputError(
                f"{table.path} has a row called '{first}' on line {row.line}, which is no tree; delete it."
            )
    for at, column in np.argwhere((unreadable & ~blank).T):
        raise InputError(
            f"{table.path} has '{cells[column, at][:40]}' for a coordinate on line {table.rows[at].line}; "
            "give a plain number, or delete the row."
        )
    return geometries


def _crs_beside(path: Path) -> str | None:
    """QGIS saves a table's CRS in a .prj, with a .csvt. Without the latter, the .prj belongs to some other file."""
    projection = path.with_suffix(".prj")
    if not (projection.is_file() and path.with_suffix(".csvt").is_file()):
        return None
    try:
        return horizontal(read_text(projection).strip()).to_wkt()
    except CRSError as error:
        raise InputError(f"{projection} holds no CRS; export {path.name} again, or delete its .prj.") from error
