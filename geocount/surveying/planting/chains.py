"""Trees joined one to the next along their rows, across missing trees too."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.lattice import Lattice
from geocount.surveying.point_set import PointSet, groups, pick, unit

# Lengths are in steps. A neighbour this near to one step ahead is the next in the row.
_LINK_WITHIN = 0.38
# The windows' step counts as this many links, which steadies a tree that has few near it.
_WINDOW_LINKS = 2
# Where a planting's direction doubles back on itself, the mean of its links changes the step by more than this share.
_MOST_STEP_CHANGE = 0.3
# A site is the mean of where the trees on either side put it, and of its own tree at this weight.
_OWN_WEIGHT, _SITE_ROUNDS = 0.6, 4

# How many steps ahead each pass looks for the rest of a row, and how far aside that may lie. Sure links go first.
_PASSES = (((1.5, 3), 0.42), ((1.5,), 0.54), ((5, 8), 0.42), ((12, 17), 0.42))
# It tries this many ends at each of those places, from just ahead to this many times as far.
_ENDS_TRIED, _LEAST_AHEAD, _OVERSHOOT = 6, 0.35, 1.3
# Wide rows may stray further aside, up to this many times.
_MOST_LEEWAY = 1.5
# The steps of a bridge's two ends may differ by this share, and by the second more for each step between them.
_BRIDGE_TURN, _BRIDGE_TURN_PER_STEP = 0.25, 0.02
# A miss of one step costs a bridge as much as this many more missing trees.
_MISS_COST = 8
# A bridge of more steps than this is long. It cannot join two lone trees, and its sites need more room.
_SHORT_BRIDGE, _ROOM_ON_SHORT, _ROOM_ON_LONG = 3, 0.35, 0.55


@dataclass(frozen=True)
class Chains:
    """For each tree: the next in its row or -1, how many steps away that is, and the pattern around it.

    `site` is where the pattern puts the tree: its place, less most of the planter's and the detector's error.
    """

    ahead: Array
    steps: Array
    site: Array
    lattice: Lattice

    @property
    def behind(self) -> Array:
        return _reversed(self.ahead)

    @cached_property
    def labels(self) -> Array:
        """A number that the trees of each chain share."""
        linked = np.flatnonzero(self.ahead >= 0)
        return groups(len(self.ahead), linked, self.ahead[linked])

    def cut(self, where: Mask) -> Chains:
        return replace(self, ahead=np.where(where, -1, self.ahead))

    def among(self, trees: Mask) -> Chains:
        """Only the links between two of these trees."""
        return self.cut(~trees | ~trees[self.ahead])

    def misfit(self, tails: Array) -> Array:
        """How far the next tree stands from where the pattern would put it, in steps."""
        heads, step = self.ahead[tails], self.lattice.step
        span = (self.site[heads] - self.site[tails]) / (step[tails] + step[heads] + 1e-12) * 2
        misfit: Array = np.abs(span - self.steps[tails])
        return misfit

    def positions(self) -> Array:
        """Steps from the start of each tree's chain."""
        behind = self.behind
        total: Array = np.where(behind >= 0, self.steps[behind], 0)
        while (moving := np.flatnonzero(behind >= 0)).size:  # each pass doubles the stretch that is summed
            total[moving] += total[behind[moving]]
            behind[moving] = behind[behind[moving]]
        return total


def _reversed(ahead: Array) -> Array:
    behind, linked = np.full(len(ahead), -1), np.flatnonzero(ahead >= 0)
    behind[ahead[linked]] = linked
    return behind


def link_neighbours(trees: PointSet, lattice: Lattice) -> Chains:
    """Join the trees that stand one step apart, and sharpen the steps by those links."""
    kin = (lattice.planting[trees.neighbours] == lattice.planting[:, None]) & (lattice.planting >= 0)[:, None]
    for _ in range(2):
        steps = trees.offsets * (1 / lattice.step).astype(np.complex64)[:, None]
        cost = np.where(kin, (steps.real - 1) ** 2 + steps.imag**2, np.inf)
        best = cost.argmin(axis=1)
        tails = np.flatnonzero(pick(cost, best) < _LINK_WITHIN**2)
        ahead = np.full(len(trees), -1)
        _join(ahead, tails, pick(trees.neighbours, best)[tails], pick(cost, best)[tails])
        lattice = replace(lattice, step=_sharpened(trees, lattice.step, ahead, kin))
    return Chains(ahead, np.ones(len(trees), int), _sites(trees.places, ahead, lattice.step), lattice)


def _sharpened(trees: PointSet, step: Array, ahead: Array, kin: Mask) -> Array:
    """The mean of the links around each tree. `kin` marks its neighbours of the same planting."""

    def around(values: Array) -> Array:
        total: Array = (values[trees.neighbours] * kin).sum(axis=1) + values
        return total

    behind, own = _reversed(ahead), np.arange(len(ahead))
    links = (ahead >= 0).astype(np.float32) + (behind >= 0)
    spans = trees.places[np.where(ahead >= 0, ahead, own)] - trees.places[np.where(behind >= 0, behind, own)]
    mean = (around(spans.astype(np.complex64)) + _WINDOW_LINKS * step) / (around(links) + _WINDOW_LINKS)
    smooth = around(mean) / (kin.sum(axis=1) + 1)
    return np.where(np.abs(smooth / step - 1) < _MOST_STEP_CHANGE, smooth, step)


def _sites(places: Array, ahead: Array, step: Array) -> Array:
    behind, site = _reversed(ahead), places
    for _ in range(_SITE_ROUNDS):
        from_ahead = np.where(ahead >= 0, site[ahead] - (step + step[ahead]) / 2, 0)
        from_behind = np.where(behind >= 0, site[behind] + (step + step[behind]) / 2, 0)
        site = (_OWN_WEIGHT * places + from_ahead + from_behind) / (_OWN_WEIGHT + (ahead >= 0) + (behind >= 0))
    return site


def _join(ahead: Array, tails: Array, heads: Array, cost: Array) -> None:
    """Make the cheapest links first, each end once, in place."""
    order = np.argsort(cost, kind="stable")
    tails, heads = tails[order], heads[order]
    while len(tails):
        first = np.intersect1d(np.unique(tails, return_index=True)[1], np.unique(heads, return_index=True)[1], True)
        ahead[tails[first]] = heads[first]
        free = (ahead[tails] < 0) & (_reversed(ahead)[heads] < 0)
        tails, heads = tails[free], heads[free]


def bridge(trees: PointSet, chains: Chains) -> Chains:
    """Join the ends of chains that line up, however many trees are missing between them."""
    lattice, site = chains.lattice, chains.site
    ahead, steps = chains.ahead.copy(), chains.steps.copy()
    lone = (ahead < 0) & (chains.behind < 0)
    for reaches, tolerance in _PASSES:
        tails, heads = (np.flatnonzero((ends < 0) & (lattice.planting >= 0)) for ends in (ahead, _reversed(ahead)))
        if not len(tails) or not len(heads):
            break
        starts = PointSet(site[heads])
        near = np.hstack([starts.around(site[tails] + reach * lattice.step[tails], _ENDS_TRIED) for reach in reaches])
        tails, heads = np.repeat(tails, near.shape[1]), heads[near.ravel()]
        count, cost = _bridge_costs(chains, tails, heads, lone, tolerance)
        fits = np.isfinite(cost) & (count <= _OVERSHOOT * reaches[-1] + 1)
        tails, heads, count, cost = tails[fits], heads[fits], count[fits], cost[fits]

        link, places = between(chains, tails, heads, count)
        room_m = np.where(count > _SHORT_BRIDGE, _ROOM_ON_LONG, _ROOM_ON_SHORT) * np.abs(lattice.step[tails])
        clear = np.bincount(link, trees.distance_to(places) < room_m[link], len(tails)) == 0
        tails, heads, count = tails[clear], heads[clear], count[clear]
        _join(ahead, tails, heads, cost[clear])
        made = ahead[tails] == heads
        steps[tails[made]] = count[made]
    return _without_rings(replace(chains, ahead=ahead, steps=steps))


def _bridge_costs(chains: Chains, tails: Array, heads: Array, lone: Mask, tolerance: float) -> tuple[Array, Array]:
    """The steps from each tail to its head, and the cost of joining them: infinite if they do not line up."""
    lattice = chains.lattice
    # On an arc, the chord runs along the mean of the two ends' directions.
    step = (lattice.step[tails] + lattice.step[heads]) / 2
    span = (chains.site[heads] - chains.site[tails]) * unit(step).conj() / np.maximum(np.abs(step), 1e-9)
    count = np.maximum(np.rint(span.real), 1)
    aside = np.abs(span.imag) / np.minimum(lattice.width[tails], _MOST_LEEWAY)
    miss = np.hypot(aside, (span.real - count) / np.sqrt(count))
    turn = np.abs(lattice.step[tails] / lattice.step[heads] - 1)

    fits = (aside < tolerance) & (span.real > _LEAST_AHEAD) & (lattice.planting[tails] == lattice.planting[heads])
    fits &= turn < _BRIDGE_TURN + _BRIDGE_TURN_PER_STEP * count
    # A tree on its own may be a stray, so it has to fit along the row as well as across it.
    fits &= ~(lone[tails] | lone[heads]) | (miss < tolerance)
    fits &= ~(lone[tails] & lone[heads]) | (count <= _SHORT_BRIDGE)
    return count.astype(int), np.where(fits, count + _MISS_COST * miss**2, np.inf)


def between(chains: Chains, tails: Array, heads: Array, steps: Array) -> tuple[Array, Array]:
    """The planting sites that each link skips, in order: the link's index, and the place on the row's curve."""
    link = np.repeat(np.arange(len(tails)), steps - 1)
    share = (np.arange(len(link)) - (np.cumsum(steps - 1) - steps)[link]) / steps[link]
    tails, heads = tails[link], heads[link]
    bend = (chains.lattice.step[tails] - chains.lattice.step[heads]) * steps[link] * share * (1 - share) / 2
    return link, chains.site[tails] * (1 - share) + chains.site[heads] * share + bend


def _without_rings(chains: Chains) -> Chains:
    """A row that circles a hill or a pivot needs a start."""
    labels = chains.labels
    ring = np.bincount(labels, chains.ahead < 0) == 0
    cuts = np.zeros(len(labels), bool)
    cuts[np.unique(labels, return_index=True)[1][ring]] = True
    return chains.cut(cuts)
