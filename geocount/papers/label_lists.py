"""The label files of the published sets. They count from pixel centres, and so gain half a pixel here."""

import ast
import math
from itertools import dropwhile
from pathlib import Path

import numpy as np

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.vector.tables import Row, parse_number, read_table, read_text

_MAX_LIST_CHARACTERS = 100_000


def read_point_lists(path: Path) -> dict[str, Array]:
    """Each image's (x, y) points, from rows of a file name, a count and a list of (y, x)."""
    wanted = ("filename", "count", "locations")
    table = read_table(path, lambda names: {*wanted} <= {*names})
    if not table.header:
        raise InputError(f"{path} lacks the columns {','.join(wanted)}; save it as UTF-8 with that header.")
    columns = [table.names.index(name) for name in wanted]
    lists: dict[str, Array] = {}
    for line, cells in table.rows:
        name, count, locations = (cells[column] for column in columns)
        try:
            if not name or name in lists or len(locations) > _MAX_LIST_CHARACTERS:
                raise ValueError
            pairs = ast.literal_eval(locations)
            points = np.array(pairs, float).reshape(len(pairs), 2)
            if len(points) != table.number(count) or not np.isfinite(points).all():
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
    table = read_table(path, lambda names: "x" in names or "y" in names)
    rows = table.rows if table.header else list(dropwhile(_is_heading, table.rows))
    if not rows or sum(_numeric(rows[0].cells)) < 2:
        raise InputError(f"{path} holds no coordinates; give a row for each tree that ends in its x and y.")
    if table.header and not {"x", "y"} <= {*table.names}:
        raise InputError(f"{path} names only one of the columns x and y; give both.")
    width = len(table.header) or max(at + 1 for at, cell in enumerate(rows[0].cells) if cell)
    columns = [table.names.index("x"), table.names.index("y")] if table.header else [width - 2, width - 1]

    points, first_is_number = [], _numeric(rows[0].cells[:1])
    for line, cells in rows:
        point = [table.number(cells[column]) if column < len(cells) else math.nan for column in columns]
        is_total = _numeric(cells[:1]) != first_is_number  # which starts with a word
        if is_total or any(cells[width:]) or not math.isfinite(sum(point)):
            raise InputError(f"{path} cannot be read on line {line}; give each tree's x and y as plain numbers.")
        points.append(point)
    return np.asarray(np.add(points, 0.5))


def _is_heading(row: Row) -> bool:
    return not any(_numeric(row.cells))


def _numeric(cells: list[str]) -> list[bool]:
    return [math.isfinite(parse_number(cell)) for cell in cells]
