"""The PDF's pages in order: the summary, the map sheets, the table of blocks and how it was made."""

import io
from collections import defaultdict
from dataclasses import replace
from itertools import batched

import shapely
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader

from geocount.progress import Progress
from geocount.surveying.output import wording
from geocount.surveying.output.content import Content
from geocount.surveying.output.cover import Cover
from geocount.surveying.output.marks import COLOURS, GAPS, TREES, Mark
from geocount.surveying.output.pdf import maps
from geocount.surveying.output.pdf.document import (
    BOTTOM,
    GREEN,
    GREY,
    INK,
    LEFT,
    LINE_SPACING,
    RIGHT,
    RULE,
    TOP,
    WIDTH,
    Document,
)
from geocount.surveying.output.pdf.lettering import BOLD, shortened, width_of, wrapped
from geocount.surveying.output.pdf.maps import Frame
from geocount.surveying.output.pdf.sheets import Sheet, SheetWriter, plan_sheets
from geocount.surveying.output.text import one_line
from geocount.surveying.point_set import to_places

_TRUST_COLOURS = {"sound": (GREEN, "#eaf5ee"), "unknown": ("#a06a00", "#fdf6e3"), "doubtful": ("#c62828", "#fdf0ef")}
_LOGO_WIDTH, _LOGO_HEIGHT = 50 * mm, 20 * mm
_COVER_LINES = 2
_FIGURES_ACROSS, _FIGURE_HEIGHT = 4, 17 * mm
_LEAST_MAP_HEIGHT = 70 * mm
_OVERVIEW_BYTES = 2_000_000
# Closer together on the paper than this, trees are only a tint.
_LEAST_TREE_SPACING = 0.6 * mm
_TABLE_SIZE, _CELL_GAP, _WIDEST_CELL = 7.5, 7, 50 * mm


def make_pdf(content: Content, progress: Progress) -> bytes:
    document, sheets = Document(content.cover), plan_sheets(content)
    _summary_page(document, content)
    if sheets:
        writer = SheetWriter(document, content)
        with progress.stage("Drawing map sheets", len(sheets)) as bar:
            for number, sheet in enumerate(sheets, 1):
                writer.write(sheet, number)
                bar.advance()
    _method(document, content, _block_table(document, content, sheets))
    document.end_page()
    return document.finish()


def _room_below(document: Document, top: float, height: float) -> float:
    """Where something of this height can start: at `top`, or else on a new page."""
    if top - height >= BOTTOM:
        return top
    document.end_page()
    return TOP


def _summary_page(document: Document, content: Content) -> None:
    document.bookmark("Summary")
    top = _heading(document, content.cover)
    top = _trust(document, wording.trust(content), top - 4 * mm)
    width = (WIDTH + 2 * mm) / _FIGURES_ACROSS
    for figures in batched(wording.figures(content), _FIGURES_ACROSS, strict=False):
        top = _room_below(document, top - 2 * mm, _FIGURE_HEIGHT) - _FIGURE_HEIGHT
        for column, figure in enumerate(figures):
            x, room = LEFT + column * width, width - 6 * mm
            document.box(x, top, width - 2 * mm, _FIGURE_HEIGHT, edge=RULE)
            document.text(x + 2 * mm, top + 12.8 * mm, figure.name, 8, within=room)
            document.text(x + 2 * mm, top + 6.5 * mm, figure.text, 14, BOLD, colour=GREEN, within=room)
            document.text(x + 2 * mm, top + 2.3 * mm, figure.note, 6.5, colour=GREY, within=room)
    top, bottom = _room_below(document, top - 4 * mm, _LEAST_MAP_HEIGHT), BOTTOM + 9 * mm
    _overview(document, content, Frame.around(content.view, LEFT, bottom, WIDTH, top - bottom))
    document.end_page()


def _heading(document: Document, cover: Cover) -> float:
    room = WIDTH - (_LOGO_WIDTH + 4 * mm if cover.logo else 0)
    if cover.logo:
        place = RIGHT - _LOGO_WIDTH, TOP - _LOGO_HEIGHT, _LOGO_WIDTH, _LOGO_HEIGHT
        logo = ImageReader(io.BytesIO(cover.logo))
        document.canvas.drawImage(logo, *place, mask="auto", preserveAspectRatio=True, anchor="ne")
    document.text(LEFT, TOP - 8, "Tree survey", 9, colour=GREY)
    top = document.paragraph(LEFT, TOP - 11, shortened(cover.title, _COVER_LINES * room, 20, BOLD), room, 20, BOLD)
    for name, value in cover.details.items():
        document.text(LEFT, top - 9, name, 9, colour=GREY)
        top = document.paragraph(LEFT + 25 * mm, top, shortened(str(value), _COVER_LINES * room, 9), room - 25 * mm, 9)
    return min(top, TOP - _LOGO_HEIGHT)


def _trust(document: Document, trust: wording.Trust, top: float) -> float:
    (strong, pale), x, room = _TRUST_COLOURS[trust.level], LEFT + 4 * mm, WIDTH - 7 * mm
    height = 9 * LINE_SPACING * len(wrapped(trust.reasons, room, 9)) + 10 * mm
    document.box(LEFT, top - height, WIDTH, height, fill=pale)
    document.box(LEFT, top - height, 1.2 * mm, height, fill=strong)
    document.text(x, top - 6 * mm, trust.verdict, 11, BOLD, colour=strong)
    document.paragraph(x, top - 8 * mm, trust.reasons, room, 9)
    return top - height - 2 * mm


def _overview(document: Document, content: Content, frame: Frame) -> None:
    spacing, gaps = content.mean_spacing_m * frame.points_per_m, content.places["gaps"]
    legend: list[tuple[Mark, str]] = []
    with maps.clipped_to(document, frame):
        if content.basemap:
            maps.draw_imagery(document, frame, content.basemap, content.basemap.finest_level(_OVERVIEW_BYTES))
        elif spacing >= _LEAST_TREE_SPACING:
            tree = replace(TREES, colour=COLOURS["tree_on_paper"])
            maps.draw_dots(document, frame.to_page(content.places["trees"]), (tree.colour, min(spacing / 2, 1.5 * mm)))
            legend.append((tree, f"{TREES.label} ({content.summary['count']:,})"))
        maps.draw_lines(document, frame, shapely.boundary(content.block_shapes), ("#ffffff", 1), (INK, 0.4))
        gap_side = min(max(spacing / 2, 0.4 * mm), 2.2 * mm)
        maps.draw_dots(document, frame.to_page(gaps), (GAPS.colour, gap_side), square=True)
        _block_names(document, content, frame)
    if len(gaps):
        legend.append((GAPS, f"{GAPS.label} ({len(gaps):,})"))
    maps.draw_legend(document, frame, legend)
    maps.draw_scale_and_north(document, frame, north=content.on_earth)


def _block_names(document: Document, content: Content, frame: Frame) -> None:
    """Those that fit well inside their blocks."""
    size, shown = 6, ~shapely.is_empty(content.block_shapes)
    shapes = content.block_shapes[shown]
    middles = frame.to_page(to_places(shapely.get_coordinates(shapely.point_on_surface(shapes))))
    rooms = shapely.area(shapes) ** 0.5 * frame.points_per_m
    for name, (x, y), room in zip(map(one_line, content.tables.blocks["block"][shown]), middles, rooms, strict=True):
        if room > 4 * size and (width := width_of(name, size) + 2) < room:
            document.box(x - width / 2, y - 2, width, size + 2, fill="#ffffff")
            document.text(x, y, name, size, align="centre")


def _sheet_numbers(sheets: list[Sheet], block_count: int) -> list[str]:
    numbers = defaultdict(list)
    for number, sheet in enumerate(sheets, 1):
        numbers[sheet.block].append(str(number))
    return ["-".join(own[:1] + own[1:][-1:]) for own in (numbers[block] for block in range(block_count))]


def _block_table(document: Document, content: Content, sheets: list[Sheet]) -> float:
    """Columns that do not fit follow in a further table. Returns the height at which it ends."""
    columns = [
        (column.heading, column.cells(content)) for column in wording.block_columns(content) if not column.detail
    ]
    if sheets:
        columns.insert(1, ("Sheet", _sheet_numbers(sheets, len(content.tables.blocks))))
    widths = [
        min(max(width_of(text, _TABLE_SIZE) for text in {*heading.split(), *cells}), _WIDEST_CELL) + _CELL_GAP
        for heading, cells in columns
    ]
    groups = [[0]]
    for index in range(1, len(columns)):
        if sum(widths[each] for each in groups[-1]) + widths[index] > WIDTH:
            groups.append([0])
        groups[-1].append(index)

    document.bookmark(wording.blocks_heading(content))
    top = document.paragraph(LEFT, TOP, wording.blocks_heading(content), WIDTH, 14, BOLD)
    for group in groups:
        stretch = WIDTH / sum(widths[each] for each in group)
        own_widths = [stretch * widths[each] for each in group]
        top = _table(document, top - 3 * mm, [columns[each] for each in group], own_widths)
    return top


def _table(document: Document, top: float, columns: list[tuple[str, list[str]]], widths: list[float]) -> float:
    line = _TABLE_SIZE * 1.5
    headings = [wrapped(heading, width - 2, _TABLE_SIZE) for (heading, _), width in zip(columns, widths, strict=True)]
    heading_lines, needs_headings = max(map(len, headings)), True

    def write_row(cells: list[str], fill: str) -> None:
        nonlocal top
        top -= line
        if fill:
            document.box(LEFT, top, sum(widths), line + 0.2, fill=fill)
        document.text(LEFT + 1, top + 3, cells[0], _TABLE_SIZE, within=widths[0] - 2)
        right = LEFT + widths[0]
        for cell, width in zip(cells[1:], widths[1:], strict=True):
            right += width
            document.text(right - 1, top + 3, cell, _TABLE_SIZE, align="right", within=width - 2)

    for number, cells in enumerate(zip(*(cells for _, cells in columns), strict=True)):
        top = _room_below(document, top, line * (1 + heading_lines * needs_headings))
        if needs_headings or top == TOP:
            for index in range(heading_lines):
                write_row([words[index] if index < len(words) else "" for words in headings], "#dfece4")
        needs_headings = False
        write_row(list(cells), "#f3f6f4" if number % 2 else "")
    return top


def _method(document: Document, content: Content, top: float) -> None:
    top = _room_below(document, top - 8 * mm, 30 * mm)
    document.bookmark("How it was made")
    top = document.paragraph(LEFT, top, "How it was made", WIDTH, 14, BOLD)
    size, indent = 8.5, 22 * mm
    for subject, text in wording.method(content).items():
        top = _room_below(document, top - 2 * mm, size * LINE_SPACING * len(wrapped(text, WIDTH - indent, size)))
        document.text(LEFT, top - size, subject, size, BOLD)
        top = document.paragraph(LEFT + indent, top, text, WIDTH - indent, size)
