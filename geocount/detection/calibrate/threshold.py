"""The lowest score that counts as a tree, block by block."""

import numpy as np

from geocount.arrays import Array
from geocount.detection.calibrate.cells import Cells
from geocount.model.card import Card
from geocount.points.detections import Detections

# Points down to this score are kept until the threshold is known.
FAINT = 0.12
_HIGHEST = 0.95
# Among clear trees a middling score marks something else; among unclear ones it is all that a tree gets. So the
# threshold lies this far below the scores' own weighted mean.
_BELOW_CONFIDENCE = 0.38
# A block's own scores outweigh the whole search's once they add up to this.
_PRIOR_TREES = 20
# With less than this in all, there are no trees to judge the ground by.
_FEWEST_TREES = 1.5


def block_thresholds(trees: Detections, cells: Cells, card: Card, asked: float | None) -> Array:
    """One for each block. `asked` is the user's own."""
    count = int(cells.blocks.max()) + 1
    if asked:
        return np.full(count, asked)
    thresholds = _suiting(trees.above(FAINT), cells, card, count)
    shifted: Array = np.clip(thresholds + card.threshold_shift, FAINT, _HIGHEST).round(2)
    return shifted if card.threshold_shift else thresholds


def _suiting(trees: Detections, cells: Cells, card: Card, count: int) -> Array:
    if card.lowest_threshold is None or (trees.score**2).sum() < _FEWEST_TREES:
        return np.full(count, card.threshold)
    block = cells.blocks[cells.of(trees.xy)]
    overall = np.average(trees.score, weights=trees.score)
    squares, sums = (np.bincount(block, weights, count) for weights in (trees.score**2, trees.score))
    confidence = (squares + _PRIOR_TREES * overall) / (sums + _PRIOR_TREES)
    thresholds: Array = np.clip(confidence - _BELOW_CONFIDENCE, card.lowest_threshold, card.threshold).round(2)
    return thresholds
