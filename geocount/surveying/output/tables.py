"""A survey's layers, as tables."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas
import shapely
from geopandas import GeoDataFrame

from geocount.arrays import Array
from geocount.raster.grid import reproject
from geocount.surveying.audit.plots import Audit
from geocount.surveying.change.ids import displaced_ids, id_column
from geocount.surveying.change.pairing import NO_TREE
from geocount.surveying.findings import Findings
from geocount.surveying.imagery.crowns import far_below
from geocount.surveying.planting.pattern import IRREGULAR
from geocount.surveying.point_set import to_places
from geocount.vector.writing import point_frame

_LEAST_VIGOUR_DROP = 0.03
# A crown under 60% of its neighbours' width.
_LEAST_CROWN_DROP = -np.log(0.6)


@dataclass(frozen=True)
class Tables:
    trees: GeoDataFrame
    blocks: GeoDataFrame
    rows: GeoDataFrame
    gaps: GeoDataFrame
    changes: GeoDataFrame
    audit: GeoDataFrame


def make_tables(found: Findings, audit: Audit) -> Tables:
    plane, plots = found.plane, audit.plots
    trees, gaps, changes = _trees(found), _gaps(found), _changes(found)
    given, name = found.layer.attributes, id_column(found.layer)
    if name and displaced_ids(found.layer, found.ids) is None:
        given = given.drop(columns=name)
    checks = {
        "plot": np.arange(1, len(plots.shapes) + 1),
        "found": plots.found,
        "checked": pandas.array([None] * len(plots.found) if audit.counted is None else audit.counted, "Int32"),
        "weight": plots.weight,
    }
    return Tables(
        _with_attributes(trees, given, len(trees.columns) - 1),
        _with_attributes(_blocks(found, trees, changes), found.blocks.attributes, 1),
        _rows(found, trees, gaps),
        gaps,
        changes,
        GeoDataFrame(checks, geometry=plane.shapes_to_map(plots.shapes), crs=plane.crs),
    )


def _with_attributes(frame: Any, attributes: Any, at: int) -> Any:
    """Insert the user's columns. A name that is taken gets a prefix, unless the layer is an earlier survey's own."""
    taken = {name.lower() for name in (*frame.columns, "fid", "geom")}
    if set(frame.columns) - {"geometry", "id", "block"} <= set(attributes):
        attributes = attributes.drop(columns=[name for name in attributes if name in frame and name != "id"])
    for offset, (given, values) in enumerate(attributes.items()):
        name = str(given)
        while name.lower() in taken:
            name = f"input_{name}"
        taken.add(name.lower())
        frame.insert(at + offset, name, values.array)
    return frame


def _text(values: Any) -> Any:
    return pandas.array(values, "string")


def _from_one(numbers: Array) -> Any:
    return pandas.arrays.IntegerArray(numbers.astype(np.int32), numbers == 0)


def _flags(values: Array, unknown: Array) -> Any:
    return pandas.arrays.BooleanArray(values, unknown)


def _trees(found: Findings) -> Any:
    count, pattern, imagery = len(found.trees), found.pattern, found.imagery
    crown_m, vigour = (imagery.crown_m, imagery.vigour) if imagery else np.full((2, count), np.nan)
    return point_frame(
        reproject(found.layer.points, found.layer.crs, found.plane.crs),
        found.plane.crs,
        id=found.ids.array,
        block=_text(found.blocks.names_of(found.block[:count])),
        row=_from_one(found.rows.row[:count]),
        position=_from_one(found.rows.position[:count]),
        pattern=_text(pattern.kind),
        off_pattern=pattern.off_pattern,
        spacing_m=pattern.spacing_m.round(2),
        crown_m=crown_m.round(2),
        vigour=vigour.round(3),
        small_crown=_flags(far_below(found.trees, np.log(crown_m), _LEAST_CROWN_DROP), np.isnan(crown_m)),
        low_vigour=_flags(far_below(found.trees, vigour, _LEAST_VIGOUR_DROP), np.isnan(vigour)),
        status=_text(found.changes.table["status"][:count] if found.changes else [None] * count),
    )


def _gaps(found: Findings) -> Any:
    """In the order in which a crew would walk them."""
    row, position, block = (values[len(found.trees) :] for values in (found.rows.row, found.rows.position, found.block))
    order = np.lexsort((position, row))
    return point_frame(
        found.plane.points(found.gaps.places[order]),
        found.plane.crs,
        id=np.arange(1, len(order) + 1),
        block=_text(found.blocks.names_of(block[order])),
        row=row[order],
        position=position[order],
        confirmed=_flags(found.gap_likeness[order] <= NO_TREE, np.full(len(order), found.imagery is None)),
    )


def _changes(found: Findings) -> Any:
    if found.changes is None:
        columns = {"id": "Int64", "status": "string", "confirmed": "bool", "found_in": "string", "moved_m": "float"}
        table, places, block = (
            pandas.DataFrame(columns=list(columns)).astype(columns),
            np.empty(0, complex),
            found.block[:0],
        )
    else:
        table, places = found.changes.table, found.changes.places
        block = np.r_[found.block[: len(found.trees)], found.blocks.locate(places[len(found.trees) :])]
    columns = {str(name): values.array for name, values in table.items()}
    return point_frame(
        found.plane.points(places), found.plane.crs, **columns, block=_text(found.blocks.names_of(block))
    )


def _bearing_deg(doubled: Any) -> Any:
    """Clockwise from true north, from the sum of directions squared, which is the same either way along a row."""
    return np.round(90 - np.degrees(np.angle(doubled)) / 2, 1) % 180


def _rows(found: Findings, trees: Any, gaps: Any) -> Any:
    rows, lines = found.rows, found.rows.lines
    numbers = np.arange(1, len(lines) + 1)
    ends = [to_places(shapely.get_coordinates(shapely.get_point(lines, end))) for end in (0, -1)]
    columns = {
        "row": numbers,
        "block": _text(found.blocks.names_of(rows.block if found.blocks.from_user else np.full(len(lines), -1))),
        "count": np.bincount(rows.row[: len(trees)], minlength=len(lines) + 1)[1:],
        "gaps": np.bincount(gaps["row"], minlength=len(lines) + 1)[1:],
        "spacing_m": trees.groupby("row")["spacing_m"].median().reindex(numbers).round(2).to_numpy(),
        "direction_deg": _bearing_deg((ends[1] - ends[0]) ** 2),
        "length_m": shapely.length(lines).round(1),
    }
    return GeoDataFrame(columns, geometry=found.plane.shapes_to_map(lines), crs=found.plane.crs)


def _blocks(found: Findings, trees: Any, changes: Any) -> Any:
    blocks, pattern, block = found.blocks, found.pattern, found.block[: len(trees)]
    every = pandas.RangeIndex(len(blocks))

    def total(values: Any, where: Array = block) -> Array:
        return np.bincount(where + 1, np.broadcast_to(values, where.shape), len(blocks) + 1)[1:]

    def median(values: Any, digits: int) -> Any:
        return pandas.Series(values).groupby(block).median().reindex(every).round(digits)

    def known(counts: Array, where: Any) -> Any:
        return pandas.Series(counts.astype(int), dtype="Int64").where(np.broadcast_to(where, len(blocks)))

    count, in_rows, gaps = total(1), total(pattern.in_row), total(1, found.block[len(trees) :])
    kinds, kind_of = np.unique(np.append(pattern.kind, IRREGULAR).astype(str), return_inverse=True)
    kind = kinds[np.argmax([total(kind_of[:-1] == number) for number in range(len(kinds))], axis=0)].astype(object)
    kind[count == 0] = None
    regular = (kind != IRREGULAR) & (in_rows > 0)
    typical = pattern.kind == np.append(kind, np.array([None]))[block]
    doubled = pattern.chains.lattice.step**2 * pattern.in_row
    area_ha, counted_ha = shapely.area(blocks.shapes) / 1e4, shapely.area(blocks.counted) / 1e4
    imaged_ha = counted_ha if found.ground.imaged else np.full(len(blocks), np.nan)
    weak = (trees["small_crown"] | trees["low_vigour"]).fillna(False).to_numpy(bool)
    change_block = pandas.Index(blocks.names).get_indexer(changes["block"])
    lost, new = (changes["status"].to_numpy(object) == status for status in ("lost", "new"))
    columns = {
        "block": _text(blocks.names),
        "count": count.astype(int),
        "area_ha": area_ha.round(4),
        "imaged_ha": imaged_ha.round(4),
        "imaged_pct": (100 * pandas.Series(imaged_ha) / area_ha).round(1),
        "per_ha": (count / pandas.Series(counted_ha).where(counted_ha > 0)).round(1),
        "pattern": _text(kind),
        "spacing_m": median(np.where(typical, pattern.spacing_m, np.nan), 2),
        "row_spacing_m": median(np.where(typical, pattern.row_spacing_m, np.nan), 2).where(regular),
        "direction_deg": pandas.Series(_bearing_deg(total(doubled.real) + 1j * total(doubled.imag))).where(regular),
        "off_pattern": total(pattern.off_pattern).astype(int),
        "gaps": gaps.astype(int),
        "stocking_pct": (100 * pandas.Series(in_rows) / (in_rows + gaps)).round(1).where(regular),
        "crown_m": median(trees["crown_m"], 2),
        "vigour": median(trees["vigour"], 3),
        "weak": known(total(weak), total(trees["crown_m"].notna()) > 0),
        "lost": known(total(lost, change_block), found.changes is not None),
        "lost_confirmed": known(
            total(lost & changes["confirmed"].to_numpy(bool), change_block), found.changes is not None
        ),
        "new": known(total(new, change_block), found.changes is not None),
    }
    return GeoDataFrame(columns, geometry=found.plane.shapes_to_map(blocks.shapes), crs=found.plane.crs)
