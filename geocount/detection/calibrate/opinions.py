"""Second opinions of a count, from another model or another viewpoint, and how far they agree with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.detection.calibrate.cells import Cells
from geocount.detection.calibrate.scale import each_once
from geocount.detection.calibrate.views import same_trees
from geocount.detection.schedule.searcher import Window
from geocount.points.detections import Detections

# Where in its block each sample lies, as shares across and down. Blocks side by side are sampled on one line,
# which a striped file decodes once.
SAMPLE_PLACES = ((0.5, 0.5), (0.15, 0.2), (0.85, 0.8), (0.85, 0.2), (0.15, 0.8))
# A tree this near a window's edge, in spacings, may have been placed on the other side of it.
_EDGE_SPACINGS = 0.2


@dataclass(frozen=True)
class Opinion:
    """Trees down to the faintest, on `ground`; None is all the ground that was counted."""

    trees: Detections
    ground: shapely.Geometry | None = None

    @classmethod
    def of_windows(cls, windows: Sequence[Window], spacing: float) -> Opinion:
        boxes = [
            shapely.box(*window.bounds).buffer(-_EDGE_SPACINGS * spacing, join_style="mitre") for window in windows
        ]
        return cls(each_once(windows), shapely.union_all(boxes))

    def covers(self, xy: Array) -> Mask:
        shapely.prepare(self.ground)
        return np.ones(len(xy), bool) if self.ground is None else shapely.intersects_xy(self.ground, xy)


class Tally(NamedTuple):
    """For each block, on the ground that both saw: our trees, the opinion's, and how many of either have a partner."""

    ours: Array
    theirs: Array
    paired: Array

    @classmethod
    def of(cls, ours: Detections, theirs: Opinion, cells: Cells, mask: Mask, spacing: float) -> Tally:
        """Both hold only the trees that reach their thresholds."""
        count = int(cells.blocks.max()) + 1
        pairs = same_trees(ours, theirs.trees, spacing)

        def by_block(trees: Detections) -> Array:
            at = cells.of(trees.xy)
            return np.bincount(cells.blocks[at][mask[at] & theirs.covers(trees.xy)], minlength=count)

        return cls(
            by_block(ours), by_block(theirs.trees), by_block(ours[pairs.found]) + by_block(theirs.trees[pairs.label])
        )

    @classmethod
    def pooled(cls, tallies: Sequence[Tally]) -> Tally:
        return cls._make(np.sum(tallies, axis=0))

    @property
    def unpaired(self) -> Array:
        unpaired: Array = self.ours + self.theirs - self.paired
        return unpaired


def sample_centres(cells: Cells, mask: Mask, places: Sequence[tuple[float, float]]) -> Array:
    """For each block that `mask` touches, its well imaged cell nearest to each of the places."""
    rows, columns = np.nonzero(mask & cells.imaged)
    block = cells.blocks[rows, columns]
    order = block.argsort(kind="stable")
    chosen = []
    for members in np.split(order, np.flatnonzero(np.diff(block[order])) + 1) if len(order) else ():
        imaged_area = cells.imaged_area[rows[members], columns[members]]
        members = members[imaged_area >= imaged_area.max() / 2]
        spots = np.column_stack([columns[members], rows[members]])
        for place in places:
            across, down = np.abs(spots - spots.min(axis=0) - np.ptp(spots, axis=0) * place).T
            chosen.append(members[np.lexsort((across, down))[0]])
    picked = np.unique(np.array(chosen, int))
    return cells.centres(rows[picked], columns[picked])
