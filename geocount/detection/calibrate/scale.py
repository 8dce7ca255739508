"""The resolution that suits most of a mosaic's trees, from a few windows, with a model that measures crowns."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from statistics import geometric_mean

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.detection.calibrate.sizes import Sizes
from geocount.detection.schedule.searcher import Searcher, Window
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.points.detections import Detections

logger = logging.getLogger(__name__)

WINDOW_PX = 192
# Windows stand in rows, as a striped file decodes a whole row for any part of it. Later lattices are tried only
# where earlier ones fall on too little imagery.
_LATTICES = (3, 4, 7, 12)
_ENOUGH_IMAGED_SHARE = 0.4
# Resolutions come in steps, so that a slightly different export of a raster gets the same one.
_STEPS_AN_OCTAVE = 8
# A network still sees trees that are this many times too large or too small, if only to measure them.
ZOOM = 2.5
# Enlarging further shows nothing new.
_MOST_ENLARGEMENT = 2.5
_COARSEST_M = 0.9
# A plain picture is reduced until its shorter side is no less than this.
_SMALLEST_SIDE_PX = 64
# Shares of the ground that sure trees account for. Above the first, no other scale could do much better;
# below the second, there are no trees to fit a scale to.
CONVINCING, NEGLIGIBLE = 0.25, 0.004
# Where the scale is known, the model's own resolution is a sound guess, and zooming in turns weeds into trees. So
# the choice is drawn this share of the way back to it, in octaves, but by no more than the factor that follows.
_PULL, _MOST_PULL = 0.3, 1.2
_USUAL_ADVANTAGE = 1.45


@dataclass(frozen=True)
class Ladder:
    """The resolutions that a mosaic may be searched at."""

    usual: float
    finest: float
    coarsest: float

    @classmethod
    def of(cls, searcher: Searcher, card: Card) -> Ladder:
        grid, usual = searcher.mosaic.grid, usual_resolution(card, searcher)
        coarsest = _COARSEST_M if grid.pixel_m else min(grid.width, grid.height) / _SMALLEST_SIDE_PX
        finest = float(searcher.pixel_size.max()) / _MOST_ENLARGEMENT
        return cls(usual, finest, searcher.possible(max(usual, coarsest)))

    def nearest(self, resolution: float) -> float:
        steps = round(_STEPS_AN_OCTAVE * math.log2(resolution / self.usual))
        return max(self.finest, min(self.usual * 2 ** (steps / _STEPS_AN_OCTAVE), self.coarsest))


def usual_resolution(card: Card, searcher: Searcher) -> float:
    """The model's own, in the searcher's unit."""
    if card.resolution_m and searcher.mosaic.grid.pixel_m:
        return card.resolution_m
    return card.plain_reduction * float(searcher.pixel_size.min())


def octaves_apart(first: float, second: float) -> float:
    return abs(math.log2(first / second))


@dataclass(frozen=True)
class _Trial:
    """What the windows showed at one resolution."""

    resolution: float
    sizes: Sizes
    explained_share: float


def choose_scale(searcher: Searcher, model: Model, ladder: Ladder) -> float:
    """The resolution at which the median tree has the model's best size."""
    best_size_px = model.card.best_size_px
    assert best_size_px
    scaled = searcher.mosaic.grid.pixel_m is not None

    @cache
    def trial(resolution: float) -> _Trial:
        windows = _spread_windows(searcher, model, resolution)
        sizes = Sizes.of(each_once(windows))
        imaged_area = min(
            sum(window.imaged_area for window in windows), np.prod(searcher.bounds[2:] - searcher.bounds[:2])
        )
        share = sizes.explained_area(best_size_px * resolution).sum() / imaged_area if imaged_area else 0
        logger.debug("At %.3g, %d trees explain %.3f of %d windows.", resolution, len(sizes.xy), share, len(windows))
        return _Trial(resolution, sizes, float(share))

    def suiting(*trials: _Trial) -> float:
        exact = geometric_mean(each.sizes.median for each in trials) / best_size_px
        pull = np.clip((ladder.usual / exact) ** _PULL, 1 / _MOST_PULL, _MOST_PULL) if scaled else 1
        return ladder.nearest(exact * pull)

    def merit(each: _Trial) -> float:
        return each.explained_share * (_USUAL_ADVANTAGE if scaled and each is first else 1)

    first = best = trial(ladder.nearest(ladder.usual))
    # Saplings are invisible, and giants shapeless, at a scale that is far from their own.
    coarser = range(1, math.ceil(math.log(ladder.coarsest / ladder.usual, ZOOM)) + 1)
    tried = [first.resolution]
    for power in (*coarser, -1, -2):
        resolution = ladder.nearest(ladder.usual * ZOOM**power)
        # With no scale to go by, a crown's lobes can pass for an orchard, so the coarser ones are always tried.
        settled = best.explained_share >= CONVINCING and (scaled or power < 0)
        if not settled and min(octaves_apart(resolution, other) for other in tried) > 0.7:
            tried.append(resolution)
            best = max(best, trial(resolution), key=merit)
    if best.explained_share < NEGLIGIBLE:
        return first.resolution

    resolution = suiting(best)
    if octaves_apart(resolution, best.resolution) < 0.3:
        return resolution
    # A second opinion from near the right scale. Going on would not settle: leaves look like smaller trees.
    closer = trial(resolution)
    return best.resolution if closer.explained_share < NEGLIGIBLE else suiting(best, closer, closer)


def each_once(windows: Sequence[Window]) -> Detections:
    """The windows' trees. On a small raster they overlap, and the earlier one has the ground."""
    parts = []
    for number, window in enumerate(windows):
        trees = window.trees
        for earlier in windows[:number]:
            trees = trees[~in_bounds(trees.xy, earlier.bounds)]
        parts.append(trees)
    return Detections.concatenate(parts)


def in_bounds(xy: Array, bounds: Array) -> Array:
    inside: Array = ((xy >= bounds[:2]) & (xy < bounds[2:])).all(axis=1)
    return inside


def _spread_windows(searcher: Searcher, model: Model, resolution: float) -> list[Window]:
    """Windows on the imagery, spread evenly."""
    corner, extent = searcher.bounds[:2], searcher.bounds[2:] - searcher.bounds[:2]
    side = (model.card.tile_px or WINDOW_PX) * resolution
    windows: list[Window] = []
    wanted_area, counts_before = 0.0, None
    for most in _LATTICES:
        counts = np.clip((extent / side + 0.25).round(), 1, most).astype(int).tolist()
        if counts == counts_before:
            break
        counts_before = counts
        shares = np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts))
        centres = corner + extent * np.stack(shares, axis=-1).reshape(-1, 2)
        if searcher.area is not None:
            centres = centres[shapely.dwithin(searcher.area, shapely.points(centres), side / 4)]
        windows += [window for window in searcher.sample(model, resolution, centres, WINDOW_PX) if window.imaged_area]
        wanted_area = wanted_area or _ENOUGH_IMAGED_SHARE * math.prod(counts) * np.minimum(extent, side).prod()
        if sum(window.imaged_area for window in windows) >= wanted_area:
            break
    return windows
