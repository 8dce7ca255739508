"""Which vacant sites lack a tree that belongs there, as far as the trees' places can tell."""

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.holes import local_spacing_m
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.planting.sites import Sites
from geocount.surveying.planting.unplanted import Vacancies, unplanted
from geocount.surveying.point_set import PointSet, pick, unit

# Lengths are in steps. Where a road or the boundary grazes a row, it leaves this long a run with no row beyond it.
_LONG_RUN = 6
# Where rows are crooked, they also point to places that lack this much room from the nearest tree.
_ROOM = 0.75
# A tree or site this near to where the next row should be, in distances between rows, shows that the row is there.
_FLANK_WITHIN = 0.8

# The trees within this distance of a site past a row's end, up to this many, show whether it is inside the planting.
_VIEW_REACH, _VIEW_TREES = 3.6, 48
# A site on the planting's edge may seem to lie this far outside the line of its neighbours, and have this wide a view.
_EDGE_SCATTER, _EDGE_VIEW = 0.08, 1.2 * np.pi

# A tree's mirror image lands within the first of another tree if the pattern is one. Past the second, it has none.
_MIRROR_WITHIN, _MIRROR_LOST = 0.36, 0.68
# Two rows' steps, squared so that either way round is the same, differ by this if they cross at 12 degrees.
_TURNED = 0.4
# Of this many trees around a site, how many must clash for a seam: by a neat single gap, in a row, and past its end.
_SEAM_TREES, _SEAM_CLASHES = 8, (7, 4, 3)
_NEAT = 0.3
# A small planting's rate of loss says little, so it is diluted with this many trees that have no gap.
_LOSS_PRIOR_TREES = 200


def are_gaps(pattern: Pattern, sites: Sites, plantable: Mask) -> Mask:
    """`plantable` rules out ground that is unseen, excluded or outside the blocks."""
    gap, in_row = sites.enclosed & plantable, sites.in_row
    if in_row.any():
        gap[in_row] |= _gaps_in_rows(pattern, sites[in_row], plantable[in_row])
    return gap


def _gaps_in_rows(pattern: Pattern, sites: Sites, plantable: Mask) -> Mask:
    inside = sites.bridged.copy()
    inside[~inside] = _surrounded(pattern, sites[~inside])
    run = np.where(sites.bridged, pattern.chains.steps[sites.beside] - 1, 2 * np.abs(sites.steps))
    grazed = inside & (run >= _LONG_RUN)
    standing = PointSet(np.r_[pattern.trees.places, sites.places[inside]])
    grazed[grazed] = ~_flanked(standing, pattern, sites[grazed])
    inside &= plantable

    road = unplanted(pattern.trees, _vacancies(pattern, sites, inside))
    spacing_m = np.median(local_spacing_m(pattern.trees)[pattern.trees.neighbours[sites.beside]], axis=1)
    closest_m = np.minimum(spacing_m, np.abs(pattern.chains.lattice.step[sites.beside]))
    cramped = ~pattern.tidy[sites.beside] & (pattern.trees.distance_to(sites.places) < _ROOM * closest_m)
    gap: Mask = inside & ~grazed & ~road & ~cramped
    gap[gap] = ~_on_seam(pattern, sites[gap])
    return gap


def _vacancies(pattern: Pattern, sites: Sites, inside: Mask) -> Vacancies:
    step_m, row_spacing_m = np.abs(pattern.chains.lattice.step[sites.beside]), pattern.row_spacing_m[sites.beside]
    # The radius of the circle through the corners of one triangle or rectangle of the pattern.
    lane_m = np.where(pattern.kind[sites.beside] == "triangular", step_m / 3**0.5, np.hypot(step_m, row_spacing_m) / 2)
    clearance_m, loss_rate = pattern.trees.distance_to(sites.places), _loss_rate(pattern)[sites.beside]
    return Vacancies(sites.places, inside, step_m, row_spacing_m, lane_m, clearance_m, loss_rate)


def _on_seam(pattern: Pattern, sites: Sites) -> Mask:
    """Where two plantings meet, the slack between them is no gap.

    A pattern looks the same turned half round about any of its sites, and two patterns do not.
    """
    chains, near = pattern.chains, pattern.trees.around(sites.places, _SEAM_TREES)
    step = chains.lattice.step[sites.beside, None]
    mirrored = 2 * sites.places[:, None] - chains.site[near]
    miss = (chains.site[pattern.trees.nearest(mirrored)[1]] - mirrored) / step
    # Rows that are not planted abreast keep only their distance apart.
    aligned = np.isin(pattern.kind[sites.beside], ("square", "triangular"))[:, None]
    displaced = (np.where(aligned, np.abs(miss), np.abs(miss.imag)) > _MIRROR_WITHIN) & (np.abs(miss) < _MIRROR_LOST)
    turned = np.abs((chains.lattice.step[near] / step) ** 2 - 1) > _TURNED
    clashes = ((displaced | turned) & pattern.in_row[near]).sum(axis=1)
    neat = sites.bridged & (chains.steps[sites.beside] == 2) & (chains.misfit(sites.beside) < _NEAT)
    seam: Mask = clashes >= np.select([neat, sites.bridged], _SEAM_CLASHES[:2], _SEAM_CLASHES[2])
    return seam


def _surrounded(pattern: Pattern, sites: Sites) -> Mask:
    """Whether each site past the end of a row still lies within its planting, or on its edge."""
    lattice, near = pattern.chains.lattice, pattern.trees.around(sites.places, _VIEW_TREES)
    offsets = pattern.chains.site[near] - sites.places[:, None]
    reach_m = _VIEW_REACH * np.maximum(np.abs(lattice.step), pattern.row_spacing_m)[sites.beside, None]
    kin = pattern.in_row[near] & (lattice.planting[near] == lattice.planting[sites.beside, None])
    own_row = pattern.chains.site[sites.beside] - sites.places
    offsets = np.where(kin & (np.abs(offsets) < reach_m), offsets, own_row[:, None])
    offsets = np.take_along_axis(offsets, np.angle(offsets).argsort(axis=1), axis=1)
    bearings = np.angle(offsets)
    views = np.diff(bearings, axis=1, append=bearings[:, :1] + 2 * np.pi)
    widest, widest_view = views.argmax(axis=1), views.max(axis=1)
    # The planting's edge runs between the two trees that frame the widest view.
    left, right = pick(offsets, widest), pick(np.roll(offsets, -1, axis=1), widest)
    beyond_m = np.abs((left * unit(right - left).conj()).imag)
    on_edge = (widest_view < _EDGE_VIEW) & (beyond_m < _EDGE_SCATTER * np.abs(lattice.step[sites.beside]))
    surrounded: Mask = (widest_view < np.pi) | on_edge
    return surrounded


def _flanked(standing: PointSet, pattern: Pattern, sites: Sites) -> Mask:
    """Whether a row runs on both sides of each site."""
    aside = 1j * unit(pattern.chains.lattice.step[sites.beside]) * pattern.row_spacing_m[sites.beside]
    furthest_m = np.maximum(standing.distance_to(sites.places + aside), standing.distance_to(sites.places - aside))
    flanked: Mask = furthest_m < _FLANK_WITHIN * np.abs(aside)
    return flanked


def _loss_rate(pattern: Pattern) -> Array:
    """For each tree, the share of its planting's trees that are followed by a single missing one."""
    chains = pattern.chains
    planting, linked = chains.lattice.planting + 1, chains.ahead >= 0
    rate = np.bincount(planting, linked & (chains.steps == 2)) / (np.bincount(planting, linked) + _LOSS_PRIOR_TREES)
    by_tree: Array = rate[planting]
    return by_tree
