"""Choosing the patches that would teach most: each should stand for much doubtful ground that no other does."""

from collections.abc import Sequence

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.training.review.candidates import Candidates

# A round holds about the first number of trees. It stays under the second, which leaves room for missed ones.
_USUAL_TREES, _MOST_TREES = 150, 210
_MOST_PATCHES = 16
# Finding and ticking a patch is as much work as checking this many trees.
_PATCH_COST = 8
# Every pair is compared, so a larger site is known by a sample of this many, and its most doubtful patches.
_SAMPLE, _MOST_DOUBTFUL = 1500, 300
# Two patches are half alike at this root mean square difference of their traits, in standard deviations.
_HALF_ALIKE = 0.9
# Where this share of the ground shows no trees, one patch of it is offered, as it may be all missed saplings.
_EMPTY_SHARE = 0.03


class Chooser:
    """`earlier` are the candidates that lie where the patches of earlier rounds do."""

    def __init__(self, candidates: Candidates, earlier: Sequence[int]) -> None:
        self._candidates = candidates
        traits = candidates.traits
        self._traits = (traits - traits.mean(axis=0)) / np.maximum(traits.std(axis=0), 1e-6)
        self._sample = np.random.default_rng(0).permutation(len(candidates))[:_SAMPLE]
        self._stakes = candidates.stake[self._sample] * len(candidates) / len(self._sample)
        self.options = np.union1d(self._sample, np.argsort(-candidates.doubt)[:_MOST_DOUBTFUL])
        self._likeness = self._alike(self.options)
        self._taken = list(earlier)

    def _alike(self, patches: Array) -> Array:
        """(patches, sample), from 0 to 1."""
        first, second = self._traits[patches], self._traits[self._sample]
        squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
        likeness: Array = 0.5 ** (squares / first.shape[1] / _HALF_ALIKE**2)
        return likeness

    def worth(self) -> Array:
        """For each option: the stakes that it alone would stand for, and its own, against the work that it takes."""
        covered = self._alike(np.array(self._taken, int)).max(axis=0, initial=0)
        newly_covered = np.maximum(self._likeness - covered, 0) @ self._stakes
        own = self._candidates[self.options]
        worth: Array = newly_covered * own.stake / (own.expected + _PATCH_COST)
        return worth

    def choose(self, shapes: Array, occupied: Array, rasters: Array | None, count: int | None) -> Array:
        """`count` patches, or as many as hold a round's trees.

        `shapes` are the options' on the map, where the earlier patches have `occupied` some ground. Plain pictures
        all lie in one place, so they also give the earlier patches' `rasters`: a patch then overlaps one of another
        picture only once there is no other.
        """
        own = self._candidates[self.options]
        trees = np.maximum(own.expected, own.found)
        blocked, crowded = np.zeros((2, len(own)), bool)

        def occupy(shape: shapely.Geometry, raster: int | None) -> None:
            overlaps = shapely.area(shapely.intersection(shapes, shape)) > 0.01 * shapely.area(shapes)
            crowded[overlaps] = True
            blocked[overlaps if rasters is None else overlaps & (own.raster == raster)] = True

        for at, shape in enumerate(occupied):
            occupy(shape, None if rasters is None else rasters[at])
        chosen: list[int] = []
        while len(chosen) < (count or _MOST_PATCHES):
            so_far = trees[chosen].sum()
            allowed = ~blocked
            if not count and chosen:
                # The round ends as near to the usual number as it can.
                allowed &= (so_far + trees / 2 < _USUAL_TREES) & (so_far + trees <= _MOST_TREES)
                allowed &= so_far + np.median(trees[chosen]) / 2 < _USUAL_TREES
            if len(chosen) == 1 and self._lacks_empty_ground() and (allowed & (own.found == 0)).any():
                allowed &= own.found == 0
            if (allowed & ~crowded).any():
                allowed &= ~crowded
            if not allowed.any():
                break
            best = int(np.where(allowed, self.worth(), -1).argmax())
            chosen.append(best)
            self._taken.append(int(self.options[best]))
            occupy(shapes[best], own.raster[best])
        return self.options[chosen]

    def _lacks_empty_ground(self) -> bool:
        empty = self._candidates.found == 0
        return bool(empty.mean() >= _EMPTY_SHARE and not empty[self._taken].any())

    def weights(self) -> Array:
        """For the earlier patches and then the chosen ones: how many times its own stake each one stands for."""
        taken = np.array(self._taken, int)
        stood_for = np.bincount(self._alike(taken).argmax(axis=0), self._stakes, len(taken))
        weights: Array = np.maximum(stood_for / self._candidates.stake[taken], 1)
        return weights
