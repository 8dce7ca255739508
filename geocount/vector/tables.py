"""The one reader of tables: CSV and spreadsheets, as people really save them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy import pandas
lazy from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from geocount.arrays import Array
from geocount.errors import InputError, reason
from geocount.vector.names import several_layers

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_FILE_BYTES = 500_000_000
# Commas come after the delimiters that leave room for decimal commas.
_DELIMITERS = (";", "\t", "|", ",", " ")
# How far down a header is looked for.
_HEAD_ROWS, _HEAD_CHARACTERS = 30, 50_000
# Enough rows to show which decimal mark a file uses.
_EVIDENCE_ROWS = 2000

# Such as 1,234 or 1.234, in which the mark may be a decimal one or may group thousands.
_TWO_WAYS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[-+]?(?:\d+|\d{1,3}(?:[.,]\d{3})+)([.,])\d+")
# Leading zeros, or more digits than a float holds, make a code and not a quantity.
_QUANTITY = re.compile(
    r"[-+\u2212]?(0|[1-9]\d{0,14}|[1-9]\d{0,2}([.,\s'\u2019]\d{3})+(?=[.,]))([.,]\d+([eE][-+]\d+)?)?"
)
_MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "-"))


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    """`header` is empty if none was found. `delimiter` is None for a sheet of a workbook."""

    path: Path
    header: list[str]
    rows: list[Row]
    delimiter: str | None

    @property
    def names(self) -> list[str]:
        return simplified(self.header)

    def cells(self, column: int) -> list[str]:
        return [row.cells[column] if column < len(row.cells) else "" for row in self.rows]

    def number(self, cell: str) -> float:
        """NaN if `cell` is no number, or could be either of two."""
        return self._number(cell, self._decimal_mark)

    def numbers(self, column: int) -> Array:
        """As `number`, except that a column's own way of writing counts for more than the file's."""
        cells = self.cells(column)
        mark = _decimal_mark(cells[:_EVIDENCE_ROWS]) or self._decimal_mark
        if mark is None and self.delimiter != "," and not any(map(str.isdecimal, cells)):
            # Grouped thousands would leave the smaller numbers with no mark.
            mark = "," if any("," in cell for cell in cells) else "."
        return np.array([self._number(cell, mark) for cell in cells], float)

    def frame(self, columns: Iterable[int]) -> pandas.DataFrame:
        """Those of the `columns` that have a heading, each as numbers if it holds nothing else."""
        typed = {}
        uses = Counter[str]()
        for column in columns:
            if name := self.header[column]:
                uses[name] += 1
                typed[name if uses[name] == 1 else f"{name}_{uses[name]}"] = self._typed(column)
        return pandas.DataFrame(typed, index=pandas.RangeIndex(len(self.rows)))

    @cached_property
    def _decimal_mark(self) -> str | None:
        return _decimal_mark(cell for row in self.rows[:_EVIDENCE_ROWS] for cell in row.cells)

    def _number(self, cell: str, decimal_mark: str | None) -> float:
        two_ways = _TWO_WAYS.fullmatch(cell)
        if not two_ways or (two_ways[1] == "." and self.delimiter in (",", None)):
            return parse_number(cell)
        if two_ways[1] == decimal_mark:
            return parse_number(cell)
        return float(cell.replace(two_ways[1], "")) if decimal_mark else math.nan

    def _typed(self, column: int) -> pandas.api.extensions.ExtensionArray | Array:
        cells = self.cells(column)
        values = {cell for cell in set(cells) if cell.lower() not in _MISSING}
        if values and all(map(_QUANTITY.fullmatch, values)):
            numbers = self.numbers(column)
            known = numbers[[cell in values for cell in cells]]
            # Blocks called 1.1 and 1.10 must stay apart.
            if np.isfinite(known).all() and len(np.unique(known)) == len(values):
                whole = all(re.fullmatch(r"\D?\d+", value) for value in values)
                return pandas.array(numbers, "Int64") if whole else numbers
        return pandas.array([cell or None for cell in cells], "string")


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the numbers show to be their decimal one, if any does."""
    marks = Counter[str]()
    for cell in cells:
        found = _DECIMAL.fullmatch(cell)
        if found and cell.count(found[1]) == 1 and not _TWO_WAYS.fullmatch(cell):
            marks[found[1]] += 1
    return max(marks, key=marks.__getitem__, default=None)


def parse_number(text: str) -> float:
    """NaN unless `text` is a number. Of two kinds of separator, the last is the decimal one."""
    try:
        return float(text)
    except ValueError:
        text = re.sub(r"[\s'\u2019°]", "", unicodedata.normalize("NFKC", text)).replace("\u2212", "-")
    if re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+\.\d+|[-+]?\d{1,3}(,\d{3}){2,}", text):
        return float(text.replace(",", ""))
    if re.fullmatch(r"[-+]?\d{1,3}(\.\d{3})+,\d+|[-+]?\d{1,3}(\.\d{3}){2,}", text):
        return float(text.replace(".", "").replace(",", "."))
    return float(text.replace(",", ".")) if re.fullmatch(r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", text) else math.nan


def simplified(cells: list[str]) -> list[str]:
    """Headings in lower case, with only their letters and digits, and without a unit in brackets."""
    return [re.sub(r"\(.*?\)|\[.*?\]|[\W_]", "", cell.lower()) for cell in cells]


def read_bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB; save it as a GeoPackage.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read ({reason(error)}); check the path and the file.") from error


def read_text(path: Path) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(read_bytes(path)), "utf-8-sig").read()
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    if "\0" in text:
        raise not_utf8(path)
    return text


def not_utf8(path: Path) -> InputError:
    return InputError(f"{path} is not UTF-8 text; save it again as UTF-8 (in Excel, as CSV UTF-8 or as .xlsx).")


def read_table(path: Path, is_header: Callable[[list[str]], object] | None = None, sheet: str | None = None) -> Table:
    """The rows under the first one whose `simplified` cells pass `is_header`, or else all the rows.

    Titles, comments, blank rows and repeats of the header are left out.
    """
    is_header = is_header or (lambda names: False)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        delimiter, rows = None, _sheet_rows(path, is_header, sheet)
    else:
        text = read_text(path)
        delimiter = _delimiter(text[:_HEAD_CHARACTERS], is_header, path)
        rows = list(_table_rows(text, delimiter, path))
        if rows and "\n" in rows[-1].cells[-1] and text.count('"') % 2:
            line = rows[-1].line - rows[-1].cells[-1].count("\n")
            raise InputError(f"{path} has a quote on line {line} that is never closed; close it, or delete it.")
    header_at = _header_at(rows, is_header)
    if header_at is None:
        return Table(path, [], rows, delimiter)
    header = rows[header_at].cells
    body = [row for row in rows[header_at + 1 :] if row.cells != header]
    for line, cells in body:
        if any(cells[len(header) :]):
            raise InputError(f"{path} has more values than columns on line {line}; put quotes around text with commas.")
        cells[len(header) :] = [""] * (len(header) - len(cells))
    return Table(path, header, body, delimiter)


def _header_at(rows: list[Row], is_header: Callable[[list[str]], object]) -> int | None:
    return next((at for at, row in enumerate(rows[:_HEAD_ROWS]) if is_header(simplified(row.cells))), None)


def _delimiter(head: str, is_header: Callable[[list[str]], object], path: Path) -> str:
    """The one that splits the header into most cells or, with no header, the first that gives a row of numbers."""
    heads = {delimiter: list(islice(_table_rows(head, delimiter, path), _HEAD_ROWS)) for delimiter in _DELIMITERS}
    widths: dict[str, int] = {}
    for delimiter, rows in heads.items():
        # Headings hold spaces, so a space is the delimiter only if nothing else is.
        if (at := _header_at(rows, is_header)) is not None and not (delimiter == " " and widths):
            widths[delimiter] = len(rows[at].cells)
    if widths:
        return max(widths, key=widths.__getitem__)
    for delimiter, rows in heads.items():
        if any(sum(math.isfinite(parse_number(cell)) for cell in row.cells) >= 2 for row in rows):
            return delimiter
    return ","


def _table_rows(text: str, delimiter: str, path: Path) -> Iterator[Row]:
    """The rows that hold anything but a comment."""
    csv.field_size_limit(MAX_FILE_BYTES)  # a block's outline in WKT passes the default
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            if _holds_data(cells := [cell.strip() for cell in row]):
                yield Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"{path} cannot be read on line {reader.line_num} ({error}); check its quotes.") from error


def _holds_data(cells: list[str]) -> bool:
    return any(cells[1:]) or (any(cells) and not cells[0].startswith("#"))


def _sheet_rows(path: Path, is_header: Callable[[list[str]], object], wanted: str | None) -> list[Row]:
    """Of the sheet that is named, or else of the only one with a header, or else of the first."""
    sheets = {}
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path))) as workbook:
            shown = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
            for name in [wanted] if wanted else shown:
                values = workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                rows = (Row(line, [_cell_text(value) for value in row]) for line, row in enumerate(values, 1))
                sheets[name] = [row for row in rows if _holds_data(row.cells)]
    except CalamineError as error:
        raise InputError(
            f"{path} cannot be read as a spreadsheet ({reason(error)}); save it again as .xlsx."
        ) from error
    names = [name for name, rows in sheets.items() if _header_at(rows, is_header) is not None]
    if len(names) > 1:
        raise several_layers(path, names)
    return sheets[names[0]] if names else next(iter(sheets.values()), [])


def _cell_text(value: object) -> str:
    whole = isinstance(value, float) and value.is_integer()  # a spreadsheet holds every number as a float
    return f"{value:.0f}" if whole else str(value).strip()
