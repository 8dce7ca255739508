"""Labelled rasters, decoded onto the working grid."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import shapely
from dask.system import CPU_COUNT

from geocount.progress import Progress
from geocount.raster.reader import Resampled
from geocount.raster.staged import stage
from geocount.training.data.dataset import Labelled
from geocount.training.data.scene import Scene

# Each holds a slab of its raster in memory.
_MOST_DECODERS = 4


def to_scene(raster: Labelled, image: Resampled) -> Scene:
    across, down = float(image.across), float(image.down)
    ground_px = shapely.transform(raster.ground_px, lambda points: points / (across, down))
    unit_per_px = (raster.unit_per_px[0] * across, raster.unit_per_px[1] * down)
    points_px = raster.points_px / (across, down)
    return Scene(raster.header.source.name, image, points_px, ground_px, unit_per_px, classes=raster.classes)


def prepare(
    rasters: list[Labelled],
    images: list[Resampled],
    folder: Path,
    dropped: Counter[str],
    progress: Progress | None = None,
) -> list[Scene]:
    """Decode the labelled part of each image into `folder`, and drop the labels that lie on no imagery."""

    def prepare_one(index: int) -> tuple[Scene, int]:
        scene = to_scene(rasters[index], images[index])
        staged = stage(images[index].through_overview(), folder / f"{index}.pixels", scene.ground_px)
        imaged = staged.valid_at(scene.points_px)
        strays = int(scene.on_ground(scene.points_px[~imaged]).sum())
        return replace(scene.only(imaged), image=staged), strays

    pool = ThreadPoolExecutor(min(CPU_COUNT, _MOST_DECODERS))
    prepared = []
    try:
        with (progress or Progress()).stage("Reading", len(rasters)) as reading:
            for each in pool.map(prepare_one, range(len(rasters))):
                prepared.append(each)
                reading.advance()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    dropped["on nodata"] += sum(strays for _, strays in prepared)
    return [scene for scene, _ in prepared]
