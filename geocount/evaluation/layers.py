"""A layer of found points and a layer of labels, brought into one plane that has a true scale."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from affine import Affine

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.evaluation.metrics import Comparison
from geocount.labels.files import labels_for, read_labels
from geocount.labels.labels import Frame, Labels, place
from geocount.raster.grid import LON_LAT, PLAIN, Box, Grid, apply, ground_size_m, horizontal
from geocount.raster.header import read_header
from geocount.raster.sources import RASTER_SUFFIXES, Source
from geocount.vector.areas import area_on
from geocount.vector.layers import Layer, split_layer_name
from geocount.vector.record import read_record

logger = logging.getLogger(__name__)

_NO_LABELS = Labels("", np.empty((0, 2)), (Frame.MAP,))


@dataclass(frozen=True)
class Aligned:
    """`comparison` is in metres, or in pixels where `grid` has no scale. `pixel_size_m` is the image's, if known."""

    comparison: Comparison
    grid: Grid
    pixel_size_m: float | None

    @property
    def partly_labelled(self) -> bool:
        """Whether over a third of the points lie beyond the labels' bounds."""
        found, labels = self.comparison.found[self.comparison.found_inside], self.comparison.labels
        return len(found) > 20 and len(labels) > 1 and Box.around(labels).holds(found).mean() < 2 / 3

    @property
    def diagonal(self) -> float:
        return float(np.hypot(*np.multiply(self.grid.box[2:], self.grid.pixel_m or 1)))

    def to_map(self, points: Array, crs: str | None) -> Array:
        return self.grid.to_map(points / (self.grid.pixel_m or 1), crs)


def align(points: Any, labels: Labels | None, area: Layer | None, pixel_size_m: float | None) -> Aligned:
    """`points` is a file or a table. No `labels` means no trees."""
    found = labels_for(read_labels(points), "")
    labels = labels or _NO_LABELS
    record = read_record(points)
    raster = _raster_grid(record, labels)
    if area is None and record and record["settings"]["area"]:
        logger.info("Scoring only the area that was searched for %s.", found.name)
        area = Layer(
            found.name, np.array([shapely.from_wkt(record["searched_wkt"])]), record["rasters"][0]["grid"]["crs"]
        )
    grid = raster or _grid_around(found, labels)
    if pixel_size_m and (raster or grid.plain):
        grid = replace(grid, pixel_m=(pixel_size_m, pixel_size_m))
    what = f"the ground of {found.name}"
    (found_px,), (labels_px,) = place(found, [grid], what), place(labels, [grid], what)
    if raster and not (near := raster.box.grow(2).holds(labels_px)).all():
        logger.warning("Left out %d labels of %s that lie off the raster.", (~near).sum(), labels.name)
        labels_px = labels_px[near]
    found_px, labels_px = (own[np.isfinite(own).all(axis=1)] for own in (found_px, labels_px))

    area_px = area and area_on(area, grid)
    shapely.prepare(area_px)
    inside = [
        np.ones(len(own), bool) if area is None else shapely.intersects_xy(area_px, *own.T)
        for own in (found_px, labels_px)
    ]
    scale = grid.pixel_m or 1
    return Aligned(
        Comparison(Path(found.name).stem, found_px * scale, labels_px * scale, *inside),
        grid,
        pixel_size_m or (raster.resolution_m if raster else None),
    )


def _raster_grid(record: dict[str, Any] | None, labels: Labels) -> Grid | None:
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
    layers = sorted((found, labels), key=lambda layer: not len(layer.points))
    lead = next((layer for layer in layers if _crs_of(layer)), None)
    if lead is None:
        reach = max(np.abs(layer.points).max(initial=0) for layer in layers)
        return Grid(int(reach) + 2, int(reach) + 2, PLAIN, None, None)
    crs = _crs_of(lead)
    assert crs is not None
    points = lead.points if len(lead.points) or not len(layers[0].points) else layers[0].points
    points = points if len(points) else np.zeros((1, 2))
    centre = np.median(points, axis=0)
    unit = 1e-5 if horizontal(crs).is_geographic else 1
    transform = Affine(unit, 0, centre[0], 0, -unit, centre[1])
    # A margin, so that a few points beside the labels are scored rather than refused.
    box = Box.around(apply(~transform, points)).grow(1000)
    transform @= Affine.translation(box.left, box.top)
    return Grid(box.width, box.height, transform, crs, ground_size_m(transform, crs, (-box.left, -box.top)))
