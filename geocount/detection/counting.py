"""Counting one mosaic, region by region."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.calibrate.cells import Cells
from geocount.detection.calibrate.other_scales import Scale, ScaleFinder, grown_trees, not_among
from geocount.detection.calibrate.scale import Ladder, choose_scale, usual_resolution
from geocount.detection.calibrate.verdict import Evidence
from geocount.detection.models import Models
from geocount.detection.regions import BORDER_SPACINGS, SMALL_PX, Region, ScaleCounter
from geocount.detection.schedule.searcher import Preview, Searcher, pixel_size_of
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.raster.mosaic import Mosaic

# An unclear crown reads too wide, by about this power of its score. See the crown errors in docs/figures.md.
_CROWN_DOUBT_POWER = 0.5


@dataclass(frozen=True)
class Count:
    """Positions and lengths are from the mosaic's top left corner, in metres or, with no scale, in its pixels.

    `faint` holds the points that fell short of their threshold. `resolution` is the one that suits most trees, and
    `reduction` the same in the mosaic's own pixels.
    """

    mosaic: Mosaic
    card: Card
    trees: Detections
    faint: Detections
    searched: shapely.MultiPolygon
    regions: list[Region]
    resolution: float
    reduction: float
    preview: Preview | None

    @property
    def name(self) -> str:
        first, *others = (block.header.source.name for block in self.mosaic.blocks)
        return f"{first} and {len(others)} more" if others else first

    @property
    def scaled(self) -> bool:
        return self.mosaic.grid.pixel_m is not None

    @property
    def hectares(self) -> float | None:
        return self.searched.area / 10_000 if self.scaled else None

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.pooled([region.evidence for region in self.regions])

    def to_map(self, xy: Array, crs: str | None) -> Array:
        return self.mosaic.grid.to_map(xy / pixel_size_of(self.mosaic.grid), crs)

    def shape_to_map(self, shape: shapely.Geometry, crs: str | None) -> shapely.Geometry:
        # The steps of the working pixels say nothing about the ground.
        return shapely.transform(shapely.simplify(shape, 0.75 * self.resolution), lambda xy: self.to_map(xy, crs))


def fixed_resolution(asked: str | float, card: Card, searcher: Searcher) -> float | None:
    """What --resolution ("auto", "native" or metres) settles before any pixel is seen, if anything."""
    if isinstance(asked, float):
        return asked
    if asked == "native":
        return float(searcher.pixel_size.min())
    return None if card.best_size_px else usual_resolution(card, searcher)


def count_mosaic(
    searcher: Searcher, models: Models, asked_resolution: str | float, threshold: float | None, *, draws_preview: bool
) -> Count:
    card = models.counter.card
    fixed = fixed_resolution(asked_resolution, card, searcher)
    searcher.expect(fixed or usual_resolution(card, searcher))
    ladder = Ladder.of(searcher, card)
    # A plain picture may turn out small at any size.
    may_be_small = _is_small(searcher, ladder.usual) or not searcher.mosaic.grid.pixel_m
    scout = models.quickest
    resolution = fixed or choose_scale(searcher, scout, (models.careful() if may_be_small else models).counter, ladder)
    # As it is reported, so that asking for that gives the same views and cells.
    resolution = float(searcher.image(resolution).across * searcher.pixel_size[0])
    if _is_small(searcher, resolution):
        models = models.careful()

    first = searcher.search_all(models.counter, resolution, draws_preview=draws_preview)
    cells = Cells.over(searcher.bounds, resolution, first.searched)
    base = Scale(resolution, np.ones(cells.shape, bool), first.trees)
    others = [] if fixed else ScaleFinder(searcher, scout, models.counter, ladder, cells, base).other_scales()

    # Each cell belongs to the finest scale that searched it. A coarser one still gives the trees that it saw clearly.
    scales = sorted([base, *others], key=lambda scale: -scale.resolution)
    owner = np.max([number * scale.mask for number, scale in enumerate(scales)], axis=0)
    trees, faint, regions = Detections.none(), Detections.none(), []
    for number, scale in enumerate(scales):
        own = scale.mask & (owner == number)
        counted = ScaleCounter(searcher, cells, scale, own, threshold).count(models)
        wanted = cells.touches(own, counted.trees.xy, BORDER_SPACINGS * card.spacing_px * scale.resolution)
        if card.best_size_px:
            wanted |= grown_trees(counted.trees, scale.resolution, card.best_size_px)
        trees = Detections.concatenate([trees, not_among(counted.trees[wanted], trees)])
        faint = Detections.concatenate([faint, counted.faint[own[cells.of(counted.faint.xy)]]])
        regions += counted.regions
    searcher.finish()

    image = searcher.image(resolution)
    return Count(
        searcher.mosaic,
        card,
        replace(trees, crown=trees.crown * trees.score**_CROWN_DOUBT_POWER).in_reading_order(),
        faint,
        first.searched,
        regions,
        float(image.grid.resolution_m or image.across),
        float(image.across),
        first.preview,
    )


def _is_small(searcher: Searcher, resolution: float) -> bool:
    area = np.prod(searcher.bounds[2:]) if searcher.area is None else searcher.area.area
    return bool(area / resolution**2 <= SMALL_PX)
