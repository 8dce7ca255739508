"""What the imagery says of each gap: that a tree can be planted there, that it cannot, or that someone must look."""

from typing import NamedTuple

import numpy as np

from geocount.arrays import Array, Mask
from geocount.surveying.imagery.likeness import NO_TREE
from geocount.surveying.imagery.surface import LEAST_SCATTER
from geocount.surveying.point_set import MAD_TO_DEVIATION

# A site is on bare ground if this share of it is bare, and beside it if the second is.
_ON_BARE, _BESIDE_BARE = 0.3, 0.08
# With this share it holds no tree, whatever its likeness to one, which means little for what was never an example.
_WHOLLY_BARE = 0.7
# In spacings. Bare ground this long is a road, a yard or water. Down to the second it may be a glimpse of one.
_ROAD_LENGTH, _DOUBTFUL_LENGTH = 5.0, 1.8
# Crowns this wide, in spacings, close over ground that has no room for a tree.
_CLOSED_CANOPY = 0.85
# A site with less open ground than this is under the canopy, and one with more than the second is a clear opening.
_COVERED, _OPENING = 0.6, 0.85
# In spacings: grass can look like canopy, but no crown reaches a site this far from every tree.
_OUT_OF_REACH = 0.97
# The logarithm of a site's brightness over the crowns'. Only true rows can vouch for a darker hole in the canopy.
_SHADED = 0.0
# Under a closed canopy, this much likeness to a tree is more than the meeting of other trees' crowns has.
_HINT_OF_TREE = 0.22
# A site with this share of lush growth has a bush or another kind of tree on it.
_OVERGROWN = 0.4
# In robust standard deviations from the other gaps: a roof or a pond that is no larger than a gap.
_ODD, _FEWEST_TO_COMPARE = 4.5, 3


class SiteEvidence(NamedTuple):
    """For each gap. Lengths are in spacings, and `tidy` says that true rows vouch for the site."""

    likeness: Array
    surface: Array
    clearance: Array
    crown: Array
    tidy: Mask


def judge_sites(evidence: SiteEvidence) -> tuple[Mask, Mask]:
    """Which gaps the imagery rules out, and which it confirms."""
    surface, likeness = evidence.surface, evidence.likeness
    no_tree = likeness <= NO_TREE
    road = (surface["bare"] >= _ON_BARE) & (surface["length"] >= _ROAD_LENGTH)
    perhaps_road = (surface["bare"] >= _BESIDE_BARE) & (surface["length"] >= _DOUBTFUL_LENGTH)
    closed = evidence.crown >= _CLOSED_CANOPY
    in_reach = closed & (evidence.clearance < _OUT_OF_REACH)
    covered = in_reach & (surface["open"] < _COVERED)
    no_room = covered & ~evidence.tidy & (likeness < _HINT_OF_TREE)
    shaded = closed & ~evidence.tidy & (surface["measures"][:, 0] < _SHADED)
    narrow = shaded | (in_reach & (surface["open"] < _OPENING))
    clear = no_tree & ~perhaps_road & ~narrow & ~(surface["lush"] >= _OVERGROWN)
    treeless = no_tree | (surface["bare"] >= _WHOLLY_BARE)
    return (road & treeless) | no_room, clear & ~_odd(surface, clear)


def _odd(surface: Array, clear: Mask) -> Mask:
    usual = surface["measures"][clear & np.isfinite(surface["open"])]
    if len(usual) < _FEWEST_TO_COMPARE:
        return np.zeros(len(surface), bool)
    middle = np.median(usual, axis=0)
    deviation = np.maximum(MAD_TO_DEVIATION * np.median(np.abs(usual - middle), axis=0), LEAST_SCATTER)
    odd: Mask = (np.abs(surface["measures"] - middle) > _ODD * deviation).any(axis=1) & (surface["bare"] >= _ON_BARE)
    return odd
