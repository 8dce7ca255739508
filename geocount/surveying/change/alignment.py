"""The misalignment between two surveys of one site, which varies over it."""

from dataclasses import dataclass

import cv2
import numpy as np

from geocount.arrays import Array
from geocount.surveying.point_set import PointSet, group_mean, pick

_WINDOW_TREES = 64
_TREES_PER_NODE = 16
_POOLED_WINDOWS = 7
_FEWEST_TREES = 8
# The furthest shift that is looked for: this many metres, but between these many tree spacings.
_REACH_M, _REACH_SPACINGS = 20, (3, 6)


@dataclass(frozen=True)
class Shift:
    """What to add to a place of the earlier survey. It is known at `nodes`, and smooth between them."""

    nodes: PointSet
    values: Array

    def at(self, places: Array) -> Array:
        shift: Array = self.values[self.nodes.around(places, 3)].mean(axis=1)
        return shift


def find_shift(earlier: PointSet, later: PointSet, spacing_m: float) -> Shift:
    if min(len(earlier), len(later)) < _FEWEST_TREES:
        return Shift(PointSet(np.zeros(1, complex)), np.zeros(1, complex))
    # Ground that only the earlier survey saw has no say.
    reach_m = float(np.clip(_REACH_M, *np.multiply(_REACH_SPACINGS, later.mean_spacing_m)))
    shared = earlier.places[later.nearest(earlier.places)[0] < reach_m]
    earlier = PointSet(shared) if _FEWEST_TREES <= len(shared) < len(earlier) else earlier
    nodes = PointSet(earlier.places[earlier.sample(_TREES_PER_NODE)])
    rough = _vote(earlier, later, spacing_m, reach_m)
    values = rough.values[rough.nodes.nearest(nodes.places)[1]]
    node_of, near = nodes.nearest(earlier.places)[1], nodes.around(nodes.places, 9)
    for tolerance in (0.45, 0.4, 0.35, 0.3):
        moved = earlier.places + values[node_of]
        distance_m, other = later.nearest(moved)
        fits = distance_m < tolerance * spacing_m
        pairs = np.bincount(node_of[fits], minlength=len(nodes))
        total = group_mean(node_of[fits], (later.places[other] - earlier.places)[fits], len(nodes)) * pairs
        # Where few trees pair up, as on replanted ground, the shift stays near what the surroundings voted for.
        values = (total[near].sum(axis=1) + 4 * values) / (pairs[near].sum(axis=1) + 4)
    return Shift(nodes, values)


def _vote(earlier: PointSet, later: PointSet, spacing_m: float, reach_m: float) -> Shift:
    """In each window, the commonest offset from an earlier tree to a later one.

    A shift by a whole step fits a plantation nearly as well as the true one. Only the gaps, the edges and each
    tree's own planting error tell them apart, so neighbouring windows pool their votes.
    """
    count = min(len(earlier) // (_WINDOW_TREES // 2) + 1, 250 + len(earlier) // 3000)
    centres = PointSet(earlier.places[earlier.sample(len(earlier) // count)])
    members = earlier.places[earlier.around(centres.places, _WINDOW_TREES)]
    offsets = later.places[later.around(members, int(4 * (reach_m / later.mean_spacing_m) ** 2))] - members[..., None]
    cell_m = max(spacing_m / 12, reach_m / 100)
    half = int(reach_m / cell_m)
    axis = np.arange(-half, half + 1) * cell_m
    grid, edges = axis + 1j * axis[:, None], np.r_[axis, axis[-1] + cell_m] - cell_m / 2
    votes = np.array([np.histogram2d(each.imag.ravel(), each.real.ravel(), edges)[0] for each in offsets], np.float32)
    # Of two shifts that fit alike, the smaller is the likelier.
    prior = 1 - 0.015 * np.abs(grid) / spacing_m
    near = centres.around(centres.places, _POOLED_WINDOWS)
    best = grid.ravel()[[(cv2.GaussianBlur(votes[own].sum(axis=0), (0, 0), 1.4) * prior).argmax() for own in near]]
    # A window that disagrees with those around it follows them.
    around = best[centres.around(centres.places, 3 * _POOLED_WINDOWS)]
    discord = np.minimum(np.abs(around[:, None] - around[..., None]), spacing_m).sum(axis=2)
    usual = pick(around, discord.argmin(axis=1))
    return Shift(centres, np.where(np.abs(best - usual) < 0.5 * spacing_m, best, usual))
