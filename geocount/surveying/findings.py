"""Working out a survey from its inputs."""

import logging
from dataclasses import dataclass

import numpy as np
from pandas import DataFrame, Series

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.progress import Progress
from geocount.surveying.blocks import Blocks, hectare_grid, user_blocks
from geocount.surveying.change.ids import inherited_ids, last_id, own_ids
from geocount.surveying.change.pairing import TREE, Evidence, check_shared, judge, pair_up
from geocount.surveying.flight import Flight
from geocount.surveying.ground import Ground, ground_around, recorded_ground
from geocount.surveying.imagery.likeness import choose_examples, tree_likeness
from geocount.surveying.imagery.scan import Scan, check_shows, scan
from geocount.surveying.plane import Plane
from geocount.surveying.planting.gaps import Sites, are_gaps, vacant_sites
from geocount.surveying.planting.pattern import Pattern, find_pattern
from geocount.surveying.planting.rows import Rows, end_at_roads, number_rows
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.layers import Layer

logger = logging.getLogger(__name__)

_NOWHERE = np.empty(0, complex)
# The colours of crown and ground are learnt from the trees themselves.
_FEWEST_FOR_CROWNS = 10
_STRAY_M = 50_000


@dataclass(frozen=True)
class Changes:
    """`table` and `places` cover this survey's trees, and then those that only the earlier one has."""

    table: DataFrame
    places: Array
    shift_m: Array
    ambiguous: bool


@dataclass(frozen=True)
class Findings:
    """`block` is for the trees and then the gaps; -1 is outside every block."""

    plane: Plane
    layer: TreeLayer
    trees: PointSet
    ids: Series
    last_id: int
    ground: Ground
    blocks: Blocks
    block: Array
    pattern: Pattern
    gaps: Sites
    gap_likeness: Array
    rows: Rows
    imagery: Scan | None
    changes: Changes | None


def find(plane: Plane, now: Flight, then: Flight | None, block_layer: Layer | None, *, progress: Progress) -> Findings:
    trees = PointSet(now.layer.on(plane))
    _check_together(trees, now.layer)
    pattern = find_pattern(trees)
    sites = vacant_sites(trees, pattern)
    earlier = None if then is None else PointSet(then.layer.on(plane))
    recorded = recorded_ground(now.layer, trees, plane)
    pairing = None if earlier is None else pair_up(earlier, trees, recorded)
    disputed = (pairing.gone_now, trees.places[pairing.arrived]) if pairing else (_NOWHERE, _NOWHERE)
    ground, imagery, (site_likeness, gone_now, arrived_now) = _look(
        plane,
        now,
        trees,
        recorded,
        sites.places[sites.bridged],
        (sites.places, *disputed),
        crowns=len(trees) >= _FEWEST_FOR_CROWNS,
        progress=progress,
    )
    blocks = user_blocks(block_layer, plane, ground) if block_layer else hectare_grid(ground, trees.places)

    changes = None
    if then is not None and earlier is not None and pairing is not None:
        probes = earlier.places[pairing.gone], pairing.arrived_then
        seen, _, (gone_then, arrived_then) = _look(
            plane,
            then,
            earlier,
            recorded_ground(then.layer, earlier, plane),
            _NOWHERE,
            probes,
            crowns=False,
            progress=progress,
        )
        check_shared(seen, ground, then.layer.name)
        table = judge(pairing, trees, seen, ground, Evidence(gone_now, gone_then, arrived_now, arrived_then))
        table = inherited_ids(then.layer, np.r_[pairing.earlier_of, pairing.gone]).join(table)
        ids, last = table["id"][: len(trees)], last_id(table["id"], then.layer)
        changes = Changes(table, np.r_[trees.places, disputed[0]], pairing.shift_m, pairing.ambiguous)
    else:
        ids = own_ids(now.layer)
        last = last_id(ids, now.layer)

    site_block = blocks.locate(sites.places) if blocks.from_user else np.zeros(len(sites), int)
    plantable = (site_block >= 0) & (ground.holds(sites.places) if ground.imaged else True)
    is_gap = are_gaps(trees, pattern, sites, plantable)
    if pairing is not None:  # a tree that stood here before, and that the imagery still shows, was only missed
        is_gap &= PointSet(disputed[0][gone_now >= TREE]).nearest(sites.places)[0] > pairing.spacing_m / 2
    pattern, gaps = end_at_roads(pattern, sites[is_gap])
    block = blocks.locate(np.r_[trees.places, gaps.places])
    rows = number_rows(pattern, gaps, block * blocks.from_user)
    if outside := (block[: len(trees)] < 0).sum():
        logger.info("Trees outside every block: %d.", outside)
    return Findings(
        plane,
        now.layer,
        trees,
        ids,
        last,
        ground,
        blocks,
        block,
        pattern,
        gaps,
        site_likeness[is_gap],
        rows,
        imagery,
        changes,
    )


def _check_together(trees: PointSet, points: TreeLayer) -> None:
    """A point at 0, 0 or with a mistyped coordinate would stretch the grid and the maps over a continent."""
    if len(trees) < 20 or trees.mean_spacing_m > _STRAY_M / 500:
        return
    offsets_m = np.abs(trees.offsets)
    if (far := ((offsets_m == 0) | (offsets_m > _STRAY_M)).all(axis=1) & offsets_m.any(axis=1)).any():
        x, y = points.points[far.argmax()]
        raise InputError(
            f"{points.name} has a point at {x:.8g}, {y:.8g}, over {_STRAY_M // 1000} km from every other; "
            "move or delete it."
        )


def seen_ground(plane: Plane, flight: Flight, trees: PointSet, *, progress: Progress) -> Ground:
    known = recorded_ground(flight.layer, trees, plane)
    return known or _look(plane, flight, trees, None, _NOWHERE, (), crowns=False, progress=progress)[0]


def _look(
    plane: Plane,
    flight: Flight,
    trees: PointSet,
    ground: Ground | None,
    open_sites: Array,
    probes: tuple[Array, ...],
    *,
    crowns: bool,
    progress: Progress,
) -> tuple[Ground, Scan | None, list[Array]]:
    """The ground that a flight saw, what its imagery gave, and how like a tree each set of probes looks."""
    if not flight.mosaics:
        return ground or ground_around(trees), None, [np.full(len(places), np.nan) for places in probes]
    check_shows(flight.mosaics, plane, trees, flight.layer.name)
    examples = choose_examples(trees, open_sites)
    imagery = scan(
        flight.mosaics, plane, trees, np.concatenate([examples.places, *probes]), crowns=crowns, progress=progress
    )
    ground = ground or imagery.ground.covering(trees, flight.layer.name)
    likeness = tree_likeness(examples, imagery.looks)
    return ground, imagery, np.split(likeness, np.cumsum([len(places) for places in probes])[:-1])
