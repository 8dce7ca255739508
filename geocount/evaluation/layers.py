"""A layer of found points and a layer of labels, brought into one plane that has a true scale."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely
from affine import Affine

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.evaluation.metrics import Comparison
from geocount.labels.labels import Labels, place
from geocount.raster.grid import LON_LAT, PLAIN, Box, Grid, apply, ground_size_m, horizontal
from geocount.raster.header import read_header
from geocount.raster.sources import RASTER_SUFFIXES, Source
from geocount.vector.areas import area_on
from geocount.vector.coordinates import Frame
from geocount.vector.layers import Layer
from geocount.vector.names import split_layer_name
from geocount.vector.record import Record

logger = logging.getLogger(__name__)

_NO_LABELS = Labels.of(Layer("", np.array([], object), None))
# A label clicked on the raster's very edge may round to just off it.
_EDGE_PX = 2
# Labels look partial if their bounds hold under this share of the points, where there are enough to tell.
_COVERED_SHARE, _ENOUGH_POINTS = 2 / 3, 20
# A stand-in raster has pixels of about a metre, and a margin so that points beside the labels are scored.
_STAND_IN_DEGREES, _STAND_IN_MARGIN_PX = 1e-5, 1000


@dataclass(frozen=True)
class Aligned:
    """`comparison` holds the places of `found` and `labels`, in metres, or in pixels where `grid` has no scale.

    `pixel_size_m` is the image's, if known.
    """

    found: Labels
    labels: Labels
    comparison: Comparison
    grid: Grid
    pixel_size_m: float | None

    def only(self, found: Mask, labels: Mask) -> Aligned:
        comparison = self.comparison.only(found, labels)
        return replace(self, found=self.found[found], labels=self.labels[labels], comparison=comparison)

    @property
    def partly_labelled(self) -> bool:
        found, labels = self.comparison.found[self.comparison.found_inside], self.comparison.labels
        if len(found) <= _ENOUGH_POINTS or len(labels) <= 1:
            return False
        return bool(Box.around(labels).holds(found).mean() < _COVERED_SHARE)

    @property
    def diagonal(self) -> float:
        return float(np.hypot(*np.multiply(self.grid.box[2:], self.grid.pixel_m or 1)))

    def to_map(self, points: Array, crs: str | None) -> Array:
        return self.grid.to_map(points / (self.grid.pixel_m or 1), crs)


def align(
    found: Labels, record: Record | None, labels: Labels | None, area: Layer | None, pixel_size_m: float | None
) -> Aligned:
    """`record` is that of the `found` points. No `labels` means no trees."""
    labels = labels or _NO_LABELS
    if area is None and record and record["settings"]["area"]:
        logger.info("Scoring only the area that was searched for %s.", found.name)
        searched = shapely.from_wkt([record["searched_wkt"]])
        area = Layer(found.name, searched, record["rasters"][0]["grid"]["crs"])
    raster = _raster_grid(record, labels)
    grid = raster or _grid_around(found, labels)
    if pixel_size_m and (raster or grid.plain):
        grid = replace(grid, pixel_m=(pixel_size_m, pixel_size_m))

    what = f"the ground of {found.name}"
    (found_px,), (labels_px,) = place(found, [grid], what), place(labels, [grid], what)
    found_kept, labels_kept = (np.isfinite(points).all(axis=1) for points in (found_px, labels_px))
    if raster:
        labels_kept = raster.box.grow(_EDGE_PX).holds(labels_px)
        if not labels_kept.all():
            logger.warning("Left out %d labels of %s that lie off the raster.", (~labels_kept).sum(), labels.name)
    area_px = None if area is None else area_on(area, grid)
    scale = grid.pixel_m or 1
    inside = _inside(area_px, found_px), _inside(area_px, labels_px)
    comparison = Comparison(Path(found.name).stem, found_px * scale, labels_px * scale, *inside)
    pixel_size_m = pixel_size_m or (raster.resolution_m if raster else None)
    return Aligned(found, labels, comparison, grid, pixel_size_m).only(found_kept, labels_kept)


def _inside(area_px: shapely.MultiPolygon | None, points_px: Array) -> Mask:
    if area_px is None:
        return np.ones(len(points_px), bool)
    shapely.prepare(area_px)
    return shapely.intersects_xy(area_px, points_px[:, 0], points_px[:, 1])


def _raster_grid(record: Record | None, labels: Labels) -> Grid | None:
    """The raster that the points came from: by their record, or else the image beside labels that need one."""
    if record and len(record["rasters"]) == 1:
        return Grid.from_json(record["rasters"][0]["grid"])
    if labels.name and labels.crs is None:
        stem = split_layer_name(labels.name)[0]
        for suffix in (*RASTER_SUFFIXES, *(suffix.upper() for suffix in RASTER_SUFFIXES)):
            if stem.with_suffix(suffix).is_file():
                return read_header(Source(str(stem.with_suffix(suffix)))).grid
    return None


def _crs_of(layer: Labels) -> str | None:
    return LON_LAT if layer.frames == (Frame.LON_LAT,) else layer.crs


def _grid_around(found: Labels, labels: Labels) -> Grid:
    """A stand-in raster over the points, for where the real one is not known."""
    if labels.frames == (Frame.UNIT,) or (labels.frames == (Frame.PIXEL,) and _crs_of(found)):
        raise InputError(
            f"{labels.name} is in {labels.frames[0].value}, and the image is not known; "
            "put the image beside it under the same name."
        )
    layers = sorted((found, labels), key=lambda layer: not len(layer))
    lead = next((layer for layer in layers if _crs_of(layer)), None)
    if lead is None:
        reach = max(np.abs(layer.points).max(initial=0) for layer in layers)
        return Grid(int(reach) + 2, int(reach) + 2, PLAIN, None, None)
    crs = _crs_of(lead)
    assert crs is not None
    points = next((layer.points for layer in (lead, *layers) if len(layer)), np.zeros((1, 2)))
    centre = np.median(points, axis=0)
    unit = _STAND_IN_DEGREES if horizontal(crs).is_geographic else 1
    transform = Affine(unit, 0, centre[0], 0, -unit, centre[1])
    box = Box.around(apply(~transform, points)).grow(_STAND_IN_MARGIN_PX)
    transform @= Affine.translation(box.left, box.top)
    return Grid(box.width, box.height, transform, crs, ground_size_m(transform, crs, (-box.left, -box.top)))
