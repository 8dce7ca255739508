"""Choosing the working resolution and the threshold, with a model that measures the crowns that it finds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

from geocount.arrays import Array
from geocount.detection.calibrate.samples import distances_px
from geocount.raster.reader import Patch

# Resolutions come in quarter octaves, so that a slightly different export of a raster gets the same one.
_STEPS_AN_OCTAVE = 4
_ZOOM = 3
# Trees are still counted well at this many times below their best size.
_MOST_PULL = 1.45
# Shares of the ground that confident trees account for. Above the first, no other scale could do much better;
# below the second, there are no trees to fit a scale to.
_CONVINCING, _NEGLIGIBLE = 0.25, 0.005
_CLEAR_PX = 20
# Scores from which a point counts towards the confidence, and is measured.
FAINT, _LIKELY = 0.12, 0.4
_BELOW_CONFIDENCE, _LOWEST_THRESHOLD = 0.3, 0.3


@dataclass(frozen=True)
class Glimpse:
    """Windows at one `resolution`, and for each the rows of (x, y, score, crown diameter) that were found in it."""

    resolution: float
    patches: Sequence[Patch]
    found: Sequence[Array]

    def above(self, threshold: float) -> list[Array]:
        return [rows[rows[:, 2] >= threshold] for rows in self.found]

    def threshold(self, highest: float) -> float:
        """Where trees are clear, a middling score marks something else; where they are not, it is all that they get."""
        if self.explained < _NEGLIGIBLE:
            return highest
        scores = np.concatenate(self.above(FAINT))[:, 2]
        confidence = float(scores @ scores / scores.sum())
        return min(max(round(confidence - _BELOW_CONFIDENCE, 2), _LOWEST_THRESHOLD), highest)

    def _sizes_px(self) -> tuple[Array, Array]:
        """Each tree's size, the geometric mean of its crown and its distance to the next, and how sure it is."""
        sizes_px, weights = [np.empty(0)], [np.empty(0)]
        for rows in self.above(_LIKELY):
            apart_px = distances_px(rows, rows) + np.diag(np.full(len(rows), np.inf))
            crowns_px = rows[:, 3]
            sizes_px.append(np.sqrt(crowns_px * np.minimum(apart_px.min(axis=1, initial=np.inf), 2.5 * crowns_px)))
            weights.append(rows[:, 2] ** 4)
        return np.concatenate(sizes_px), np.concatenate(weights)

    @property
    def explained(self) -> float:
        sizes_px, weights = self._sizes_px()
        # Far too coarse, any texture passes for a crowd of tiny trees.
        weights = weights * np.minimum(sizes_px / _CLEAR_PX, 1) ** 2
        return float(weights @ sizes_px**2 / max(1, sum(patch.valid.sum() for patch in self.patches)))

    @property
    def size_px(self) -> float:
        """Of the median tree, counting the sure ones most."""
        sizes_px, weights = self._sizes_px()
        order = sizes_px.argsort()
        return float(np.interp(weights.sum() / 2, weights[order].cumsum(), sizes_px[order]))


def choose_scale(
    glimpse: Callable[[float], Glimpse], usual: float, limits: tuple[float, float], best_size_px: float, pull: float
) -> tuple[float, Glimpse]:
    """The resolution at which trees are about `best_size_px`, and a glimpse at or beside it.

    `usual` and its `limits` are resolutions in any one unit.
    `pull` is the share of the way, in octaves, that the choice is drawn back towards `usual`.
    """

    def rung(resolution: float) -> float:
        steps = round(_STEPS_AN_OCTAVE * math.log2(resolution / usual))
        return max(limits[0], min(usual * 2 ** (steps / _STEPS_AN_OCTAVE), limits[1]))

    def suiting(*seen: Glimpse) -> float:
        exact = geometric_mean(each.resolution * each.size_px for each in seen) / best_size_px
        return rung(exact * min((usual / exact) ** pull, _MOST_PULL))

    def beside(resolution: float, seen: Glimpse) -> bool:
        return abs(math.log2(resolution / seen.resolution)) < 1.2 / _STEPS_AN_OCTAVE

    first = best = glimpse(rung(usual))
    # Saplings are invisible, and giants shapeless, at a scale that is far from their own.
    for power in (-1, *range(1, int(math.log(limits[1] / usual, _ZOOM)) + 1)):
        other = rung(usual * _ZOOM**power)
        if best.explained < _CONVINCING and abs(math.log2(other / first.resolution)) > 0.7:
            best = max(best, glimpse(other), key=lambda each: each.explained * (1 + 0.75 * pull * (each is first)))
    if best.explained < _NEGLIGIBLE:
        return first.resolution, first
    if beside(resolution := suiting(best), best):
        return resolution, best
    # A second opinion from near the right scale. Going on would not settle: leaves look like smaller trees.
    if (closer := glimpse(resolution)).explained < _NEGLIGIBLE:
        return best.resolution, best
    resolution = suiting(best, closer, closer)
    return resolution, closer if beside(resolution, closer) else glimpse(resolution)
