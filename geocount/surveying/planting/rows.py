"""Row numbers, positions in the row, and the rows as lines."""

from dataclasses import dataclass, replace

import numpy as np
import shapely
from scipy.sparse import coo_array, eye_array
from scipy.sparse.linalg import spsolve

from geocount.arrays import Array
from geocount.surveying.planting.gaps import Sites
from geocount.surveying.planting.pattern import Pattern
from geocount.surveying.point_set import PointSet, group_mean, to_xy, unit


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
    fits = (chains.misfit(tails) < 0.3 + 0.02 * chains.steps[tails]) & (turn < 0.04 + 0.03 * chains.steps[tails])
    near = PointSet(chains.site[tails]).around(chains.site[tails], 7)
    cut = np.zeros(len(step), bool)
    cut[tails] = fits[near].mean(axis=1) < 0.7
    # A gap past the middle of a link that is cut goes with the far side.
    far = gaps.bridged & cut[gaps.beside] & (2 * gaps.steps > chains.steps[gaps.beside])
    beside, steps = np.where(far, chains.ahead[gaps.beside], gaps.beside), gaps.steps - far * chains.steps[gaps.beside]
    return replace(pattern, chains=chains.cut(cut)), replace(gaps, beside=beside, steps=steps)


def number_rows(pattern: Pattern, gaps: Sites, block: Array) -> Rows:
    """A row ends where `block`, which is given for the trees and then the gaps, changes."""
    chains = pattern.chains
    row, position = np.zeros((2, len(block)), int)
    member = np.r_[pattern.in_row, np.ones(len(gaps), bool)]
    if not member.any():
        return Rows(row, position, np.empty(0, int), np.empty(0, object))
    labels = chains.labels
    tree = np.r_[np.arange(len(labels)), gaps.beside][member]
    steps = chains.positions()[tree] + np.r_[np.zeros(len(labels), int), gaps.steps][member]
    site, block = np.r_[chains.site, gaps.places][member], block[member]

    _, first, piece = np.unique((block + 1) * len(labels) + labels[tree], return_index=True, return_inverse=True)
    lead = tree[first]
    # Rows outside every block come last.
    order = np.lexsort(
        (_rank_across(pattern, labels)[labels[lead]], chains.lattice.planting[lead], block[first], block[first] < 0)
    )
    number = np.argsort(order)[piece]
    along = np.lexsort((steps, number))
    starts = np.flatnonzero(np.diff(number[along], prepend=-1))
    heads, tails = along[starts], along[np.r_[starts[1:], len(along)] - 1]
    row[member], position[member] = number + 1, steps - steps[heads][number] + 1

    # Lines run a little past their ends, so that a row of one tree has one too.
    overhang = chains.lattice.step[tree] / 4
    vertices = np.r_[site[heads] - overhang[heads], site[along], site[tails] + overhang[tails]]
    owner = np.r_[number[heads], number[along], number[tails]]
    by_row = np.argsort(owner, kind="stable")
    lines = shapely.linestrings(to_xy(vertices[by_row]), indices=owner[by_row])
    return Rows(
        row, position, block[heads], shapely.simplify(lines, np.abs(overhang[heads]) / 2, preserve_topology=False)
    )


def _rank_across(pattern: Pattern, labels: Array) -> Array:
    """Each chain's place from left to right: one more than the chain beside it, which holds where rows bend too."""
    lattice, count = pattern.chains.lattice, labels.max() + 1
    planting, site = lattice.planting + 1, pattern.chains.site
    heading = unit(group_mean(planting, lattice.step)) * np.maximum(group_mean(planting, lattice.row_spacing_m), 1e-3)
    straight = group_mean(labels, -((site - group_mean(planting, site)[planting]) / (heading[planting] + 1e-12)).imag)
    left = np.flatnonzero(pattern.beside >= 0)
    pairs = np.tile(np.arange(len(left)), 2), np.r_[labels[pattern.beside[left]], labels[left]]
    links = coo_array((np.repeat([1.0, -1.0], len(left)), pairs), shape=(len(left), count)).tocsc()
    # Chains that a road keeps apart fall back on where they lie.
    pull = 1e-3
    rank: Array = spsolve(links.T @ links + pull * eye_array(count), links.T @ np.ones(len(left)) + pull * straight)
    return np.atleast_1d(rank)
