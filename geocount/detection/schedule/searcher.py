"""Searches of one mosaic, at any resolution and with any of a run's models."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, groupby
from typing import NamedTuple

import numpy as np
import shapely

from geocount import __version__
from geocount.arrays import Array, Mask
from geocount.detection.schedule.journal import Journal
from geocount.detection.schedule.runner import Runner
from geocount.detection.schedule.search import UPRIGHT, Found, Orientation, Task, joined, tiling_for
from geocount.detection.seams import Seams
from geocount.errors import InputError
from geocount.files import digest
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.options import Length
from geocount.points.detections import Detections
from geocount.progress import Stage
from geocount.raster.grid import Box, Grid
from geocount.raster.mosaic import Mosaic
from geocount.raster.pictures import assemble, preview_step_px
from geocount.raster.reader import MAX_ENLARGEMENT, MAX_REDUCTION, Image, Resampled
from geocount.raster.sources import RasterError, source_stamp
from geocount.raster.staged import Staged, stage
from geocount.raster.tiling import ALIGN_PX, Chunk, Tile
from geocount.vector.areas import polygons

logger = logging.getLogger(__name__)

_WINDOWS_PER_TASK = 6
# Searches may put one tree on either side of an area's edge, so each keeps the trees this far beyond it.
_AREA_MARGIN_PX = 6
# For the progress bar: how much dearer a pixel is with the frozen encoder, and what a count's later rounds may add.
_ENCODER_COST, _LATER_ROUNDS_SHARE = 30, 0.3


@dataclass(frozen=True)
class SearchOptions:
    """What the user asked of every search. Points down to `lowest_score` are kept."""

    device: str
    lowest_score: float
    tile_px: int | None = None
    stride_px: int | None = None
    merge_radius: Length | None = None


class Window(NamedTuple):
    """A sample: its rectangle as (left, top, right, bottom), the trees in it, and the area of it that is imaged."""

    bounds: Array
    trees: Detections
    imaged_area: float


class Preview(NamedTuple):
    pixels: Array
    pixel_size: Array


class FirstSearch(NamedTuple):
    trees: Detections
    searched: shapely.MultiPolygon
    preview: Preview | None


@dataclass
class Searcher:
    """Positions and lengths are from the mosaic's top left corner, in metres or, with no scale, in its pixels.

    `area` limits every search, but for a margin. The searches together advance `stage` by `work`.
    """

    mosaic: Mosaic
    area: shapely.MultiPolygon | None
    options: SearchOptions
    runner: Runner
    journal: Journal | None
    stage: Stage
    work: float
    _images: dict[float, Resampled] = field(default_factory=dict)
    _staged: dict[float, Staged] = field(default_factory=dict)
    _expected_cost: float = 0

    @property
    def pixel_size(self) -> Array:
        return pixel_size_of(self.mosaic.grid)

    @property
    def bounds(self) -> Array:
        """Of all that is to be searched, as (left, top, right, bottom)."""
        return np.r_[0, 0, self._size] if self.area is None else np.array(self.area.bounds)

    @property
    def _size(self) -> Array:
        """The whole mosaic's width and height."""
        return np.multiply(self.mosaic.grid.box[2:], self.pixel_size)

    def possible(self, resolution: float) -> float:
        """The nearest resolution that the mosaic can be read at."""
        return float(
            np.clip(resolution, 1.01 * self.pixel_size.max() / MAX_ENLARGEMENT, MAX_REDUCTION * self.pixel_size.min())
        )

    def image(self, resolution: float) -> Resampled:
        if resolution not in self._images:
            size = Length(resolution, "m" if self.mosaic.grid.pixel_m else "px")
            self._images[resolution] = Resampled.at(self.mosaic, size).through_overview()
        return self._images[resolution]

    def working_pixel(self, resolution: float) -> Array:
        """Its true width and height, which may differ a little from `resolution`."""
        scaling = ~self.mosaic.grid.transform @ self.image(resolution).grid.transform
        size: Array = self.pixel_size * (scaling.a, scaling.e)
        return size

    def expect(self, resolution: float) -> None:
        """Tell the progress bar that the whole will be searched at about this resolution."""
        self._expected_cost = float(np.prod(self.bounds[2:] - self.bounds[:2])) / resolution**2

    def search_all(self, model: Model, resolution: float, *, draws_preview: bool) -> FirstSearch:
        """Also finds the imaged ground, and takes a picture of it if asked."""
        image, pixel = self.image(resolution), self.working_pixel(resolution)
        step_px = preview_step_px(image.grid) if draws_preview else None
        tasks = self._tiled(model, resolution, self.area, UPRIGHT)
        tasks = [replace(task, outlines_imagery=True, thumbnail_step_px=step_px) for task in tasks]
        results = self._run(model, resolution, tasks, dense=True)

        imagery_px = shapely.union_all([*found.imagery_px for found in results])
        # The last working pixel of each row and column may reach past the raster.
        searched = shapely.transform(imagery_px, lambda xy: xy * pixel).intersection(
            self.area or shapely.box(*self.bounds)
        )
        preview = None
        if step_px:
            parts = ((task.chunks[0].core, found.thumbnails[0]) for task, found in zip(tasks, results, strict=True))
            preview = Preview(assemble(image.grid.box, parts, step_px), pixel * step_px)
        return FirstSearch(self._placed(joined(tasks, results), resolution), polygons(searched), preview)

    def search(
        self, model: Model, resolution: float, where: shapely.Geometry, orientation: Orientation = UPRIGHT
    ) -> Detections:
        """The trees of every tile that touches `where`."""
        tasks = self._tiled(model, resolution, where, orientation)
        return self._placed(joined(tasks, self._run(model, resolution, tasks, dense=True)), resolution)

    def sample(
        self, model: Model, resolution: float, centres: Array, side_px: int, orientation: Orientation = UPRIGHT
    ) -> list[Window]:
        """A window around each centre, `side_px` across unless the model has its own size, kept on the raster."""
        image, pixel = self.image(resolution), self.working_pixel(resolution)
        side_px = model.card.tile_px or side_px
        core_px = side_px - 2 * ALIGN_PX
        furthest_px = np.maximum(np.subtract(image.grid.box[2:], core_px), 0)
        corners_px = np.clip(centres / pixel - core_px / 2, 0, furthest_px).round().astype(int).tolist()
        cores = [Box(left, top, left + core_px, top + core_px) for left, top in corners_px]
        tiles = [Tile(core.grow(ALIGN_PX), core) for core in sorted(set(cores), key=lambda core: (core.top, core.left))]

        header = self.mosaic.header
        if resolution in self._staged or not (header.striped or header.sequential):
            groups = list(batched((Chunk((tile,)) for tile in tiles), _WINDOWS_PER_TASK, strict=False))
        else:  # such a file decodes a whole row for any part of it, or everything above it too
            rows = [Chunk(tuple(row)) for _, row in groupby(tiles, lambda tile: tile.core.top)]
            groups = [tuple(rows)] if header.sequential and rows else [(row,) for row in rows]
        tasks = [self._task(model, image, chunks, Seams(), orientation) for chunks in groups]
        windows = {}
        for task, found in zip(tasks, self._run(model, resolution, tasks, dense=False), strict=True):
            for tile, trees, imaged_px in zip(task.tiles, found.trees, found.imaged_px, strict=True):
                bounds = np.multiply(tile.core, np.tile(pixel, 2))
                windows[tile.core] = Window(bounds, self._placed(trees, resolution), imaged_px * float(pixel.prod()))
        return [windows[core] for core in cores]

    def in_area(self, trees: Detections, margin: float = 0) -> Detections:
        if self.area is None:
            return trees
        shapely.prepare(self.area)
        return trees[np.asarray(shapely.dwithin(self.area, shapely.points(trees.xy), margin))]

    def cut_by_frame(self, trees: Detections) -> Mask:
        """Which are crowns that only a loose picture counts, or may count."""
        grid = self.mosaic.grid
        to_frame_px = np.minimum(trees.xy, grid.box[2:] - trees.xy).min(axis=1)
        cut: Mask = (to_frame_px < trees.crown / 2) & (grid.pixel_m is None)
        return cut

    def finish(self) -> None:
        self._advance(self.work)
        for staged in self._staged.values():
            staged.path.unlink(missing_ok=True)

    def _placed(self, trees_px: Detections, resolution: float) -> Detections:
        trees = trees_px.scaled(*self.working_pixel(resolution))
        trees = trees[(trees.xy < self._size).all(axis=1)]
        return self.in_area(trees, _AREA_MARGIN_PX * resolution)

    def _task(
        self, model: Model, image: Image, chunks: tuple[Chunk, ...], seams: Seams, orientation: Orientation
    ) -> Task:
        task = Task(model.sha256, image, chunks, self.options.lowest_score, seams, orientation)
        # A tree that stands off a map belongs to the next sheet. A loose picture has no next sheet.
        if self.mosaic.grid.pixel_m is None and model.card.measures_crowns:
            return replace(task, keeps_cut_crowns=True)
        return replace(task, edge_px=model.card.edge_px)

    def _tiled(
        self, model: Model, resolution: float, where: shapely.Geometry | None, orientation: Orientation
    ) -> list[Task]:
        image, pixel = self.image(resolution), self.working_pixel(resolution)
        where_px = None if where is None else shapely.transform(where, lambda xy: xy / pixel)
        tiling = tiling_for(model.card, self.options.tile_px, self.options.stride_px)
        chunks = tiling.chunks(image.grid.box, striped=self.mosaic.header.striped, area_px=where_px)
        seams = self._seams(model.card, image)
        return [self._task(model, image, (chunk,), seams, orientation) for chunk in chunks]

    def _seams(self, card: Card, image: Resampled) -> Seams:
        if (radius := self.options.merge_radius) is None:
            return Seams.of(card)
        pixel = image.grid.resolution_m if radius.unit == "m" else image.across
        if pixel is None:
            raise RasterError(
                self.mosaic.header.source, "has no scale; give --merge-radius in px, or pass --pixel-size."
            )
        radius_px = radius.value / float(pixel)
        if radius_px > 2 * card.spacing_px:
            raise InputError(f"--merge-radius {radius} would delete whole rows of trees; use about half their spacing.")
        return Seams(radius_px, everywhere=True)

    @cached_property
    def _key(self) -> str:
        """All that a result depends on, beside its task."""
        stamps = [source_stamp(block.header.source) for block in self.mosaic.blocks]
        return digest(__version__, self.mosaic, stamps, self.options.device)

    def _run(self, model: Model, resolution: float, tasks: Sequence[Task], *, dense: bool) -> list[Found]:
        """Through the journal. A `dense` search covers enough ground to be worth decoding a slow file for."""
        journal = self.journal
        keys = [digest(self._key, resolution, {**vars(task), "image": None}) for task in tasks] if journal else []
        results = {at: found for at, key in enumerate(keys) if journal and (found := journal.get(key))}
        waiting = [at for at in range(len(tasks)) if at not in results]
        if journal and dense and self.mosaic.header.sequential and len(waiting) > 2 and resolution not in self._staged:
            # Each chunk would decode such a file from its start.
            path = journal.path(f"{digest(self._key, resolution)}.pixels")
            self._staged[resolution] = stage(self.image(resolution), path)
        image = self._staged.get(resolution, self.image(resolution))

        # How many rounds will follow is not known, so each takes a share of the work that is left.
        cost_per_px = _ENCODER_COST if model.card.foundation else 1
        costs = [cost_per_px * sum(tile.core.width * tile.core.height for tile in task.tiles) for task in tasks]
        self._expected_cost = max(self._expected_cost, sum(costs))
        later_cost = self._expected_cost * (_LATER_ROUNDS_SHARE if dense else 1)
        work_per_cost = self.work / max(sum(costs) + later_cost, 1)
        self._advance(work_per_cost * sum(costs[at] for at in results))

        def on_result(index: int, found: Found) -> None:
            if journal:
                journal.put(keys[waiting[index]], found)
            self._advance(work_per_cost * costs[waiting[index]])

        fresh = self.runner.run([replace(tasks[at], image=image) for at in waiting], on_result)
        results.update(zip(waiting, fresh, strict=True))
        return [results[at] for at in range(len(tasks))]

    def _advance(self, work: float) -> None:
        self.work -= work
        self.stage.advance(work)


def pixel_size_of(grid: Grid) -> Array:
    """A pixel's width and height in metres, or 1 where there is no scale."""
    return np.array(grid.pixel_m or (1.0, 1.0))
