"""A survey's layers, as tables."""

from dataclasses import dataclass

import numpy as np
import pandas
import shapely
from geopandas import GeoDataFrame
from numpy.typing import ArrayLike
from pandas import DataFrame, Series
from pandas.arrays import IntegerArray

from geocount.arrays import Array, Mask
from geocount.raster.grid import reproject
from geocount.surveying.audit.plots import Audit
from geocount.surveying.change.ids import displaced_ids, id_column
from geocount.surveying.findings import Findings
from geocount.surveying.ground import M2_PER_HA
from geocount.surveying.planting.pattern import EVEN, IRREGULAR
from geocount.surveying.point_set import to_places
from geocount.surveying.verdict import block_verdicts
from geocount.vector.writing import point_frame

# A table that has these columns is an earlier survey's own, and its figures are made anew.
_TREE_COLUMNS = {"row", "position", "pattern", "off_pattern", "small_crown", "low_vigour"}
_BLOCK_COLUMNS = {"count", "area_ha", "imaged_ha", "per_ha", "stocking_pct", "lost_confirmed"}
# With more, the column is not one of classes.
MOST_CLASSES = 30


@dataclass(frozen=True)
class Tables:
    trees: GeoDataFrame
    blocks: GeoDataFrame
    rows: GeoDataFrame
    gaps: GeoDataFrame
    changes: GeoDataFrame
    audit: GeoDataFrame


def make_tables(found: Findings, audit: Audit) -> Tables:
    trees, gaps, changes = _trees(found), _gaps(found), _changes(found)
    blocks, rows = _blocks(found, trees, changes), _rows(found, trees)
    _insert(trees, _own_tree_columns(found, trees), len(trees.columns) - 1)
    _insert(blocks, _own_block_columns(found, blocks), 1)
    return Tables(trees, blocks, rows, gaps, changes, _audit(found, audit))


def _own_tree_columns(found: Findings, trees: GeoDataFrame) -> DataFrame:
    given, name = found.layer.attributes, id_column(found.layer)
    if set(given.columns) >= _TREE_COLUMNS:
        given = given.drop(columns=trees.columns.drop("id"), errors="ignore")
    elif found.crowns_given:
        given = given.drop(columns="crown_m")
    if "height_m" in given and np.array_equal(found.layer.numbers("height_m"), found.height_m, equal_nan=True):
        given = given.drop(columns="height_m") if given["height_m"].dtype.kind in "if" else given
    return given.drop(columns=name) if name and displaced_ids(found.layer, found.ids) is None else given


def _own_block_columns(found: Findings, blocks: GeoDataFrame) -> DataFrame:
    given = found.blocks.attributes
    if set(given.columns) >= _BLOCK_COLUMNS:
        return given.drop(columns=[*blocks.columns, *given.filter(regex="^count_").columns], errors="ignore")
    return given


def _insert(frame: GeoDataFrame, attributes: DataFrame, at: int) -> None:
    """Puts in the user's columns. A name that is taken gets a prefix."""
    taken = {name.lower() for name in (*frame.columns, "fid", "geom")}
    for offset, (given, values) in enumerate(attributes.items()):
        name = str(given)
        while name.lower() in taken:
            name = f"input_{name}"
        taken.add(name.lower())
        frame.insert(at + offset, name, values.array)


def _text(values: Array) -> Series:
    return Series(values, dtype="string")


def _whole(numbers: Array, known: Mask | bool) -> Series:
    return Series(IntegerArray(numbers.astype(np.int32), ~np.broadcast_to(known, len(numbers))))


def _trees(found: Findings) -> GeoDataFrame:
    count, pattern = len(found.trees), found.pattern
    row, position = found.rows.row[:count], found.rows.position[:count]
    return point_frame(
        reproject(found.layer.points, found.layer.crs, found.plane.crs),
        found.plane.crs,
        id=found.ids,
        block=_text(found.blocks.names_of(found.block[:count])),
        row=_whole(row, row > 0),
        position=_whole(position, row > 0),
        pattern=_text(pattern.kind),
        off_pattern=pattern.off_pattern,
        spacing_m=pattern.spacing_m.round(2),
        crown_m=found.crown_m.round(2),
        height_m=found.height_m.round(2),
        vigour=found.imagery.vigour.round(3) if found.imagery else np.full(count, np.nan),
        small_crown=found.weak.small_crown,
        low_vigour=found.weak.low_vigour,
        status=_text(found.changes.table["status"].to_numpy()[:count] if found.changes else np.full(count, None)),
    )


def _gaps(found: Findings) -> GeoDataFrame:
    """In the order in which a crew would walk them: row by row, and then those in no row, from north to south."""
    row, position, block = (values[len(found.trees) :] for values in (found.rows.row, found.rows.position, found.block))
    order = np.lexsort((-found.gaps.imag, position, row, row == 0, block * found.blocks.from_user))
    unknown = np.full(len(order), found.confirmed is None)
    return point_frame(
        found.plane.points(found.gaps[order]),
        found.plane.crs,
        id=np.arange(1, len(order) + 1),
        block=_text(found.blocks.names_of(block[order])),
        row=_whole(row[order], row[order] > 0),
        position=_whole(position[order], row[order] > 0),
        confirmed=pandas.arrays.BooleanArray(~unknown if found.confirmed is None else found.confirmed[order], unknown),
    )


def _changes(found: Findings) -> GeoDataFrame:
    count = len(found.trees)
    if found.changes is None:
        types = {"id": "Int64", "status": "string", "confirmed": "bool", "found_in": "string", "moved_m": "float"}
        table = DataFrame(columns=list(types)).astype(types)
        places, block = found.trees.places[:0], found.block[:0]
    else:
        table, places = found.changes.table, found.changes.places
        block = np.r_[found.block[:count], found.blocks.locate(places[count:])]
    columns = {str(name): values for name, values in table.items()}
    columns["block"] = _text(found.blocks.names_of(block))
    return point_frame(found.plane.points(places), found.plane.crs, **columns)


def _audit(found: Findings, audit: Audit) -> GeoDataFrame:
    plots = audit.plots
    columns = {
        "plot": np.arange(1, len(plots) + 1),
        "checked": audit.checked,
        "found": plots.found,
        "counted": _whole(plots.found, False) if audit.counted is None else _whole(audit.counted, audit.checked),
        "weight": plots.weight,
    }
    return GeoDataFrame(columns, geometry=found.plane.shapes_to_map(plots.shapes), crs=found.plane.crs)


def _bearing_deg(doubled: Array) -> Array:
    """Clockwise from true north, from the sum of directions squared, which is the same either way along a row."""
    bearing: Array = np.round(90 - np.degrees(np.angle(doubled)) / 2, 1) % 180
    return bearing


def _rows(found: Findings, trees: GeoDataFrame) -> GeoDataFrame:
    rows, lines = found.rows, found.rows.lines
    numbers = np.arange(1, len(lines) + 1)
    starts, ends = (to_places(shapely.get_coordinates(shapely.get_point(lines, end))) for end in (0, -1))
    columns = {
        "row": numbers,
        "block": _text(found.blocks.names_of(rows.block if found.blocks.from_user else np.full(len(lines), -1))),
        "count": np.bincount(rows.row[: len(trees)], minlength=len(lines) + 1)[1:],
        "gaps": np.bincount(rows.row[len(trees) :], minlength=len(lines) + 1)[1:],
        "spacing_m": trees.groupby("row")["spacing_m"].median().reindex(numbers).round(2).to_numpy(),
        "direction_deg": _bearing_deg((ends - starts) ** 2),
        "length_m": shapely.length(lines).round(1),
    }
    return GeoDataFrame(columns, geometry=found.plane.shapes_to_map(lines), crs=found.plane.crs)


@dataclass(frozen=True)
class _ByBlock:
    """Sums up things by the `block` that each is in, leaving out those in none."""

    block: Array
    block_count: int

    def total(self, values: ArrayLike = 1) -> Array:
        weights = np.broadcast_to(np.asarray(values, float), self.block.shape)
        return np.bincount(self.block + 1, weights, self.block_count + 1)[1:]

    def count(self, where: ArrayLike = True) -> Array:
        return self.total(where).astype(int)

    def median(self, values: Array, digits: int) -> Array:
        return Series(values).groupby(self.block).median().reindex(range(self.block_count)).round(digits).to_numpy()


def _ratio(part: Array, whole: Array) -> Array:
    ratio: Array = part / np.where(whole > 0, whole, np.nan)
    return ratio


def _blocks(found: Findings, trees: GeoDataFrame, changes: GeoDataFrame) -> GeoDataFrame:
    blocks = found.blocks
    by_block = _ByBlock(found.block[: len(trees)], len(blocks))
    area_ha, counted_ha = shapely.area(blocks.shapes) / M2_PER_HA, shapely.area(blocks.counted) / M2_PER_HA
    imaged_ha = counted_ha if found.ground.imaged else np.full(len(blocks), np.nan)
    verdict, reason = block_verdicts(found.layer, found.plane, blocks.counted)
    weak = (trees["small_crown"] | trees["low_vigour"]).to_numpy(bool, na_value=False)
    columns = {
        "block": _text(blocks.names),
        "count": by_block.count(),
        **{f"count_{name}": by_block.count(members) for name, members in class_members(found).items()},
        "verdict": _text(verdict),
        "verdict_reason": _text(reason),
        "area_ha": area_ha.round(4),
        "imaged_ha": imaged_ha.round(4),
        "imaged_pct": (100 * _ratio(imaged_ha, area_ha)).round(1),
        "per_ha": _ratio(by_block.count(), counted_ha).round(1),
        **_planting_columns(found, by_block, counted_ha),
        "crown_m": by_block.median(found.crown_m, 2),
        "height_m": by_block.median(found.height_m, 2),
        "vigour": by_block.median(trees["vigour"].to_numpy(), 3),
        "weak": _whole(by_block.count(weak), by_block.count(np.isfinite(found.crown_m)) > 0),
        **_change_columns(found, changes),
    }
    return GeoDataFrame(columns, geometry=found.plane.shapes_to_map(blocks.shapes), crs=found.plane.crs)


def class_members(found: Findings) -> dict[str, Mask]:
    """The trees of each class, commonest first. "Palm" and "palm" are one, as a GeoPackage's columns must be."""
    classes = found.layer.classes
    if classes is None or (folded := classes.str.casefold()).nunique() > MOST_CLASSES:
        return {}
    members = [(folded == name).to_numpy(bool, na_value=False) for name in folded.value_counts().index]
    return {str(classes[own].iloc[0]): own for own in members}


def _planting_columns(found: Findings, by_block: _ByBlock, counted_ha: Array) -> dict[str, Array | Series]:
    pattern, count = found.pattern, by_block.count()
    assessed_share = np.nan_to_num(_ratio(by_block.count(pattern.assessed), count))
    assessed = assessed_share >= 0.5
    kinds = np.array(sorted(set(pattern.kind) - {IRREGULAR} or {IRREGULAR}), object)
    commonest = kinds[np.argmax([by_block.count(pattern.kind == kind) for kind in kinds], axis=0)]
    kind = np.select([count == 0, assessed], [np.array(None), commonest], IRREGULAR)
    typical, in_rows = pattern.kind == np.append(kind, IRREGULAR)[by_block.block], assessed & (kind != EVEN)
    doubled = pattern.chains.lattice.step**2 * pattern.in_row
    direction_deg = _bearing_deg(by_block.total(doubled.real) + 1j * by_block.total(doubled.imag))

    gaps_by_block = _ByBlock(found.block[len(found.trees) :], len(count))
    gaps, stocked = gaps_by_block.count(), by_block.count(pattern.stocked)
    confirmed = gaps_by_block.count(False if found.confirmed is None else found.confirmed)
    return {
        "pattern": _text(kind),
        "spacing_m": by_block.median(np.where(typical, pattern.spacing_m, np.nan), 2),
        "row_spacing_m": by_block.median(np.where(typical, pattern.row_spacing_m, np.nan), 2),
        "direction_deg": np.where(in_rows, direction_deg, np.nan),
        "off_pattern": by_block.count(pattern.off_pattern),
        "gaps": _whole(gaps, assessed | (gaps > 0)),
        "gaps_confirmed": _whole(confirmed, (assessed | (gaps > 0)) & (found.confirmed is not None)),
        "stocking_pct": np.where(assessed, 100 * _ratio(stocked, stocked + gaps), np.nan).round(1),
        "not_assessed_ha": (counted_ha * (1 - assessed_share)).round(4),
    }


def _change_columns(found: Findings, changes: GeoDataFrame) -> dict[str, Series]:
    by_block = _ByBlock(pandas.Index(found.blocks.names).get_indexer(pandas.Index(changes["block"])), len(found.blocks))
    status, compared = changes["status"].to_numpy(object), found.changes is not None
    return {
        "lost": _whole(by_block.count(status == "lost"), compared),
        "lost_confirmed": _whole(by_block.count((status == "lost") & changes["confirmed"].to_numpy(bool)), compared),
        "new": _whole(by_block.count(status == "new"), compared),
    }
