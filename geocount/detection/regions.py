"""Counting the ground of one scale: its views, its second opinion, its recounts and its thresholds."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.detection.calibrate.cells import Cells
from geocount.detection.calibrate.opinions import SAMPLE_PLACES, Opinion, Tally, sample_centres
from geocount.detection.calibrate.other_scales import Scale, not_among
from geocount.detection.calibrate.scale import SAMPLE_PX
from geocount.detection.calibrate.threshold import block_thresholds
from geocount.detection.calibrate.verdict import BORDERLINE, Evidence
from geocount.detection.calibrate.views import OTHER_VIEWS, View, averaged
from geocount.detection.models import Models
from geocount.detection.schedule.search import UPRIGHT
from geocount.detection.schedule.searcher import Searcher
from geocount.model.file import Model
from geocount.points.detections import Detections
from geocount.vector.areas import polygons

# The working pixels that a model may spend on views of a small raster: a few seconds with the frozen encoder, and a
# few tenths without. A raster that one view with the encoder covers is small.
SMALL_PX = 2_500_000
# Few blocks get several samples each, up to this many in all.
_SAMPLES = 16
# The fast model keeps a block if the large one disputes no more than this share of the samples' trees, or one tree.
_ACCEPTED_DISPUTES = 0.06
# A tree this near a border between two searches, in spacings, is taken from either, and then kept once.
BORDER_SPACINGS = 0.2
_AS_IT_IS = View(1, UPRIGHT)


@dataclass(frozen=True)
class Region:
    """Ground that was counted with one model, at one resolution and threshold."""

    shape: shapely.MultiPolygon
    model: Model
    resolution: float
    threshold: float
    evidence: Evidence


class Counted(NamedTuple):
    """`faint` holds the points that fell short of their threshold."""

    trees: Detections
    faint: Detections
    regions: list[Region]


@dataclass(frozen=True)
class ScaleCounter:
    """`own` is the cells that `scale` answers for, and `threshold` the user's."""

    searcher: Searcher
    cells: Cells
    scale: Scale
    own: Mask
    threshold: float | None

    def count(self, models: Models) -> Counted:
        """`scale` holds the first search of `models.counter`."""
        counter, checker, trees = models.counter, models.checker, self.scale.trees
        area_px = self.cells.imaged_area[self.scale.mask].sum() / self.scale.resolution**2
        view_count = int(SMALL_PX // max(area_px, 1)) if counter.card.averages_views and not models.overrules else 1
        if view_count > 1 and len(trees):
            views = [trees, *(self._search(counter, self.scale.mask, view) for view in OTHER_VIEWS[: view_count - 1])]
            trees = averaged(views, self._spacing(counter))
            if checker:
                tally = self._tally(counter, trees, checker, Opinion(self._search(checker, self.own)))
            else:
                tallies = [self._tally(counter, views[0], counter, Opinion(view)) for view in views[1:]]
                tally = Tally._make(np.mean(tallies, axis=0))
            return self._settled(counter, trees, self.scale.mask, tally)

        blocks = len(np.unique(self.cells.blocks[self.own]))
        places = SAMPLE_PLACES[: max(1, _SAMPLES // max(blocks, 1))]
        tally = self._sampled_tally(counter, checker, self.own, places)
        if not (checker and models.overrules):
            return self._settled(counter, trees, self.scale.mask, tally)

        # A recount is dear, so a block that one sample disputes gets the rest of its samples first.
        more = self._sampled_tally(counter, checker, self._disputed(tally), SAMPLE_PLACES[len(places) :])
        tally = Tally.pooled([tally, more])
        disputed = self._disputed(tally)
        agreed = self._settled(counter, trees, self.scale.mask & ~disputed, tally)
        if not disputed.any():
            return agreed
        again = self._search(checker, disputed)
        recounted = self._settled(checker, again, disputed, self._tally(checker, again, counter, Opinion(trees)))
        return Counted(
            Detections.concatenate([recounted.trees, not_among(agreed.trees, recounted.trees)]),
            Detections.concatenate([recounted.faint, agreed.faint]),
            recounted.regions + agreed.regions,
        )

    def _spacing(self, model: Model) -> float:
        return model.card.spacing_px * self.scale.resolution

    def _search(self, model: Model, mask: Mask, view: View = _AS_IT_IS) -> Detections:
        resolution = self.searcher.possible(self.scale.resolution * view.coarseness)
        where = self.cells.shape_of(mask & self.cells.imaged, BORDER_SPACINGS * self._spacing(model))
        return self.searcher.search(model, resolution, where, view.orientation)

    def _thresholds(self, model: Model, trees: Detections) -> tuple[Array, Array]:
        """Each block's, and each tree's."""
        own_trees = trees[self.own[self.cells.of(trees.xy)]]
        by_block = block_thresholds(own_trees, self.cells, model.card, self.threshold)
        return by_block, by_block[self.cells.blocks[self.cells.of(trees.xy)]]

    def _tally(self, model: Model, trees: Detections, other_model: Model, opinion: Opinion) -> Tally:
        ours = trees.above(self._thresholds(model, trees)[1])
        theirs = replace(opinion, trees=opinion.trees.above(self._thresholds(other_model, opinion.trees)[1]))
        return Tally.of(ours, theirs, self.cells, self.own, self._spacing(model))

    def _sampled_tally(
        self, counter: Model, checker: Model | None, mask: Mask, places: tuple[tuple[float, float], ...]
    ) -> Tally:
        """A model checks itself from another viewpoint."""
        model, view = (checker, _AS_IT_IS) if checker else (counter, OTHER_VIEWS[1])
        resolution = self.searcher.possible(self.scale.resolution * view.coarseness)
        side_px = max(SAMPLE_PX, 32 * round(model.card.spacing_px / 6))  # five trees across, on the network's stride
        centres = sample_centres(self.cells, mask, places)
        windows = self.searcher.sample(model, resolution, centres, side_px, view.orientation)
        return self._tally(counter, self.scale.trees, model, Opinion.of_windows(windows, self._spacing(counter)))

    def _disputed(self, tally: Tally) -> Mask:
        too_many: Mask = tally.unpaired > np.maximum(_ACCEPTED_DISPUTES * (tally.ours + tally.theirs), 1)
        return too_many[self.cells.blocks] & self.own

    def _settled(self, model: Model, trees: Detections, mask: Mask, tally: Tally) -> Counted:
        """The trees on `mask` that reach their thresholds, and a region for each block of it."""
        cells = self.cells
        trees = self.searcher.in_area(trees)
        trees = trees[cells.touches(mask, trees.xy, BORDER_SPACINGS * self._spacing(model))]
        block_threshold, tree_threshold = self._thresholds(model, trees)
        counts = trees.score >= tree_threshold
        borderline = np.abs(trees.score - tree_threshold) < BORDERLINE

        own = mask & self.own & cells.imaged
        at = cells.of(trees.xy)
        totals = [
            np.bincount(cells.blocks[at][own[at] & which], minlength=len(block_threshold))
            for which in (counts, borderline, counts & self.searcher.cut_by_frame(trees))
        ]
        regions = [
            Region(
                polygons(shape),
                model,
                self.scale.resolution,
                float(block_threshold[block]),
                Evidence(*(int(total[block]) for total in totals), *(float(column[block]) for column in tally)),
            )
            for block, shape in cells.block_shapes(own).items()
        ]
        return Counted(trees[counts], trees[~counts], regions)
