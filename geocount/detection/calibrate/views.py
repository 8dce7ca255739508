"""Searching the same ground from other viewpoints. Their mean is steadier than any one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from geocount.arrays import Array
from geocount.detection.schedule.search import Orientation
from geocount.points.detections import Detections
lazy from geocount.points.matching import Pairs, assign, candidates, index


class View(NamedTuple):
    """`coarseness` multiplies the working pixel's size."""

    coarseness: float
    orientation: Orientation


# After the upright one. Each pair is balanced in scale, and together they turn the sun to every side.
OTHER_VIEWS = (
    View(0.85, Orientation(flip_x=True, flip_y=True)),
    View(1.15, Orientation(transpose=True)),
    View(0.95, Orientation(flip_x=True, flip_y=True, transpose=True)),
)
# Two points are one tree within this share of the larger crown, but between these shares of the usual spacing.
_SAME_CROWNS, _SAME_SPACINGS = 0.33, (0.25, 1)


def same_trees(first: Detections, second: Detections, spacing: float) -> Pairs:
    """One-to-one pairs, whose `found` indexes `first` and whose `label` indexes `second`."""
    least, most = (share * spacing for share in _SAME_SPACINGS)
    pairs = candidates(index(first.xy), index(second.xy), most)
    crowns = np.nan_to_num(np.maximum(first.crown[pairs.found], second.crown[pairs.label]), nan=spacing)
    return assign(pairs[pairs.distance < np.maximum(_SAME_CROWNS * crowns, least)])


def averaged(views: Sequence[Detections], spacing: float) -> Detections:
    """A tree that a view lacks scores 0 there. Its other values are weighted by its scores."""
    total = views[0]
    for view in views[1:]:
        pairs = same_trees(total, view, spacing)
        merged = _merged(total[pairs.found], view[pairs.label])
        rest = total[np.delete(np.arange(len(total)), pairs.found)], view[np.delete(np.arange(len(view)), pairs.label)]
        total = Detections.concatenate([merged, *rest])
    return _without_parts(Detections(total.xy, total.score / len(views), total.crown, total.class_chances))


def _merged(first: Detections, second: Detections) -> Detections:
    """Pair by pair, with the scores added."""
    if not len(first):
        return first
    share = second.score / (first.score + second.score)

    def mean(ours: Array, theirs: Array) -> Array:
        mixed: Array = ours + ((theirs - ours).T * share).T
        return mixed

    return Detections(
        mean(first.xy, second.xy),
        first.score + second.score,
        mean(first.crown, second.crown),
        mean(first.class_chances, second.class_chances),
    )


def _without_parts(trees: Detections) -> Detections:
    """Where views split a crown differently, a point in the middle of a surer tree's crown is a part of it."""
    if len(trees) < 2:
        return trees
    distance, near = index(trees.xy).query(trees.xy, list(range(2, min(4, len(trees)) + 1)))
    surer = (trees.score[near] > trees.score[:, None]) | (
        (trees.score[near] == trees.score[:, None]) & (near < np.arange(len(trees))[:, None])
    )
    return trees[~(surer & (distance < _SAME_CROWNS * trees.crown[near])).any(axis=1)]
