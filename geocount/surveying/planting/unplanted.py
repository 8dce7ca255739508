"""Telling roads, streams and clearings from runs and patches of missing trees, by their shape."""

from dataclasses import dataclass, replace

import numpy as np

from geocount.arrays import Array, Mask
from geocount.points.neighbours import unrivalled
from geocount.surveying.point_set import PointSet, to_xy, unit

# Lengths are in tree spacings. For a road, then for a track that takes a tree from only some rows: the room that
# it keeps from every tree, its least length, and how many sites a walk along it could hop to.
_STRIPS = ((0.6, 12, 2.5), (0.36, 14, 6))
# An end that leads onto open ground counts as this much length.
_OPEN_END = 3.5
_HOP_AHEAD, _HOP_ASIDE = 2.35, 0.8
# The logarithm of the chance that random losses may have of passing for a road.
_CHANCE = -9
# No road has to be more than this many times its least length, however many trees have died.
_LONGEST_NEEDED = 4
# A hop gains at least this much, may reach this many rows where they are wide, and tries this many sites.
_LEAST_HOP, _HOP_ROWS, _HOPS_TRIED = 0.3, 1.6, 20
_HEADINGS = 12
# Stepping stones go this many deep. They keep this much more room from the trees than full planting leaves, in steps;
# and they keep these distances from the sites, and from the others of their ring.
_STONES, _STONE_ROOM, _STONE_FROM_SITES, _STONES_APART = 8, 0.17, 0.75, 0.6
# Beyond this many lanes from every tree, a strip has opened out.
_OPEN_GROUND = 3.0
# Ground further than this from every tree is a clearing, not a patch.
_DEEPEST_PATCH = 3.6
# Chance does not make broad strips, so ground this far from every tree counts for more towards a road's length.
_BROAD, _BROAD_WEIGHT = 1.5, 1.4
# A road's middle line is fitted to this many of its sites within this distance.
_ROAD_SITES, _ROAD_REACH = 32, 6
# A site this far from that line is beside the road if two trees stand no further out, to within the second.
_ROAD_HALF_WIDTH, _LEVEL_WITHIN = 0.55, 0.1


@dataclass(frozen=True)
class Vacancies:
    """Empty planting sites. Those not `inside` the planting mark where open ground begins."""

    places: Array
    inside: Mask
    step_m: Array
    row_spacing_m: Array
    # The furthest that full planting leaves any ground from a tree.
    lane_m: Array
    clearance_m: Array
    loss_rate: Array

    @property
    def mean_spacing_m(self) -> Array:
        mean_spacing_m: Array = np.sqrt(self.step_m * self.row_spacing_m)
        return mean_spacing_m


def unplanted(trees: PointSet, sites: Vacancies) -> Mask:
    count = len(sites.places)
    return _unplanted(trees, _with_open_ground(trees, sites))[:count] if count > 1 else np.zeros(count, bool)


def _with_open_ground(trees: PointSet, sites: Vacancies) -> Vacancies:
    """Add stepping stones over the treeless ground beyond the sites: a road need not keep to the pattern."""
    known, origin, clearance_m = [sites.places], [np.arange(len(sites.places))], [sites.clearance_m]
    source = np.flatnonzero(sites.inside)
    front, mean_spacing_m, first = sites.places[source], sites.mean_spacing_m, PointSet(sites.places)
    ring = np.exp(2j * np.pi * np.arange(_HEADINGS) / _HEADINGS)
    for _ in range(_STONES):
        places = (front[:, None] + mean_spacing_m[source, None] * ring).ravel()
        source = np.repeat(source, len(ring))
        clear_m = trees.nearest(places)[0]
        free = np.flatnonzero(clear_m > sites.lane_m[source] + _STONE_ROOM * sites.step_m[source])
        for taken in (first, PointSet(np.concatenate([places[:0], *known[1:]]))):
            free = free[taken.nearest(places[free])[0] > _STONE_FROM_SITES * mean_spacing_m[source[free]]]
        if not len(free):
            break
        free = free[
            unrivalled(
                to_xy(places[free]), clear_m[free], _STONES_APART * float(np.median(mean_spacing_m[source[free]]))
            )
        ]
        known.append(places[free])
        origin.append(source[free])
        clearance_m.append(clear_m[free])
        free = free[clear_m[free] < _OPEN_GROUND * sites.lane_m[source[free]]]
        front, source = places[free], source[free]
    grown = Vacancies(*(values[np.concatenate(origin)] for values in vars(sites).values()))
    grown = replace(grown, places=np.concatenate(known), clearance_m=np.concatenate(clearance_m))
    stone = np.arange(len(grown.places)) >= len(sites.places)
    return replace(grown, inside=np.where(stone, grown.clearance_m < _OPEN_GROUND * grown.lane_m, grown.inside))


def _unplanted(trees: PointSet, sites: Vacancies) -> Mask:
    count = len(sites.places)
    near = PointSet(sites.places).around(sites.places, _HOPS_TRIED + 1)[:, 1:]
    start, end = np.repeat(np.arange(count), near.shape[1]), near.ravel()
    wide_m = np.maximum(sites.step_m, sites.row_spacing_m)
    reach_m = np.maximum(_HOP_AHEAD * sites.mean_spacing_m, _HOP_ROWS * wide_m)
    hop = sites.places[end] - sites.places[start]
    close = (np.abs(hop) < reach_m[start]) & (sites.inside[start] | sites.inside[end])
    start, end, hop = start[close], end[close], hop[close]
    width = trees.nearest(sites.places[start] + hop / 2)[0] / sites.step_m[start]
    depth, road = sites.clearance_m / wide_m, np.zeros(count, bool)
    for least_width, least_length, choices in _STRIPS:
        # Where many trees have died, chance alone strings gaps together, so a road has to be longer.
        chance_of_hop = sites.loss_rate * choices * wide_m / sites.mean_spacing_m
        needed = np.clip(
            _CHANCE / np.log(np.clip(chance_of_hop, 1e-9, 1 - 1e-9)), least_length, _LONGEST_NEEDED * least_length
        )
        clear = width > least_width
        hops = start[clear], end[clear], (hop / sites.mean_spacing_m[start])[clear]
        road |= _strip_length(sites, *hops, np.where(depth > _BROAD, _BROAD_WEIGHT, 1), needed.max()) >= needed
    road &= sites.inside
    road[road] = ~_roadside(trees, sites, road) | (depth[road] > _BROAD)

    if (deep := np.flatnonzero(sites.inside & (depth > _DEEPEST_PATCH))).size:
        distance_m, centre = PointSet(sites.places[deep]).nearest(sites.places)
        road |= distance_m < sites.clearance_m[deep][centre] + wide_m / 2
    return road


def _strip_length(sites: Vacancies, start: Array, end: Array, hop: Array, weight: Array, enough: float) -> Array:
    """The longest walk through each site, from vacancy to vacancy, that keeps roughly to one heading."""
    longest = np.zeros(len(sites.places))
    for heading in np.exp(1j * np.pi * np.arange(_HEADINGS) / _HEADINGS):
        turned = hop / heading
        onward = (turned.real > _LEAST_HOP) & (np.abs(turned.imag) < _HOP_ASIDE)
        total = np.zeros(len(longest))
        for source, target in ((start[onward], end[onward]), (end[onward], start[onward])):
            arrives = sites.inside[target]
            gain = np.where(sites.inside[source], turned.real[onward] * weight[target], _OPEN_END)[arrives]
            source, target, length = source[arrives], target[arrives], np.zeros(len(longest))
            while (longer := (offer := np.minimum(length[source] + gain, enough)) > length[target]).any():
                np.maximum.at(length, target[longer], offer[longer])
            total += length
        longest = np.maximum(longest, total)
    return longest


def _roadside(trees: PointSet, sites: Vacancies, road: Mask) -> Mask:
    """Which of the `road` sites are only gaps beside it: trees stand as near to its middle as they do."""
    places, mean_spacing_m = sites.places[road], sites.mean_spacing_m[road, None]
    if not len(places):
        return np.zeros(0, bool)
    along_road = places[PointSet(places).around(places, _ROAD_SITES)] - places[:, None]
    weight = np.abs(along_road) < _ROAD_REACH * mean_spacing_m
    middle = (along_road * weight).sum(axis=1, keepdims=True) / weight.sum(axis=1, keepdims=True)
    spread = (along_road - middle) ** 2 * weight
    turn = np.sqrt(unit(spread.sum(axis=1, keepdims=True))).conj() / mean_spacing_m
    aside = (-middle * turn).imag
    offsets = trees.places[trees.around(places, _ROAD_SITES)] - places[:, None]
    standing = (offsets - middle) * turn
    outward = standing.imag * np.sign(aside)
    level = (outward > 0) & (outward < np.abs(aside) + _LEVEL_WITHIN)
    roadside: Mask = (np.abs(aside[:, 0]) > _ROAD_HALF_WIDTH) & (level.sum(axis=1) >= 2)
    return roadside
