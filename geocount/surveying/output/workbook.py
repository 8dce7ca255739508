"""survey.xlsx: the summary, the blocks and the gaps, as a spreadsheet can calculate with them."""

import datetime
import io
import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import pandas
lazy import xlsxwriter

from geocount.surveying.output import wording
from geocount.surveying.output.content import Content
from geocount.surveying.output.text import one_line
from geocount.surveying.output.wording import Column

# Excel's own limit, less the heading.
_ROWS_PER_SHEET = 1_048_575
# In characters.
_NARROWEST_COLUMN, _WIDEST_COLUMN = 11, 40
_SUMMARY_COLUMNS = (24, 16, 8, 70)
_PROSE_LINE = 90
_LINE_POINTS = 15
# Both are about a centimetre.
_DEGREE_DECIMALS, _MAP_DECIMALS = 7, 2


def make_workbook(content: Content) -> bytes:
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"in_memory": True, "remove_timezone": True}) as book:
        writer = _Writer(book)
        writer.summary(content)
        writer.table("Blocks", content.tables.blocks, _block_columns(content))
        gaps, columns = _gap_table(content)
        for number, start in enumerate(range(0, max(len(gaps), 1), _ROWS_PER_SHEET), 1):
            writer.table("Gaps" if number == 1 else f"Gaps {number}", gaps[start : start + _ROWS_PER_SHEET], columns)
    return file.getvalue()


def _block_columns(content: Content) -> list[Column]:
    """The survey's own, and then those that came with the user's blocks."""
    own, blocks = wording.block_columns(content), content.tables.blocks
    taken = {"geometry", *(column.name for column in own)}
    return own + [
        Column(name, name)
        for name in blocks
        if isinstance(name, str) and name not in taken and blocks[name].notna().any()
    ]


def _gap_table(content: Content) -> tuple[pandas.DataFrame, list[Column]]:
    gaps = content.tables.gaps
    table = pandas.DataFrame(gaps).assign(name=wording.gap_names(content))
    columns = [Column("id", "Id"), Column("block", "Block"), Column("name", "Gap")]
    columns += [Column("row", "Row"), Column("position", "Position")]
    if content.summary["gaps_confirmed"] is not None:
        columns.append(Column("confirmed", "Confirmed by the imagery"))
    if content.on_earth:
        table["lon"], table["lat"] = content.gap_lon_lat.round(_DEGREE_DECIMALS).T
        columns.append(Column("lat", "Latitude, degrees", _DEGREE_DECIMALS))
        columns.append(Column("lon", "Longitude, degrees", _DEGREE_DECIMALS))
    if not (gaps.crs and gaps.crs.is_geographic):
        unit = gaps.crs.axis_info[0].unit_name.replace("metre", "m") if gaps.crs else "map units"
        table["x"], table["y"] = gaps.geometry.x.round(_MAP_DECIMALS), gaps.geometry.y.round(_MAP_DECIMALS)
        columns += [Column("x", f"X, {unit}", _MAP_DECIMALS), Column("y", f"Y, {unit}", _MAP_DECIMALS)]
    return table, columns


class _Writer:
    def __init__(self, book: Any) -> None:
        self._book = book
        self._style = cache(lambda **properties: book.add_format(properties))
        self._heading = self._style(bold=True, bg_color="#dfece4", bottom=1, text_wrap=True, valign="top")

    def summary(self, content: Content) -> None:
        sheet, trust = self._book.add_worksheet("Summary"), wording.trust(content)
        self._headings(sheet, ["Item", "Value", "Unit", "Note"])
        for column, width in enumerate(_SUMMARY_COLUMNS):
            sheet.set_column(column, column, width)
        bold, prose = self._style(bold=True, valign="top"), self._style(text_wrap=True, valign="top", align="left")
        rows = itertools.count(1)

        def write_prose(name: str, text: str | datetime.date) -> None:
            row = next(rows)
            sheet.merge_range(row, 1, row, 3, "", prose)
            sheet.set_row(row, _LINE_POINTS * (1 + len(str(text)) // _PROSE_LINE))  # Excel fits no merged cell
            self._cell(sheet, row, 0, name, bold)
            self._cell(sheet, row, 1, text, prose)

        write_prose("Survey", content.cover.title)
        for name, value in content.cover.details.items():
            write_prose(name, value)
        write_prose("Verdict", f"{trust.verdict} {trust.reasons}")
        for figure in wording.figures(content):
            row, assessed = next(rows), figure.value is not None
            self._cell(sheet, row, 0, figure.name, bold)
            self._cell(sheet, row, 1, figure.value if assessed else figure.text, self._number_style(figure.decimals))
            self._cell(sheet, row, 2, figure.unit if assessed else None, None)
            self._cell(sheet, row, 3, figure.note, None)
        next(rows)
        for subject, text in wording.method(content).items():
            write_prose(subject, text)

    def table(self, name: str, table: pandas.DataFrame, columns: list[Column]) -> None:
        sheet = self._book.add_worksheet(name)
        self._headings(sheet, [column.heading for column in columns], frozen_columns=1)
        sheet.set_row(0, 2 * _LINE_POINTS)
        sheet.autofilter(0, 0, len(table), len(columns) - 1)
        for index, column in enumerate(columns):
            values = [column.blank if pandas.isna(value) is True else value for value in table[column.name].tolist()]
            style = None if column.decimals is None else self._number_style(column.decimals)
            for row, value in enumerate(values, 1):
                self._cell(sheet, row, index, value, style)
            longest = max(map(len, [*map(str, values), *column.heading.split()]), default=0)
            sheet.set_column(index, index, min(max(longest + 4, _NARROWEST_COLUMN), _WIDEST_COLUMN))

    def _headings(self, sheet: Any, headings: Sequence[str], frozen_columns: int = 0) -> None:
        for column, heading in enumerate(headings):
            self._cell(sheet, 0, column, heading, self._heading)
        sheet.freeze_panes(1, frozen_columns)
        sheet.repeat_rows(0)
        sheet.set_landscape()
        sheet.fit_to_pages(1, 0)

    def _number_style(self, decimals: int) -> Any:
        return self._style(num_format=f"#,##0.{'0' * decimals}".rstrip("."), align="right")

    def _cell(self, sheet: Any, row: int, column: int, value: object, style: Any) -> None:
        """Never through `sheet.write`, which would take text for a formula or a link."""
        match value:
            case None | "":
                pass
            case bool():
                sheet.write_boolean(row, column, value, style)
            case int() | float() if math.isfinite(value) and abs(value) < 1e15:  # Excel keeps 15 digits
                sheet.write_number(row, column, value, style)
            case datetime.date() if value.year >= 1900:  # where Excel's calendar starts
                sheet.write_datetime(row, column, value, self._style(num_format="yyyy-mm-dd", align="left"))
            case str() if value.startswith("<r>"):  # write_string would pass it on as XML
                sheet.write_rich_string(row, column, "<", self._style(), one_line(value[1:]))
            case _:
                sheet.write_string(row, column, one_line(value), style)
