"""Models and settings, applied to a batch of rasters."""

import logging
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace

import numpy as np
import shapely
from dask.system import CPU_COUNT
lazy import distributed

from geocount.detection.calibrate.threshold import FAINT
from geocount.detection.counting import Count, count_mosaic
from geocount.detection.models import Models
from geocount.detection.schedule.journal import Journal
from geocount.detection.schedule.runner import LocalRunner, Runner
from geocount.detection.schedule.search import tiling_for
from geocount.detection.schedule.searcher import Searcher, SearchOptions, pixel_size_of
from geocount.engines.devices import check_device
from geocount.errors import InputError
from geocount.options import Length
from geocount.progress import Progress, Stage
from geocount.raster.batch import Batch
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Resampled
from geocount.raster.sources import RasterError
from geocount.vector.areas import area_misses, area_on, polygons
lazy from geocount.detection.schedule.cluster import ClusterRunner
lazy from geocount.vector.layers import Layer

logger = logging.getLogger(__name__)

# While one raster's next round is being decided, the others keep the workers busy.
_RASTERS_AT_ONCE = min(2 * CPU_COUNT, 32)
_RASTERS_AT_ONCE_ON_A_CLUSTER = 64
_CANCEL_CHECK_S = 0.1

# As a field's own annotation, it would be imported at once, and pandas with it.
type _Area = Layer


@dataclass(frozen=True)
class Detector:
    """`resolution` is "auto", "native" or metres. What is None is left to the model."""

    models: Models
    resolution: str | float = "auto"
    threshold: float | None = None
    area: _Area | None = None
    device: str = "auto"
    tile_px: int | None = None
    stride_px: int | None = None
    merge_radius: Length | None = None
    class_name: str | None = None
    draws_preview: bool = False

    def __post_init__(self) -> None:
        card = self.models.counter.card
        check_device(self.device)
        tiling_for(card, self.tile_px, self.stride_px)
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise InputError(f"--threshold cannot be {self.threshold}; give a score above 0 and up to 1.")
        if self.class_name is not None and self.class_name not in card.classes:
            remedy = f"choose from {', '.join(card.classes)}" if card.classes else "this model has no classes"
            raise InputError(f"--class cannot be '{self.class_name}'; {remedy}.")

    def usable(self, mosaics: list[Mosaic], batch: Batch) -> list[Mosaic]:
        """Those whose scale suits the settings. This needs no pixels and no engine, so a mistake is named at once."""
        card = self.models.counter.card
        usable = batch.each(self._with_usable_scale, mosaics)
        if not usable:
            raise batch.total_failure()
        if self.area and all(area_on(self.area, mosaic.grid).is_empty for mosaic in usable):
            raise area_misses(self.area, mosaics[0].header.source.name if len(mosaics) == 1 else "any of the rasters")
        unscaled = [mosaic for mosaic in usable if mosaic.grid.pixel_m is None]
        if unscaled and self.resolution == "auto" and card.resolution_m and not card.best_size_px:
            logger.warning(
                "%s has no scale, so its pixels are taken as %s; if they are not, pass --pixel-size.",
                unscaled[0].header.source.name,
                Length(card.resolution_m / card.plain_reduction, "m"),
            )
        return usable

    def _with_usable_scale(self, mosaic: Mosaic) -> Mosaic:
        own_m = self.models.counter.card.resolution_m
        if isinstance(self.resolution, float):
            Resampled.at(mosaic, Length(self.resolution, "m"))
        elif self.resolution == "auto" and own_m and mosaic.grid.pixel_m:
            Resampled.at(mosaic, Length(own_m, "m"))
        return mosaic

    def runner(self, scheduler: str | distributed.Client | None = None) -> Runner:
        if scheduler is None:
            return LocalRunner(self.models.all, self.device)
        return ClusterRunner(scheduler, self.models.all, self.device)

    def run(
        self, mosaics: list[Mosaic], batch: Batch, runner: Runner, journal: Journal | None, progress: Progress
    ) -> Iterator[Count]:
        """Each mosaic that succeeds, as it ends. One with a damaged block goes round again without it."""
        waiting = deque(mosaics)
        running: dict[Future[Count], Mosaic] = {}
        at_once = _RASTERS_AT_ONCE if isinstance(runner, LocalRunner) else _RASTERS_AT_ONCE_ON_A_CLUSTER
        pool = ThreadPoolExecutor(at_once, "geocount-raster")
        try:
            with progress.stage("Detecting", sum(map(_work, mosaics))) as stage:
                while waiting or running:
                    while waiting and len(running) < at_once:
                        mosaic = waiting.popleft()
                        running[pool.submit(self._count, mosaic, runner, journal, stage)] = mosaic
                    finished = wait(running, _CANCEL_CHECK_S, FIRST_COMPLETED).done
                    progress.check()
                    for future in finished:
                        mosaic = running.pop(future)
                        try:
                            count = future.result()
                        except RasterError as error:
                            waiting += batch.without(error, [mosaic])
                        else:
                            yield count
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _count(self, mosaic: Mosaic, runner: Runner, journal: Journal | None, stage: Stage) -> Count:
        area = None
        if self.area:
            area = polygons(
                shapely.transform(area_on(self.area, mosaic.grid), lambda xy: xy * pixel_size_of(mosaic.grid))
            )
        lowest_score = min(FAINT, self.threshold or self.models.counter.card.threshold)
        options = SearchOptions(self.device, lowest_score, self.tile_px, self.stride_px, self.merge_radius)
        searcher = Searcher(mosaic, area, options, runner, journal, stage, _work(mosaic))
        count = count_mosaic(searcher, self.models, self.resolution, self.threshold, draws_preview=self.draws_preview)
        if self.class_name is None:
            return count
        return replace(count, trees=count.trees[count.trees.class_index == count.card.classes.index(self.class_name)])


def _work(mosaic: Mosaic) -> float:
    return float(np.prod(mosaic.grid.box[2:], dtype=float))
