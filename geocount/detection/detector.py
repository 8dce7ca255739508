"""A model and its settings, applied to a batch of rasters."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dask.system import CPU_COUNT

from geocount.detection.calibrate.trial import Trial, Verdict, asked_for
from geocount.detection.schedule.jobs import Job, Runner, run_jobs
from geocount.detection.schedule.journal import Journal
from geocount.detection.schedule.local import LocalRunner, open_engine
from geocount.detection.schedule.search import Found, merge, plan, seams_for
from geocount.detection.seams import Seams
from geocount.detection.trees import Trees
from geocount.engines.devices import check_device
from geocount.errors import InputError
from geocount.model.file import Model
from geocount.options import Length
from geocount.progress import Progress
from geocount.raster.batch import Batch
from geocount.raster.mosaic import Mosaic, touching_groups
from geocount.raster.pictures import assemble, draw_points, preview_step_px, to_png
from geocount.raster.reader import Resampled
from geocount.raster.sources import RasterError
from geocount.raster.tiling import Tiling
from geocount.vector.areas import area_misses, area_on
from geocount.vector.layers import Layer
lazy from geocount.detection.schedule.cluster import ClusterRunner

logger = logging.getLogger(__name__)

# The bundled model draws a cut crown's centre towards the imagery: most of its points this near the edge stand outside.
_RIM_PX = 1.5


@dataclass(frozen=True)
class Detector:
    """`resolution` is "auto", "native" or metres. A `threshold` of None is left to the model."""

    model: Model
    resolution: str | float
    threshold: float | None
    tiling: Tiling
    area: Layer | None
    device: str
    draws_preview: bool
    merge_radius: Length | None = None

    def __post_init__(self) -> None:
        check_device(self.device)
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise InputError(f"--threshold cannot be {self.threshold}; give a score above 0 and up to 1.")

    @property
    def record(self) -> dict[str, Any]:
        model, card = self.model, self.model.card
        return {
            "model": {
                "name": Path(model.name).name,
                "sha256": model.sha256,
                "method": card.method,
                "encoder": card.encoder,
            },
            "settings": {
                "resolution": self.resolution,
                **vars(self.tiling),
                "area": self.area is not None,
                **({"merge_radius": str(self.merge_radius)} if self.merge_radius else {}),
            },
        }

    def usable(self, mosaics: list[Mosaic], batch: Batch) -> list[Mosaic]:
        """Those whose scale suits the settings. This needs no pixels and no engine, so a mistake is named at once."""
        card = self.model.card
        images = batch.each(lambda mosaic: Resampled.at(mosaic, asked_for(self.resolution, card, mosaic.grid)), mosaics)
        if not images:
            raise batch.total_failure()
        if self.area and all(area_on(self.area, image.grid).is_empty for image in images):
            raise area_misses(self.area, mosaics[0].header.source.name if len(mosaics) == 1 else "any of the rasters")
        unscaled = [mosaic for mosaic in mosaics if mosaic.grid.pixel_m is None]
        if unscaled and self.resolution == "auto" and card.resolution_m and not card.best_size_px:
            logger.warning(
                "%s has no scale, so its pixels are taken as %s; if they are not, pass --pixel-size.",
                unscaled[0].header.source.name,
                Length(card.resolution_m / card.plain_reduction, "m"),
            )
        return [image.mosaic for image in images]

    def _jobs(self, mosaics: list[Mosaic], batch: Batch, runner: Runner) -> list[Job]:
        """Rasters that adjoin are tried together, so that they share one resolution even when counted apart."""
        groups = [[mosaics[at] for at in group] for group in touching_groups([each.grid for each in mosaics], 4)]
        readers, triers = (ThreadPoolExecutor(min(CPU_COUNT, 8), f"geocount-{name}") for name in ("sample", "trial"))
        trial = Trial(self.model.card, self.resolution, self.threshold, self.area, runner.engine, readers)
        jobs = []
        try:
            for group, tried in [(group, triers.submit(trial.run, group)) for group in groups]:
                try:
                    jobs += batch.each(partial(self._job, tried.result()), group)
                except RasterError as error:
                    jobs += self._jobs(batch.without(error, group), batch, runner)
        finally:
            for pool in (triers, readers):
                pool.shutdown(wait=False, cancel_futures=True)
        return jobs

    def _job(self, verdict: Verdict, mosaic: Mosaic) -> Job:
        image = Resampled.at(mosaic, verdict.resolution).through_overview()
        tasks = plan(
            image,
            self.tiling,
            verdict.threshold,
            striped=mosaic.header.striped,
            area_px=self.area and area_on(self.area, image.grid),
            thumbnail_step_px=preview_step_px(image.grid) if self.draws_preview else None,
            seams=self._seams(image),
            rim_px=_RIM_PX if self.model.card.best_size_px else 0,
        )
        name, bands = mosaic.header.source.name, mosaic.blocks[0].bands
        logger.debug("%s: bands %s, value ranges %s, %d chunks.", name, bands, mosaic.ranges, len(tasks))
        return Job(image, tasks, (self.model.sha256, self.device), verdict)

    def _seams(self, image: Resampled) -> Seams:
        if (radius := self.merge_radius) is None:
            return seams_for(self.model.card)
        source, pixel = image.mosaic.header.source, image.grid.resolution_m if radius.unit == "m" else image.across
        if pixel is None:
            raise RasterError(source, "has no scale; give --merge-radius in px, or pass --pixel-size.")
        if (radius_px := radius.value / float(pixel)) > 2 * self.model.card.spacing_px:
            raise InputError(f"--merge-radius {radius} would delete whole rows of trees; use about half their spacing.")
        return Seams(radius_px, everywhere=True)

    def runner(self, scheduler: Any) -> Any:
        """A context manager that gives a `Runner`."""
        if scheduler is None:
            return LocalRunner(lambda: open_engine(self.model, self.device, compiled=True))

        return ClusterRunner(scheduler, self.model, self.device)

    def run(
        self, mosaics: list[Mosaic], batch: Batch, runner: Runner, journal: Journal | None, *, progress: Progress
    ) -> Iterator[tuple[Trees, bytes | None]]:
        """The trees and the preview of each mosaic that succeeds. It goes round again without a damaged block."""
        while mosaics:
            jobs, mosaics = self._jobs(mosaics, batch, runner), []
            for job, outcome in run_jobs(jobs, runner, journal, progress=progress):
                if isinstance(outcome, RasterError):
                    mosaics += batch.without(outcome, [job.image.mosaic])
                else:
                    found = merge(outcome, self._seams(job.image))
                    png = self._preview(job, outcome, found) if self.draws_preview else None
                    yield (
                        Trees.within_raster(
                            job.image, found.points, found.searched_px, job.verdict.threshold, job.verdict.fit
                        ),
                        png,
                    )

    def _preview(self, job: Job, parts: list[Found], found: Found) -> bytes:
        step_px = preview_step_px(job.image.grid)
        pieces = zip((task.chunk.core for task in job.tasks), (part.thumbnail for part in parts), strict=True)
        picture = assemble(job.image.grid.box, ((box, part) for box, part in pieces if part is not None), step_px)
        draw_points(picture, found.points[:, :2] / step_px, self.model.card.spacing_px / step_px)
        return to_png(picture)
