"""Which trees were kept, lost or are new since an earlier survey."""

import logging
from dataclasses import dataclass

import numpy as np
import shapely
from pandas import DataFrame

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.points.matching import match
from geocount.points.neighbours import tree_spacing
from geocount.surveying.change.alignment import find_shift
from geocount.surveying.ground import Ground
from geocount.surveying.imagery.likeness import NO_TREE, TREE
from geocount.surveying.point_set import PointSet, to_xy

logger = logging.getLogger(__name__)

# In tree spacings. Sure pairs are made first; what is left may pair from further, as when a crown's centre is unclear.
_PAIR_WITHIN = (0.4, 0.7)
# In tree spacings. A crown that the edge of the imagery cuts is found in one flight and not in the next.
_EDGE_MARGIN = 0.2
# In tree spacings: the median distance between points that paired up by chance alone.
_CHANCE_RESIDUAL = 0.28
# To overrule a point that somebody placed, the imagery has to be surer.
_SURELY_NO_TREE = NO_TREE / 2


@dataclass(frozen=True)
class Pairing:
    """`earlier_of` holds each later tree's earlier one, or -1. `moved` are the earlier trees, aligned."""

    earlier_of: Array
    moved: Array
    # The earlier trees that have no later one, and where the unpaired later ones would lie in the earlier survey.
    gone: Array
    arrived_then: Array
    spacing_m: float
    # How far each paired tree was moved, and whether a shift by a whole row more or less fits as well.
    shift_m: Array
    ambiguous: bool

    @property
    def arrived(self) -> Array:
        return np.flatnonzero(self.earlier_of < 0)

    @property
    def gone_now(self) -> Array:
        """Where the gone trees would stand in the later survey."""
        places: Array = self.moved[self.gone]
        return places


def pair_up(earlier: PointSet, later: PointSet, later_ground: Ground | None) -> Pairing:
    spacing_m = tree_spacing([to_xy(later.places), to_xy(earlier.places)]) or later.mean_spacing_m
    shift = find_shift(earlier, later, spacing_m, later_ground)
    moved = earlier.places + shift.at(earlier.places)
    earlier_of, gone = np.full(len(later), -1), np.arange(len(earlier))
    for within in _PAIR_WITHIN:
        arrived = np.flatnonzero(earlier_of < 0)
        if len(arrived) and len(gone):
            pairs = match(to_xy(later.places[arrived]), to_xy(moved[gone]), within * spacing_m)
            earlier_of[arrived[pairs.found]] = gone[pairs.label]
            gone = np.delete(gone, pairs.label)
    if shift.ambiguous:
        logger.warning(
            "The shift between the two surveys is ambiguous: no field edge or gap tells one row from the next, so the "
            "smallest was taken. Ids and changes may be a row out; check that the two line up in QGIS."
        )
    unpaired = later.places[earlier_of < 0]
    shift_m = np.abs(moved - earlier.places)[earlier_of[earlier_of >= 0]]
    return Pairing(earlier_of, moved, gone, unpaired - shift.at(unpaired), spacing_m, shift_m, shift.ambiguous)


def check_shared(then: Ground, now: Ground, name: str) -> None:
    if not (then.shape.is_empty or now.shape.is_empty or shapely.intersects(then.shape, now.shape)):
        raise InputError(f"{name} shares no ground with this survey; check its CRS, and both layers in QGIS.")


@dataclass(frozen=True)
class Evidence:
    """Likeness to a tree where the gone trees stood and where the arrived ones stand, now and then; NaN if unknown."""

    gone_now: Array
    gone_then: Array
    arrived_now: Array
    arrived_then: Array


def judge(pairing: Pairing, later: PointSet, then: Ground, now: Ground, evidence: Evidence) -> DataFrame:
    """A table of the later trees and then the gone ones: `status`, `confirmed`, `found_in` and `moved_m`."""
    arrived, gone = pairing.arrived, len(later) + np.arange(len(pairing.gone))
    count = len(later) + len(gone)
    status, confirmed = np.full(count, "kept", object), np.ones(count, bool)
    found_in = np.full(count, "both", object)
    found_in[arrived], found_in[gone] = "current", "previous"

    def settle(rows: Array, change: str, seen: Mask, where_found: Array, where_not: Array) -> None:
        missed = where_not >= TREE
        false_alarm = (where_found <= _SURELY_NO_TREE) & (where_not <= NO_TREE)
        changed = (where_not <= NO_TREE) & ~(where_found <= NO_TREE)
        status[rows] = np.select([~seen, missed, false_alarm], ["unseen", "kept", "false_alarm"], change)
        confirmed[rows] = seen & (missed | false_alarm | changed)

    def saw(ground: Ground, places: Array) -> Mask:
        margin_m = _EDGE_MARGIN * pairing.spacing_m if ground.imaged else 0
        return ground.without_holes().holds(places, margin_m)

    settle(gone, "lost", saw(now, pairing.gone_now), evidence.gone_then, evidence.gone_now)
    settle(arrived, "new", saw(then, pairing.arrived_then), evidence.arrived_now, evidence.arrived_then)

    moved_m, paired = np.full(count, np.nan), np.flatnonzero(pairing.earlier_of >= 0)
    moved_m[paired] = np.abs(later.places[paired] - pairing.moved[pairing.earlier_of[paired]])
    replaced = min((status == "lost").sum(), (status == "new").sum())
    if len(paired) and (np.median(moved_m[paired]) > _CHANCE_RESIDUAL * pairing.spacing_m or replaced > len(paired)):
        logger.warning("The two surveys line up badly: either the site was replanted, or they lie too far apart.")
    return DataFrame({"status": status, "confirmed": confirmed, "found_in": found_in, "moved_m": moved_m.round(2)})
