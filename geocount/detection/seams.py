"""One point for each tree, where overlapping tiles place it a little differently."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array
from geocount.model.card import Card
from geocount.points.detections import Detections
from geocount.raster.grid import Box
from geocount.raster.tiling import Tile
lazy from geocount.points.matching import index
lazy from geocount.points.neighbours import unrivalled

# Two points this close across a seam, as a share of the spacing, are one tree.
SEAM_SHARE = 0.4


@dataclass(frozen=True)
class Seams:
    """With no radius, each tile answers for its core alone, which is exact if outputs do not depend on the tile.

    Otherwise points within the radius are one tree if they come from different tiles or, `everywhere`, in any case.
    """

    radius_px: float = 0
    everywhere: bool = False

    @classmethod
    def of(cls, card: Card) -> Seams:
        return cls(0 if card.tile_independent else SEAM_SHARE * card.spacing_px)

    def reach(self, tile: Tile) -> Box:
        """Where the tile's points are wanted."""
        return tile.box if self.everywhere else tile.core.grow(int(np.ceil(self.radius_px))).clip(tile.box)

    def join(self, tiles: Sequence[Tile], found: Sequence[Detections]) -> Detections:
        """`found` holds what each tile saw within its reach, in the image's pixels."""
        trees = Detections.concatenate(found)
        if not self.radius_px or not len(trees):
            return trees
        if self.everywhere:
            return trees[unrivalled(trees.xy, trees.score, self.radius_px)]

        tile_of = np.repeat(np.arange(len(tiles)), [len(own) for own in found])
        in_core = np.concatenate([tile.core.holds(own.xy) for tile, own in zip(tiles, found, strict=True)])
        pairs = index(trees.xy).query_pairs(self.radius_px, output_type="ndarray")
        pairs = pairs[tile_of[pairs[:, 0]] != tile_of[pairs[:, 1]]]
        apart_px = np.hypot(*(trees.xy[pairs[:, 0]] - trees.xy[pairs[:, 1]]).T)
        keep = in_core.copy()
        for sightings in _same_trees(pairs[apart_px.argsort(kind="stable")], tile_of):
            keep[sightings] = False
            # The tile in whose core a tree stands sees most of its surroundings.
            keep[max(sightings, key=lambda at: (in_core[at], trees.score[at]))] = True
        return trees[keep]


def _same_trees(pairs: Array, tile_of: Array) -> list[list[int]]:
    """Join the pairs in turn, but never two points of one tile: those are neighbours, however close."""
    trees: dict[int, list[int]] = {}
    for first, second in pairs.tolist():
        joined = trees.get(first, [first]) + trees.get(second, [second])
        if len({tile_of[at] for at in joined}) == len(joined):
            trees.update(dict.fromkeys(joined, joined))
    return [tree for at, tree in trees.items() if at == tree[0]]
