"""Row numbers, positions in the row, and the rows as lines."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.sparse import coo_array, eye_array
from scipy.sparse.linalg import spsolve

from geocount.arrays import Array, Mask
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.planting.sites import Sites
from geocount.surveying.point_set import PointSet, group_mean, to_xy, unit

# A row carries on over a road if its far side is within this many steps of its place, and turns by less than this
# share. Each pair is a base, and what is added for each step across.
_IN_STEP, _STRAIGHT = (0.3, 0.02), (0.04, 0.03)
# One row can do that by chance, so this share of the crossings nearest to it must.
_CROSSINGS, _CROSSINGS_IN_STEP = 7, 0.7
_FEWEST_TREES = 2
# In steps: lines run this far past their end trees, and are simplified to within half of it.
_OVERHANG = 0.25
# How strongly a chain's place among the rows is drawn to where it lies. It decides only where roads keep chains apart.
_PULL = 1e-3


@dataclass(frozen=True)
class Rows:
    """`row` and `position` are for the trees and then the gaps, from 1; 0 means in no row. The rest is by row."""

    row: Array
    position: Array
    block: Array
    lines: Array


def end_at_roads(pattern: Pattern, gaps: Sites) -> tuple[Pattern, Sites]:
    """A row carries on over unplanted ground only if the rows there are in step; if not, another field begins."""
    chains, step = pattern.chains, pattern.chains.lattice.step
    filled = np.bincount(gaps.beside[gaps.bridged], minlength=len(step))
    tails = np.flatnonzero((chains.ahead >= 0) & (filled < chains.steps - 1))
    if not len(tails):
        return pattern, gaps
    turn = np.abs(step[chains.ahead[tails]] / step[tails] - 1)
    in_step = chains.misfit(tails) < _IN_STEP[0] + _IN_STEP[1] * chains.steps[tails]
    straight = turn < _STRAIGHT[0] + _STRAIGHT[1] * chains.steps[tails]
    near = PointSet(chains.site[tails]).around(chains.site[tails], _CROSSINGS)
    cut = np.zeros(len(step), bool)
    cut[tails] = (in_step & straight)[near].mean(axis=1) < _CROSSINGS_IN_STEP
    # A gap past the middle of a link that is cut goes with the far side.
    far = gaps.bridged & cut[gaps.beside] & (2 * gaps.steps > chains.steps[gaps.beside])
    beside, steps = np.where(far, chains.ahead[gaps.beside], gaps.beside), gaps.steps - far * chains.steps[gaps.beside]
    return replace(pattern, chains=chains.cut(cut)), replace(gaps, beside=beside, steps=steps)


def number_rows(pattern: Pattern, gaps: Sites, block: Array) -> Rows:
    """A row ends where `block`, which is given for the trees and then the gaps, changes."""
    chains, labels = pattern.chains, pattern.chains.labels
    row, position = np.zeros((2, len(block)), int)
    tree = np.r_[np.arange(len(labels)), gaps.beside]
    piece = (block + 1) * len(labels) + labels[tree]
    member = _in_numbered_rows(piece, pattern.in_row, gaps.in_row)
    if not member.any():
        return Rows(row, position, np.empty(0, int), np.empty(0, object))
    steps = (chains.positions()[tree] + np.r_[np.zeros(len(labels), int), gaps.steps])[member]
    site = np.r_[chains.site - pattern.widening, gaps.on_ground(pattern)][member]
    tree, block = tree[member], block[member]

    _, first, piece = np.unique(piece[member], return_index=True, return_inverse=True)
    rank, planting = _rank_across(pattern, labels)[labels[tree[first]]], chains.lattice.planting[tree[first]]
    # Rows outside every block come last.
    number = np.argsort(np.lexsort((rank, planting, block[first], block[first] < 0)))[piece]
    along = np.lexsort((steps, number))
    starts = np.flatnonzero(np.diff(number[along], prepend=-1))
    heads, tails = along[starts], along[np.r_[starts[1:], len(along)] - 1]
    row[member], position[member] = number + 1, steps - steps[heads][number] + 1

    overhang = _OVERHANG * chains.lattice.step[tree]
    vertices = np.r_[site[heads] - overhang[heads], site[along], site[tails] + overhang[tails]]
    owner = np.r_[number[heads], number[along], number[tails]]
    by_row = np.argsort(owner, kind="stable")
    lines = shapely.linestrings(to_xy(vertices[by_row]), indices=owner[by_row])
    lines = shapely.simplify(lines, np.abs(overhang[heads]) / 2, preserve_topology=False)
    return Rows(row, position, block[heads], lines)


def _in_numbered_rows(piece: Array, trees_in_row: Mask, gaps_in_row: Mask) -> Mask:
    """One tree makes no row, though it may stand on the pattern, as at a field's corner."""
    _, piece = np.unique(piece, return_inverse=True)
    trees = np.bincount(piece, np.r_[trees_in_row, np.zeros(len(gaps_in_row))])
    member: Mask = np.r_[trees_in_row, gaps_in_row] & (trees[piece] >= _FEWEST_TREES)
    return member


def _rank_across(pattern: Pattern, labels: Array) -> Array:
    """Each chain's place from left to right: one more than the chain beside it, which holds where rows bend too."""
    lattice, count = pattern.chains.lattice, labels.max() + 1
    planting, site = lattice.planting + 1, pattern.chains.site
    across = -1j * unit(group_mean(planting, lattice.step)) * group_mean(planting, lattice.row_spacing_m)
    from_middle = site - group_mean(planting, site)[planting]
    if_straight = group_mean(labels, (from_middle / (across[planting] + 1e-12)).real)
    left = np.flatnonzero(pattern.beside >= 0)
    pairs = np.tile(np.arange(len(left)), 2), np.r_[labels[pattern.beside[left]], labels[left]]
    links = coo_array((np.repeat([1.0, -1.0], len(left)), pairs), shape=(len(left), count)).tocsc()
    # Least squares: each link asks for a difference of 1.
    weights = links.T @ links + _PULL * eye_array(count)
    rank: Array = spsolve(weights, links.T @ np.ones(len(left)) + _PULL * if_straight)
    return np.atleast_1d(rank)
