"""What the grower knows of the planting: its spacing and the direction of its rows, for the estate or for a block."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.options import parse_length
from geocount.surveying.blocks import Blocks
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.planting.steps import Design

logger = logging.getLogger(__name__)

# Shapefiles cut names to ten letters.
_SPACING_COLUMNS = ("spacing", "spacing_m")
_DIRECTION_COLUMNS = ("row_direction", "row_direction_deg", "row_direct", "direction_deg")
# A survey's own blocks hold estimates under some of those names, which are not the grower's word.
_SURVEY_COLUMNS = {"spacing_m", "row_spacing_m", "direction_deg", "stocking_pct"}


@dataclass(frozen=True)
class StatedPlanting:
    """For the whole estate, or NaN. A block's own columns come first."""

    spacing_m: float
    direction_deg: float

    @classmethod
    def parse(cls, spacing: str | float | None, row_direction: str | float | None) -> StatedPlanting:
        return cls(
            math.nan if spacing is None else parse_length(spacing, "--spacing").value,
            math.nan if row_direction is None else _degrees(row_direction, "--row-direction"),
        )

    def at(self, places: Array, blocks: Blocks | None) -> Design:
        spacing_m, direction_deg = np.full(len(places), self.spacing_m), np.full(len(places), self.direction_deg)
        if blocks is not None:
            own = [_column(blocks, _SPACING_COLUMNS, _metres), _column(blocks, _DIRECTION_COLUMNS, _degrees)]
            if np.isfinite(own).any():
                block = blocks.locate(places)
                for values, by_block in zip((spacing_m, direction_deg), own, strict=True):
                    stated = np.append(by_block, np.nan)[block]
                    values[np.isfinite(stated)] = stated[np.isfinite(stated)]
        return Design(spacing_m, np.exp(1j * np.radians(90 - direction_deg)))

    def warn_if_unseen(self, pattern: Pattern) -> None:
        stated = not (math.isnan(self.spacing_m) and math.isnan(self.direction_deg))
        if stated and pattern.in_row.sum() < len(pattern.in_row) / 2:
            logger.warning("Most trees stand in no rows of the given --spacing or --row-direction; check those.")


def _number(value: str | float) -> float:
    try:
        return float(str(value).strip().removesuffix("°").replace(",", "."))
    except ValueError:
        return math.nan


def _degrees(value: str | float, what: str) -> float:
    if not abs(degrees := _number(value)) <= 360:
        raise InputError(f"{what} cannot be '{value}'; give degrees clockwise from north, such as 90 for east to west.")
    return degrees


def _metres(value: str | float, what: str) -> float:
    number = _number(value)
    return parse_length(value if math.isnan(number) else number, what).value


def _column(blocks: Blocks, names: tuple[str, ...], parse: Callable[[str | float, str], float]) -> Array:
    """For each block, NaN where it is blank."""
    table = blocks.attributes
    if set(table.columns) >= _SURVEY_COLUMNS:
        table = table.drop(columns=list(_SURVEY_COLUMNS))
    column = next((name for name in table.columns if str(name).lower() in names), None)
    values = np.full(len(blocks), np.nan)
    for block, value in enumerate([] if column is None else table[column]):
        if not pandas.isna(value) and str(value).strip():
            try:
                values[block] = parse(value, f"The {column} of block {blocks.names[block]}")
            except InputError as error:  # the column may have been made for something else, such as "9x9"
                logger.warning("%s It is left out.", error)
    return values
