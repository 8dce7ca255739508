"""Planting sites that have no tree: those that the rows point to, and holes among the trees."""

from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.chains import between
from geocount.surveying.planting.holes import distinct, find_holes
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.point_set import PointSet

_STEPS_PAST_A_ROW = 3
# In steps: a site nearer than this to any tree is taken, and two sites nearer than the second are one.
_CLEARANCE, _APART = 0.62, 0.45
# In steps: rows are never closer than this if they run the way in which the trees are closest.
_NARROW_ROWS = 0.8
# The edge of a tidy field is untidy too, but the road there is no row of holes. So holes are looked for only where
# less than this share of this many trees around are tidy.
_MOST_TIDY, _SURROUNDING_TREES = 0.6, 48
# In local spacings: a hole this near to a row's site is that site.
_SAME_SITE = 0.5


@dataclass(frozen=True)
class Sites:
    """Each lies `steps` along the row from the tree `beside`: behind it if negative, and in no row if 0."""

    # In the pattern, whose double rows are widened.
    places: Array
    beside: Array
    steps: Array
    # Whether it lies between two trees of its row, and not past the row's end.
    bridged: Mask
    # Whether it is a hole with trees all around.
    enclosed: Mask
    # Where rows are crooked, the trees all around a site place it better than those of its row alone.
    nudge: Array

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: Array) -> Sites:
        return Sites(*(values[which] for values in vars(self).values()))

    @classmethod
    def joined(cls, parts: list[Sites]) -> Sites:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def in_row(self) -> Mask:
        in_row: Mask = self.steps != 0
        return in_row

    def on_ground(self, pattern: Pattern) -> Array:
        places: Array = self.places + self.nudge - pattern.widening[self.beside]
        return places


def vacant_sites(pattern: Pattern) -> Sites:
    sites = Sites.joined([_within_rows(pattern), *_past_row_ends(pattern)])
    step_m = _closest_m(pattern)[sites.beside]
    free = pattern.trees.distance_to(sites.places) > _CLEARANCE * step_m
    # Two rows may reach the same site. The one that comes from nearest keeps it.
    nearness = np.where(sites.bridged, 0, -np.abs(sites.steps))
    sites = sites[free & distinct(sites.places, nearness, _APART * step_m)]
    return _with_holes(sites, pattern)


def _closest_m(pattern: Pattern) -> Array:
    """A step, or less where the grower's rows run the long way of the pattern."""
    lattice = pattern.chains.lattice
    closest_m: Array = np.minimum(np.abs(lattice.step), lattice.row_spacing_m / _NARROW_ROWS)
    return closest_m


def _row_sites(places: Array, beside: Array, steps: Array, *, bridged: bool) -> Sites:
    return Sites(places, beside, steps, np.full(len(places), bridged), np.zeros(len(places), bool), 0 * places)


def _within_rows(pattern: Pattern) -> Sites:
    chains = pattern.chains
    tails = np.flatnonzero((chains.ahead >= 0) & (chains.steps > 1))
    link, places = between(chains, tails, chains.ahead[tails], chains.steps[tails])
    steps = np.arange(len(link)) - np.searchsorted(link, link) + 1
    return _row_sites(places, tails[link], steps, bridged=True)


def _past_row_ends(pattern: Pattern) -> list[Sites]:
    chains, step, parts = pattern.chains, pattern.chains.lattice.step, []
    closest_m = _closest_m(pattern)
    for links, sign in ((chains.ahead, 1), (chains.behind, -1)):
        ends = np.flatnonzero(pattern.in_row & (links < 0))
        for count in sign * np.arange(1, _STEPS_PAST_A_ROW + 1):
            places = chains.site[ends] + count * step[ends]
            free = pattern.trees.distance_to(places) > _CLEARANCE * closest_m[ends]
            ends = ends[free]
            parts.append(_row_sites(places[free], ends, np.full(len(ends), count), bridged=False))
    return parts


def _with_holes(sites: Sites, pattern: Pattern) -> Sites:
    untidy = np.flatnonzero(pattern.assessed & ~pattern.tidy)
    rough = np.zeros(len(pattern.trees), bool)
    if len(untidy):
        around = pattern.trees.around(pattern.trees.places[untidy], _SURROUNDING_TREES)
        rough[untidy] = pattern.tidy[around].mean(axis=1) < _MOST_TIDY
    holes, spacing_m = find_holes(pattern.trees, rough)
    distance_m, site = PointSet(sites.places).nearest(holes)
    known = distance_m < _SAME_SITE * spacing_m
    nudge, enclosed = sites.nudge.copy(), sites.enclosed.copy()
    nudge[site[known]] = (holes[known] - sites.places[site[known]]) / 2
    enclosed[site[known]] = True
    holes = holes[~known]
    nowhere = np.zeros(len(holes), bool)
    rowless = Sites(
        holes, pattern.trees.nearest(holes)[1], nowhere.astype(int), nowhere, enclosed=~nowhere, nudge=0 * holes
    )
    return Sites.joined([replace(sites, nudge=nudge, enclosed=enclosed), rowless])
