"""A4 pages to write on. Lengths are in points, from the bottom left.

What a report draws by the thousand is written as PDF's own operators: ReportLab's calls take several times as long.
"""

import io
import logging
from functools import cache
from typing import Literal

from reportlab import rl_config
from reportlab.lib.colors import HexColor
from reportlab.lib.pagesizes import A4
from reportlab.lib.units import mm
from reportlab.pdfgen.canvas import Canvas

from geocount.files import digest
from geocount.surveying.output.cover import Cover
from geocount.surveying.output.pdf.lettering import REGULAR, is_simple, load_font, outline, shortened, width_of, wrapped

logger = logging.getLogger(__name__)

LEFT, RIGHT, TOP, BOTTOM = 12 * mm, A4[0] - 12 * mm, A4[1] - 12 * mm, 16 * mm
WIDTH = RIGHT - LEFT
INK, GREY, RULE, GREEN = "#1c2420", "#5c6862", "#c9d2cd", "#1d6b45"
LINE_SPACING = 1.35
_MOST_MISSING_SHOWN = 12

# Text-safe streams are a quarter larger, and encoding them would take most of a report's time.
rl_config.useA85 = 0


@cache
def rgb(colour: str) -> str:
    return " ".join(f"{share:.3f}" for share in HexColor(colour).rgb())


class Document:
    def __init__(self, cover: Cover) -> None:
        self._file, self._cover = io.BytesIO(), cover
        self._missing: set[str] = set()
        # Or the file would also name Helvetica, which is not embedded. The stubs take this name for a number.
        self.canvas = Canvas(self._file, A4, initialFontName=load_font(REGULAR).fontName)  # type: ignore[arg-type]
        self.canvas.setTitle(f"{cover.title}: tree survey")
        self.canvas.setAuthor(cover.surveyor or "")
        self.canvas.setSubject(cover.client or "")
        self.canvas.setCreator("geocount")

    def text(
        self,
        x: float,
        y: float,
        text: str,
        size: float,
        font: str = REGULAR,
        *,
        colour: str = INK,
        align: Literal["left", "centre", "right"] = "left",
        within: float | None = None,
    ) -> None:
        """One line on the baseline `y`, shortened if it is wider than `within`."""
        if within:
            text = shortened(text, within, size, font)
        if align != "left":
            x -= width_of(text, size, font) / (2 if align == "centre" else 1)
        self.canvas.addLiteral(f"{rgb(colour)} rg")
        if is_simple(text, font):
            line = self.canvas.beginText(x, y)
            line.setFont(load_font(font).fontName, size)
            line.textLine(text)
            self.canvas.drawText(line)
        else:
            self.place(self._outline_form(text, font), x, y, size)

    def _outline_form(self, text: str, font: str) -> str:
        """Outlines are long, so those of one text are stored once."""
        name, shape = f"text{digest(text, font)}", outline(text, font)
        if not self.canvas.hasForm(name):
            self._missing |= shape.missing
            self.canvas.beginForm(name, -1, -1, shape.width + 1, 2)
            self.canvas.addLiteral(f"{shape.operators} f")
            self.canvas.endForm()
        return name

    def place(self, form: str, x: float, y: float, scale: float) -> None:
        """A form is a drawing that is stored once, however often it is shown."""
        self.canvas.addLiteral(f"q {scale:.3f} 0 0 {scale:.3f} {x:.2f} {y:.2f} cm")
        self.canvas.doForm(form)
        self.canvas.addLiteral("Q")

    def paragraph(
        self, x: float, top: float, text: str, width: float, size: float, font: str = REGULAR, *, colour: str = INK
    ) -> float:
        """Returns the height at which it ends."""
        for line in wrapped(text, width, size, font):
            self.text(x, top - size, line, size, font, colour=colour, within=width)
            top -= size * LINE_SPACING
        return top

    def box(self, x: float, y: float, width: float, height: float, *, fill: str = "", edge: str = "") -> None:
        rectangle = f"{x:.2f} {y:.2f} {width:.2f} {height:.2f} re"
        if fill:
            self.canvas.addLiteral(f"{rgb(fill)} rg {rectangle} f")
        if edge:
            self.canvas.addLiteral(f"{rgb(edge)} RG 0.6 w {rectangle} S")

    def bookmark(self, title: str) -> None:
        key = f"{self.canvas.getPageNumber()} {title}"
        self.canvas.bookmarkPage(key)
        self.canvas.addOutlineEntry(title, key)

    def end_page(self) -> None:
        cover = self._cover
        flown = f"flown {cover.flight_date}" if cover.flight_date else None
        footer = " · ".join(filter(None, [cover.title, cover.client, cover.surveyor, flown]))
        self.text(LEFT, 10 * mm, footer, 7, colour=GREY, within=WIDTH - 22 * mm)
        self.text(RIGHT, 10 * mm, f"Page {self.canvas.getPageNumber()}", 7, colour=GREY, align="right")
        self.canvas.showPage()

    def finish(self) -> bytes:
        if self._missing:
            logger.warning(
                "No font on this computer has %s, so report.pdf shows boxes for them; install one and run again.",
                " ".join(sorted(self._missing)[:_MOST_MISSING_SHOWN]),
            )
        self.canvas.save()
        return self._file.getvalue()
