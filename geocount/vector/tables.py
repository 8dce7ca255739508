"""Labels in CSV files, as spreadsheets and people write them."""

import csv
import io
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.labels.labels import Frame, Labels, LabelsByImage, tree_centres

logger = logging.getLogger(__name__)

_ANY_FRAME = (Frame.MAP, Frame.PIXEL, Frame.LON_LAT)
# Patterns for the x and y columns. A box gives two of each, and their mean is its centre.
_COLUMNS: tuple[tuple[tuple[str, ...], tuple[Frame, ...]], ...] = (
    (("lon|long|lng|longitude", "lat|latitude"), (Frame.LON_LAT,)),
    (("easting|east|mapx|utmx", "northing|north|mapy|utmy"), (Frame.MAP,)),
    (("xpx|pixelx|xpixel|px", "ypx|pixely|ypixel|py"), (Frame.PIXEL,)),
    (("x|pointx|xcoord|centerx|centrex|xcenter|cx", "y|pointy|ycoord|centery|centrey|ycenter|cy"), _ANY_FRAME),
    (("xmin|x1", "ymin|y1", "xmax|x2", "ymax|y2"), _ANY_FRAME),
    (("wkt|geometry|geom",), _ANY_FRAME),
    (("col|column", "row"), (Frame.PIXEL,)),
)
_IMAGE_COLUMN = "image|imagepath|imagename|filename|file|raster"
_FOOTER = r"(grand |sub)?totals?:?|(sum|mean|average):?"
DELIMITERS = (",", ";", "\t", "|", " ")
_TITLE_LINES = 30


class _Layout(NamedTuple):
    delimiter: str
    header_line: int
    width: int
    columns: list[int]
    frames: tuple[Frame, ...]
    image_column: int | None = None


def table_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and cells of the rows that hold anything."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and len(cells) == 1):
                yield reader.line_num, cells
    except csv.Error as error:
        raise InputError(f"{path} cannot be read on line {reader.line_num} ({error}); check its quotes.") from error


def parse_number(text: str) -> float:
    """NaN unless `text` is a number. Of two kinds of separator, the last is the decimal one."""
    try:
        return float(text)
    except ValueError:
        text = re.sub(r"[\s'\u2019°]", "", text).replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+|[-+]?\d{1,3}(,\d{3}){2,}", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+,\d+|[-+]?\d{1,3}(\.\d{3}){2,}", text):
        return float(text.replace(".", "").replace(",", "."))
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", text) else math.nan


def _column(pattern: str, names: list[str]) -> int | None:
    return next((index for index, name in enumerate(names) if re.fullmatch(pattern, name)), None)


def _find_layout(text: str, path: Path) -> _Layout | None:
    heads = {
        delimiter: list(islice(table_rows(text[:20_000], delimiter, path), _TITLE_LINES)) for delimiter in DELIMITERS
    }
    for delimiter, rows in heads.items():
        for line, cells in rows:
            names = [re.sub(r"\(.*?\)|\[.*?\]|[^a-z0-9]", "", cell.lower()) for cell in cells]
            layouts = []
            for patterns, frames in _COLUMNS:
                columns = [index for pattern in patterns if (index := _column(pattern, names)) is not None]
                if len(columns) == len(patterns):
                    layouts.append(
                        _Layout(
                            delimiter,
                            line,
                            len(cells),
                            columns,
                            frames,
                            _column(_IMAGE_COLUMN, names) if Frame.PIXEL in frames else None,
                        )
                    )
            # QGIS exports the geometry first, before attributes that its edits have left stale. Beside
            # other coordinates, "row" and "col" are places in the planting.
            if layouts:
                return min(layouts, key=lambda layout: (names[layout.columns[-1]] == "row", min(layout.columns)))
    # With no header, only "x y" and "id x y" are clear. Commas come last, as they may be decimal ones.
    for delimiter in (*DELIMITERS[1:], ","):
        for _, cells in heads[delimiter][:1]:
            if len(cells) in (2, 3) and not any(math.isnan(parse_number(cell)) for cell in cells[-2:]):
                return _Layout(delimiter, 0, len(cells), [len(cells) - 2, len(cells) - 1], _ANY_FRAME)
    return None


def read_table(path: Path, text: str) -> LabelsByImage:
    layout = _find_layout(text, path)
    if layout is None:
        raise InputError(
            f"{path} has no coordinate columns; save it as UTF-8 with a header such as x,y or lon,lat or col,row."
        )
    rows: dict[str | None, list[list[float]]] = defaultdict(list)
    header, blank = None, 0
    for line, cells in table_rows(text, layout.delimiter, path):
        if line == layout.header_line:
            header = cells
        if line <= layout.header_line or cells == header:
            continue
        if any(cells[layout.width :]):
            raise InputError(f"{path} has more values than columns on line {line}; put quotes around text with commas.")
        cells += [""] * (layout.width - len(cells))
        image = None if layout.image_column is None else PureWindowsPath(cells[layout.image_column]).stem
        words = [cells[column] for column in layout.columns]
        if len(words) == 1 and (shape := shapely.from_wkt(words[0], on_invalid="ignore")) is not None:
            rows[image] += tree_centres(np.array([shape]), str(path)).tolist()
            continue
        numbers = [parse_number(word) if len(words) > 1 else math.nan for word in words]
        if not any(words):
            rows[image] += []  # an image with no trees, or a note under the table
            blank += image is None
        elif re.fullmatch(_FOOTER, cells[0], re.IGNORECASE):
            raise InputError(f"{path} has a row called '{cells[0]}' on line {line}, which is no tree; delete it.")
        elif math.isfinite(sum(numbers)):
            rows[image].append(numbers)
        else:
            word = next(word for word, number in zip(words, numbers, strict=True) if not math.isfinite(number))
            raise InputError(f"{path} has '{word}' for a coordinate on line {line}; give a number, or delete the row.")

    if blank:
        logger.warning("Left out %d row(s) of %s that have no coordinates.", blank, path)

    def centres(numbers: list[list[float]]) -> Labels:
        points = np.reshape(numbers, (-1, max(1, len(layout.columns) // 2), 2)).mean(axis=1)
        return Labels(str(path), points, layout.frames, whole_image=layout.image_column is not None)

    return {image: centres(numbers) for image, numbers in (rows or {None: []}).items()}
