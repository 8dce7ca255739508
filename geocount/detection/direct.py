"""A model over images that are already on its working grid, as training needs it."""

from collections.abc import Sequence
from itertools import islice

import shapely

from geocount.detection.schedule.runner import LocalRunner
from geocount.detection.schedule.search import Task, joined, tiling_for
from geocount.detection.seams import Seams
from geocount.model.file import Model
from geocount.points.detections import Detections
from geocount.progress import Progress
from geocount.raster.reader import Image
from geocount.raster.tiling import Tiling


def find_in_images(
    model: Model,
    images: Sequence[Image],
    areas_px: Sequence[shapely.Geometry],
    threshold: float,
    device: str,
    tiling: Tiling | None = None,
    seams: Seams | None = None,
    progress: Progress | None = None,
) -> list[Detections]:
    """Each image's trees inside its area, in its pixels. The tiling and the seams are by default the model's own."""
    tiling, seams = tiling or tiling_for(model.card), seams or Seams.of(model.card)
    tasks = [
        [Task(model.sha256, image, (chunk,), threshold, seams) for chunk in tiling.chunks(image.grid.box, area_px=area)]
        for image, area in zip(images, areas_px, strict=True)
    ]
    check = (progress or Progress()).check
    # Compiling takes seconds, which only the frozen encoder is slow enough to repay.
    with LocalRunner([model.ready(progress)], device, compiled=bool(model.card.foundation)) as runner:
        results = iter(runner.run([*own for own in tasks], lambda *_: check()))
    found = [joined(own, list(islice(results, len(own)))) for own in tasks]
    return [
        trees[shapely.intersects_xy(area, trees.xy)].in_reading_order()
        for trees, area in zip(found, areas_px, strict=True)
    ]
