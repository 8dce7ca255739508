"""How QGIS draws a survey's layers."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2

COLOURS = {
    "tree": "#ffe600",
    "off_pattern": "#c080ff",
    "weak": "#ff8c00",
    "gap": "#ff2d2d",
    "lost": "#ff3ce1",
    "new": "#00d2ff",
    "unseen": "#b4b4b4",
    "block": "#ffffff",
    "audit": "#2f6bff",
}


class Symbol(NamedTuple):
    label: str
    where: str
    options: dict[str, Any]


def render(template: str, **values: Any) -> str:
    """Fill one of this package's templates, with every value escaped."""
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(loader=loader, autoescape=True).get_template(template).render(**values)


def _marker(
    label: str, where: str, colour: str, shape: str = "circle", size_mm: float = 1.8, hollow: bool = False
) -> Symbol:
    fill, edge = ("0,0,0,0", COLOURS[colour]) if hollow else (COLOURS[colour], "#000000")
    options = {"name": shape, "color": fill, "outline_color": edge, "outline_width": 0.5 if hollow else 0.2}
    return Symbol(label, where, {**options, "size": size_mm})


def _outline(colour: str, width_mm: float) -> list[Symbol]:
    return [Symbol("", "", {"style": "no", "outline_color": colour, "outline_width": width_mm})]


def layer_styles() -> dict[str, str]:
    trees = [
        _marker("Tree", "ELSE", "tree"),
        _marker("Off the pattern", "off_pattern", "off_pattern"),
        _marker("Weak", "NOT off_pattern AND (small_crown OR low_vigour)", "weak", size_mm=2.4),
    ]
    gaps = [
        _marker("Gap", "ELSE", "gap", size_mm=2.8),
        _marker("Gap that may hold a tree", "NOT confirmed", "gap", size_mm=2.8, hollow=True),
    ]
    changes = [
        _marker(f"{status.title()}{note}", f"status = '{status}' AND {check}", status, shape, 3.2, hollow=bool(note))
        for status, shape in (("lost", "diamond"), ("new", "triangle"))
        for note, check in (("", "confirmed"), (", unconfirmed", "NOT confirmed"))
    ]
    changes.append(_marker("Seen by one survey", "status = 'unseen'", "unseen", "square", 1.4))
    layers = {
        "trees": ("Marker", trees, None),
        "blocks": ("Fill", _outline("#00c8a0", 0.6), "block"),
        "rows": ("Line", [Symbol("", "", {"line_color": COLOURS["tree"], "line_width": 0.2})], None),
        "gaps": ("Marker", gaps, None),
        "changes": ("Marker", changes, None),
        "audit": ("Fill", _outline(COLOURS["audit"], 0.8), "plot"),
    }
    return {
        name: render("style.qml", kind=kind, symbols=symbols, label=label)
        for name, (kind, symbols, label) in layers.items()
    }
