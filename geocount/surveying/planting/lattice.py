"""The local planting pattern: at each tree, the step to the next one in its row.

Windows whose commonest steps agree are joined into plantings, each of which follows one row direction however it bends.
"""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.steps import FAMILIES, NEIGHBOURS, Design, commonest_steps
from geocount.surveying.point_set import PointSet, batches, pick, unit

# Fewer show no pattern that chance could not.
MIN_TREES = 16
# Enough trees to outvote their errors, and few enough that a bending row is straight among them.
_WINDOW_TREES = 32
# A small site can afford a window at every fourth tree. A large one gets about this many, down to one in 14 trees.
_USUAL_WINDOWS, _TREES_PER_WINDOW = 3000, (4, 14)
# Windows at a time, to bound the memory.
_BATCH = 512

# Support is the share of a window's trees that have a neighbour one step away. A planting starts at the first, and
# spreads down to the second. A step must also have the third share of its window's best.
_SEED_SUPPORT, _LEAST_SUPPORT, _LEAST_RELATIVE_SUPPORT = 0.5, 0.33, 0.6
# The shortest step over a row's step: just above a square's side over its diagonal.
_LEAST_SHORTNESS = 0.72
# A planting spreads to this many windows around each of its own, if their steps differ by less than this share.
_TOUCHING_WINDOWS, _AGREEMENT = 8, 0.2
_FEWEST_WINDOWS = 3
# Between directions that are otherwise equal, as in a square pattern, the field's length is worth this much.
_LENGTHWISE_BONUS = 0.05
# Positions count northwards, or eastwards in rows that run within this of east.
_EASTWARDS = np.radians(15)

# In steps: a tree this far aside is in another row, and no rows are taken to be closer than the second.
_OTHER_ROW, _CLOSEST_ROWS = 0.45, 0.5
# The distance between rows is measured from the trees in a window's middle.
_MIDDLE_TREES = 7
# Beside a road, a window takes the road's width for that distance, so it takes a low percentile of those around it.
_ROW_SPACING_WINDOWS, _ROW_SPACING_PERCENTILE = 16, 40

# A tree chooses among this many windows. A neighbour within this many steps of where one puts it is worth up to 1.
_CHOICES, _FIT_WITHIN = 5, 0.4
# To that, this many neighbours add a little for their own planting, and each place down the list costs a little.
_VOTING_NEIGHBOURS, _NEIGHBOURS_VOTE, _DISTANCE_COST = 6, 0.3, 0.05
# In radii of a window: how far from its centre its pattern holds.
_WINDOW_REACH = 1.5


@dataclass(frozen=True)
class Lattice:
    """For each tree: its row's step, the distance between rows, and its planting, which is -1 where it has none."""

    step: Array
    row_spacing_m: Array
    planting: Array

    @property
    def width(self) -> Array:
        """The distance between rows, in steps."""
        width: Array = self.row_spacing_m / np.abs(self.step)
        return width


def find_lattice(trees: PointSet, design: Design) -> Lattice:
    none = Lattice(np.ones(len(trees), complex), np.ones(len(trees)), np.full(len(trees), -1))
    if len(trees) < MIN_TREES:
        return none
    middles = trees.sample(int(np.clip(len(trees) // _USUAL_WINDOWS, *_TREES_PER_WINDOW)))
    centres, design = PointSet(trees.places[middles]), design[middles]
    # Twice the window, so that the next row is in it however wide the rows are.
    surroundings = trees.around(centres.places, 2 * _WINDOW_TREES)
    windows = surroundings[:, :_WINDOW_TREES]
    parts = [commonest_steps(trees.offsets[windows[part]], design[part]) for part in batches(len(windows), _BATCH)]
    steps, support = (np.concatenate(each) for each in zip(*parts, strict=True))
    step, planting = _Windows(centres, steps, support, design.known).plantings()
    if not (regular := planting >= 0).any():
        return none

    centres = PointSet(centres.places[regular])
    step, planting, surroundings, windows = step[regular], planting[regular], surroundings[regular], windows[regular]
    row_spacing_m = _row_spacing_m(trees, centres, surroundings, step, planting)
    window = _best_window(trees, centres, step, planting)
    radius_m = np.abs(trees.places[windows[:, -1]] - centres.places)
    covered = np.abs(trees.places - centres.places[window]) < _WINDOW_REACH * radius_m[window]
    return Lattice(step[window], row_spacing_m[window], np.where(covered, planting[window], -1))


class _Windows:
    """A state is a window with one of its steps, either way round, numbered window by window."""

    def __init__(self, centres: PointSet, steps: Array, support: Array, stated: Mask) -> None:
        self._centres, self._options = centres, 2 * FAMILIES
        best_support = support.max(axis=1, keepdims=True)
        usable: Mask = (support >= _LEAST_SUPPORT) & (support >= _LEAST_RELATIVE_SUPPORT * best_support)
        shortness = np.where(usable, np.abs(steps), np.inf).min(axis=1, keepdims=True) / np.abs(steps)
        self._usable = usable & (shortness > _LEAST_SHORTNESS)
        self._merit = np.where(self._usable, support * np.minimum(shortness, 1), 0)
        self._strength = np.where(self._usable, support, 0).max(axis=1)
        # A pattern that the grower vouches for needs less proof.
        self._may_seed = self._strength >= np.where(stated, _LEAST_SUPPORT, _SEED_SUPPORT)
        self._steps = np.hstack([steps, -steps])
        self._moves = self._agreeing_states()
        self._taken = np.zeros(len(steps), bool)

    def _agreeing_states(self) -> Array:
        """For each state, the state of each touching window that carries it on, or -1."""
        steps, unusable = self._steps, ~np.tile(self._usable, 2)
        moves = []
        for other in self._centres.around(self._centres.places, _TOUCHING_WINDOWS + 1)[:, 1:].T:
            miss = np.abs(steps[other][:, None] / steps[:, :, None] - 1) + unusable[other][:, None]
            state = other[:, None] * self._options + miss.argmin(axis=2)
            moves.append(np.where(miss.min(axis=2) < _AGREEMENT, state, -1).ravel())
        return np.column_stack(moves)

    def plantings(self) -> tuple[Array, Array]:
        """The row step and the planting of each window. The best supported windows grow first."""
        step, planting = np.ones(len(self._centres), complex), np.full(len(self._centres), -1)
        count = 0
        for seed in np.argsort(-self._strength):
            if self._taken[seed] or not self._may_seed[seed]:
                continue
            choices = (self._grown(seed * self._options + family) for family in np.flatnonzero(self._usable[seed]))
            states = max(choices, key=self._worth)
            windows, steps = states // self._options, self._steps.ravel()[states]
            self._taken[windows] = True
            if len(windows) >= _FEWEST_WINDOWS:
                forwards = (steps.mean() * np.exp(1j * _EASTWARDS)).imag > 0
                step[windows], planting[windows] = steps if forwards else -steps, count
                count += 1
        return step, planting

    def _grown(self, state: int) -> Array:
        """All the states that `state` leads to, one for each window that is still free."""
        front, parts = np.array([state]), []
        while len(front):
            parts.append(front)
            self._taken[front // self._options] = True
            front = self._moves[front].ravel()
            front = front[(front >= 0) & ~self._taken[front // self._options]]
            front = front[np.unique(front // self._options, return_index=True)[1]]
        states = np.concatenate(parts)
        self._taken[states // self._options] = False
        return states

    def _worth(self, states: Array) -> float:
        """Rows are the direction that is closest planted and most even and, failing that, the longest."""
        windows, steps = states // self._options, self._steps.ravel()[states]
        turned = self._centres.places[windows] * unit(steps.mean()).conj()
        along_m, across_m = np.ptp(turned.real), np.ptp(turned.imag)
        evenness = 1 - np.abs(steps).std() / np.abs(steps).mean()
        lengthwise = 1 + _LENGTHWISE_BONUS * (along_m - across_m) / (along_m + across_m + 1e-9)
        return float(self._merit[windows, states % FAMILIES].sum() * evenness * lengthwise)


def _row_spacing_m(trees: PointSet, centres: PointSet, surroundings: Array, step: Array, planting: Array) -> Array:
    """For each window, the usual way across to the nearest other row."""
    widths = [_width(trees.places[surroundings[part]], step[part]) for part in batches(len(step), _BATCH)]
    own_m = np.maximum(np.concatenate(widths), _CLOSEST_ROWS) * np.abs(step)
    near = centres.around(centres.places, _ROW_SPACING_WINDOWS)
    around_m = np.where(planting[near] == planting[:, None], own_m[near], own_m[:, None])
    spacing_m: Array = np.percentile(around_m, _ROW_SPACING_PERCENTILE, axis=1)
    return spacing_m


def _width(places: Array, step: Array) -> Array:
    """In steps, from each window's places, nearest its centre first."""
    turned = ((places - places[:, :1]) / step[:, None]).astype(np.complex64)
    offsets = turned[:, None] - turned[:, :_MIDDLE_TREES, None]
    aside = np.abs(offsets.imag)
    nearest = np.where(aside > _OTHER_ROW, np.abs(offsets), np.inf).argmin(axis=2)
    width: Array = np.median(np.take_along_axis(aside, nearest[..., None], 2), axis=(1, 2))
    return width


def _best_window(trees: PointSet, centres: PointSet, step: Array, planting: Array) -> Array:
    """On the border between two plantings, each tree joins the one that its own neighbours bear out."""
    near = centres.around(trees.places, _CHOICES)
    neighbours_planting = planting[near[trees.neighbours[:, :_VOTING_NEIGHBOURS], 0]]
    scores = []
    for rank, window in enumerate(near.T):
        steps = trees.offsets[:, :NEIGHBOURS] * (1 / step[window]).astype(np.complex64)[:, None]
        miss_squared = (np.abs(steps.real) - 1) ** 2 + steps.imag**2
        fit = np.clip(1 - miss_squared / _FIT_WITHIN**2, 0, 1).sum(axis=1)
        company = (neighbours_planting == planting[window][:, None]).mean(axis=1)
        scores.append(fit + _NEIGHBOURS_VOTE * company - _DISTANCE_COST * rank)
    return pick(near, np.argmax(scores, axis=0))
