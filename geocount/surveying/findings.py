"""Working out a survey from its inputs."""

import logging
from dataclasses import dataclass

import numpy as np
from pandas import DataFrame, Series

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.progress import Progress
from geocount.surveying.blocks import Blocks, hectare_grid, user_blocks
from geocount.surveying.change.ids import inherited_ids, last_id, own_ids
from geocount.surveying.change.pairing import Evidence, Pairing, check_shared, judge, pair_up
from geocount.surveying.design import StatedPlanting
from geocount.surveying.exclusions import excluded, under_trees
from geocount.surveying.flight import Flight
from geocount.surveying.ground import Ground, ground_around
from geocount.surveying.imagery.heights import Elevation, tree_heights
from geocount.surveying.imagery.likeness import TREE, choose_examples, tree_likeness
from geocount.surveying.imagery.plantable import SiteEvidence, judge_sites
from geocount.surveying.imagery.scan import Scan, check_shows, scan
from geocount.surveying.imagery.weak import Weak, weak_trees
from geocount.surveying.plane import Plane
from geocount.surveying.planting.gaps import are_gaps
from geocount.surveying.planting.holes import local_spacing_m
from geocount.surveying.planting.pattern import Pattern, find_pattern
from geocount.surveying.planting.rows import Rows, end_at_roads, number_rows
from geocount.surveying.planting.sites import Sites, vacant_sites
from geocount.surveying.point_set import PointSet
from geocount.surveying.tree_layer import TreeLayer
from geocount.vector.layers import Layer

logger = logging.getLogger(__name__)

_NOWHERE = np.empty(0, complex)
# A point this far from every other is a mistake, if there are this many and the rest stand this close together.
_STRAY_M, _FEWEST_FOR_STRAYS, _WIDEST_SPACING_M = 50_000, 20, 100
# The points' own crowns are used if this share of them have one. Two ways of measuring cannot be compared.
_LEAST_WITH_CROWNS = 0.5


@dataclass(frozen=True)
class Site:
    """What the user says of the estate, besides its trees and imagery."""

    blocks: Layer | None
    planting: StatedPlanting
    exclusions: list[Layer]
    elevation: Elevation | None


@dataclass(frozen=True)
class Changes:
    """`table` and `places` cover this survey's trees, and then those that only the earlier one has."""

    table: DataFrame
    places: Array
    shift_m: Array
    ambiguous: bool


@dataclass(frozen=True)
class Findings:
    """`block` is for the trees and then the gaps; -1 is outside every block. NaN marks what was not measured."""

    plane: Plane
    layer: TreeLayer
    trees: PointSet
    ids: Series
    last_id: int
    ground: Ground
    blocks: Blocks
    block: Array
    pattern: Pattern
    rows: Rows
    gaps: Array
    # None without imagery.
    confirmed: Mask | None
    crown_m: Array
    crowns_given: bool
    height_m: Array
    weak: Weak
    imagery: Scan | None
    changes: Changes | None


@dataclass(frozen=True)
class _View:
    """What one flight saw. `likeness` to a tree is at each set of places that was asked about."""

    ground: Ground
    imagery: Scan | None
    likeness: list[Array]


def find(plane: Plane, now: Flight, then: Flight | None, site: Site, progress: Progress) -> Findings:
    trees, recorded = PointSet(now.layer.on(plane)), now.recorded_ground(plane)
    _check_together(trees, now.layer)
    drawn = user_blocks(site.blocks, plane) if site.blocks else None
    pattern = find_pattern(trees, site.planting.at(trees.places, drawn))
    site.planting.warn_if_unseen(pattern)
    sites = vacant_sites(pattern)
    places = sites.on_ground(pattern)
    earlier = None if then is None else PointSet(then.layer.on(plane))
    pairing = None if earlier is None else pair_up(earlier, trees, recorded)
    progress.check()

    given_m = _given_crowns_m(now.layer)
    crowns_given = bool(np.isfinite(given_m).any())
    disputed = (pairing.gone_now, trees.places[pairing.arrived]) if pairing else (_NOWHERE, _NOWHERE)
    questions = (places, *disputed)
    view = _view(plane, now, trees, recorded, progress, questions, sites=places, crown_m=given_m)
    site_likeness, gone_now, _ = view.likeness
    ground, imagery = view.ground, view.imagery
    crown_m = imagery.crown_m if imagery else given_m
    blocks = drawn.on(ground) if drawn else hectare_grid(ground, trees.places)

    changes = None
    if then and earlier is not None and pairing:
        changes = _changes(plane, then, earlier, trees, pairing, view, progress)
    ids = changes.table["id"][: len(trees)] if changes else own_ids(now.layer)
    last = last_id(changes.table["id"], then.layer) if changes and then else last_id(ids, now.layer)

    plantable = ~excluded(places, site.exclusions, plane, trees)
    if drawn:
        plantable &= drawn.locate(places) >= 0
    if ground.imaged:
        plantable &= ground.holds(places)
    is_gap = are_gaps(pattern, sites, plantable) & ~under_trees(places, now.others, plane, trees.mean_spacing_m)
    if pairing:  # a tree that stood here before, and that the imagery still shows, was only missed
        is_gap &= PointSet(pairing.gone_now[gone_now >= TREE]).distance_to(places) > pairing.spacing_m / 2
    confirmed = np.zeros(0, bool) if imagery else None
    if imagery and is_gap.any():
        evidence = _evidence(pattern, sites[is_gap], crown_m, site_likeness[is_gap], imagery.surface[is_gap])
        ruled_out, confirmed = judge_sites(evidence)
        is_gap[is_gap], confirmed = ~ruled_out, confirmed[~ruled_out]

    pattern, gaps = end_at_roads(pattern, sites[is_gap])
    block = blocks.locate(np.r_[trees.places, places[is_gap]])
    if outside := (block[: len(trees)] < 0).sum():
        logger.info("Trees outside every block: %d.", outside)
    height_m = now.layer.numbers("height_m")
    if site.elevation:
        height_m = tree_heights(site.elevation, plane, trees, crown_m, progress)
    return Findings(
        plane=plane,
        layer=now.layer,
        trees=trees,
        ids=ids,
        last_id=last,
        ground=ground,
        blocks=blocks,
        block=block,
        pattern=pattern,
        rows=number_rows(pattern, gaps, block * blocks.from_user),
        gaps=places[is_gap],
        confirmed=confirmed,
        crown_m=crown_m,
        crowns_given=crowns_given,
        height_m=height_m,
        weak=weak_trees(
            trees,
            pattern.stocked & _among_own_class(now.layer, trees),
            ground,
            crown_m,
            imagery,
            crowns_given=crowns_given,
        ),
        imagery=imagery,
        changes=changes,
    )


def seen_ground(plane: Plane, flight: Flight, trees: PointSet, progress: Progress) -> Ground:
    return flight.recorded_ground(plane) or _view(plane, flight, trees, None, progress, ()).ground


def _check_together(trees: PointSet, layer: TreeLayer) -> None:
    """A point at 0, 0 or with a mistyped coordinate would stretch the grid and the maps over a continent."""
    if len(trees) < _FEWEST_FOR_STRAYS or trees.mean_spacing_m > _WIDEST_SPACING_M:
        return
    offsets_m = np.abs(trees.offsets)
    copies_or_far = (offsets_m == 0) | (offsets_m > _STRAY_M)
    if (stray := copies_or_far.all(axis=1) & offsets_m.any(axis=1)).any():
        x, y = layer.points[stray.argmax()]
        raise InputError(
            f"{layer.name} has a point at {x:.8g}, {y:.8g}, over {_STRAY_M // 1000} km from every other; "
            "move or delete it."
        )


def _given_crowns_m(layer: TreeLayer) -> Array:
    crown_m = layer.numbers("crown_m")
    given = crown_m > 0
    # An earlier survey's own measurements are made again, on this one's imagery.
    measured_before = (layer.record.get("survey", {}).get("crowns") or {}).get("source", "imagery") == "imagery"
    usable = given.sum() >= _LEAST_WITH_CROWNS * len(layer) and not ("survey" in layer.record and measured_before)
    return np.where(given & usable, crown_m, np.nan)


def _among_own_class(layer: TreeLayer, trees: PointSet) -> Mask:
    """A bush among palms is no weak palm."""
    if layer.classes is None or len(trees) < 2:
        return np.ones(len(trees), bool)
    code = layer.classes.str.casefold().factorize()[0]
    among_own: Mask = (code[trees.neighbours] == code[:, None]).mean(axis=1) >= 0.5
    return among_own


def _view(
    plane: Plane,
    flight: Flight,
    trees: PointSet,
    recorded: Ground | None,
    progress: Progress,
    questions: tuple[Array, ...],
    *,
    sites: Array = _NOWHERE,
    crown_m: Array | None = None,
) -> _View:
    """`questions` are sets of places that may hold a tree. `sites` and `crown_m` are as for `scan`."""
    if not flight.mosaics:
        return _View(recorded or ground_around(trees), None, [np.full(len(places), np.nan) for places in questions])
    check_shows(flight.mosaics, plane, trees, flight.layer.name)
    examples = choose_examples(trees)
    probes = np.concatenate([examples.places, *questions])
    imagery = scan(flight.mosaics, plane, trees, crown_m, probes, sites, progress)
    likeness = np.split(tree_likeness(examples, imagery.features), np.cumsum([len(each) for each in questions])[:-1])
    return _View(recorded or imagery.ground.covering(trees, flight.layer.name), imagery, likeness)


def _changes(
    plane: Plane, then: Flight, earlier: PointSet, trees: PointSet, pairing: Pairing, now: _View, progress: Progress
) -> Changes:
    questions = earlier.places[pairing.gone], pairing.arrived_then
    before = _view(plane, then, earlier, then.recorded_ground(plane), progress, questions)
    check_shared(before.ground, now.ground, then.layer.name)
    (_, gone_now, arrived_now), (gone_then, arrived_then) = now.likeness, before.likeness
    table = judge(pairing, trees, before.ground, now.ground, Evidence(gone_now, gone_then, arrived_now, arrived_then))
    table = inherited_ids(then.layer, np.r_[pairing.earlier_of, pairing.gone]).join(table)
    return Changes(table, np.r_[trees.places, pairing.gone_now], pairing.shift_m, pairing.ambiguous)


def _evidence(pattern: Pattern, gaps: Sites, crown_m: Array, likeness: Array, surface: Array) -> SiteEvidence:
    trees = pattern.trees
    near = trees.neighbours[gaps.beside]
    spacing_m = np.median(local_spacing_m(trees)[near], axis=1)
    usual_crown_m = DataFrame(crown_m[near]).median(axis=1).to_numpy()
    clearance = trees.distance_to(gaps.places + gaps.nudge) / spacing_m
    return SiteEvidence(likeness, surface, clearance, usual_crown_m / spacing_m, pattern.tidy[gaps.beside])
