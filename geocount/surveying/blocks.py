"""The blocks that trees are counted in: the user's own, or a grid of hectares."""

import logging
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.surveying.change.ids import as_text
from geocount.surveying.ground import Ground
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import to_xy
from geocount.vector.areas import area_misses, polygons
from geocount.vector.layers import Layer, read_layer

logger = logging.getLogger(__name__)

MAX_BLOCKS = 100_000
_NAME_COLUMNS = (
    r"(block|blok|bloc|bloque)(name|id|no|code)?",
    r"name|nama|nombre|nome?",
    r"field|parcel|plot|label|code",
    "id",
)
# Reprojection can open a hairline between two blocks, or move a tree off their outer edge.
_HAIRLINE_M = 0.02


@dataclass(frozen=True)
class Blocks:
    """`shapes` lie on the plane, and `counted` is the part of each that its trees are counted on."""

    names: Array
    shapes: Array
    counted: Array
    attributes: Any
    from_user: bool

    def __len__(self) -> int:
        return len(self.names)

    def locate(self, places: Array) -> Array:
        """The block of each place, or -1. Of several, the smallest has it, and then the first."""
        points, found = shapely.points(to_xy(places)), np.full(len(places), -1)
        order = _precedence(self.shapes)[::-1]
        block, point = shapely.STRtree(points).query(self.shapes[order], "intersects")
        np.maximum.at(found, point, block)
        rest = np.flatnonzero(found < 0)
        block, point = shapely.STRtree(points[rest]).query(self.shapes[order], "dwithin", _HAIRLINE_M)
        np.maximum.at(found, rest[point], block)
        blocks: Array = np.r_[order, -1][found]
        return blocks

    def names_of(self, blocks: Array) -> Array:
        names: Array = np.append(self.names, np.array([None]))[blocks]
        return names


def _precedence(shapes: Array) -> Array:
    return np.argsort(shapely.area(shapes).round(), kind="stable")


def read_blocks(location: Any, name_column: str | None) -> Layer:
    """The polygons, with their attributes indexed by the blocks' names."""
    layer = read_layer(location, "Polygon", attributes=True, most=MAX_BLOCKS)
    areal = shapely.get_dimensions(layer.geometries) == 2
    if not areal.any():
        raise InputError(f"{layer.name} holds no polygons; draw the blocks as a polygon layer.")
    if not areal.all():
        logger.warning("Left out %d feature(s) of %s that are not polygons.", (~areal).sum(), layer.name)
    layer = Layer(layer.name, layer.geometries[areal], layer.crs, layer.attributes[areal].reset_index(drop=True))
    return replace(layer, attributes=_named(layer, name_column))


def user_blocks(layer: Layer, plane: Plane, ground: Ground) -> Blocks:
    plane.check_holds(layer.name, layer.crs)
    if not np.isfinite(plane.places(shapely.get_coordinates(layer.geometries), layer.crs)).all():
        raise area_misses(layer, "the trees")
    shapes = np.array([polygons(shape) for shape in plane.shapes_from(layer.geometries, layer.crs)])
    shapely.prepare(ground.shape)
    if not shapely.intersects(ground.shape, shapes).any():
        raise area_misses(layer, "the trees")
    counted, rank = shapes.copy(), np.argsort(_precedence(shapes))
    loser, winner = shapely.STRtree(shapes).query(shapes, "intersects")
    loser, winner = loser[rank[winner] < rank[loser]], winner[rank[winner] < rank[loser]]
    shared_m2 = shapely.area(shapely.intersection(shapes[loser], shapes[winner]))
    loser, winner = loser[shared_m2 > 1], winner[shared_m2 > 1]
    for block in np.unique(loser):
        counted[block] = polygons(shapes[block].difference(shapely.union_all(shapes[winner[loser == block]])))
    if shared_m2.sum() > 0.001 * shapely.area(shapes).sum():
        logger.warning(
            "Blocks of %s overlap by %.2f ha, which counts for the smaller.", layer.name, shared_m2.sum() / 1e4
        )
    names, attributes = layer.attributes.index.to_numpy(object), layer.attributes.reset_index(drop=True)
    return Blocks(names, shapes, ground.within(counted) if ground.imaged else counted, attributes, from_user=True)


def _named(layer: Layer, column: str | None) -> Any:
    table = layer.attributes
    filled = [name for name in table if as_text(table[name]).notna().any()]
    if column is None:
        known = (
            n for words in _NAME_COLUMNS for n in filled if re.fullmatch(words, re.sub(r"[\W_]", "", str(n).lower()))
        )
        distinct = (name for name in filled if table[name].dtype.kind == "O" and as_text(table[name]).is_unique)
        column = next(known, next(distinct, None))
    elif column not in table:
        columns = ", ".join(map(str, table)) or "none"
        raise InputError(f"{layer.name} has no column '{column}'; give --block-name one of its own ({columns}).")
    numbers = pandas.Series(range(1, len(table) + 1)).astype("string")
    names = numbers if column is None else as_text(table[column]).fillna("#" + numbers)
    given, repeats = names, names.duplicated()
    copy = names.groupby(names).cumcount() + 1
    while repeats.any():
        names = names.mask(repeats, given + " (" + copy.astype("string") + ")")
        repeats = given.duplicated() & (names.isin(given) | names.duplicated())
        copy += repeats
    return table.drop(columns=[column] if str(column).lower() == "block" else []).set_axis(names)


def hectare_grid(ground: Ground, places: Array) -> Blocks:
    """Named as on a street map: letters from west to east, and numbers from north to south."""
    if ground.shape.area > 5 * MAX_BLOCKS * 10_000:
        raise InputError(
            f"The points cover over {5 * MAX_BLOCKS:,} ha, too many for a grid; check their CRS, or pass --blocks."
        )
    cells, cell_of = ground.cells(100, places)
    counted = ground.within(cells)
    used = (shapely.area(counted) >= 1) | (np.bincount(cell_of, minlength=len(cells)) > 0)
    cells, counted = cells[used], counted[used]
    columns, rows = (np.unique(axis, return_inverse=True)[1] for axis in (shapely.bounds(cells)[:, :2] * (1, -1)).T)
    names = np.array([f"{_letters(column)}{row + 1}" for column, row in zip(columns, rows, strict=True)], object)
    return Blocks(names, cells, counted, pandas.DataFrame(index=range(len(cells))), from_user=False)


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
