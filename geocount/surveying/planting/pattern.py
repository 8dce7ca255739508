"""Which trees stand in rows, which are evenly spaced without any, and where there is no pattern at all."""

from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.chains import Chains, bridge, link_neighbours
from geocount.surveying.planting.double_rows import widening
from geocount.surveying.planting.holes import local_spacing_m
from geocount.surveying.planting.lattice import MIN_TREES, find_lattice
from geocount.surveying.planting.steps import Design
from geocount.surveying.point_set import PointSet, group_mean, unit

IRREGULAR, EVEN, DOUBLE_ROWS = "irregular", "even", "double rows"

# Order runs from 0 to 1, and natural stands reach about 0.3. A planting needs the first on average, or the second if
# its grower states the pattern; and a place within it needs the third.
_PLANTING_ORDER, _STATED_ORDER, _LOCAL_ORDER = 0.42, 0.35, 0.22
# A planting on broken ground may instead have a core of this order. Natural stands have one of 5% at most.
_CORE_ORDER, _CORE_SHARE, _CORE_TREES = 0.55, 0.17, 40
# Rows laid out on level ground have more order than this, and rows on terraces less.
_TIDY_ORDER = 0.72
# Rows this many steps apart cannot be mistaken, and the alleys between them are no holes.
_PLAIN_ROWS = 2
# In steps: how far the second tree along a row may stand from its place. Order is full until near that.
_IN_LINE, _FULL_ORDER = 0.33, 1.4
# Half of the trees of a short or gappy row can see two steps in one direction only, which is worth this much.
_ONE_WAY_ORDER = 0.8
# Most, as a share: of a planting's trees that have a row beside them, and of a stray's neighbours that are in rows.
_MOST = 0.6
# A shorter chain may be chance, unless the rows beside it bear it out.
_SURE_ROW_TREES = 3
# In spacings: a tree further than this from any other is not among rows.
_LONE = 5
# A neighbour in the next row lies this near to the usual distance across, as a share, and within this many steps along.
_ACROSS_WITHIN, _ALONG_WITHIN = 0.35, 1.2
# In steps: a tree this near to one of a sure row is an extra, not a row of its own.
_CROWDED = 0.68
# Rows this many steps apart are wide. The cosine of their stagger is above the second if they are abreast.
_WIDE, _ABREAST = 1.15, 0.3

# Trees without rows were planted if their spacing varies by less than this share of itself. It is 0.1 on terraces, and
# 0.25 or more in woods and towns.
_EVEN_SCATTER = 0.17
# It must also be within this factor of the spacing of rows that begin within this many spacings.
_EVEN_STRETCH, _EVEN_REACH = 1.4, 25


@dataclass(frozen=True)
class Pattern:
    """For each of `trees`, which are moved by `widening` where rows are double.

    `beside` is a tree's neighbour in the row to its right, or -1; `kind` names the pattern around it.
    """

    trees: PointSet
    widening: Array
    chains: Chains
    in_row: Mask
    off_pattern: Mask
    # Whether the rows around it are so true that they alone tell the planting sites.
    tidy: Mask
    beside: Array
    kind: Array
    spacing_m: Array
    row_spacing_m: Array

    @property
    def assessed(self) -> Mask:
        """The trees among which gaps are looked for."""
        assessed: Mask = self.kind != IRREGULAR
        return assessed

    @property
    def stocked(self) -> Mask:
        """The trees that fill a planting site."""
        return self.assessed & ~self.off_pattern


def find_pattern(trees: PointSet, design: Design) -> Pattern:
    lattice = find_lattice(trees, design)
    if (lattice.planting < 0).all():
        count = len(trees)
        chains = Chains(np.full(count, -1), np.ones(count, int), trees.places, lattice)
        nowhere, kind = np.zeros(count, bool), np.full(count, IRREGULAR, object)
        unknown = np.full(count, np.nan)
        nearest_m = _nearest_m(trees) if count > 1 else unknown
        pattern = Pattern(
            trees, np.zeros(count, complex), chains, nowhere, nowhere, nowhere, chains.ahead, kind, nearest_m, unknown
        )
    else:
        chains = link_neighbours(trees, lattice)
        shift = widening(trees, chains)
        if shift.any():
            trees = PointSet(trees.places + shift)
            # The rows' step is settled, and the widened pattern may offer a shorter one.
            design = design.with_steps(chains.lattice.step, shift != 0)
            chains = link_neighbours(trees, find_lattice(trees, design))
        pattern = _rows(trees, shift, chains, design)
    pattern.kind[_evenly_planted(pattern, design)] = EVEN
    return pattern


def _nearest_m(trees: PointSet) -> Array:
    return np.abs(trees.offsets[:, 0]).astype(float)


def _rows(trees: PointSet, shift: Array, chains: Chains, design: Design) -> Pattern:
    beside, across = _across(trees, chains, -1j)
    flanked = (beside >= 0) | (_across(trees, chains, 1j)[0] >= 0)
    order = _order(trees.places, chains)
    regular = _regular(trees, chains, order, flanked, design)
    planting = np.where(regular, chains.lattice.planting, -1)
    chains = replace(chains, lattice=replace(chains.lattice, planting=planting))
    chains = bridge(trees, chains.among(regular))

    in_sure_row = np.bincount(chains.labels)[chains.labels] >= _SURE_ROW_TREES
    # A row that clips a corner is short, but continues the pattern of the rows beside it.
    in_row = regular & (in_sure_row | _continues(trees, chains, in_sure_row))
    chains = chains.among(in_row)
    among_rows = (_smooth(trees, in_row) >= _MOST) & (_nearest_m(trees) < _LONE * trees.mean_spacing_m)
    off_pattern = ~in_row & among_rows

    tidy = in_row & ((_smooth(trees, _smooth(trees, order)) >= _TIDY_ORDER) | (chains.lattice.width > _PLAIN_ROWS))

    to_next_m = np.abs(trees.places[chains.ahead] - trees.places) / chains.steps
    spacing_m = np.select([chains.ahead >= 0, in_row], [to_next_m, np.abs(chains.lattice.step)], _nearest_m(trees))
    beside = np.where(in_row & (beside >= 0) & in_row[beside], beside, -1)
    kind, row_spacing_m = _kinds(trees, chains, beside >= 0, across)
    kind[_smooth(trees, shift != 0) >= _MOST] = DOUBLE_ROWS
    kind[~in_row & ~off_pattern] = IRREGULAR
    row_spacing_m[~in_row] = np.nan
    return Pattern(trees, shift, chains, in_row, off_pattern, tidy, beside, kind, spacing_m, row_spacing_m)


def _regular(trees: PointSet, chains: Chains, order: Array, flanked: Mask, design: Design) -> Mask:
    """The trees of those plantings, and parts of them, that are more orderly than chance."""
    planting = chains.lattice.planting + 1
    least_order = np.where(group_mean(planting, design.known) >= _MOST, _STATED_ORDER, _PLANTING_ORDER)
    in_core = _smooth(trees, _smooth(trees, order)) >= _CORE_ORDER
    has_core = (group_mean(planting, in_core) >= _CORE_SHARE) & (np.bincount(planting, in_core) >= _CORE_TREES)
    sound = (group_mean(planting, order) >= least_order) | has_core
    sound &= np.bincount(planting, order) >= _MOST * MIN_TREES
    sound &= group_mean(planting, flanked) >= _MOST  # street trees make a line, but not a planting
    local_order = _smooth(trees, _smooth(trees, order * sound[planting]))
    regular: Mask = sound[planting] & (planting > 0) & (local_order >= _LOCAL_ORDER)
    return regular


def _evenly_planted(pattern: Pattern, design: Design) -> Mask:
    """The trees in no row that keep the spacing of the rows nearby, or that which the grower states, as on terraces."""
    trees, even = pattern.trees, ~pattern.assessed
    if len(trees) < MIN_TREES or not even.any():
        return np.zeros(len(trees), bool)
    rest, nearest_m = np.flatnonzero(even), np.maximum(_nearest_m(trees), 1e-9)
    usual_m = np.maximum(np.median(local_spacing_m(trees)[trees.neighbours], axis=1), 1e-9)
    # A lone tree at the edge would count for too much.
    deviation = np.minimum(np.abs(nearest_m / np.median(nearest_m[trees.neighbours], axis=1) - 1), 1)
    scatter = _smooth(trees, _smooth(trees, deviation))
    planted_m = design.spacing_m[rest]
    if pattern.in_row.any():
        in_rows = np.flatnonzero(pattern.in_row)
        distance_m, nearest = PointSet(trees.places[in_rows]).nearest(trees.places[rest])
        of_rows_m = usual_m[in_rows[nearest]]
        planted_m = np.where(np.isnan(planted_m) & (distance_m < _EVEN_REACH * of_rows_m), of_rows_m, planted_m)
    alike = np.abs(np.log(usual_m[rest] / planted_m)) < np.log(_EVEN_STRETCH)
    even[rest] = alike & (scatter[rest] < _EVEN_SCATTER)
    return even


def _smooth(trees: PointSet, values: Array) -> Array:
    """The mean over each tree and its neighbours."""
    smooth: Array = (values[trees.neighbours].sum(axis=1) + values) / (trees.neighbours.shape[1] + 1)
    return smooth


def _across(trees: PointSet, chains: Chains, side: complex) -> tuple[Array, Array]:
    """Each tree's neighbour in the next row on one side, or -1, and the way to it in steps (along + across * 1j)."""
    lattice = chains.lattice
    other = trees.nearest(chains.site + side * unit(lattice.step) * lattice.row_spacing_m)[1]
    way = (chains.site[other] - chains.site) / lattice.step
    in_place = (np.abs(way.imag * side.imag / lattice.width - 1) < _ACROSS_WITHIN) & (np.abs(way.real) < _ALONG_WITHIN)
    linked = (chains.ahead >= 0) | (chains.behind >= 0)
    return np.where(in_place & linked[other] & (lattice.planting[other] == lattice.planting), other, -1), way


def _order(places: Array, chains: Chains) -> Array:
    """How well each tree's row carries on for two steps: natural stands are evenly spaced too, but not in lines."""
    lattice, order = chains.lattice, np.zeros(len(places))
    # Trees in wide rows may stray further, in steps, without leaving them.
    leeway = np.clip(lattice.width, 1, 2)
    for links, sign in ((chains.ahead, 1), (chains.behind, -1)):
        second = np.where(links >= 0, links[links], -1)
        miss = (places[second] - places) / lattice.step[links] - 2 * sign
        miss_squared = miss.real**2 / leeway + (miss.imag / leeway) ** 2
        order += (second >= 0) * np.clip(_FULL_ORDER - miss_squared / _IN_LINE**2, 0, 1)
    return np.minimum(order, _ONE_WAY_ORDER + (1 - _ONE_WAY_ORDER) * (order - 1))


def _continues(trees: PointSet, chains: Chains, in_sure_row: Mask) -> Mask:
    """Whether each other tree stands where two trees of sure rows, in line with it, would put a third."""
    rest = np.flatnonzero(~in_sure_row & (chains.lattice.planting >= 0))
    near, offsets, step = trees.neighbours[rest], trees.offsets[rest], chains.lattice.step[rest, None]
    miss_m, far = trees.nearest(2 * chains.site[near] - trees.places[rest, None])
    in_line = in_sure_row[near] & in_sure_row[far] & (miss_m < _IN_LINE * np.abs(step))
    rows_across = np.abs((offsets / step).imag) / chains.lattice.width[rest, None]
    in_next_row = np.abs(rows_across - 1) < _IN_LINE
    crowded = in_sure_row[near] & (np.abs(offsets) < _CROWDED * np.abs(step))
    continues = np.zeros(len(trees), bool)
    continues[rest] = (in_line & in_next_row).any(axis=1) & ~crowded.any(axis=1)
    return continues


def _kinds(trees: PointSet, chains: Chains, known: Mask, across: Array) -> tuple[Array, Array]:
    """The name of the pattern around each tree, and the distance between its rows."""
    weight = _smooth(trees, _smooth(trees, known))

    def local(values: Array) -> Array:
        mean: Array = _smooth(trees, _smooth(trees, (values * known).astype(np.float32))) / np.maximum(weight, 1e-9)
        return mean

    width = np.where(weight > 0, local(np.abs(across.imag)), chains.lattice.width)
    # 1 where neighbouring rows stand abreast, and -1 where they are staggered by half a step.
    abreast = local(np.cos(2 * np.pi * across.real))
    names = np.array(["wide rows", "square", "triangular", "rows"], object)
    kind = names[np.select([width > _WIDE, abreast > _ABREAST, abreast < -_ABREAST], [0, 1, 2], 3)]
    return kind, width * np.abs(chains.lattice.step)
