"""One point for each tree, where overlapping tiles place it a little differently."""

from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array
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

    def reach(self, tile: Tile) -> Box:
        """Where the tile's points are wanted."""
        return tile.box if self.everywhere else tile.core.grow(int(np.ceil(self.radius_px))).clip(tile.box)

    def mark(self, tile: Tile, points: Array) -> Array:
        """Of a tile's rows of (x, y, score), those wanted, with the tile's corner and whether they lie in its core."""
        points = points[self.reach(tile).holds(points)]
        if not self.radius_px:
            return points
        return np.column_stack([points, np.tile(tile.box[:2], (len(points), 1)), tile.core.holds(points)])

    def join(self, marked: Array) -> Array:
        """Rows of (x, y, score) from all the tiles' marked rows."""
        if not self.radius_px or not len(marked):
            return marked[:, :3]

        places, scores, in_core = marked[:, :2], marked[:, 2], marked[:, 5] > 0
        if self.everywhere:
            return marked[unrivalled(places, scores, self.radius_px), :3]
        tiles = np.unique(marked[:, 3:5], axis=0, return_inverse=True)[1].ravel()
        pairs = index(places).query_pairs(self.radius_px, output_type="ndarray")
        pairs = pairs[tiles[pairs[:, 0]] != tiles[pairs[:, 1]]]
        keep = in_core.copy()
        for tree in _same_trees(pairs[np.hypot(*(places[pairs[:, 0]] - places[pairs[:, 1]]).T).argsort()], tiles):
            keep[tree] = False
            keep[max(tree, key=lambda at: (scores[at], in_core[at]))] = True
        return marked[keep, :3]


def _same_trees(pairs: Array, tiles: Array) -> list[list[int]]:
    """Join the pairs in turn, but never two points of one tile: those are neighbours, however close."""
    trees: dict[int, list[int]] = {}
    for first, second in pairs.tolist():
        joined = trees.get(first, [first]) + trees.get(second, [second])
        if len({tiles[at] for at in joined}) == len(joined):
            trees.update(dict.fromkeys(joined, joined))
    return [tree for at, tree in trees.items() if at == tree[0]]
