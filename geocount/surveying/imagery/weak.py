"""Trees that are far smaller or less vigorous than their neighbours."""

from typing import NamedTuple

import numpy as np
from pandas.arrays import BooleanArray

from geocount.arrays import Array, Mask
from geocount.surveying.ground import Ground
from geocount.surveying.imagery.scan import Scan
from geocount.surveying.point_set import MAD_TO_DEVIATION, PointSet

_PEERS = 20
# A small crown is this many robust standard deviations below its peers' median, and below this share of their width.
_SMALL_DEVIATIONS, _SMALL_SHARE = 3, 0.7
# Crowns that were measured on the imagery are less sure than the detector's, so the share is lower. Their edges cannot
# be found at all where they touch, as they do when this many spacings wide.
_SMALL_SHARE_ON_IMAGERY, _TOUCHING = 0.55, 0.7
# The same for vigour, with a least drop of its index. At three deviations, half of the flagged palms look healthy.
_LOW_DEVIATIONS, _LEAST_VIGOUR_DROP = 4.5, 0.05
# It must also be that far below the median of this many of its nearest, who share its light and its soil.
_NEAREST = 6
# A crown darker than this share of its peers' brightness is in shadow, where colours cannot be compared.
_SHADED = 0.75
# In spacings: the edge of the imagery may cut the crown of a tree this near to it.
_EDGE_MARGIN = 0.5


class Weak(NamedTuple):
    """For each tree; missing where it was not measured."""

    small_crown: BooleanArray
    low_vigour: BooleanArray


def weak_trees(
    trees: PointSet, planted: Mask, ground: Ground, crown_m: Array, imagery: Scan | None, *, crowns_given: bool
) -> Weak:
    """Wild trees are of every age, so none is too small. In a plantation, they are not judged at all."""
    vigour, brightness = (imagery.vigour, imagery.brightness) if imagery else np.full((2, len(trees)), np.nan)
    least_share = _SMALL_SHARE if crowns_given else _SMALL_SHARE_ON_IMAGERY
    small = _far_below(trees, np.log(crown_m), _SMALL_DEVIATIONS, -np.log(least_share)) & planted
    if not crowns_given:
        known, peers_m = _peers(trees, crown_m)
        small[known] &= np.median(peers_m, axis=1) < _TOUCHING * trees.mean_spacing_m
    low = _far_below(trees, vigour, _LOW_DEVIATIONS, _LEAST_VIGOUR_DROP) & (planted | (planted.sum() < len(trees) / 2))
    well_seen = ~_in_shadow(trees, brightness)
    if ground.imaged:
        flagged = np.flatnonzero(small | low)
        well_seen[flagged] &= ground.holds(trees.places[flagged], _EDGE_MARGIN * trees.mean_spacing_m)
    return Weak(BooleanArray(small & well_seen, np.isnan(crown_m)), BooleanArray(low & well_seen, np.isnan(vigour)))


def _in_shadow(trees: PointSet, brightness: Array) -> Mask:
    shaded = np.zeros(len(trees), bool)
    known, peers = _peers(trees, brightness)
    shaded[known] = brightness[known] < _SHADED * np.median(peers, axis=1)
    return shaded


def _peers(trees: PointSet, values: Array) -> tuple[Array, Array]:
    """The trees that have a value, and the values of each one's peers, nearest first."""
    known = np.flatnonzero(np.isfinite(values))
    if len(known) <= _PEERS // 2:
        return known[:0], np.empty((0, _PEERS))
    measured = PointSet(trees.places[known])
    return known, values[known][measured.around(measured.places, _PEERS + 1)[:, 1:]]


def _far_below(trees: PointSet, values: Array, deviations: float, least_drop: float) -> Mask:
    below = np.zeros(len(values), bool)
    known, peers = _peers(trees, values)
    if len(known):
        usual = np.median(peers, axis=1)
        drop = usual - values[known]
        # Twenty trees can agree by chance, so their scatter is taken as at least the site's.
        scatter = np.maximum(np.median(np.abs(peers - usual[:, None]), axis=1), np.median(np.abs(drop)))
        limit = np.maximum(deviations * MAD_TO_DEVIATION * scatter, least_drop)
        drop_from_nearest = np.median(peers[:, :_NEAREST], axis=1) - values[known]
        below[known] = np.minimum(drop, drop_from_nearest) > limit
    return below
