"""One point for each tree, where overlapping tiles place it a little differently."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.raster.grid import Box
from geocount.raster.tiling import Tile
lazy from geocount.points.matching import index
lazy from geocount.points.neighbours import unrivalled

# Two points this close across a seam, as a share of the spacing, are one tree.
SEAM_SHARE = 0.4
_LEAST_VOTE = 0.01


@dataclass(frozen=True)
class Seams:
    """With no radius, each tile answers for its core alone, which is exact if outputs do not depend on the tile.

    Otherwise points within the radius are one tree if they come from different tiles or, `everywhere`, in any case.
    `by_vote` is for a method whose points have no score: a tree is kept if most of the tiles that show it find it.
    """

    radius_px: float = 0
    everywhere: bool = False
    by_vote: bool = False

    @classmethod
    def of(cls, card: Card) -> Seams:
        radius_px = 0 if card.tile_independent else SEAM_SHARE * card.spacing_px
        return cls(radius_px, by_vote=not card.method_options.scores_points)

    def reach(self, tile: Tile) -> Box:
        """Where the tile's points are wanted."""
        if self.everywhere or self.by_vote:
            return tile.box
        return tile.core.grow(int(np.ceil(self.radius_px))).clip(tile.box)

    def join(self, tiles: Sequence[Tile], found: Sequence[Detections]) -> Detections:
        """`found` holds what each tile saw within its reach, in the image's pixels."""
        trees = Detections.concatenate(found)
        if not self.radius_px or not len(trees):
            return trees
        if self.everywhere:
            return trees[unrivalled(trees.xy, trees.score, self.radius_px)]

        tile_of = np.repeat(np.arange(len(tiles)), [len(own) for own in found])
        pairs = index(trees.xy).query_pairs(self.radius_px, output_type="ndarray")
        pairs = pairs[tile_of[pairs[:, 0]] != tile_of[pairs[:, 1]]]
        apart_px = np.hypot(*(trees.xy[pairs[:, 0]] - trees.xy[pairs[:, 1]]).T)
        same_trees = _same_trees(pairs[apart_px.argsort(kind="stable")], tile_of)
        if self.by_vote:
            return _elected(trees, same_trees, np.array([tile.box for tile in tiles]), tile_of)

        in_core = np.concatenate([tile.core.holds(own.xy) for tile, own in zip(tiles, found, strict=True)])
        keep = in_core.copy()
        for sightings in same_trees:
            keep[sightings] = False
            # The tile in whose core a tree stands sees most of its surroundings.
            keep[max(sightings, key=lambda at: (in_core[at], trees.score[at]))] = True
        return trees[keep]


def _elected(points: Detections, same_trees: list[list[int]], boxes: Array, tile_of: Array) -> Detections:
    """The trees that win over half of the votes, each at the mean of its sightings."""
    first_sighting = np.arange(len(points))
    for sightings in same_trees:
        first_sighting[sightings] = sightings[0]
    firsts, tree_of = np.unique(first_sighting, return_inverse=True)
    weights = _vote_weights(points.xy, boxes[tile_of])
    xy = np.column_stack([np.bincount(tree_of, weights * axis) for axis in points.xy.T])
    xy /= np.bincount(tree_of, weights)[:, None]

    votes_for = np.bincount(tree_of, _vote_weights(xy[tree_of], boxes[tile_of]))
    shown, voter = shapely.STRtree(np.asarray(shapely.box(*boxes.T))).query(shapely.points(xy))
    all_votes = np.bincount(shown, _vote_weights(xy[shown], boxes[voter]), len(xy))
    return replace(points[firsts], xy=xy)[votes_for > all_votes / 2]


def _vote_weights(xy: Array, boxes: Array) -> Array:
    """A tile's vote weighs as much as the place lies inside it, since it sees little around its rim."""
    inside_px: Array = np.minimum(xy - boxes[:, :2], boxes[:, 2:] - xy).min(axis=1)
    return inside_px.clip(min=_LEAST_VOTE)


def _same_trees(pairs: Array, tile_of: Array) -> list[list[int]]:
    """Join the pairs in turn, but never two points of one tile: those are neighbours, however close."""
    trees: dict[int, list[int]] = {}
    for first, second in pairs.tolist():
        joined = trees.get(first, [first]) + trees.get(second, [second])
        if len({tile_of[at] for at in joined}) == len(joined):
            trees.update(dict.fromkeys(joined, joined))
    return [tree for at, tree in trees.items() if at == tree[0]]
