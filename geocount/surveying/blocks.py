"""The blocks that trees are counted in: the user's own, or a grid of hectares."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np
import shapely
from pandas import DataFrame, Series

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.surveying.ground import M2_PER_HA, Ground
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import to_geometries
from geocount.surveying.tree_layer import as_text
from geocount.vector.areas import area_misses, polygons
from geocount.vector.layers import Layer, LayerArg, read_layer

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
# Blocks that are drawn by hand overlap and overhang a little. Less than this is no ground, and that share no news.
_SLIVER_M2, _SLIVER_SHARE = 1, 0.001
_GRID_CELL_M = 100
_MAX_GRID_HA = 500_000


@dataclass(frozen=True)
class Blocks:
    """`shapes` lie on the plane, and `counted` is the part of each that its trees are counted on."""

    names: Array
    shapes: Array
    counted: Array
    attributes: DataFrame
    # The layer that they came from, unless they are the grid.
    source: Layer | None

    def __len__(self) -> int:
        return len(self.names)

    @property
    def from_user(self) -> bool:
        return self.source is not None

    def on(self, ground: Ground) -> Blocks:
        """Counted only as far as the imagery reaches."""
        shapely.prepare(ground.shape)
        if self.source and not shapely.intersects(ground.shape, self.shapes).any():
            raise area_misses(self.source, "the trees")
        return replace(self, counted=ground.within(self.counted)) if ground.imaged else self

    def locate(self, places: Array) -> Array:
        """The block of each place, or -1. Of several, the smallest has it, and then the first."""
        points, found = to_geometries(places), np.full(len(places), -1)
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


def read_blocks(location: LayerArg, name_column: str | None) -> Layer:
    """The polygons, with their attributes indexed by the blocks' names."""
    layer = read_layer(location, "Polygon", attributes=True, most=MAX_BLOCKS)
    areal = shapely.get_dimensions(layer.geometries) == 2
    if not areal.any():
        raise InputError(f"{layer.name} holds no polygons; draw the blocks as a polygon layer.")
    if not areal.all():
        logger.warning("Left out %d feature(s) of %s that are not polygons.", (~areal).sum(), layer.name)
    layer = Layer(layer.name, layer.geometries[areal], layer.crs, layer.attributes[areal].reset_index(drop=True))
    return replace(layer, attributes=_named(layer, name_column))


def user_blocks(layer: Layer, plane: Plane) -> Blocks:
    plane.check_holds(layer.name, layer.crs)
    if not np.isfinite(plane.places(shapely.get_coordinates(layer.geometries), layer.crs)).all():
        raise area_misses(layer, "the trees")
    shapes = np.array([polygons(shape) for shape in plane.shapes_from(layer.geometries, layer.crs)])
    counted = _without_overlaps(shapes, layer.name)
    names, attributes = layer.attributes.index.to_numpy(object), layer.attributes.reset_index(drop=True)
    return Blocks(names, shapes, counted, attributes, layer)


def _without_overlaps(shapes: Array, name: str) -> Array:
    """Ground that several blocks claim goes to the smallest."""
    rank = np.argsort(_precedence(shapes))
    pairs = shapely.STRtree(shapes).query(shapes, "intersects")
    loser, winner = pairs[:, rank[pairs[1]] < rank[pairs[0]]]
    shared_m2 = shapely.area(shapely.intersection(shapes[loser], shapes[winner]))
    loser, winner = loser[shared_m2 > _SLIVER_M2], winner[shared_m2 > _SLIVER_M2]
    own = shapes.copy()
    for block in np.unique(loser):
        taken = shapely.union_all(shapes[winner[loser == block]])
        own[block] = polygons(shapely.difference(shapes[block], taken))
    if shared_m2.sum() > _SLIVER_SHARE * shapely.area(shapes).sum():
        logger.warning(
            "Blocks of %s overlap by %.2f ha, which counts for the smaller.", name, shared_m2.sum() / M2_PER_HA
        )
    return own


def _named(layer: Layer, column: str | None) -> DataFrame:
    table = layer.attributes
    if column is not None and column not in table:
        columns = ", ".join(map(str, table)) or "none"
        raise InputError(f"{layer.name} has no column '{column}'; give --block-name one of its own ({columns}).")
    column = column or _likeliest_name_column(table)
    numbers = Series(range(1, len(table) + 1)).astype("string")
    names = numbers if column is None else as_text(table[column]).fillna("#" + numbers)
    if column is not None and column.lower() == "block":
        table = table.drop(columns=column)
    return table.set_axis(_distinct(names))


def _likeliest_name_column(table: DataFrame) -> str | None:
    filled = [name for name in table.columns if as_text(table[name]).notna().any()]
    for words in _NAME_COLUMNS:
        for name in filled:
            if re.fullmatch(words, re.sub(r"[\W_]", "", str(name).lower())):
                return name
    return next((name for name in filled if table[name].dtype.kind == "O" and as_text(table[name]).is_unique), None)


def _distinct(given: Series) -> Series:
    """A repeat of "A" becomes "A (2)", or the next such name that no block has."""
    names, repeats = given, given.duplicated()
    copy = given.groupby(given).cumcount() + 1
    while repeats.any():
        names = names.mask(repeats, given + " (" + copy.astype("string") + ")")
        repeats = given.duplicated() & (names.isin(given) | names.duplicated())
        copy += repeats
    return names


def hectare_grid(ground: Ground, places: Array) -> Blocks:
    """Named as on a street map: letters from west to east, and numbers from north to south."""
    if ground.shape.area > _MAX_GRID_HA * M2_PER_HA:
        raise InputError(
            f"The points cover over {_MAX_GRID_HA:,} ha, too many for a grid; check their CRS, or pass --blocks."
        )
    cells, cell_of = ground.cells(_GRID_CELL_M, places)
    counted = ground.within(cells)
    used = (shapely.area(counted) >= _SLIVER_M2) | (np.bincount(cell_of, minlength=len(cells)) > 0)
    cells, counted = cells[used], counted[used]
    left, bottom = shapely.bounds(cells).T[:2]
    columns, rows = (np.unique(edges, return_inverse=True)[1] for edges in (left, -bottom))
    names = np.array([f"{_letters(column)}{row + 1}" for column, row in zip(columns, rows, strict=True)], object)
    return Blocks(names, cells, counted, DataFrame(index=range(len(cells))), None)


def _letters(number: int) -> str:
    return (_letters(number // 26 - 1) if number >= 26 else "") + chr(ord("A") + number % 26)
