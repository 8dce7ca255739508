"""A map on a page: imagery, outlines and marks, with a scale bar, a north arrow and a legend."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import shapely
from reportlab.lib.units import mm
from reportlab.lib.utils import ImageReader

from geocount.arrays import Array, Mask
from geocount.surveying.output.basemap import TILE_PX, Basemap, Bounds
from geocount.surveying.output.marks import Mark
from geocount.surveying.output.pdf.document import INK, Document, rgb
from geocount.surveying.output.pdf.lettering import BOLD, width_of
from geocount.surveying.point_set import to_places, to_xy

POINTS_PER_M = 1000 * mm
_SCALE_BAR = 35 * mm
# A veil of white lets the marks stand out, even from a black-and-white printer.
_VEIL = 0.25


@dataclass(frozen=True)
class Frame:
    """A rectangle of the page that shows the ground around `centre` at 1:`scale`."""

    left: float
    bottom: float
    width: float
    height: float
    centre: complex
    scale: float

    @classmethod
    def around(cls, bounds: Bounds, left: float, bottom: float, width: float, height: float) -> Frame:
        low, high = complex(*bounds[:2]), complex(*bounds[2:])
        scale = POINTS_PER_M * max((high - low).real / width, (high - low).imag / height)
        return cls(left, bottom, width, height, (low + high) / 2, scale)

    @property
    def points_per_m(self) -> float:
        return POINTS_PER_M / self.scale

    @property
    def bounds(self) -> Bounds:
        half = complex(self.width, self.height) / 2 / self.points_per_m
        low, high = self.centre - half, self.centre + half
        return low.real, low.imag, high.real, high.imag

    def to_page(self, places: Array) -> Array:
        middle = complex(self.left + self.width / 2, self.bottom + self.height / 2)
        return to_xy((places - self.centre) * self.points_per_m + middle)

    def to_rectangle(self, bounds: Bounds) -> tuple[float, float, float, float]:
        """Left, bottom, width and height on the page."""
        (left, bottom), (right, top) = self.to_page(to_places(np.reshape(bounds, (2, 2)))).tolist()
        return left, bottom, right - left, top - bottom

    def shows(self, places: Array) -> Mask:
        left, bottom, right, top = self.bounds
        return (left <= places.real) & (places.real <= right) & (bottom <= places.imag) & (places.imag <= top)


@contextmanager
def clipped_to(document: Document, frame: Frame) -> Iterator[None]:
    canvas, rectangle = document.canvas, (frame.left, frame.bottom, frame.width, frame.height)
    canvas.saveState()
    edge = canvas.beginPath()
    edge.rect(*rectangle)
    canvas.clipPath(edge, stroke=0)
    yield
    canvas.restoreState()
    document.box(*rectangle, edge=INK)


def draw_imagery(document: Document, frame: Frame, basemap: Basemap, level: int) -> None:
    canvas = document.canvas
    for key in basemap.keys_within(level, frame.bounds):
        name = f"tile{level}x{key[0]}x{key[1]}"
        if not canvas.hasForm(name):
            canvas.beginForm(name, 0, 0, 1, 1)
            canvas.drawImage(ImageReader(io.BytesIO(basemap.levels[level][key])), 0, 0, 1, 1)
            canvas.endForm()
        left, bottom, side, _ = frame.to_rectangle(basemap.bounds(level, key))
        document.place(name, left, bottom, side * (1 + 0.5 / TILE_PX))  # or viewers show a hairline between tiles
    canvas.saveState()
    canvas.setFillColor("#ffffff", alpha=_VEIL)
    canvas.rect(frame.left, frame.bottom, frame.width, frame.height, stroke=0, fill=1)
    canvas.restoreState()


def _stroke(document: Document, path: str, colour: str, width: float, *, square: bool = False) -> None:
    ends = 2 if square else 1
    if path:
        document.canvas.addLiteral(f"q {rgb(colour)} RG {width:.2f} w {ends} J 1 j {path} S Q")


def draw_dots(document: Document, points: Array, *coats: tuple[str, float], square: bool = False) -> None:
    """Each coat is a colour and a diameter; the first lies lowest."""
    # A dot is the cap of a line with hardly any length.
    path = "%.1f %.1f m %.2f %.1f l " * len(points)
    path %= tuple(np.add(np.tile(points.round(1), 2), (0, 0, 0.01, 0)).ravel().tolist())
    for colour, diameter in coats:
        _stroke(document, path, colour, diameter, square=square)


def draw_lines(document: Document, frame: Frame, lines: Array, *coats: tuple[str, float]) -> None:
    parts = shapely.get_parts(shapely.clip_by_rect(lines, *frame.bounds))
    vertices, line_of = shapely.get_coordinates(shapely.simplify(parts, 0.2 / frame.points_per_m), return_index=True)
    verbs = np.where(np.diff(line_of, prepend=-1), "m", "l").tolist()
    points = frame.to_page(to_places(vertices)).tolist()
    path = " ".join([f"{x:.1f} {y:.1f} {verb}" for (x, y), verb in zip(points, verbs, strict=True)])
    for colour, width in coats:
        _stroke(document, path, colour, width)


def draw_gaps(document: Document, points: Array, mark: Mark, side: float) -> None:
    """Solid, or with a white middle, which still differ in black and white."""
    middle = [("#ffffff", 0.6 * side)] if mark.hollow else []
    draw_dots(document, points, (INK, 1.2 * side), (mark.colour, side), *middle, square=True)


def draw_scale_and_north(document: Document, frame: Frame, *, north: bool) -> None:
    """Just below the frame, where they hide nothing."""
    most_m = _SCALE_BAR / frame.points_per_m
    power = 10 ** math.floor(math.log10(most_m))
    length_m = next(step * power for step in (5, 2, 1) if step * power <= most_m)
    length, y = length_m * frame.points_per_m, frame.bottom - 4 * mm
    document.box(frame.left, y, length, 1.5 * mm, edge=INK)
    document.box(frame.left, y, length / 2, 1.5 * mm, fill=INK)
    document.text(frame.left, y - 8, "0", 7)
    label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
    document.text(frame.left + length, y - 8, label, 7, align="centre")
    if north:
        x, tip = frame.left + frame.width - 2 * mm, frame.bottom - 1.5 * mm
        arrow = document.canvas.beginPath()
        arrow.moveTo(x, tip)
        for across, down in ((2 * mm, 6 * mm), (0, 4.5 * mm), (-2 * mm, 6 * mm)):
            arrow.lineTo(x + across, tip - down)
        document.canvas.drawPath(arrow, stroke=0, fill=1)
        document.text(x - 3 * mm, tip - 5 * mm, "N", 9, BOLD, align="right")


def draw_legend(document: Document, frame: Frame, entries: Sequence[tuple[Mark, str]]) -> None:
    """Between the scale bar and the north arrow."""
    x, y = frame.left + _SCALE_BAR + 10 * mm, frame.bottom - 4.5 * mm
    for mark, label in entries:
        point = np.array([(x, y + 2.5)])
        if mark.layer == "gaps":
            draw_gaps(document, point, mark, 2.2 * mm)
        else:
            draw_dots(document, point, (INK, 1.8 * mm), (mark.colour, 1.5 * mm))
        document.text(x + 2.5 * mm, y, label, 7.5)
        x += width_of(label, 7.5) + 8 * mm
