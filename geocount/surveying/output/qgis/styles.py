"""How QGIS draws a survey's layers, and the forms in which they are edited."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import pandas
from geopandas import GeoDataFrame

from geocount.surveying.output.content import Content
from geocount.surveying.output.marks import COLOURS, GAPS, LOST, NEW, TREES, Mark
from geocount.surveying.output.text import render

# Labels would crowd the map where trees are under about this far apart on the screen.
_LABELLED_SPACING_MM = 4
_GAP_NAME = """coalesce('R' || "row" || '-' || "position", 'Gap ' || "id")"""
_TODAY = "format_date(now(), 'yyyy-MM-dd')"


class Symbol(NamedTuple):
    """`where` picks its features, and `options` are those of QGIS's simple marker, line or fill."""

    label: str
    where: str
    options: Mapping[str, str | float]


class Field(NamedTuple):
    """A line of a layer's form. `on_update` is an expression that fills it at each edit."""

    name: str
    alias: str
    widget: Literal["TextEdit", "CheckBox"] = "TextEdit"
    editable: bool = False
    on_update: str = ""


class Style(NamedTuple):
    """`label` is an expression, shown at scales up to 1:`label_scale`. With no `form`, QGIS shows every column."""

    kind: Literal["Marker", "Line", "Fill"]
    symbols: Sequence[Symbol]
    label: str = ""
    label_scale: int = 0
    form: Sequence[Field] = ()

    @property
    def qml(self) -> str:
        return render("qgis/style.qml", style=self)


_GAP_FORM = (
    Field("replanted", "Replanted", "CheckBox", editable=True),
    Field("note", "Note", editable=True),
    Field("replanted_on", "Replanted on", on_update=f"if(replanted, coalesce(replanted_on, {_TODAY}), NULL)"),
    Field("id", "Id"),
    Field("block", "Block"),
    Field("row", "Row"),
    Field("position", "Position"),
)
_PLOT_FORM = (
    Field("checked", "Checked", "CheckBox", editable=True),
    Field("plot", "Plot"),
    Field("found", "Points before checking"),
)


def with_crew_columns(gaps: GeoDataFrame) -> GeoDataFrame:
    blank = pandas.Series(None, gaps.index, "string")
    return gaps.assign(replanted=False, replanted_on=blank, note=blank)


def scale_for(content: Content, spacing_mm: float) -> int:
    """The scale at which trees are this far apart on the screen, or 0 where QGIS could not tell a map's scale."""
    return round(1000 * content.mean_spacing_m / spacing_mm) if content.on_earth else 0


def layer_styles(content: Content) -> dict[str, Style]:
    label_scale = scale_for(content, _LABELLED_SPACING_MM)
    replanted = _marker("Replanted", "replanted", COLOURS["replanted"], "square", 2.8)
    unseen = _marker("Seen by one survey", "status = 'unseen'", COLOURS["unseen"], "square", 1.4)
    plots = [
        _outline("To check", "NOT coalesce(checked, FALSE)", COLOURS["audit"], 0.8),
        _outline("Checked", "checked", COLOURS["replanted"], 0.4),
    ]
    return {
        "trees": Style("Marker", _symbols(TREES, 1.4, part_size_mm=2.2)),
        "blocks": Style("Fill", [_outline("", "", COLOURS["block"], 0.6)], "block"),
        "rows": Style("Line", [Symbol("", "", {"line_color": COLOURS["tree"], "line_width": 0.2})]),
        "gaps": Style(
            "Marker",
            [*_symbols(GAPS, 2.8, unless=replanted.where), replanted],
            _GAP_NAME,
            label_scale,
            _GAP_FORM,
        ),
        "changes": Style("Marker", [*_symbols(LOST, 3.2), *_symbols(NEW, 3.2), unseen]),
        "audit": Style("Fill", plots, "plot", form=_PLOT_FORM),
    }


def _symbols(mark: Mark, size_mm: float, *, part_size_mm: float | None = None, unless: str = "") -> list[Symbol]:
    """QGIS draws every rule that applies, so each rule leaves out the features of those after it."""
    marks, symbols = [mark, *mark.parts], []
    for index, own in enumerate(marks):
        others = filter(None, [*(later.expression for later in marks[index + 1 :]), unless])
        where = " AND ".join([f"({own.expression})", *(f"NOT coalesce({other}, FALSE)" for other in others)])
        own_size_mm = size_mm if own is mark else part_size_mm or size_mm
        symbols.append(_marker(own.name, where, own.colour, own.shape, own_size_mm, hollow=own.hollow))
    return symbols


def _marker(label: str, where: str, colour: str, shape: str, size_mm: float, *, hollow: bool = False) -> Symbol:
    fill, edge, edge_mm = ("0,0,0,0", colour, 0.5) if hollow else (colour, "#000000", 0.15)
    options = {"name": shape, "color": fill, "outline_color": edge}
    return Symbol(label, where, {**options, "outline_width": edge_mm, "size": size_mm})


def _outline(label: str, where: str, colour: str, width_mm: float) -> Symbol:
    return Symbol(label, where, {"style": "no", "outline_color": colour, "outline_width": width_mm})
