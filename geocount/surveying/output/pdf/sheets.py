"""The map sheets that crews take into the field: one for each block with gaps, or several for a large block."""

import math
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np
import pandas
import shapely
from reportlab.lib.units import mm

from geocount.arrays import Array
from geocount.surveying.output import wording
from geocount.surveying.output.content import Content
from geocount.surveying.output.marks import COLOURS, GAPS, LOOK_FIRST, TREES, Mark
from geocount.surveying.output.pdf import maps
from geocount.surveying.output.pdf.document import BOTTOM, GREY, INK, LEFT, RIGHT, TOP, WIDTH, Document
from geocount.surveying.output.pdf.lettering import BOLD, REGULAR, width_of
from geocount.surveying.output.pdf.maps import POINTS_PER_M, Frame
from geocount.surveying.point_set import to_geometries, to_xy

_MAP_HEIGHT, _MAP_BOTTOM = 186 * mm, 73 * mm
_KEY_MAP = 24 * mm
# On paper, trees are at least far enough apart to be counted and labelled, and no farther than is of use.
_LEAST_SPACING, _MOST_SPACING = 5 * mm, 14 * mm
_ROUND_SCALES = (1, 1.25, 1.5, 2, 2.5, 3, 4, 5, 6, 7.5, 10)
# Room on the paper around a sheet's own ground, for its labels and a glimpse of what lies beyond.
_MARGIN = 10 * mm
_LABEL_SIZE, _LIST_SIZE = 6.5, 8
_LIST_LINE, _LIST_COLUMN = 4.2 * mm, 26.5 * mm
# Keeps the PDF small enough to mail. A larger site gets coarser imagery.
_IMAGERY_BYTES = 15_000_000


@dataclass(frozen=True)
class Sheet:
    """`block` indexes the table of blocks, or is -1. `gaps` index the table of gaps. It is one of `parts` sheets."""

    block: int
    frame: Frame
    gaps: Array
    part: int
    parts: int


def plan_sheets(content: Content) -> list[Sheet]:
    blocks = content.tables.blocks
    trees_in, gaps_in = (_members(table, blocks) for table in (content.tables.trees, content.tables.gaps))
    own_spacing_m = np.sqrt((blocks["spacing_m"] * blocks["row_spacing_m"]).to_numpy(float, na_value=np.nan))
    sheets = []
    for block, (trees, gaps) in enumerate(zip(trees_in, gaps_in, strict=True), -1):
        if len(gaps):
            spacing_m = own_spacing_m[block] if block >= 0 and own_spacing_m[block] > 0 else content.mean_spacing_m
            parts = _frames(content.places["trees"][trees], content.places["gaps"][gaps], spacing_m)
            sheets += [Sheet(block, frame, gaps[own], part, len(parts)) for part, (frame, own) in enumerate(parts, 1)]
    return sheets


def _members(table: pandas.DataFrame, blocks: pandas.DataFrame) -> list[Array]:
    """The rows of `table` that are in no block, and then those of each block."""
    block = pandas.Index(blocks["block"]).get_indexer(pandas.Index(table["block"]))
    order = np.argsort(block, kind="stable")
    return np.split(order, np.searchsorted(block[order], np.arange(len(blocks))))


def _frames(trees: Array, gaps: Array, spacing_m: float) -> list[tuple[Frame, Array]]:
    """The fewest equal parts of a block that can be read on paper, each with its gaps. Parts with none are left out."""
    sites = to_xy(np.r_[trees, gaps])
    top_left = np.array([sites[:, 0].min(), sites[:, 1].max()])
    size_m = np.maximum(np.ptp(sites, axis=0), spacing_m)
    room_m = (np.array([WIDTH, _MAP_HEIGHT]) - 2 * _MARGIN) / POINTS_PER_M
    smallest_scale = max(scale for scale in _round_scales(spacing_m * POINTS_PER_M / _LEAST_SPACING, below=True))
    counts = np.ceil(size_m / room_m / smallest_scale)
    step_m = size_m / counts * (1, -1)
    wanted_scale = max((np.abs(step_m) / room_m).max(), spacing_m * POINTS_PER_M / _MOST_SPACING)
    scale = min(_round_scales(wanted_scale, below=False))
    cell_of = np.minimum((to_xy(gaps) - top_left) // step_m, counts - 1)
    parts = []
    for row, column in np.unique(cell_of[:, ::-1], axis=0):
        centre = complex(*(top_left + step_m * (column + 0.5, row + 0.5)))
        own = np.flatnonzero((cell_of == (column, row)).all(axis=1))
        parts.append((Frame(LEFT, _MAP_BOTTOM, WIDTH, _MAP_HEIGHT, centre, scale), own))
    return parts


def _round_scales(scale: float, *, below: bool) -> list[float]:
    power = 10 ** math.floor(math.log10(scale))
    return [step * power for step in _ROUND_SCALES if (step * power <= scale if below else step * power >= scale)]


class SheetWriter:
    def __init__(self, document: Document, content: Content) -> None:
        self._document, self._content = document, content
        trees, gaps = content.tables.trees, content.tables.gaps
        self._names = np.array(wording.gap_names(content))
        self._look_first = LOOK_FIRST.selects(gaps)
        self._gap_rows = gaps["row"].fillna(0).to_numpy(int)
        self._blocks = content.tables.blocks.drop(columns="geometry").to_dict("records")
        self._edges = shapely.STRtree(shapely.boundary(content.block_shapes))
        self._trees = shapely.STRtree(to_geometries(content.places["trees"]))
        self._level = content.basemap.finest_level(_IMAGERY_BYTES) if content.basemap else 0
        self._row_lines = dict(zip(content.tables.rows["row"].tolist(), content.row_lines, strict=True))
        first = (trees["position"] == 1).fillna(False).to_numpy(bool)
        self._first_trees = dict(zip(trees["row"][first].tolist(), content.places["trees"][first], strict=True))
        self._key_map = Frame.around(content.view, RIGHT - _KEY_MAP, TOP - _KEY_MAP, _KEY_MAP, _KEY_MAP)
        document.canvas.beginForm("site")
        with maps.clipped_to(document, self._key_map):
            maps.draw_lines(document, self._key_map, self._edges.geometries, ("#9aa59f", 0.2))
        document.canvas.endForm()

    def write(self, sheet: Sheet, number: int) -> None:
        document = self._document
        title = wording.block_title(self._blocks[sheet.block]["block"] if sheet.block >= 0 else None)
        if sheet.parts > 1:
            title += f", part {sheet.part} of {sheet.parts}"
        document.bookmark(title)
        self._heading(sheet, title, number)
        self._map(sheet)
        self._checklist(sheet, title)
        document.end_page()

    def _heading(self, sheet: Sheet, title: str, number: int) -> None:
        document, room = self._document, WIDTH - _KEY_MAP - 4 * mm
        document.text(LEFT, TOP - 16, title, 17, BOLD, within=room)
        facts = f"{wording.counted(len(sheet.gaps), 'gap')} on this sheet"
        if look_first := int(self._look_first[sheet.gaps].sum()):
            facts += f", of which {look_first:,} to look at first"
        document.text(LEFT, TOP - 33, facts, 10)
        if sheet.block >= 0:
            block = self._blocks[sheet.block]
            facts = f"The block has {wording.counted(block['count'], 'tree')}"
            facts += f" and {wording.counted(block['gaps'], 'gap')}." if pandas.notna(block["gaps"]) else "."
            if block["verdict"] == "doubtful":
                facts += f" Its count is doubtful: {block['verdict_reason']}."
            document.paragraph(LEFT, TOP - 38, facts, room, 7.5, colour=GREY)
        scale = f"Sheet {number} · 1:{sheet.frame.scale:,g} on A4"
        document.text(LEFT, TOP - _KEY_MAP, scale, 7.5, colour=GREY)
        document.canvas.doForm("site")
        with maps.clipped_to(document, self._key_map):
            left, bottom, width, height = self._key_map.to_rectangle(sheet.frame.bounds)
            grow = max(0, 2 - width) / 2  # on a large site it would vanish
            document.box(left - grow, bottom - grow, width + 2 * grow, height + 2 * grow, edge=GAPS.colour)

    def _map(self, sheet: Sheet) -> None:
        document, content, frame = self._document, self._content, sheet.frame
        ground = shapely.box(*frame.bounds)
        rows = np.unique(self._gap_rows[sheet.gaps])
        tree = TREES if content.basemap else replace(TREES, colour=COLOURS["tree_on_paper"])
        with maps.clipped_to(document, frame):
            if content.basemap:
                maps.draw_imagery(document, frame, content.basemap, self._level)
            lines = np.array([self._row_lines.get(row) for row in rows.tolist()])
            maps.draw_lines(document, frame, lines, ("#ffffff", 1.6), (INK, 0.5))
            maps.draw_lines(document, frame, self._edges.geometries[self._edges.query(ground)], (GREY, 0.6))
            if sheet.block >= 0:
                own_edge = self._edges.geometries[[sheet.block]]
                maps.draw_lines(document, frame, own_edge, (INK, 2.6), (COLOURS["block"], 1.6))
            trees = frame.to_page(content.places["trees"][self._trees.query(ground)])
            maps.draw_dots(document, trees, (INK, 1.4 * mm), (tree.colour, 1.1 * mm))
            gaps, look_first = frame.to_page(content.places["gaps"][sheet.gaps]), self._look_first[sheet.gaps]
            maps.draw_gaps(document, gaps[~look_first], GAPS, 2.2 * mm)
            maps.draw_gaps(document, gaps[look_first], LOOK_FIRST, 2.2 * mm)
            self._labels(sheet, gaps, rows)
        legend: list[tuple[Mark, str]] = [(tree, "Tree"), (GAPS, "Gap")]
        if look_first.any():
            legend.append((LOOK_FIRST, "Look first (? below): may hold a tree, or not be plantable"))
        maps.draw_legend(document, frame, legend)
        maps.draw_scale_and_north(document, frame, north=content.on_earth)

    def _labels(self, sheet: Sheet, gaps: Array, rows: Array) -> None:
        """A label that finds no room is left out: the list below has every gap."""
        room = _Room(sheet.frame, gaps)
        for name, (x, y) in zip(self._names[sheet.gaps].tolist(), gaps.tolist(), strict=True):
            self._label(room, x, y, name, "#ffffff", "#000000")
        for row in filter(self._first_trees.__contains__, rows.tolist()):
            if sheet.frame.shows(start := np.array(self._first_trees[row])):
                x, y = sheet.frame.to_page(start)
                self._label(room, x, y, f"R{row}", INK, "#ffffff", below=True)

    def _label(self, room: _Room, x: float, y: float, text: str, paper: str, ink: str, *, below: bool = False) -> None:
        width, height, clear = width_of(text, _LABEL_SIZE) + 2, _LABEL_SIZE + 1.5, 1.6 * mm
        beside = [(x + clear, y - height / 2), (x - clear - width, y - height / 2)]
        under, over = (x - width / 2, y - clear - height), (x - width / 2, y + clear)
        for left, bottom in [under, *beside[::-1]] if below else [*beside, over, under]:
            if room.take(left, bottom, width, height):
                self._document.box(left, bottom, width, height, fill=paper)
                self._document.text(left + 1, bottom + 1.7, text, _LABEL_SIZE, colour=ink)
                return

    def _checklist(self, sheet: Sheet, title: str) -> None:
        """In walking order, on further pages if need be."""
        document, top = self._document, _MAP_BOTTOM - 12 * mm
        hint = "R12-7 is row 12, position 7: count along the line from the row's black tag, which is position 1."
        if not self._gap_rows[sheet.gaps].all():
            hint += " A gap in no row goes by its id."
        document.text(LEFT, top, hint, 7.5, colour=GREY, within=WIDTH)
        entries = np.char.add(self._names[sheet.gaps], np.where(self._look_first[sheet.gaps], " ?", "")).tolist()
        while True:
            lines = int((top - BOTTOM) // _LIST_LINE)
            capacity = lines * int(WIDTH // _LIST_COLUMN)
            for column, names in enumerate(batched(entries[:capacity], lines, strict=False)):
                text = document.canvas.beginText(LEFT + column * _LIST_COLUMN, top - 1.3 * _LIST_LINE)
                text.setFont(REGULAR, _LIST_SIZE, _LIST_LINE)
                text.setFillGray(0)
                text.textLines([f"☐ {name}" for name in names])
                document.canvas.drawText(text)
            if not (entries := entries[capacity:]):
                return
            document.end_page()
            document.text(LEFT, TOP - 12, f"{title}, continued", 12, BOLD, within=WIDTH)
            top = TOP - 18


class _Room:
    """The parts of a frame that hold neither a gap nor a label, to the nearest point."""

    def __init__(self, frame: Frame, gaps: Array) -> None:
        self._frame = frame
        self._taken = np.zeros((int(frame.width), int(frame.height)), bool)
        half = 1.2 * mm
        for x, y in gaps.tolist():
            self._part(x - half, y - half, 2 * half, 2 * half)[:] = True

    def _part(self, left: float, bottom: float, width: float, height: float) -> Array:
        x, y = left - self._frame.left, bottom - self._frame.bottom
        return self._taken[max(round(x), 0) : round(x + width), max(round(y), 0) : round(y + height)]

    def take(self, left: float, bottom: float, width: float, height: float) -> bool:
        frame, part = self._frame, self._part(left, bottom, width, height)
        inside = 0 <= left - frame.left <= frame.width - width and 0 <= bottom - frame.bottom <= frame.height - height
        if not inside or part.any():
            return False
        part[:] = True
        return True
