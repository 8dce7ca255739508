"""A model and its settings, applied to a batch of rasters."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from geocount.errors import InputError
from geocount.model.card import Card
from geocount.model.file import Model
from geocount.options import Length
from geocount.raster.batch import Batch
from geocount.raster.grid import Grid
from geocount.raster.mosaic import Mosaic
from geocount.raster.pictures import assemble, draw_points, preview_step_px, to_png
from geocount.raster.reader import Resampled
from geocount.raster.sources import RasterError
from geocount.raster.tiling import Tiling
from geocount.runtime.devices import check_device
from geocount.runtime.jobs import Job, Runner, run_jobs
from geocount.runtime.journal import Journal
from geocount.runtime.local import LocalRunner, open_engine
from geocount.runtime.seams import Seams
from geocount.runtime.search import Found, merge, plan, seams_for
from geocount.vector.areas import area_misses, area_on
from geocount.vector.layers import Layer
from geocount.vector.trees import Trees

logger = logging.getLogger(__name__)


def model_resolution(card: Card, grid: Grid) -> Length:
    if card.resolution_m is None or grid.pixel_m is None:
        return Length(card.plain_reduction, "px")
    return Length(card.resolution_m, "m")


@dataclass(frozen=True)
class Detector:
    """`resolution` is "auto", "native" or metres."""

    model: Model
    resolution: str | float
    threshold: float
    tiling: Tiling
    area: Layer | None
    device: str
    draws_preview: bool
    merge_radius: Length | None = None

    def __post_init__(self) -> None:
        check_device(self.device)
        if not 0 < self.threshold <= 1:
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
                "threshold": self.threshold,
                **vars(self.tiling),
                "area": self.area is not None,
                **({"merge_radius": str(self.merge_radius)} if self.merge_radius else {}),
            },
        }

    def jobs(self, mosaics: list[Mosaic], batch: Batch) -> list[Job]:
        jobs = batch.each(self._job, mosaics)
        if not jobs:
            raise batch.total_failure()
        if self.area and not any(job.tasks for job in jobs):
            raise area_misses(self.area, mosaics[0].header.source.name if len(mosaics) == 1 else "any of the rasters")
        card, unscaled = self.model.card, [mosaic for mosaic in mosaics if mosaic.grid.pixel_m is None]
        if unscaled and self.resolution == "auto" and card.resolution_m:
            logger.warning(
                "%s has no scale, so its pixels are taken as %s; if they are not, pass --pixel-size.",
                unscaled[0].header.source.name,
                Length(card.resolution_m / card.plain_reduction, "m"),
            )
        return jobs

    def _job(self, mosaic: Mosaic) -> Job:
        if isinstance(self.resolution, float):
            size = Length(self.resolution, "m")
        else:
            size = Length(1, "px") if self.resolution == "native" else model_resolution(self.model.card, mosaic.grid)
        image = Resampled.at(mosaic, size)
        tasks = plan(
            image,
            self.tiling,
            self.threshold,
            striped=mosaic.header.striped,
            area_px=self.area and area_on(self.area, image.grid),
            thumbnail_step_px=preview_step_px(image.grid) if self.draws_preview else None,
            seams=self._seams(image),
        )
        name, bands = mosaic.header.source.name, mosaic.blocks[0].bands
        logger.debug("%s: bands %s, value ranges %s, %d chunks.", name, bands, mosaic.ranges, len(tasks))
        return Job(image, tasks, (self.model.sha256, self.device))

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
            return LocalRunner(lambda: open_engine(self.model, self.device))
        from geocount.runtime.cluster import ClusterRunner

        return ClusterRunner(scheduler, self.model, self.device)

    def run(
        self, jobs: list[Job], batch: Batch, runner: Runner, journal: Journal | None, *, progress: bool
    ) -> Iterator[tuple[Trees, bytes | None]]:
        """The trees and the preview of each job that succeeds. A mosaic goes round again without a damaged block."""
        while jobs:
            again = []
            for job, outcome in run_jobs(jobs, runner, journal, progress=progress):
                if isinstance(outcome, RasterError):
                    batch.failures.append(outcome)
                    sound = [
                        s for s in (block.header.source for block in job.image.mosaic.blocks) if s != outcome.source
                    ]
                    again += batch.each(self._job, batch.join(batch.each(batch.open, sound)))
                else:
                    found = merge(outcome, self._seams(job.image))
                    png = self._preview(job, outcome, found) if self.draws_preview else None
                    yield Trees(job.image, found.points, found.searched_px), png
            jobs = again

    def _preview(self, job: Job, parts: list[Found], found: Found) -> bytes:
        step_px = preview_step_px(job.image.grid)
        pieces = zip((task.chunk.core for task in job.tasks), (part.thumbnail for part in parts), strict=True)
        picture = assemble(job.image.grid.box, ((box, part) for box, part in pieces if part is not None), step_px)
        draw_points(picture, found.points[:, :2] / step_px, self.model.card.spacing_px / step_px)
        return to_png(picture)
