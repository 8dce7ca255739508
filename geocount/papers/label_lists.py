"""The label files of the published sets. They count from pixel centres, and so gain half a pixel here."""

import ast
import math
import re
from itertools import islice
from pathlib import Path

import numpy as np

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.labels.files import read_text
from geocount.vector.tables import DELIMITERS, parse_number, table_rows

_MAX_LIST_CHARACTERS = 100_000


def read_point_lists(path: Path) -> dict[str, Array]:
    """Each image's (x, y) points, from rows of a file name, a count and a list of (y, x)."""
    text, wanted = read_text(path), ("filename", "count", "locations")
    for delimiter in DELIMITERS:
        rows = table_rows(text, delimiter, path)
        names = next((own for _, cells in rows if {*wanted} <= {*(own := [cell.lower() for cell in cells])}), None)
        if names:
            break
    else:
        raise InputError(f"{path} lacks the columns {','.join(wanted)}; save it as UTF-8 with that header.")
    lists: dict[str, Array] = {}
    for line, cells in rows:
        if [cell.lower() for cell in cells] == names:
            continue
        try:
            name, count, locations = (cells[names.index(column)] for column in wanted)
            if not name or name in lists or len(locations) > _MAX_LIST_CHARACTERS:
                raise ValueError
            pairs = ast.literal_eval(locations)
            points = np.array(pairs, float).reshape(len(pairs), 2)
            if len(points) != parse_number(count) or not np.isfinite(points).all():
                raise ValueError
        except ValueError, SyntaxError, TypeError, IndexError, OverflowError, RecursionError, MemoryError:
            raise InputError(
                f"{path} cannot be read on line {line}; give each image once, with its count and that many (y, x) "
                'pairs, as in a.png,2,"[(10, 40), (75, 12)]".'
            ) from None
        lists[name] = points[:, ::-1] + 0.5
    return lists


def read_names(path: Path) -> list[str]:
    return list(
        dict.fromkeys(name for line in read_text(path).splitlines() if (name := line.partition("#")[0].strip()))
    )


def read_boxes(path: Path) -> Array:
    """Rows of (left, top, right, bottom) from lines of "x1 y1 x2 y2 class". Only class 1 counts."""
    boxes = []
    for line, text in enumerate(read_text(path).splitlines(), 1):
        if numbers := [parse_number(word) for word in text.partition("#")[0].split()]:
            if len(numbers) != 5 or not math.isfinite(sum(numbers)):
                raise InputError(f"{path} cannot be read on line {line}; give five numbers, x1 y1 x2 y2 class.")
            boxes += [numbers[:4]] * (numbers[4] == 1)
    return np.asarray(np.reshape(boxes, (-1, 4)) + 0.5)


def read_tree_list(path: Path) -> Array:
    """(x, y) points from the columns that a header names so, or else from the last two."""
    text = read_text(path)
    # Commas come after the delimiters that leave room for decimal commas.
    for delimiter in (";", "\t", "|", ",", " "):
        rows = [cells for _, cells in table_rows(text[:20_000], delimiter, path)]
        if any(sum(_numeric(cells)) >= 2 for cells in rows):
            break
    else:
        raise InputError(f"{path} holds no coordinates; give a row for each tree that ends in its x and y.")
    first = next(at for at, cells in enumerate(rows) if any(_numeric(cells)))
    names = [name.lower() for name in rows[first - 1]] if first else []
    width = max(at + 1 for cells in (names, rows[first]) for at, cell in enumerate(cells) if cell)
    columns = [names.index("x"), names.index("y")] if {"x", "y"} <= {*names} else [width - 2, width - 1]
    if ("x" in names) != ("y" in names):
        raise InputError(f"{path} names only one of the columns x and y; give both.")
    points, kinds = [], _numeric(rows[first][:1])
    for line, cells in islice(table_rows(text, delimiter, path), first, None):
        words = [cells[column] if column < len(cells) else "" for column in columns]
        # A total under the table starts with a word, and "15,000" may be either of two numbers.
        grouped = r"\d{1,3},\d{3}|\d{1,3}\.\d{3}" if delimiter == ";" else r"\d{1,3},\d{3}"
        unclear = _numeric(cells[:1]) != kinds or any(re.fullmatch(grouped, word) for word in words)
        if unclear or any(cells[width:]) or not all(_numeric(words)):
            raise InputError(f"{path} cannot be read on line {line}; give each tree's x and y as plain numbers.")
        points.append([parse_number(word) for word in words])
    return np.asarray(np.add(points, 0.5))


def _numeric(cells: list[str]) -> list[bool]:
    return [math.isfinite(parse_number(cell)) for cell in cells]
