"""Trees joined one to the next along their rows, across missing trees too."""

from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.lattice import Lattice
from geocount.surveying.point_set import PointSet, groups, pick, unit

# How many steps ahead each pass looks for the rest of a row, and how far aside that may lie. Sure links go first.
_PASSES = (((1.5, 3), 0.42), ((1.5,), 0.54), ((5, 8), 0.42), ((12, 17), 0.42))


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

    @property
    def labels(self) -> Array:
        linked = np.flatnonzero(self.ahead >= 0)
        return groups(len(self.ahead), linked, self.ahead[linked])

    def cut(self, where: Mask) -> Chains:
        return replace(self, ahead=np.where(where, -1, self.ahead))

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
        tails = np.flatnonzero(pick(cost, best) < 0.38**2)
        ahead = np.full(len(trees), -1)
        _join(ahead, tails, pick(trees.neighbours, best)[tails], pick(cost, best)[tails])
        behind = _reversed(ahead)
        links = (ahead >= 0).astype(np.float32) + (behind >= 0)
        spans = trees.places[np.where(ahead >= 0, ahead, np.arange(len(ahead)))]
        spans = (spans - trees.places[np.where(behind >= 0, behind, np.arange(len(ahead)))]).astype(np.complex64)
        # The windows' estimate counts as two links, which steadies a tree that has few near it.
        total = (spans[trees.neighbours] * kin).sum(axis=1) + spans + 2 * lattice.step
        step = total / ((links[trees.neighbours] * kin).sum(axis=1) + links + 2)
        step = ((step[trees.neighbours] * kin).sum(axis=1) + step) / (kin.sum(axis=1) + 1)
        # Where a planting's direction doubles back on itself, the mean of its steps means nothing.
        lattice = replace(lattice, step=np.where(np.abs(step / lattice.step - 1) < 0.3, step, lattice.step))
    return Chains(ahead, np.ones(len(trees), int), _sites(trees.places, ahead, lattice.step), lattice)


def _sites(places: Array, ahead: Array, step: Array) -> Array:
    behind, site = _reversed(ahead), places
    for _ in range(4):
        from_ahead = np.where(ahead >= 0, site[ahead] - (step + step[ahead]) / 2, 0)
        from_behind = np.where(behind >= 0, site[behind] + (step + step[behind]) / 2, 0)
        site = (0.6 * places + from_ahead + from_behind) / (0.6 + (ahead >= 0) + (behind >= 0))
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
        near = np.hstack([starts.around(site[tails] + reach * lattice.step[tails], 6) for reach in reaches])
        tails, heads = np.repeat(tails, near.shape[1]), heads[near.ravel()]
        # On an arc, the chord runs along the mean of the two ends' directions.
        step = (lattice.step[tails] + lattice.step[heads]) / 2
        span = (site[heads] - site[tails]) * unit(step).conj() / np.maximum(np.abs(step), 1e-9)
        count = np.maximum(np.rint(span.real), 1)
        width = np.minimum(lattice.row_spacing_m[tails] / np.abs(lattice.step[tails]), 1.5)
        miss = np.hypot(span.imag / width, (span.real - count) / np.sqrt(count))
        # A tree on its own may be a stray, so it has to fit in both directions.
        strays = lone[tails].astype(int) + lone[heads]
        fits = (np.abs(span.imag) < tolerance * width) & (span.real > 0.35) & ((strays == 0) | (miss < tolerance))
        fits &= (count <= 1.3 * reaches[-1] + 1) & ((strays < 2) | (count <= 3))
        fits &= lattice.planting[tails] == lattice.planting[heads]
        fits &= np.abs(lattice.step[tails] / lattice.step[heads] - 1) < 0.25 + 0.02 * count
        tails, heads, count, cost = tails[fits], heads[fits], count[fits].astype(int), (count + 8 * miss**2)[fits]
        link, places = between(chains, tails, heads, count)
        in_the_way = trees.nearest(places)[0] < np.where(count[link] > 3, 0.55, 0.35) * np.abs(
            lattice.step[tails[link]]
        )
        clear = np.bincount(link, in_the_way, len(tails)) == 0
        tails, heads, count = tails[clear], heads[clear], count[clear]
        _join(ahead, tails, heads, cost[clear])
        made = ahead[tails] == heads
        steps[tails[made]] = count[made]
    return _without_rings(replace(chains, ahead=ahead, steps=steps))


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
