"""The resolution that suits most of a mosaic's trees, from a few windows, with a model that measures crowns."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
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

SAMPLE_PX = 192
# Windows stand in rows, as a striped file decodes a whole row for any part of it. Later lattices are tried only
# where earlier ones fall on too little imagery.
_LATTICES = (3, 4, 7, 12)
_ENOUGH_IMAGED_SHARE = 0.4
# Resolutions come in steps, so that a slightly different export of a raster gets the same one.
_STEPS_AN_OCTAVE = 8
# A network still sees trees that are this many times too large or too small, if only to measure them.
ZOOM = 2.5
# Resolutions closer than this show much the same.
_DISTINCT_OCTAVES = 0.6
# Trees within this many octaves of the best size are counted well as they are.
TOLERANCE_OCTAVES = 0.7
# Enlarging further shows nothing new.
_MOST_ENLARGEMENT = 2.5
_COARSEST_M = 0.9
# A plain picture is reduced until its shorter side is no less than this.
_SMALLEST_SIDE_PX = 80
# Shares of the ground that sure trees account for. Above the first, no other scale could do much better;
# below the second, there are no trees to fit a scale to.
CONVINCING, NEGLIGIBLE = 0.25, 0.004
# Where the scale is known, the model's own resolution is a sound guess, and zooming in turns weeds into trees. So
# the choice is drawn this share of the way back to it, in octaves, but by no more than the factor that follows.
_PULL, _MOST_PULL = 0.3, 1.2
_USUAL_ADVANTAGE = 1.45
# Too fine a scale makes hundreds of trees of scrub, and too coarse a one loses a few. So the ground that is
# explained counts with this power of the resolution.
_COARSE_ADVANTAGE_POWER = 0.4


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
        if abs(steps) == 1:  # too near to matter, and the usual one has been sampled already
            steps = 0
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

    @property
    def shows_trees(self) -> bool:
        return self.explained_share >= NEGLIGIBLE


@dataclass(frozen=True)
class _Trials:
    """Tries one model at any resolution."""

    searcher: Searcher
    model: Model
    ladder: Ladder
    _done: dict[float, _Trial] = field(default_factory=dict)

    @property
    def _scaled(self) -> bool:
        return self.searcher.mosaic.grid.pixel_m is not None

    @property
    def _best_size_px(self) -> float:
        assert self.model.card.best_size_px
        return self.model.card.best_size_px

    def at(self, resolution: float) -> _Trial:
        if resolution not in self._done:
            windows = _spread_windows(self.searcher, self.model, resolution)
            sizes = Sizes.of(each_once(windows))
            whole_area = np.prod(self.searcher.bounds[2:] - self.searcher.bounds[:2])
            imaged_area = min(sum(window.imaged_area for window in windows), whole_area)
            share = sizes.explained_area(self._best_size_px * resolution).sum() / imaged_area if imaged_area else 0
            logger.debug("%s at %.3g: %d trees explain %.3f.", self.model.name, resolution, len(sizes.xy), share)
            self._done[resolution] = _Trial(resolution, sizes, float(share))
        return self._done[resolution]

    def is_new(self, resolution: float) -> bool:
        return all(octaves_apart(resolution, tried) > _DISTINCT_OCTAVES for tried in self._done)

    def ranked(self) -> list[_Trial]:
        """Those that showed trees, the best first."""

        def merit(trial: _Trial) -> float:
            is_usual = self._scaled and octaves_apart(trial.resolution, self.ladder.usual) < _DISTINCT_OCTAVES
            advantage = trial.resolution**_COARSE_ADVANTAGE_POWER * (_USUAL_ADVANTAGE if is_usual else 1)
            return float(trial.explained_share * advantage)

        return sorted((trial for trial in self._done.values() if trial.shows_trees), key=merit, reverse=True)

    @property
    def convinced(self) -> bool:
        return any(trial.explained_share >= CONVINCING for trial in self._done.values())

    def suiting(self, *trials: _Trial) -> float:
        exact = geometric_mean(trial.sizes.typical for trial in trials) / self._best_size_px
        pull = np.clip((self.ladder.usual / exact) ** _PULL, 1 / _MOST_PULL, _MOST_PULL) if self._scaled else 1
        return self.ladder.nearest(exact * pull)

    def will_do(self, resolution: float) -> bool:
        """Whether it shows trees, of about the best size."""
        trial = self.at(resolution)
        if not trial.shows_trees:
            return False
        return octaves_apart(trial.sizes.typical, self._best_size_px * resolution) < TOLERANCE_OCTAVES

    def try_ladder(self) -> None:
        """Saplings are invisible, and giants shapeless, at a scale that is far from their own."""
        coarser = range(1, math.ceil(math.log(self.ladder.coarsest / self.ladder.usual, ZOOM)) + 1)
        for power in (0, *coarser, -1, -2):
            resolution = self.ladder.nearest(self.ladder.usual * ZOOM**power)
            # With no scale to go by, a crown's lobes can pass for an orchard, so the coarser ones are always tried.
            settled = self.convinced and (self._scaled or power < 0)
            if not settled and self.is_new(resolution):
                self.at(resolution)


def choose_scale(searcher: Searcher, scout: Model, judge: Model, ladder: Ladder) -> float:
    """The resolution at which a typical tree has the best size. A quick `scout` proposes some to a slow `judge`."""
    trials = scouted = _Trials(searcher, scout, ladder)
    usual = ladder.nearest(ladder.usual)
    knows_scale = scout.card.prefers_own_scale and searcher.mosaic.grid.pixel_m is not None
    if knows_scale and scouted.will_do(usual):
        return usual
    scouted.try_ladder()
    # Among scattered trees of all sizes, a coarser scale sees only the large ones, and so seems to fit.
    if knows_scale and not scouted.convinced and scouted.at(usual).shows_trees:
        return usual
    if judge is not scout:
        trials = _Trials(searcher, judge, ladder)
        for resolution in [*map(scouted.suiting, scouted.ranked()), usual]:
            if not trials.convinced and trials.is_new(resolution):
                trials.at(resolution)
    if not trials.ranked():
        return usual

    best = trials.ranked()[0]
    resolution = trials.suiting(best)
    if octaves_apart(resolution, best.resolution) < _DISTINCT_OCTAVES / 2:
        return resolution
    # A second look from near the right scale. Going on would not settle: leaves look like smaller trees.
    closer = trials.at(resolution)
    return trials.suiting(best, closer, closer) if closer.shows_trees else best.resolution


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
    side = (model.card.tile_px or SAMPLE_PX) * resolution
    windows: list[Window] = []
    wanted_area, counts_before = 0.0, None
    # The frozen encoder is slow enough to start with fewer.
    for most in (2, *_LATTICES[:2]) if model.card.foundation else _LATTICES:
        counts = np.clip((extent / side + 0.25).round(), 1, most).astype(int).tolist()
        if counts == counts_before:
            break
        counts_before = counts
        shares = np.meshgrid(*((np.arange(count) + 0.5) / count for count in counts))
        centres = corner + extent * np.stack(shares, axis=-1).reshape(-1, 2)
        if searcher.area is not None:
            centres = centres[shapely.dwithin(searcher.area, shapely.points(centres), side / 4)]
        windows += [window for window in searcher.sample(model, resolution, centres, SAMPLE_PX) if window.imaged_area]
        wanted_area = wanted_area or _ENOUGH_IMAGED_SHARE * math.prod(counts) * np.minimum(extent, side).prod()
        if sum(window.imaged_area for window in windows) >= wanted_area:
            break
    return windows
