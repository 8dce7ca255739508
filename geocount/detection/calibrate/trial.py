"""Trying a model on samples of a mosaic, to settle the working resolution and the threshold, and to judge the fit."""

import logging
import math
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from geocount.detection.calibrate.fit import measure_fit
from geocount.detection.calibrate.samples import MOST_WINDOWS, WINDOW_PX, look, read_samples
from geocount.detection.calibrate.scale import FAINT, Glimpse, choose_scale
from geocount.detection.schedule.search import Engine
from geocount.model.card import Card
from geocount.options import Length
from geocount.raster.grid import Grid
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import MAX_REDUCTION, Patch, Resampled
from geocount.vector.areas import area_on
from geocount.vector.layers import Layer

logger = logging.getLogger(__name__)

# Enlarging further shows nothing new.
_MOST_ENLARGEMENT = 2
_COARSEST_M = 0.6
# Where the scale is known, the model's own resolution is a sound guess, and zooming in turns weeds into trees.
_PULL = 0.6


class Verdict(NamedTuple):
    resolution: Length
    threshold: float
    fit: float | None


def model_resolution(card: Card, grid: Grid) -> Length:
    if card.resolution_m is None or grid.pixel_m is None:
        return Length(card.plain_reduction, "px")
    return Length(card.resolution_m, "m")


def asked_for(resolution: str | float, card: Card, grid: Grid) -> Length:
    """The size of a working pixel before any sample is seen. `resolution` is "auto", "native" or metres."""
    if isinstance(resolution, float):
        return Length(resolution, "m")
    return Length(1, "px") if resolution == "native" else model_resolution(card, grid)


@dataclass(frozen=True)
class Trial:
    """`engine` is called only once there are pixels."""

    card: Card
    resolution: str | float
    threshold: float | None
    area: Layer | None
    engine: Callable[[], Engine]
    readers: Executor

    def run(self, mosaics: Sequence[Mosaic]) -> Verdict:
        """One verdict for mosaics that adjoin."""
        mosaics, grid = mosaics[:: math.ceil(len(mosaics) / MOST_WINDOWS)], mosaics[0].grid
        usual, lowest = asked_for(self.resolution, self.card, grid), min(FAINT, self.threshold or self.card.threshold)

        @cache
        def glimpse(resolution: float) -> Glimpse:
            size, most = Length(resolution, usual.unit), math.ceil(MOST_WINDOWS / len(mosaics))
            patches = [patch for mosaic in mosaics for patch in self._samples(mosaic, size, most)]
            seen = Glimpse(resolution, patches, look(self.engine(), patches, lowest) if patches else [])
            logger.debug("At %s: %d possible trees in %d windows.", size, sum(map(len, seen.found)), len(patches))
            return seen

        if self.resolution != "auto" or self.card.best_size_px is None:
            resolution, chosen = usual.value, glimpse(usual.value)
        else:
            pixels = [size for mosaic in mosaics for size in (usual.unit == "m" and mosaic.grid.pixel_m) or (1, 1)]
            coarsest = _COARSEST_M if usual.unit == "m" else min(grid.width, grid.height) / WINDOW_PX
            coarsest = max(usual.value, min(coarsest, MAX_REDUCTION * min(pixels)))
            limits, pull = (max(pixels) / _MOST_ENLARGEMENT, coarsest), _PULL * (usual.unit == "m")
            resolution, chosen = choose_scale(glimpse, usual.value, limits, self.card.best_size_px, pull)
        usual_threshold = chosen.threshold(self.card.threshold) if self.card.best_size_px else self.card.threshold
        threshold, size_px = self.threshold or usual_threshold, self.card.best_size_px or self.card.spacing_px
        found = chosen.above(threshold)
        fit = measure_fit(self.engine(), chosen.patches, found, threshold, size_px) if found else None
        return Verdict(Length(resolution, usual.unit), threshold, fit)

    def _samples(self, mosaic: Mosaic, size: Length, most: int) -> list[Patch]:
        image = Resampled.at(mosaic, size).through_overview()
        side_px = self.card.method_options.tile_px or max(WINDOW_PX, 32 * math.ceil(self.card.spacing_px / 6))
        if self.card.method_options.tile_independent:
            side_px = min(side_px, 32 * math.ceil(max(image.grid.box) / 32))
        return read_samples(image, self.area and area_on(self.area, image.grid), side_px, most, self.readers)
