"""Ground whose trees are far smaller or larger than the rest of the mosaic's, and so need a search of their own."""

import logging
import math
from dataclasses import dataclass

import numpy as np

from geocount.arrays import Array, Mask
from geocount.detection.calibrate.cells import Cells, grown, with_neighbours
from geocount.detection.calibrate.scale import TOLERANCE_OCTAVES, ZOOM, Ladder, octaves_apart
from geocount.detection.calibrate.sizes import Sizes
from geocount.detection.schedule.searcher import Searcher
from geocount.model.file import Model
from geocount.points.detections import Detections
lazy from geocount.points.matching import index

logger = logging.getLogger(__name__)

_MOST_SCALES = 3
# It takes this many sure trees, in a cell and those around it or in one probe, to call for another scale.
_FEWEST_TREES = 5
# Ground is open, and may hide saplings, where found trees account for less than this share of it.
_OPEN_SHARE = 0.12
# Open ground is probed on a lattice of cells: closely if that takes few probes, and never more thinly than this.
_FEW_PROBES, _WIDEST_LATTICE = 25, 3
_PROBE_PX = 160
# Small trees must account for this share of the ground to be a planting, and not bushes among larger trees.
_PLANTING_SHARE = 0.06
# Scrub accounts for as much, but its points are less sure than this on average.
_CLEAR_SURENESS = 0.33
# A tree from this score and this share of the best size is kept, whatever a finer search makes of its crown.
_SURE_SCORE, _GROWN_SHARE = 0.6, 0.7
# Two points of different searches are one tree within this share of the larger crown.
_SAME_TREE_CROWNS = 0.4


@dataclass(frozen=True)
class Scale:
    """The cells that are searched at one resolution, and the trees of that search."""

    resolution: float
    mask: Mask
    trees: Detections


def grown_trees(trees: Detections, resolution: float, best_size_px: float) -> Mask:
    """Which trees are clearly seen at this resolution."""
    return (trees.score >= _SURE_SCORE) & (trees.crown >= _GROWN_SHARE * best_size_px * resolution)


def not_among(trees: Detections, others: Detections) -> Detections:
    """Those of `trees` that are not one of `others`, or a part of its crown."""
    if not len(trees) or not len(others):
        return trees
    distance, nearest = index(others.xy).query(trees.xy, list(range(1, min(3, len(others)) + 1)))
    return trees[(distance > _SAME_TREE_CROWNS * np.maximum(others.crown[nearest], trees.crown[:, None])).all(axis=1)]


@dataclass(frozen=True)
class ScaleFinder:
    """Starts from `base`, the search of the whole mosaic with `model`. The quicker `scout` probes open ground."""

    searcher: Searcher
    scout: Model
    model: Model
    ladder: Ladder
    cells: Cells
    base: Scale

    @property
    def _best_size_px(self) -> float:
        assert self.model.card.best_size_px
        return self.model.card.best_size_px

    def other_scales(self) -> list[Scale]:
        wanted = np.fmin(self._wanted_by_found_trees(), self._wanted_by_probes())
        scales: list[Scale] = []
        for _ in range(_MOST_SCALES):
            if np.isnan(wanted).all():
                break
            resolution = self.ladder.nearest(float(np.nanquantile(wanted, 0.5, method="lower")))
            seeds = np.abs(np.log2(wanted / resolution)) < TOLERANCE_OCTAVES
            wanted[seeds] = np.nan
            if octaves_apart(resolution, self.base.resolution) > TOLERANCE_OCTAVES / 2:
                scale = self._spread(resolution, seeds)
                logger.debug("%d cells ask for %.3g, and %d get it.", seeds.sum(), resolution, scale.mask.sum())
                wanted[scale.mask] = np.nan
                scales += [scale] if scale.mask.any() else []
        return scales

    def _wanted_by_found_trees(self) -> Array:
        """The resolution that each cell asks for, or NaN."""
        sizes = Sizes.of(self.base.trees)
        weight = with_neighbours(self.cells.total(sizes.xy, sizes.sureness))
        log_size = with_neighbours(self.cells.total(sizes.xy, sizes.sureness * np.log2(sizes.size)))
        wanted = 2 ** (log_size / np.maximum(weight, 1e-9)) / self._best_size_px
        unsuited = np.abs(np.log2(wanted / self.base.resolution)) > TOLERANCE_OCTAVES
        return np.where(unsuited & (weight >= _FEWEST_TREES), wanted, np.nan)

    def _wanted_by_probes(self) -> Array:
        """A closer look at open ground, where saplings may be too small to have been seen at all."""
        cells, wanted = self.cells, np.full(self.cells.shape, np.nan)
        resolution = self.ladder.nearest(self.base.resolution / ZOOM)
        if octaves_apart(resolution, self.base.resolution) < TOLERANCE_OCTAVES:
            return wanted
        grown_sizes = Sizes.of(self._grown_base_trees)
        explained = cells.total(grown_sizes.xy, grown_sizes.explained_area(self._best_size_px * self.base.resolution))
        is_open = (explained < _OPEN_SHARE * cells.imaged_area) & (cells.imaged_area > cells.size.prod() / 3)
        step = min(math.ceil(math.sqrt(is_open.sum() / _FEW_PROBES)), _WIDEST_LATTICE)
        rows, columns = np.nonzero(is_open)
        on_lattice = (rows % step == step // 2) & (columns % step == step // 2) if step > 1 else slice(None)
        rows, columns = rows[on_lattice], columns[on_lattice]

        probes = self.searcher.sample(self.scout, resolution, cells.centres(rows, columns), _PROBE_PX)
        for row, column, probe in zip(rows, columns, probes, strict=True):
            if (probe.trees.score >= _SURE_SCORE).sum() < _FEWEST_TREES:
                continue
            sizes = self._small_trees(probe.trees, resolution)
            explained_area = sizes.explained_area(self._best_size_px * resolution).sum()
            if sizes.sureness.sum() >= _FEWEST_TREES / 2 and explained_area >= _PLANTING_SHARE / 2 * probe.imaged_area:
                wanted[row, column] = sizes.typical / self._best_size_px
        return wanted

    @property
    def _grown_base_trees(self) -> Detections:
        return self.base.trees[grown_trees(self.base.trees, self.base.resolution, self._best_size_px)]

    def _small_trees(self, trees: Detections, resolution: float) -> Sizes:
        """Those that the base search did not see clearly, and that are too small for it to have."""
        sizes = Sizes.of(not_among(trees, self._grown_base_trees))
        return sizes.only(np.log2(self._best_size_px * self.base.resolution / sizes.size) > TOLERANCE_OCTAVES / 2)

    def _spread(self, resolution: float, seeds: Mask) -> Scale:
        """Search outwards from `seeds` for as long as this resolution pays."""
        cells, margin = self.cells, self._best_size_px * resolution
        searched = np.zeros(cells.shape, bool)
        trees, pays = Detections.none(), searched
        frontier, reach = grown(seeds) & cells.imaged, 2
        while frontier.any():
            found = self.searcher.search(self.model, resolution, cells.shape_of(frontier, margin))
            # Every search at one resolution has the same tiles, so their points meet exactly at a cell's edge.
            trees = Detections.concatenate([trees, found[frontier[cells.of(found.xy)]]])
            searched = searched | frontier
            pays = self._pays(trees, resolution) & searched
            # Reaching twice as far each time crosses a large block in few rounds.
            frontier = grown(pays & grown(~searched & cells.imaged), reach) & ~searched & cells.imaged
            reach *= 2
        # A cell on the block's edge holds few of its trees, but holds them all the same.
        return Scale(resolution, grown(pays) & searched, trees)

    def _pays(self, trees: Detections, resolution: float) -> Mask:
        cells, best_size = self.cells, self._best_size_px * resolution
        if resolution < self.base.resolution:
            sizes = self._small_trees(trees, resolution)
        else:
            sizes = Sizes.of(trees[grown_trees(trees, resolution, self._best_size_px)])
        explained = cells.total(sizes.xy, sizes.explained_area(best_size))
        sureness = with_neighbours(cells.total(sizes.xy, sizes.sureness))
        clear = sureness >= np.maximum(_CLEAR_SURENESS * with_neighbours(cells.total(sizes.xy)), _FEWEST_TREES)
        return clear & (explained > _PLANTING_SHARE * cells.imaged_area)
