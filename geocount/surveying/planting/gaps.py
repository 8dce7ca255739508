"""Planting sites that have no tree."""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array, Mask
from geocount.points.neighbours import unrivalled
from geocount.surveying.planting.chains import between
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.planting.unplanted import Vacancies, unplanted
from geocount.surveying.point_set import PointSet, pick, to_xy, unit

_STEPS_PAST_A_ROW = 3
# A site nearer than this share of a step to any tree is taken.
_CLEARANCE = 0.62
# How far outside the line of its neighbours a site on the planting's edge may seem to lie, in steps.
_EDGE_SCATTER = 0.08
_LONG_RUN = 6


@dataclass(frozen=True)
class Sites:
    """Planting sites. Each lies `steps` along the row from the tree `beside`; behind it if negative."""

    places: Array
    beside: Array
    steps: Array
    # Whether it lies between two trees of its row, and not past the row's end.
    bridged: Mask

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: Array) -> Sites:
        return Sites(*(values[which] for values in vars(self).values()))


def vacant_sites(trees: PointSet, pattern: Pattern) -> Sites:
    """Every site in or just past a row that has no tree."""
    chains, step = pattern.chains, pattern.chains.lattice.step
    tails = np.flatnonzero((chains.ahead >= 0) & (chains.steps > 1))
    link, places = between(chains, tails, chains.ahead[tails], chains.steps[tails])
    parts = [(places, tails[link], np.arange(len(link)) - np.searchsorted(link, link) + 1, np.ones(len(link), bool))]
    for links, sign in ((chains.ahead, 1), (chains.behind, -1)):
        ends = np.flatnonzero(pattern.in_row & (links < 0))
        for count in range(sign, sign * (_STEPS_PAST_A_ROW + 1), sign):
            places = chains.site[ends] + count * step[ends]
            free = trees.nearest(places)[0] > _CLEARANCE * np.abs(step[ends])
            ends = ends[free]
            parts.append((places[free], ends, np.full(len(ends), count), np.zeros(len(ends), bool)))
    sites = Sites(*(np.concatenate(columns) for columns in zip(*parts, strict=True)))
    step_m = np.abs(step[sites.beside])
    return sites[(trees.nearest(sites.places)[0] > _CLEARANCE * step_m) & _distinct(sites, step_m)]


def are_gaps(trees: PointSet, pattern: Pattern, sites: Sites, plantable: Mask) -> Mask:
    """Which vacant sites lack a tree that belongs there. `plantable` rules out ground unseen or outside the blocks."""
    if not len(sites):
        return plantable
    inside = sites.bridged.copy()
    inside[~inside] = _surrounded(trees, pattern, sites[~inside])
    # Where a road or the boundary grazes a row, it leaves a long run with no row beyond it.
    run = np.where(sites.bridged, pattern.chains.steps[sites.beside] - 1, 2 * np.abs(sites.steps))
    grazed = inside & (run >= _LONG_RUN)
    grazed[grazed] = ~_flanked(PointSet(np.r_[trees.places, sites.places[inside]]), pattern, sites[grazed])
    inside &= plantable

    step_m, row_spacing_m = np.abs(pattern.chains.lattice.step[sites.beside]), pattern.row_spacing_m[sites.beside]
    lane_m = np.where(pattern.kind[sites.beside] == "triangular", 0.58 * step_m, np.hypot(step_m, row_spacing_m) / 2)
    clearance_m, loss_rate = trees.nearest(sites.places)[0], _loss_rate(pattern)[sites.beside]
    vacancies = Vacancies(sites.places, inside, step_m, row_spacing_m, lane_m, clearance_m, loss_rate)
    gap: Mask = inside & ~grazed & ~unplanted(trees, vacancies)
    gap[gap] = ~_on_seam(trees, pattern, sites[gap])
    return gap


def _on_seam(trees: PointSet, pattern: Pattern, sites: Sites) -> Mask:
    """Where two plantings meet, the slack between them is no gap.

    A pattern looks the same turned half round about any of its sites, and two patterns do not.
    """
    chains, near = pattern.chains, trees.around(sites.places, 8)
    step = chains.lattice.step[sites.beside, None]
    mirrored = 2 * sites.places[:, None] - chains.site[near]
    miss = (chains.site[trees.nearest(mirrored)[1]] - mirrored) / step
    # Rows that are not planted abreast keep only their distance apart.
    size = np.where(
        np.isin(pattern.kind[sites.beside], ("square", "triangular"))[:, None], np.abs(miss), np.abs(miss.imag)
    )
    clashes = (size > 0.36) & (np.abs(miss) < 0.68) & pattern.in_row[near]
    turned = (np.abs((chains.lattice.step[near] / step) ** 2 - 1) > 0.4) & pattern.in_row[near]
    single = sites.bridged & (chains.steps[sites.beside] == 2) & (chains.misfit(sites.beside) < 0.3)
    seam: Mask = (clashes | turned).sum(axis=1) >= np.select([single, sites.bridged], [7, 4], 3)
    return seam


def _distinct(sites: Sites, step_m: Array) -> Mask:
    """Two rows may reach the same site. The one that comes from nearest keeps it."""
    rank, keep = np.where(sites.bridged, 0, -np.abs(sites.steps)), np.ones(len(step_m), bool)
    size_class = np.floor(2 * np.log2(step_m))
    for size in np.unique(size_class):
        own = np.abs(size_class - size) <= 1
        keep[own] &= unrivalled(to_xy(sites.places[own]), rank[own], 0.5 * 2 ** (size / 2))
    return keep


def _surrounded(trees: PointSet, pattern: Pattern, sites: Sites) -> Mask:
    """Whether each site past the end of a row still lies within its planting, or on its edge."""
    lattice, near = pattern.chains.lattice, trees.around(sites.places, 48)
    offsets = pattern.chains.site[near] - sites.places[:, None]
    reach_m = 3.6 * np.maximum(np.abs(lattice.step), pattern.row_spacing_m)[sites.beside, None]
    counts = pattern.in_row[near] & (lattice.planting[near] == lattice.planting[sites.beside, None])
    own_row = pattern.chains.site[sites.beside] - sites.places
    offsets = np.where(counts & (np.abs(offsets) < reach_m), offsets, own_row[:, None])
    offsets = np.take_along_axis(offsets, np.angle(offsets).argsort(axis=1), axis=1)
    bearings = np.angle(offsets)
    views = np.diff(bearings, axis=1, append=bearings[:, :1] + 2 * np.pi)
    # The planting's edge runs between the two trees that frame the widest view.
    left, right = (pick(np.roll(offsets, shift, axis=1), views.argmax(axis=1)) for shift in (0, -1))
    beyond_m = np.abs((left * unit(right - left).conj()).imag)
    on_edge = (views.max(axis=1) < 1.2 * np.pi) & (beyond_m < _EDGE_SCATTER * np.abs(lattice.step[sites.beside]))
    surrounded: Mask = (views.max(axis=1) < np.pi) | on_edge
    return surrounded


def _flanked(standing: PointSet, pattern: Pattern, sites: Sites) -> Mask:
    """Whether a row runs on both sides of each site."""
    aside = 1j * unit(pattern.chains.lattice.step[sites.beside]) * pattern.row_spacing_m[sites.beside]
    flanked: Mask = np.all(
        [standing.nearest(sites.places + side * aside)[0] < 0.8 * np.abs(aside) for side in (1, -1)], axis=0
    )
    return flanked


def _loss_rate(pattern: Pattern) -> Array:
    """For each tree, the share of its planting's trees that are followed by a single missing one."""
    chains = pattern.chains
    planting, linked = chains.lattice.planting + 1, chains.ahead >= 0
    rate = np.bincount(planting, linked & (chains.steps == 2)) / (np.bincount(planting, linked) + 200)
    by_tree: Array = rate[planting]
    return by_tree
