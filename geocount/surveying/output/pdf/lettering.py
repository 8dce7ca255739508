"""Text in any script.

ReportLab sets one letter after another, from one font. That serves Latin, Greek and Cyrillic. Any other text is shaped
by Matplotlib, from the computer's own fonts, and drawn as outlines.
"""

import unicodedata
import warnings
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from reportlab.pdfbase import pdfmetrics
from reportlab.pdfbase.ttfonts import TTFont
lazy import matplotlib.path
lazy from matplotlib import font_manager, ft2font, textpath

REGULAR, BOLD = "DejaVuSans", "DejaVuSans-Bold"
# The size at which Matplotlib makes outlines.
_OUTLINE_SIZE = 100
# Higher code points need more than the two bytes that ReportLab's fonts give them.
_LAST_SIMPLE_CHARACTER = "\uffff"


class Outline(NamedTuple):
    """PDF operators that draw some text one point high. `missing` are its characters that no font has."""

    operators: str
    width: float
    missing: frozenset[str]


def _font_file(font: str) -> str:
    """Matplotlib ships these fonts, but takes long to import."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).with_name("mpl-data") / "fonts/ttf" / f"{font}.ttf")


@cache
def load_font(font: str) -> TTFont:
    pdfmetrics.registerFont(loaded := TTFont(font, _font_file(font)))
    return loaded


def is_simple(text: str, font: str) -> bool:
    return text.isascii() or all(
        character <= _LAST_SIMPLE_CHARACTER
        and ord(character) in load_font(font).face.charToGlyph
        and unicodedata.bidirectional(character) not in ("R", "AL", "NSM")  # right to left, or a combining mark
        for character in text
    )


def width_of(text: str, size: float, font: str = REGULAR) -> float:
    return load_font(font).stringWidth(text, size) if is_simple(text, font) else outline(text, font).width * size


def shortened(text: str, width: float, size: float, font: str = REGULAR) -> str:
    """The middle goes, as names often differ only at their ends."""
    short, kept = text, len(text)
    while kept > 2 and (excess := width_of(short, size, font) / width) > 1:
        kept = max(int(kept / excess) - 1, 2)
        short = f"{text[: (kept + 1) // 2]}…{text[-(kept // 2) :]}"
    return short


def wrapped(text: str, width: float, size: float, font: str = REGULAR) -> list[str]:
    lines: list[str] = []
    for word in text.split():
        if lines and width_of(f"{lines[-1]} {word}", size, font) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


@lru_cache(4096)
def outline(text: str, font: str) -> Outline:
    sources = {character: _font_with(character, font) for character in text}
    files = dict.fromkeys([_font_file(font), *filter(None, sources.values())])
    face = font_manager.get_font(list(files))
    face.set_size(_OUTLINE_SIZE, 72)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # it becomes a box that shows its script
        glyphs, shapes, _ = textpath.TextToPath().get_glyphs_with_font(face, text)
    operators, width = [], 0.0
    for name, x, y, _ in glyphs:
        vertices, codes = shapes[name]
        if len(vertices):
            placed = np.add(vertices, (x, y)) / _OUTLINE_SIZE
            path = matplotlib.path.Path(placed, codes)
            operators.append(_operators(path))
            width = max(width, placed[codes != path.CLOSEPOLY, 0].max())
    missing = frozenset(character for character, file in sources.items() if not file and character.isprintable())
    return Outline(" ".join(operators), width, missing)


def _operators(path: matplotlib.path.Path) -> str:
    words, at = [], (0.0, 0.0)
    for numbers, code in path.iter_segments(simplify=False):
        if code == path.CLOSEPOLY:
            words.append("h")
            continue
        points = numbers.reshape(-1, 2)
        if code == path.CURVE3:  # PDF has only cubic curves
            control, end = points
            points = np.array([(at + 2 * control) / 3, (end + 2 * control) / 3, end])
        words += [f"{x:.3f} {y:.3f}" for x, y in points]
        words.append({path.MOVETO: "m", path.LINETO: "l"}.get(code, "c"))
        at = points[-1]
    return " ".join(words)


@cache
def _font_with(character: str, preferred: str) -> str | None:
    if ord(character) in load_font(preferred).face.charToGlyph:
        return _font_file(preferred)
    return next((file for file, characters in _installed_fonts() if ord(character) in characters), None)


@cache
def _installed_fonts() -> list[tuple[str, frozenset[int]]]:
    """Each file with the characters that it has, upright and regular faces first."""
    fonts = []
    for file in font_manager.findSystemFonts():
        with suppress(OSError, RuntimeError):  # a damaged font
            face = ft2font.FT2Font(file)
            if face.scalable and ft2font.FaceFlags.COLOR not in face.face_flags:
                fonts.append((face.style_flags != ft2font.StyleFlags.NORMAL, file, frozenset(face.get_charmap())))
    return [(file, characters) for _, file, characters in sorted(fonts, key=lambda font: font[:2])]
