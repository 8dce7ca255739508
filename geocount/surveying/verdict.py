"""How far the detector's count can be trusted, overall and in each block."""

import numpy as np
import shapely
from shapely.geometry.base import BaseGeometry

from geocount.arrays import Array
from geocount.raster.grid import Grid
from geocount.surveying.plane import Plane
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.record import Record

RELIABLE, DOUBTFUL, UNKNOWN = "reliable", "doubtful", "unknown"
# All that geocount 0.1 could doubt.
_POOR_FIT = "the model that found the trees fitted the imagery poorly"
_MOST_NAMED = 5
# A block is doubtful if over this share of its ground is, and a total if over this share of its trees are.
_DOUBTFUL_SHARE = 0.1


def overall_verdict(layer: TreeLayer) -> tuple[bool | None, str | None]:
    """Whether the count is reliable, or None if nothing judged it; and why not, in whole sentences."""
    reasons = []
    if failed := layer.record.get("failed"):
        names = ", ".join(failed[:_MOST_NAMED]) + (" and others" if len(failed) > _MOST_NAMED else "")
        reasons.append(f"This count is partial: it leaves out {len(failed)} raster(s) that failed ({names}).")
    if layer.record.get("reliable") is False:
        reasons.append(f"This count is unreliable: {_clause(layer.record.get('reason'))}.")
    return (False, " ".join(reasons)) if reasons else (layer.record.get("reliable"), None)


def pooled_verdict(records: list[Record]) -> tuple[bool | None, str | None]:
    """For the sum of several counts; the reason is a clause."""
    judged = [record for record in records if record.get("reliable") is not None]
    doubted = [record for record in judged if not record["reliable"]]
    if not doubted:
        return (True if judged else None), None
    if sum(record["count"] + 1 for record in doubted) <= _DOUBTFUL_SHARE * sum(record["count"] for record in judged):
        return True, None
    return False, _clause(max(doubted, key=lambda record: record["count"]).get("reason"))


def _clause(reason: str | None) -> str:
    return reason[0].lower() + reason[1:].rstrip(".") if reason else _POOR_FIT


def block_verdicts(layer: TreeLayer, plane: Plane, blocks: Array) -> tuple[Array, Array]:
    """The verdict on each block's ground, and the reason for each doubtful one."""
    verdict, reason = np.full(len(blocks), UNKNOWN, object), np.full(len(blocks), None, object)
    rasters = [raster for raster in layer.record.get("rasters", ()) if raster.get("reliable") is not None]
    if not rasters:
        return verdict, reason
    outlines = [_outline(raster, plane) for raster in rasters]
    verdict[_largest_cover(blocks, outlines, 1 - _DOUBTFUL_SHARE) >= 0] = RELIABLE

    # A raster that is doubted as a whole, as by geocount 0.1, is one doubtful place.
    marked = layer.record.get("doubtful", ())
    places = [plane.shapes_from(shapely.from_wkt(str(place["ground_wkt"])), layer.record_crs) for place in marked]
    reasons = [place["reason"] for place in marked]
    for raster, outline in zip(rasters, outlines, strict=True):
        if not raster["reliable"] and not (marked and raster.get("doubtful_places")):
            places.append(outline)
            reasons.append(raster.get("reason"))
    place = _largest_cover(blocks, places, _DOUBTFUL_SHARE)
    verdict[place >= 0] = DOUBTFUL
    reason[place >= 0] = [_clause(reasons[each]) for each in place[place >= 0]]
    return verdict, reason


def _outline(raster: Record, plane: Plane) -> BaseGeometry:
    grid = Grid.from_json(raster["grid"])
    return plane.shapes_from(shapely.Polygon(grid.to_map(grid.corners_px)), grid.crs)


def _largest_cover(blocks: Array, covers: list[BaseGeometry], least_share: float) -> Array:
    """For each block that `covers` cover over this share of, the one that covers most of it; else -1."""
    shapes = np.array(covers, object)
    cover, block = shapely.STRtree(blocks).query(shapes, "intersects")
    shared_m2 = shapely.area(shapely.intersection(shapes[cover], blocks[block]))
    largest, order = np.full(len(blocks), -1), np.argsort(shared_m2)
    largest[block[order]] = cover[order]
    return np.where(np.bincount(block, shared_m2, len(blocks)) > least_share * shapely.area(blocks), largest, -1)
