"""The local planting pattern: at each tree, the step to the next one in its row.

The offsets between neighbours pile up at the pattern's steps. Those peaks are found in small windows, and
windows that agree are joined into plantings, each of which follows one row direction however it bends.
"""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.point_set import PointSet, batches, pick, unit

MIN_TREES = 16
_TREES_PER_WINDOW = 14
_WINDOW_TREES = 32
_WINDOW_NEIGHBOURS = 8
# A triangular pattern has three directions that could be its rows.
_FAMILIES = 3
# Lengths as shares of the distance between neighbours.
_BINS = np.linspace(-1.65, 1.65, 23, dtype=np.float32)
_PEAK_WIDTH = 0.16
_TOLERANCE = 0.33
_AGREEMENT = 0.2
# Shares of a window's trees that have a neighbour one step away.
_SEED_SUPPORT, _LEAST_SUPPORT = 0.5, 0.33


@dataclass(frozen=True)
class Lattice:
    """For each tree: its row's step, the distance between rows, and its planting, which is -1 where it has none."""

    step: Array
    row_spacing_m: Array
    planting: Array


def find_lattice(trees: PointSet) -> Lattice:
    none = Lattice(np.ones(len(trees), complex), np.ones(len(trees)), np.full(len(trees), -1))
    if len(trees) < MIN_TREES:
        return none
    # A small site can afford a window at nearly every tree.
    centres = PointSet(trees.places[trees.sample(int(np.clip(len(trees) // 3000, 4, _TREES_PER_WINDOW)))])
    windows = trees.around(centres.places, 2 * _WINDOW_TREES)
    peaks = [_peaks(trees.offsets[windows[part, :_WINDOW_TREES]]) for part in batches(len(windows), 512)]
    steps, support = (np.concatenate(parts) for parts in zip(*peaks, strict=True))
    step, planting = _plantings(centres, steps, support)
    if not (regular := planting >= 0).any():
        return none
    step, planting, windows = step[regular], planting[regular], windows[regular]
    spacing_m = np.concatenate(
        [_row_spacing_m(trees.places[windows[part]], step[part]) for part in batches(len(step), 2048)]
    )
    centres = PointSet(centres.places[regular])
    # Beside a road, a window takes the road's width for the distance between rows.
    near = centres.around(centres.places, 16)
    others_m = np.where(planting[near] == planting[:, None], spacing_m[near], spacing_m[:, None])
    spacing_m = np.percentile(others_m, 40, axis=1)
    # On the border between two plantings, each tree joins the one that its own neighbours bear out.
    near = centres.around(trees.places, 5)
    fit = np.column_stack([_fit(trees.offsets, step[column]) for column in near.T])
    own = planting[near]
    for column in range(near.shape[1]):
        same = planting[near[trees.neighbours[:, :6], 0]] == own[:, column, None]
        fit[:, column] += 0.3 * same.mean(axis=1) - 0.05 * column
    window = pick(near, fit.argmax(axis=1))
    reach_m = np.abs(trees.places[windows[:, :_WINDOW_TREES][:, -1]] - trees.places[windows[:, 0]])
    covered = np.abs(trees.places - centres.places[window]) < 1.5 * reach_m[window]
    return Lattice(step[window], spacing_m[window], np.where(covered, planting[window], -1))


def _closeness(misses: Array) -> Array:
    """1 for a small miss, and a half for one of the tolerance."""
    closeness: Array = np.clip(1.5 - (misses.real**2 + misses.imag**2) / _TOLERANCE**2, 0, 1)
    return closeness


def _fit(offsets: Array, step: Array) -> Array:
    steps = offsets[:, :_WINDOW_NEIGHBOURS] * (1 / step).astype(np.complex64)[:, None]
    fit: Array = np.clip(1 - ((np.abs(steps.real) - 1) ** 2 + steps.imag**2) / 0.4**2, 0, 1).sum(axis=1)
    return fit


def _peaks(offsets: Array) -> tuple[Array, Array]:
    """Each window's commonest steps, and their support, from its (trees, neighbours) offsets."""
    count, tree_count = offsets.shape[:2]
    scale_m = np.maximum(np.percentile(np.abs(offsets[..., 1]), 35, axis=1), 1e-3)[:, None]
    scaled = offsets[..., :_WINDOW_NEIGHBOURS].reshape(count, -1) / scale_m
    size, width = len(_BINS), _BINS[1] - _BINS[0]
    x, y = (
        np.clip(np.rint((axis - _BINS[0]) / width), -1, size).astype(int) + 1 for axis in (scaled.real, scaled.imag)
    )
    cells = (np.arange(count)[:, None] * (size + 2) + y) * (size + 2) + x
    votes = np.bincount(cells.ravel(), minlength=count * (size + 2) ** 2).reshape(count, size + 2, size + 2)
    blur = np.exp(-0.5 * ((_BINS[:, None] - _BINS) / _PEAK_WIDTH) ** 2)
    density = (blur @ votes[:, 1:-1, 1:-1].astype(np.float32) @ blur).reshape(count, -1)
    grid = (_BINS + 1j * _BINS[:, None]).ravel()
    # Diagonals and double steps are as common as single steps, so nearer peaks are favoured.
    density = (density + density[:, ::-1]) * (np.abs(grid) > 0.6) * np.clip(1.9 - np.abs(grid), 0, 0.9)
    # For each peak, the directions that are clear of it.
    apart = np.abs((unit(grid)[:, None] * unit(grid).conj()).real) < np.cos(np.radians(35))
    steps, support = [], []
    for _ in range(_FAMILIES):
        peak = density.argmax(axis=1)
        density *= apart[peak]
        step = grid[peak][:, None].astype(np.complex64)
        forward = scaled * np.sign((scaled * step.conj()).real)
        for _ in range(2):
            weight = _closeness(forward - step)
            step = step + ((forward - step) * weight).sum(axis=1)[:, None] / (weight.sum(axis=1)[:, None] + 1e-3)
        steps.append(step * scale_m)
        # What slides away was only the shoulder of another peak.
        support.append(weight.sum(axis=1) / (2 * tree_count) * (np.abs(step[:, 0] - grid[peak]) < 0.17))
    return np.hstack(steps).astype(complex), np.column_stack(support)


def _plantings(centres: PointSet, steps: Array, support: Array) -> tuple[Array, Array]:
    """The row step and the planting of each window. The best supported windows grow first."""
    length_m = np.abs(steps)
    usable: Mask = (support >= _LEAST_SUPPORT) & (support >= 0.6 * support.max(axis=1, keepdims=True))
    shortness = np.where(usable, length_m, np.inf).min(axis=1, keepdims=True) / length_m
    usable &= shortness > 0.72
    merit = np.where(usable, support * np.minimum(shortness, 1), 0)

    # A state is a window with one of its steps, either way round.
    signed = np.hstack([steps, -steps])
    options = signed.shape[1]
    near = centres.around(centres.places, 9)[:, 1:]
    moves: Array = np.full((len(steps), options, near.shape[1]), -1)
    for column, other in enumerate(near.T):
        miss = np.abs(signed[other][:, None] / signed[:, :, None] - 1) + ~np.tile(usable[other], 2)[:, None]
        moves[..., column] = np.where(miss.min(axis=2) < _AGREEMENT, other[:, None] * options + miss.argmin(axis=2), -1)
    moves = moves.reshape(signed.size, -1)
    step, planting = np.ones(len(steps), complex), np.full(len(steps), -1)
    taken = np.zeros(len(steps), bool)

    def grow(state: int) -> Array:
        front, parts = np.array([state]), []
        while len(front):
            parts.append(front)
            taken[front // options] = True
            front = moves[front].ravel()
            front = front[(front >= 0) & ~taken[front // options]]
            front = front[np.unique(front // options, return_index=True)[1]]
        states = np.concatenate(parts)
        taken[states // options] = False
        return states

    def worth(states: Array) -> float:
        """Rows are the direction that is closest planted and most even and, failing that, the longest."""
        own, places = signed.ravel()[states], centres.places[states // options]
        turned = (places - places.mean()) * unit(own.mean()).conj()
        along, across = np.ptp(turned.real), np.ptp(turned.imag)
        evenness = 1 - np.abs(own).std() / np.abs(own).mean()
        lengthwise = 1 + 0.05 * (along - across) / (along + across + 1e-9)
        return float(merit[states // options, states % _FAMILIES].sum() * evenness * lengthwise)

    strength = np.where(usable, support, 0).max(axis=1)
    count = 0
    for seed in np.argsort(-strength)[: (strength >= _SEED_SUPPORT).sum()]:
        if not taken[seed]:
            states = max((grow(seed * options + family) for family in np.flatnonzero(usable[seed])), key=worth)
            taken[states // options] = True
            if len(states) > 2:
                own = signed.ravel()[states]
                # Positions count northwards, or eastwards in rows that run within 15 degrees of east.
                own *= 1 if (own.mean() * np.exp(1j * np.radians(15))).imag > 0 else -1
                step[states // options], planting[states // options] = own, count
                count += 1
    return step, planting


def _row_spacing_m(places: Array, step: Array) -> Array:
    """From each window's places, nearest its centre first: the usual way across to the nearest other row."""
    turned = ((places - places[:, :1]) / step[:, None]).astype(np.complex64)
    offsets = turned[:, None] - turned[:, :7, None]
    across = np.abs(offsets.imag)
    nearest = np.where(across > 0.55, np.abs(offsets), np.inf).argmin(axis=2)
    spacing: Array = np.median(np.take_along_axis(across, nearest[..., None], 2), axis=(1, 2))
    return np.maximum(spacing, 0.6) * np.abs(step)
