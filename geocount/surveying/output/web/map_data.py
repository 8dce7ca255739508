"""What the page's script draws. Its coordinates run east and south, in hundredths of the trees' mean spacing."""

import base64
import gzip
import json
from collections import defaultdict
from typing import TypedDict

import numpy as np
import pandas
import shapely

from geocount.arrays import Array
from geocount.surveying.imagery.pictures import decode, to_jpeg
from geocount.surveying.output.basemap import TILE_PX, Basemap, TileKey
from geocount.surveying.output.content import Content
from geocount.surveying.output.marks import COLOURS, GAPS, LOST, MARKS, NEW, TREES, Mark, PointLayer
from geocount.surveying.output.text import one_line
from geocount.surveying.point_set import PointSet, to_places, to_xy

_UNITS_PER_SPACING = 100
# Past these, the page leaves out the details of ordinary trees, and the rows, to stay small enough to mail.
_DETAILED_TREES, _ROW_VERTICES = 160_000, 200_000
# The same goes for the imagery of the whole site, and for the close-ups that are added where that is coarse.
_OVERVIEW_BYTES, _CLOSE_UP_BYTES = 6_000_000, 13_000_000
# In spacings: a close-up shows a site, as far as the trees around it.
_CLOSE_UP_REACH = 1.0
_CLOSE_UP_QUALITY = 45
# JPEG spends almost nothing on a blank square of this size.
_JPEG_BLOCK_PX = 16
# In spacings.
_SAME_POINT, _SAME_SITE, _NEXT_SITE = 0.01, 0.5, 2
_DETAILS = {
    "id": "Id",
    "block": "Block",
    "row": "Row",
    "position": "Position",
    "beside": "Next to",
    "class": "Class",
    "crown_m": "Crown, m",
    "height_m": "Height, m",
}


class Imagery(TypedDict):
    """`levels` run from fine to coarse, and map "column,row" to a tile. `pixel` and `tile` are sizes at level 0."""

    corner: list[float]
    pixel: float
    tile: float
    levels: list[dict[str, str]]
    close_ups: dict[str, str]
    close_up_reach: float
    close_ups_complete: bool


def data_url(data: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def _unit_m(content: Content) -> float:
    return content.mean_spacing_m / _UNITS_PER_SPACING


def _to_units(content: Content, places: Array) -> Array:
    left, _, _, top = content.view
    return to_xy((places - complex(left, top)).conj() / _unit_m(content))


def _flat(content: Content, places: Array) -> list[int]:
    numbers: list[int] = _to_units(content, places).round().astype(int).ravel().tolist()
    return numbers


def map_features(content: Content) -> str:
    """JSON, gzipped and in base64."""
    left, bottom, right, top = content.view
    rows = shapely.simplify(content.row_lines, _unit_m(content))
    details = {mark.layer: _details(content, mark.layer) for mark in (TREES, GAPS, LOST)}
    marks = [_mark(content, mark, details[mark.layer]) for mark in MARKS]
    features = {
        "unit_m": _unit_m(content),
        "spacing": _UNITS_PER_SPACING,
        "north": content.on_earth,
        "view": _flat(content, np.array([complex(left, top), complex(right, bottom)])),
        "colours": COLOURS,
        "marks": [mark for mark in marks if mark["count"]],
        "blocks": _paths(content, shapely.boundary(content.block_shapes)),
        "block_names": list(map(one_line, content.tables.blocks["block"])),
        "block_middles": _paths(content, shapely.point_on_surface(content.block_shapes)),
        "rows": _paths(content, rows) if shapely.get_num_coordinates(rows).sum() <= _ROW_VERTICES else [],
        "plots": _paths(content, shapely.boundary(content.on_plane(content.tables.audit))),
    }
    text = json.dumps(features, separators=(",", ":"), default=str)
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4)).decode()


def _paths(content: Content, shapes: Array) -> list[list[list[int]]]:
    """For each shape, the x, y, x, y... of each of its lines."""
    lines, owners = shapely.get_parts(shapely.simplify(shapes, _unit_m(content)), return_index=True)
    numbers = _flat(content, to_places(shapely.get_coordinates(lines)))
    ends = (2 * shapely.get_num_coordinates(lines).cumsum()).tolist()
    paths: list[list[list[int]]] = [[] for _ in shapes]
    for owner, start, end in zip(owners.tolist(), [0, *ends], ends, strict=False):
        paths[owner].append(numbers[start:end])
    return paths


def _mark(content: Content, mark: Mark, details: pandas.DataFrame, later: tuple[Mark, ...] = ()) -> dict[str, object]:
    """`count` is of all its features, but it draws only those that neither its parts nor a `later` part draw."""
    table = content.table(mark.layer)
    drawn = mark.selects(table)
    count = int(drawn.sum())
    for other in (*mark.parts, *later):
        drawn = drawn & ~other.selects(table)
    own = details[drawn].dropna(axis="columns", how="all")
    if mark is TREES and count > _DETAILED_TREES:
        own = own[[]]
    parts = [_mark(content, part, details, mark.parts[index + 1 :]) for index, part in enumerate(mark.parts)]
    return {
        "label": mark.label,
        "name": mark.name,
        "colour": mark.colour,
        "shape": mark.shape,
        "hollow": mark.hollow,
        "ordinary": mark is TREES,
        "visited": mark.layer != "trees",
        "count": count,
        "xy": _flat(content, content.places[mark.layer][drawn]),
        "details": {name: own[name].astype(object).where(own[name].notna(), None).tolist() for name in own},
        "parts": [part for part in parts if part["count"]],
    }


def _details(content: Content, layer: PointLayer) -> pandas.DataFrame:
    table = pandas.DataFrame(content.table(layer)).reset_index(drop=True)
    table["beside"] = None
    if layer != "trees" and len(table):
        table = table.assign(**_place_in_rows(content, layer))
    table["id"] = table["id"].astype("string")  # a script rounds long numbers
    for name in table.columns.intersection(["crown_m", "height_m"]):
        table[name] = table[name].astype(float).round(1)
    return table[[name for name in _DETAILS if name in table]].rename(columns=_DETAILS)


def _place_in_rows(content: Content, layer: PointLayer) -> dict[str, pandas.Series]:
    """A lost tree has the row and position of the gap that it left. What is in no row is placed by a neighbour."""
    trees, gaps = content.tables.trees, content.tables.gaps
    sites = pandas.concat([trees[["row", "position"]], gaps[["row", "position"]]])
    in_row = np.flatnonzero(sites["row"].notna())
    if not len(in_row):
        return {}
    places = np.r_[content.places["trees"], content.places["gaps"]]
    distance_m, nearest = PointSet(places[in_row]).nearest(content.places[layer])
    site = sites.iloc[in_row[nearest]].reset_index(drop=True).astype("Int64")
    spacings = distance_m / content.mean_spacing_m
    left_gap = (in_row[nearest] >= len(trees)) & LOST.selects(content.tables.changes) if layer == "changes" else False
    own = spacings < np.where(left_gap, _SAME_SITE, _SAME_POINT)
    name = "row " + site["row"].astype("string") + ", position " + site["position"].astype("string")
    beside = name.where(~own & (spacings < _NEXT_SITE))
    return {"row": site["row"].where(own), "position": site["position"].where(own), "beside": beside}


def map_imagery(content: Content) -> Imagery | None:
    if (basemap := content.basemap) is None:
        return None
    finest = basemap.finest_level(_OVERVIEW_BYTES)
    close_ups, complete = _close_ups(content, basemap) if finest else ({}, True)

    def by_name(tiles: dict[TileKey, bytes]) -> dict[str, str]:
        return {f"{column},{row}": data_url(jpeg, "image/jpeg") for (column, row), jpeg in tiles.items()}

    return {
        "corner": _to_units(content, np.array(basemap.corner)).tolist(),
        "pixel": basemap.pixel_m / _unit_m(content),
        "tile": basemap.tile_m(0) / _unit_m(content),
        "levels": [by_name(tiles) if level >= finest else {} for level, tiles in enumerate(basemap.levels)],
        "close_ups": by_name(close_ups),
        "close_up_reach": _CLOSE_UP_REACH * _UNITS_PER_SPACING,
        "close_ups_complete": complete,
    }


def _close_ups(content: Content, basemap: Basemap) -> tuple[dict[TileKey, bytes], bool]:
    """Tiles of level 0 that are blank but around the gaps and changes, and whether all of them fitted."""
    reach_m = _CLOSE_UP_REACH * content.mean_spacing_m
    sites_in: dict[TileKey, list[complex]] = defaultdict(list)
    for mark in (GAPS, LOST, NEW):
        for site in content.places[mark.layer][mark.selects(content.table(mark.layer))].tolist():
            around = site.real - reach_m, site.imag - reach_m, site.real + reach_m, site.imag + reach_m
            for key in basemap.keys_within(0, around):
                sites_in[key].append(site)

    tiles: dict[TileKey, bytes] = {}
    spent_bytes = 0
    reach_px = reach_m / basemap.pixel_m + 1
    for key, sites in sites_in.items():
        whole = decode(basemap.levels[0][key])
        kept = np.zeros_like(whole)
        for site_px in basemap.to_pixels(np.array(sites)) - np.multiply(key, TILE_PX):
            left, top = (np.maximum(site_px - reach_px, 0) // _JPEG_BLOCK_PX * _JPEG_BLOCK_PX).astype(int)
            right, bottom = (np.ceil((site_px + reach_px) / _JPEG_BLOCK_PX) * _JPEG_BLOCK_PX).astype(int)
            kept[top:bottom, left:right] = whole[top:bottom, left:right]
        jpeg = to_jpeg(kept, _CLOSE_UP_QUALITY)
        if (spent_bytes := spent_bytes + len(jpeg)) > _CLOSE_UP_BYTES:
            return tiles, False
        tiles[key] = jpeg
    return tiles, True
