"""The marks of every map: what each one is called, which features get it, and how it looks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from pandas import DataFrame, Series

from geocount.arrays import Mask

type PointLayer = Literal["trees", "gaps", "changes"]

COLOURS = {
    "tree": "#ffe600",
    # Yellow is lost on white, so this is a tree where there is no imagery.
    "tree_on_paper": "#5c9a6f",
    "off_pattern": "#c080ff",
    "weak": "#ff8c00",
    "gap": "#ff2d2d",
    "replanted": "#19e05a",
    "lost": "#ff3ce1",
    "new": "#00d2ff",
    "unseen": "#b4b4b4",
    "block": "#00c8a0",
    "audit": "#2f6bff",
}


@dataclass(frozen=True)
class Mark:
    """`label` is for a legend, and `name` for one feature.

    `test` picks its features from the layer's table, and `expression` picks the same ones in QGIS. `parts` are some of
    those features, which count among them but look different. Of two parts that apply, the later is drawn.
    """

    label: str
    name: str
    layer: PointLayer
    colour: str
    shape: Literal["circle", "square", "diamond", "triangle"]
    hollow: bool = False
    test: Callable[[DataFrame], Series] | None = None
    expression: str = "TRUE"
    parts: tuple[Mark, ...] = ()

    def selects(self, table: DataFrame) -> Mask:
        chosen = self.test(table) if self.test else Series(True, table.index)
        return chosen.fillna(False).to_numpy(bool)


def _change(label: str, status: str, shape: Literal["diamond", "triangle"]) -> Mark:
    every = Mark(
        label,
        f"{status.title()} tree",
        "changes",
        COLOURS[status],
        shape,
        test=lambda changes: changes["status"] == status,
        expression=f"status = '{status}'",
    )
    unconfirmed = replace(
        every,
        label="unconfirmed",
        name=f"{every.name}, unconfirmed",
        hollow=True,
        test=lambda changes: (changes["status"] == status) & ~changes["confirmed"],
        expression=f"{every.expression} AND NOT confirmed",
    )
    return replace(every, parts=(unconfirmed,))


_OFF_PATTERN = Mark(
    "off the pattern",
    "Tree off the pattern",
    "trees",
    COLOURS["off_pattern"],
    "circle",
    test=lambda trees: trees["off_pattern"],
    expression="off_pattern",
)
_WEAK = Mark(
    "weak",
    "Weak tree",
    "trees",
    COLOURS["weak"],
    "circle",
    test=lambda trees: trees["small_crown"] | trees["low_vigour"],
    expression="small_crown OR low_vigour",
)
TREES = Mark("Trees", "Tree", "trees", COLOURS["tree"], "circle", parts=(_OFF_PATTERN, _WEAK))
LOOK_FIRST = Mark(
    "look first",
    "Gap: look first",
    "gaps",
    COLOURS["gap"],
    "square",
    hollow=True,
    test=lambda gaps: ~gaps["confirmed"],
    expression="NOT confirmed",
)
GAPS = Mark("Gaps", "Gap", "gaps", COLOURS["gap"], "square", parts=(LOOK_FIRST,))
LOST = _change("Trees lost", "lost", "diamond")
NEW = _change("New trees", "new", "triangle")
# In the order of drawing.
MARKS = (TREES, GAPS, LOST, NEW)
