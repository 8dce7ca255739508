"""Which trees stand in rows, which stand off the pattern, and where there is no pattern at all."""

from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.planting.chains import Chains, bridge, link_neighbours
from geocount.surveying.planting.lattice import MIN_TREES, find_lattice
from geocount.surveying.point_set import PointSet, group_mean, unit

IRREGULAR = "irregular"
# Order runs from 0 to 1. A planting needs the first on average, and a place within it the second.
_PLANTING_ORDER, _LOCAL_ORDER = 0.42, 0.22


@dataclass(frozen=True)
class Pattern:
    """For each tree. `beside` is its neighbour in the row to its right, or -1; `kind` names the pattern around it."""

    chains: Chains
    in_row: Mask
    off_pattern: Mask
    beside: Array
    kind: Array
    spacing_m: Array
    row_spacing_m: Array


def find_pattern(trees: PointSet) -> Pattern:
    count = len(trees)
    nearest_m = np.abs(trees.offsets[:, 0]).astype(float) if count > 1 else np.full(count, np.nan)
    lattice = find_lattice(trees)
    if (lattice.planting < 0).all():
        chains, nowhere = Chains(np.full(count, -1), np.ones(count, int), trees.places, lattice), np.zeros(count, bool)
        kind = np.full(count, IRREGULAR, object)
        return Pattern(chains, nowhere, nowhere, chains.ahead, kind, nearest_m, np.full(count, np.nan))

    chains = link_neighbours(trees, lattice)
    beside, across = _across(trees, chains, -1j)
    flanked = (beside >= 0) | (_across(trees, chains, 1j)[0] >= 0)
    order = _order(trees.places, chains)
    planting = lattice.planting + 1
    sound = (group_mean(planting, order) >= _PLANTING_ORDER) & (np.bincount(planting, order) >= 0.6 * MIN_TREES)
    sound &= group_mean(planting, flanked) >= 0.6  # street trees make a line, but not a planting
    local = _smooth(trees, _smooth(trees, order * sound[planting]))
    regular = sound[planting] & (planting > 0) & (local >= _LOCAL_ORDER)
    chains = replace(chains, lattice=replace(chains.lattice, planting=np.where(regular, lattice.planting, -1)))
    chains = bridge(trees, chains.cut(~regular | ~regular[chains.ahead]))

    labels = chains.labels
    size = np.bincount(labels)[labels]
    # A row that clips a corner is short, but continues the pattern of the rows beside it.
    in_row = regular & ((size >= 3) | _continues(trees, chains, size >= 3))
    chains = chains.cut(~in_row | ~in_row[chains.ahead])
    off_pattern = ~in_row & (_smooth(trees, in_row) >= 0.6) & (nearest_m < 5 * trees.mean_spacing_m)

    linked = chains.ahead >= 0
    spacing_m = np.where(linked, np.abs(trees.places[chains.ahead] - trees.places) / chains.steps, nearest_m)
    spacing_m = np.where(in_row & ~linked, np.abs(chains.lattice.step), spacing_m)
    beside = np.where(in_row & (beside >= 0) & in_row[beside], beside, -1)
    kind, row_spacing_m = _kinds(trees, chains, beside >= 0, across)
    kind[~in_row & ~off_pattern] = IRREGULAR
    return Pattern(chains, in_row, off_pattern, beside, kind, spacing_m, np.where(in_row, row_spacing_m, np.nan))


def _smooth(trees: PointSet, values: Array) -> Array:
    smooth: Array = (values[trees.neighbours].sum(axis=1) + values) / (trees.neighbours.shape[1] + 1)
    return smooth


def _across(trees: PointSet, chains: Chains, side: complex) -> tuple[Array, Array]:
    """Each tree's neighbour in the next row on one side, or -1, and the way to it in steps (along + across * 1j)."""
    lattice = chains.lattice
    other = trees.nearest(chains.site + side * unit(lattice.step) * lattice.row_spacing_m)[1]
    way = (chains.site[other] - chains.site) / lattice.step
    width = lattice.row_spacing_m / np.abs(lattice.step)
    found = (np.abs(way.imag * side.imag / width - 1) < 0.35) & (np.abs(way.real) < 1.2)
    found &= (lattice.planting[other] == lattice.planting) & ((chains.ahead >= 0) | (chains.behind >= 0))[other]
    return np.where(found, other, -1), way


def _order(places: Array, chains: Chains) -> Array:
    """How well each tree's row carries on for two steps: natural stands are evenly spaced too, but not in lines."""
    lattice, order = chains.lattice, np.zeros(len(places))
    width = np.clip(lattice.row_spacing_m / np.abs(lattice.step), 1, 2)
    for links, sign in ((chains.ahead, 1), (chains.behind, -1)):
        second = np.where(links >= 0, links[links], -1)
        miss = (places[second] - places) / lattice.step[links] - 2 * sign
        order += (second >= 0) * np.clip(1.4 - (miss.real**2 / width + (miss.imag / width) ** 2) / 0.33**2, 0, 1)
    # Half of the trees of a short or gappy row can see two steps in one direction only.
    return np.minimum(order, 0.6 + 0.2 * order)


def _continues(trees: PointSet, chains: Chains, in_long_row: Mask) -> Mask:
    """Whether each other tree stands where two trees of long rows, in line with it, would put a third."""
    rest = np.flatnonzero(~in_long_row & (chains.lattice.planting >= 0))
    near = trees.neighbours[rest]
    distance_m, far = trees.nearest(2 * chains.site[near] - trees.places[rest, None])
    step = chains.lattice.step[rest, None]
    across = np.abs((trees.offsets[rest] / step).imag * np.abs(step) / chains.lattice.row_spacing_m[rest, None])
    lines = in_long_row[near] & in_long_row[far] & (distance_m < 0.35 * np.abs(step)) & (np.abs(across - 1) < 0.3)
    crowded = (in_long_row[near] & (np.abs(trees.offsets[rest]) < 0.68 * np.abs(step))).any(axis=1)
    continues = np.zeros(len(trees), bool)
    continues[rest] = lines.any(axis=1) & ~crowded
    return continues


def _kinds(trees: PointSet, chains: Chains, known: Mask, across: Array) -> tuple[Array, Array]:
    """The name of the pattern around each tree, and the distance between its rows."""
    lattice = chains.lattice
    weight = _smooth(trees, _smooth(trees, known))

    def local(values: Array) -> Array:
        mean: Array = _smooth(trees, _smooth(trees, (values * known).astype(np.float32))) / np.maximum(weight, 1e-9)
        return mean

    width = np.where(weight > 0, local(np.abs(across.imag)), lattice.row_spacing_m / np.abs(lattice.step))
    # 1 where neighbouring rows stand abreast, and -1 where they are staggered by half a step.
    abreast = local(np.cos(2 * np.pi * across.real))
    names = np.array(["wide rows", "square", "triangular", "rows"], object)
    return names[np.select([width > 1.15, abreast > 0.3, abreast < -0.3], [0, 1, 2], 3)], width * np.abs(lattice.step)
