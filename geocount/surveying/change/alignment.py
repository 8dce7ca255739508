"""The misalignment between two surveys of one site, which varies over it.

A shift by a whole planting step fits a plantation nearly as well as the true one. So the shift is first found to
within whole steps, by votes, and those are then settled by what does not repeat: the edges of the fields, the gaps,
and each tree's own planting error.
"""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.sparse.csgraph import breadth_first_order, minimum_spanning_tree

from geocount.arrays import Array, Mask
from geocount.surveying.ground import Ground, ground_around
from geocount.surveying.point_set import PointSet, group_mean

_FEWEST_TREES = 8
# The furthest shift that is looked for: what a GPS without ground control may be off by, within these many spacings.
_REACH_M, _REACH_SPACINGS = 20, (3, 6)

# A window is small enough to have one shift; those around it lend their votes, since one alone is noisy.
_WINDOW_TREES, _POOLED_WINDOWS = 64, 7
# Windows overlap on a small site. A large one gets this many, and one more for each so many trees.
_USUAL_WINDOWS, _TREES_PER_EXTRA_WINDOW = 250, 3000
# Votes fall into this many cells to a spacing, and are blurred by about the scatter of a detector's points.
_CELLS_PER_SPACING, _MOST_CELLS_TO_REACH, _BLUR_CELLS = 12, 100, 1.4
# Equal peaks differ by up to this share, according to how they fall on the cells.
_EQUAL_PEAK = 0.85
# A window leaves its neighbour's shift only for one with this many times the votes, as across a seam of the mosaic.
_DECISIVE = 1.3

# In spacings. Under a half, so that a tree never pairs with its neighbour; each round of refining is stricter.
_TOLERANCES = (0.45, 0.4, 0.35, 0.3)
_TREES_PER_NODE, _POOLED_NODES, _BLENDED_NODES = 16, 9, 3
# Where few trees pair up, as on replanted ground, the shift stays near the votes, which weigh as this many pairs.
_VOTE_WEIGHT = 4

# Whole steps are compared on about this many trees, which leaves a dozen on the edge of even the largest field.
_COMPARED_TREES = 12_000
# A step is worth comparing if, among this many trees, it has this share of the best one's votes, and pairs up more
# of them than any shift would by chance.
_VOTING_TREES, _RIVAL_PEAK, _CHANCE_PAIRS = 1200, 0.6, 0.25
# In spacings: points that agree more closely than this are copies, and closer agreement tells no more.
_LEAST_SCATTER = 0.02
# In standard errors: how much better one shift must fit to rule out another.
_SIGNIFICANT = 3


@dataclass(frozen=True)
class Shift:
    """What to add to a place of the earlier survey. It is known at `nodes`, and smooth between them.

    It is `ambiguous` if another, a whole step away, fits as well. It is then the smallest of those.
    """

    nodes: PointSet
    values: Array
    ambiguous: bool = False

    def at(self, places: Array) -> Array:
        shift: Array = self.values[self.nodes.around(places, _BLENDED_NODES)].mean(axis=1)
        return shift


def find_shift(earlier: PointSet, later: PointSet, spacing_m: float, later_ground: Ground | None) -> Shift:
    """`later_ground` is what the later survey saw, if that is known. Its edge is no edge of a field."""
    if min(len(earlier), len(later)) < _FEWEST_TREES:
        return Shift(PointSet(np.zeros(1, complex)), np.zeros(1, complex))
    reach_m = float(np.clip(_REACH_M, *np.multiply(_REACH_SPACINGS, later.mean_spacing_m)))
    # Ground that only the earlier survey saw has no say.
    shared = earlier.places[later.distance_to(earlier.places) < reach_m]
    if _FEWEST_TREES <= len(shared) < len(earlier):
        earlier = PointSet(shared)
    ballot = _Ballot(later, spacing_m, reach_m)
    shift = _refined(_voted(earlier, ballot), earlier, later, spacing_m)
    step, ambiguous = _whole_step(shift, earlier, ballot, later_ground)
    if step:
        shift = _refined(replace(shift, values=shift.values + step), earlier, later, spacing_m)
    return replace(shift, ambiguous=ambiguous)


class _Ballot:
    """Counts the offsets from places to the later trees around them, in a grid of `shifts`."""

    def __init__(self, later: PointSet, spacing_m: float, reach_m: float) -> None:
        self.later, self.spacing_m = later, spacing_m
        self.cell_m = max(spacing_m / _CELLS_PER_SPACING, reach_m / _MOST_CELLS_TO_REACH)
        half = int(reach_m / self.cell_m)
        axis = np.arange(-half, half + 1) * self.cell_m
        self.shifts: Array = (axis + 1j * axis[:, None]).ravel()
        self._edges = np.r_[axis, axis[-1] + self.cell_m] - self.cell_m / 2
        self._trees_in_reach = int((2 * reach_m / later.mean_spacing_m) ** 2)

    def offsets(self, places: Array) -> Array:
        offsets: Array = self.later.places[self.later.around(places, self._trees_in_reach)] - places[:, None]
        return offsets.ravel()

    def count(self, offsets: Array) -> Array:
        votes = np.histogram2d(offsets.imag, offsets.real, self._edges)[0].astype(np.float32)
        # Mirroring the border would count the votes beside it twice.
        return cv2.GaussianBlur(votes, (0, 0), _BLUR_CELLS, borderType=cv2.BORDER_CONSTANT).ravel()

    def peaks(self, votes: Array, least_share: float) -> Array:
        """The shifts with more votes than those around them, and at least that share of the most."""
        square = votes.reshape(len(self._edges) - 1, -1)
        highest_near = cv2.dilate(square, np.ones((_CELLS_PER_SPACING // 2 + 1,) * 2, np.uint8)).ravel()
        peaks: Array = self.shifts[(votes == highest_near) & (votes >= least_share * votes.max())]
        return peaks


def _voted(earlier: PointSet, ballot: _Ballot) -> Shift:
    """The commonest offset in each window. Each keeps to its neighbour's, so that none slips by a step on its own."""
    count = min(2 * len(earlier) // _WINDOW_TREES + 1, _USUAL_WINDOWS + len(earlier) // _TREES_PER_EXTRA_WINDOW)
    centres = PointSet(earlier.places[earlier.sample(len(earlier) // count)])
    windows = earlier.places[earlier.around(centres.places, _WINDOW_TREES)]
    own_votes = np.array([ballot.count(ballot.offsets(window)) for window in windows])
    votes = np.array([own_votes[near].sum(axis=0) for near in centres.around(centres.places, _POOLED_WINDOWS)])

    overall = ballot.peaks(own_votes.sum(axis=0), _EQUAL_PEAK)
    start = overall[np.abs(overall).argmin()]
    first = int(votes[:, np.abs(ballot.shifts - start).argmin()].argmax())
    apart_m = np.abs(centres.places - centres.places[:, None]) + 1  # SciPy reads a zero as no link
    order, parent = breadth_first_order(minimum_spanning_tree(apart_m), first, directed=False)
    shifts = np.zeros(len(centres), complex)
    for window in order:
        expected = start if window == first else shifts[parent[window]]
        close = np.abs(ballot.shifts - expected) < _TOLERANCES[0] * ballot.spacing_m
        best, best_close = votes[window].argmax(), (votes[window] * close).argmax()
        decisive = votes[window, best] > _DECISIVE * votes[window, best_close]
        shifts[window] = ballot.shifts[best if decisive else best_close]
    return Shift(centres, _without_outliers(shifts, centres, ballot.spacing_m))


def _without_outliers(shifts: Array, centres: PointSet, spacing_m: float) -> Array:
    """A window that disagrees with those around it, as on replanted ground, follows them."""
    around = shifts[centres.around(centres.places, 3 * _POOLED_WINDOWS)]
    discord = np.minimum(np.abs(around[:, None] - around[..., None]), spacing_m).sum(axis=2)
    usual = around[np.arange(len(around)), discord.argmin(axis=1)]
    return np.where(np.abs(shifts - usual) < spacing_m / 2, shifts, usual)


def _refined(rough: Shift, earlier: PointSet, later: PointSet, spacing_m: float) -> Shift:
    """The local mean of the offsets between the trees that `rough` pairs up."""
    nodes = PointSet(earlier.places[earlier.sample(_TREES_PER_NODE)])
    values = rough.values[rough.nodes.nearest(nodes.places)[1]]
    node_of, near = nodes.nearest(earlier.places)[1], nodes.around(nodes.places, _POOLED_NODES)
    for tolerance in _TOLERANCES:
        distance_m, other = later.nearest(earlier.places + values[node_of])
        fits = distance_m < tolerance * spacing_m
        offsets = (later.places[other] - earlier.places)[fits]
        pairs = np.bincount(node_of[fits], minlength=len(nodes))
        total = group_mean(node_of[fits], offsets, len(nodes)) * pairs
        values = (total[near].sum(axis=1) + _VOTE_WEIGHT * values) / (pairs[near].sum(axis=1) + _VOTE_WEIGHT)
    return Shift(nodes, values)


def _whole_step(shift: Shift, earlier: PointSet, ballot: _Ballot, seen: Ground | None) -> tuple[complex, bool]:
    """The whole planting steps to add to `shift`, and whether others fit as well."""
    places = np.random.default_rng(0).permutation(earlier.places)[:_COMPARED_TREES]
    shifts = shift.at(places)
    moved = places + shifts
    steps = np.r_[0, _rival_steps(moved[:_VOTING_TREES], ballot)]
    if len(steps) == 1:
        return 0, False
    tried = moved + steps[:, None]
    tolerance_m = _TOLERANCES[0] * ballot.spacing_m
    miss_m = np.minimum(ballot.later.distance_to(tried), tolerance_m)
    scatter_m = max(np.median(miss_m, axis=1).min(), _LEAST_SCATTER * ballot.spacing_m)
    cost = np.log1p((miss_m / scatter_m) ** 2)
    unpaired_cost = float(np.log1p((tolerance_m / scatter_m) ** 2))
    # What lies inside the planting speaks first, since its edges may be only those of a flight.
    for ground in (ground_around(ballot.later), seen):
        known_cost = cost if ground is None else np.where(ground.holds(tried), cost, np.nan)
        plausible = _not_ruled_out(known_cost, unpaired_cost)
        steps, tried, cost = steps[plausible], tried[plausible], cost[plausible]
    return complex(steps[np.abs(steps + shifts.mean()).argmin()]), len(steps) > 1


def _not_ruled_out(cost: Array, unpaired_cost: float) -> Mask:
    """From the cost of each step (rows) at each tree (columns). A NaN speaks neither for nor against a step."""
    best = np.ma.masked_invalid(cost).mean(axis=1).argmin()
    worse = np.nan_to_num(cost - cost[best])
    # The trees that favour a rival show how large chance differences are. One stray tree is always allowed for.
    noise = np.sqrt(2 * (np.minimum(worse, 0) ** 2).sum(axis=1) + unpaired_cost**2)
    plausible: Mask = worse.sum(axis=1) < _SIGNIFICANT * noise
    return plausible


def _rival_steps(moved: Array, ballot: _Ballot) -> Array:
    """The further shifts that would also put most of the `moved` trees on later ones."""
    offsets = ballot.offsets(moved)
    steps: list[complex] = []
    for peak in ballot.peaks(ballot.count(offsets), _RIVAL_PEAK):
        voters = offsets[np.abs(offsets - peak) < _TOLERANCES[-1] * ballot.spacing_m]
        if len(voters) > _CHANCE_PAIRS * len(moved):
            step = complex(np.median(voters.real), np.median(voters.imag))
            if all(abs(step - other) > ballot.spacing_m / 2 for other in (0, *steps)):
                steps.append(step)
    return np.array(steps, complex)
