"""Rows planted in pairs, with a wider alley between the pairs.

Each row is moved away from its twin until all are evenly spaced, so that the rest of the work need not know of them.
"""

import numpy as np

from geocount.arrays import Array
from geocount.surveying.planting.chains import Chains
from geocount.surveying.point_set import PointSet, group_mean, unit

# Enough to reach across an alley that is eight steps wide.
_NEIGHBOURS = 48
# In steps: a tree this far aside is in another row. One further along than the second tells nothing, as rows bend.
_OTHER_ROW, _ABREAST = 0.28, 1.6
# Rows are double if at least this share of a planting's trees have an alley this many times as wide as the way to
# their twin. Roads and missing trees do that to far fewer.
_LEAST_SHARE, _LEAST_ALLEY = 0.65, 1.45
_SAMPLES, _FEWEST_SAMPLES = 5000, 30


def widening(trees: PointSet, chains: Chains) -> Array:
    """What to add to each tree's place to space double rows evenly; 0 for other trees."""
    lattice, shift = chains.lattice, np.zeros(len(trees), complex)
    some = trees.sample(1 + len(trees) // _SAMPLES)
    sides_m = np.sort(_sides_m(trees, chains, some), axis=1)
    measured = np.isfinite(sides_m[:, 1]) & (lattice.planting[some] >= 0)
    (twin_m, alley_m), planting = sides_m[measured].T, lattice.planting[some][measured]
    share = group_mean(planting, alley_m > _LEAST_ALLEY * twin_m)
    for double in np.flatnonzero((share >= _LEAST_SHARE) & (np.bincount(planting) >= _FEWEST_SAMPLES)):
        members = np.flatnonzero(lattice.planting == double)
        twin, alley = np.median(twin_m[planting == double]), np.median(alley_m[planting == double])
        left, right = (_sides_m(trees, chains, members) < (twin + alley) / 2).T
        own, row = right.astype(float) - left, chains.labels[members]
        # A tree whose twins are missing goes with the rest of its row.
        leftwards = np.where(own != 0, own, np.sign(group_mean(row, own))[row])
        shift[members] = leftwards * 1j * unit(lattice.step[members]) * (alley - twin) / 4
    return shift


def _sides_m(trees: PointSet, chains: Chains, which: Array) -> Array:
    """The way across to the nearest row on the left and on the right of these trees; infinite if there is none."""
    step = chains.lattice.step[which, None]
    offsets = (chains.site[trees.around(trees.places[which], _NEIGHBOURS)] - chains.site[which, None]) / step
    abreast = np.abs(offsets.real) < _ABREAST
    sides = [np.where(abreast & (aside > _OTHER_ROW), aside, np.inf) for aside in (offsets.imag, -offsets.imag)]
    sides_m: Array = np.min(sides, axis=2).T * np.abs(step)
    return sides_m
