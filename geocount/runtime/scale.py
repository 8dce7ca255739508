"""Choosing the working resolution, with a model that measures the crowns that it finds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array
from geocount.raster.reader import Patch
from geocount.runtime.samples import distances_px

# Resolutions come in quarter octaves, so that a slightly different export of a raster gets the same one.
_STEPS_AN_OCTAVE = 4
_ZOOM = 3
# Shares of the ground that confident trees account for. Above the first, no other scale could do much better;
# below the second, there are no trees to fit a scale to.
_CONVINCING, _NEGLIGIBLE = 0.3, 0.01
_REFINEMENTS = 2
_SIZE_QUANTILE = 0.4


@dataclass(frozen=True)
class Glimpse:
    """Windows at one `resolution`, and for each the rows of (x, y, score, crown diameter) that were found in it."""

    resolution: float
    patches: Sequence[Patch]
    found: Sequence[Array]

    def _sizes_px(self) -> tuple[Array, Array]:
        """Each tree's size, the geometric mean of its crown and its distance to the next, and how sure it is."""
        sizes_px, weights = [np.empty(0)], [np.empty(0)]
        for rows in self.found:
            apart_px = distances_px(rows, rows) + np.diag(np.full(len(rows), np.inf))
            crowns_px = rows[:, 3]
            sizes_px.append(np.sqrt(crowns_px * np.minimum(apart_px.min(axis=1, initial=np.inf), 2.5 * crowns_px)))
            weights.append(rows[:, 2] ** 4)
        return np.concatenate(sizes_px), np.concatenate(weights)

    @property
    def explained(self) -> float:
        sizes_px, weights = self._sizes_px()
        return float(weights @ sizes_px**2 / max(1, sum(patch.valid.sum() for patch in self.patches)))

    @property
    def size_px(self) -> float:
        """Of a smallish tree: a large one survives a fine scale better than a small one does a coarse scale."""
        sizes_px, weights = self._sizes_px()
        order = sizes_px.argsort()
        return float(np.interp(_SIZE_QUANTILE * weights.sum(), weights[order].cumsum(), sizes_px[order]))


def choose_scale(
    glimpse: Callable[[float], Glimpse], usual: float, finest: float, coarsest: float, best_size_px: float
) -> Glimpse:
    """The glimpse whose trees are nearest to `best_size_px`. The three resolutions share any one unit."""

    def rung(resolution: float) -> float:
        steps = round(_STEPS_AN_OCTAVE * math.log2(resolution / usual))
        return min(max(usual * 2 ** (steps / _STEPS_AN_OCTAVE), finest), max(coarsest, finest))

    first = best = glimpse(rung(usual))
    # Saplings are invisible, and giants shapeless, at a scale that is far from their own.
    others = [usual / _ZOOM, *(usual * _ZOOM**power for power in range(1, int(math.log(coarsest / usual, _ZOOM)) + 1))]
    for resolution in map(rung, others):
        if best.explained < _CONVINCING and abs(math.log2(resolution / first.resolution)) > 0.7:
            best = max(best, glimpse(resolution), key=lambda each: each.explained)
    if best.explained < _NEGLIGIBLE:
        return first
    for _ in range(_REFINEMENTS):
        wanted = rung(best.resolution * best.size_px / best_size_px)
        if wanted == best.resolution or (closer := glimpse(wanted)).explained < _NEGLIGIBLE:
            break
        settled, best = abs(math.log2(wanted / best.resolution)) < 0.3, closer
        if settled:
            break
    return best
