"""Optimal one-to-one matching of found points to labels."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import cKDTree

from geocount.arrays import Array
from geocount.errors import InputError

MAX_CANDIDATE_PAIRS = 50_000_000
MAX_LINKED_PAIRS = 500_000
# The solver's time grows with the square of its input, so independent groups go in small batches.
_BATCH_PAIRS = 1000
# Enough points to estimate the number of pairs.
_SAMPLE_POINTS = 1000
# Distances and closeness become whole numbers with this many steps, as the solver can cycle on rounding errors.
_DISTANCE_STEPS, _CLOSENESS_STEPS = 1e6, 1e4


@dataclass(frozen=True)
class Pairs:
    """Indices into the found points and the labels, and the distance between each pair."""

    found: Array
    label: Array
    distance: Array

    def __len__(self) -> int:
        return len(self.found)

    def __getitem__(self, which: Array) -> Pairs:
        return Pairs(self.found[which], self.label[which], self.distance[which])


def index(points: Array) -> cKDTree:
    return cKDTree(points, balanced_tree=False, compact_nodes=False)


def candidates(found: cKDTree, labels: cKDTree, within: float) -> Pairs:
    """Every pair closer than `within`."""
    sample = found.data[:: max(1, found.n // _SAMPLE_POINTS)]
    if found.n and labels.query_ball_point(sample, within, return_length=True).mean() * found.n > MAX_CANDIDATE_PAIRS:
        raise InputError(
            f"A match distance of {within:g} gives over {MAX_CANDIDATE_PAIRS:,} possible pairs; "
            "pass a --within below the tree spacing."
        )
    near = found.sparse_distance_matrix(labels, within, output_type="ndarray")
    return Pairs(near["i"], near["j"], near["v"])[near["v"] < within]


def assign(pairs: Pairs, *, by_closeness: bool = False) -> Pairs:
    """The most pairs that share no point and, among such sets, the one of least total distance.

    `by_closeness` takes the set with the highest sum of 1 / distance instead, which may have fewer pairs.
    """
    alone = (np.bincount(pairs.found)[pairs.found] == 1) & (np.bincount(pairs.label)[pairs.label] == 1)
    chosen, contested = [np.flatnonzero(alone)], np.flatnonzero(~alone)
    if len(contested):
        found, label = pairs.found[contested], pairs.label[contested] + pairs.found.max() + 1
        graph = coo_array((np.ones(len(found), bool), (found, label)), shape=(label.max() + 1,) * 2)
        group = connected_components(graph, directed=False)[1][found]
        if np.bincount(group).max() > MAX_LINKED_PAIRS:
            raise InputError(
                f"The match distance links over {MAX_LINKED_PAIRS:,} possible pairs into one tangle; "
                "pass a --within below the tree spacing."
            )
        order = np.argsort(group, kind="stable")
        starts = np.flatnonzero(np.diff(group[order], prepend=-1))
        cuts = starts[np.flatnonzero(np.diff(starts // _BATCH_PAIRS)) + 1]
        chosen += [batch[_solve(pairs[batch], by_closeness)] for batch in np.split(contested[order], cuts)]
    return pairs[np.concatenate(chosen)]


def _solve(pairs: Pairs, by_closeness: bool) -> Array:
    rows, columns = (np.unique(ids, return_inverse=True)[1] for ids in (pairs.found, pairs.label))
    row_count, column_count = rows.max() + 1, columns.max() + 1
    shares = pairs.distance / max(pairs.distance.max(), 1e-12)
    cost = 1 + np.round(shares * _DISTANCE_STEPS)  # the solver reads a zero as "no pair"
    # Each point may instead take a spare label of its own, dearer than any set of real pairs.
    spare_cost = cost.max() * (row_count + 1)
    if by_closeness:  # the spare label is then merely infinitely far away
        closeness = np.round(_CLOSENESS_STEPS / np.maximum(shares, 1 / _CLOSENESS_STEPS))
        cost, spare_cost = closeness.max() + 1 - closeness, closeness.max() + 1
    spare = np.arange(row_count)
    graph = coo_array(
        (
            np.r_[cost, np.full(row_count, spare_cost)],
            (np.r_[rows, spare], np.r_[columns, column_count + spare]),
        )
    )
    column_of_row = min_weight_full_bipartite_matching(graph.tocsr())[1]
    return np.flatnonzero(column_of_row[rows] == columns)


def match(found: Array, labels: Array, within: float) -> Pairs:
    """Match two (n, 2) point sets one to one, using only pairs strictly closer than `within`."""
    return assign(candidates(index(found), index(labels), within))
