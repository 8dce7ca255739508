"""Choose the patches that would teach most, for a user to check."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from geocount.detection.detector import Detector
from geocount.detection.models import Models
from geocount.errors import InputError, OutputError
from geocount.files import claim
from geocount.options import PathArg, Paths, parse_bands, parse_metres, path_list
from geocount.progress import Progress
from geocount.raster.batch import Batch
from geocount.raster.grid import on_earth
from geocount.raster.mosaic import Mosaic
from geocount.training.data.dataset import find_rasters
from geocount.training.review.file import Review, raster_names, review_path
from geocount.training.review.rounds import next_round
from geocount.vector.writing import check_output

MAX_PATCHES = 200


class ReviewSummary(TypedDict):
    """`patches` and `trees` are the new ones, and `checked` the earlier patches that are ticked."""

    output: str
    round: int
    patches: int
    trees: int
    checked: int
    model: str
    seconds: float


def review(
    rasters: Paths,
    output: PathArg = "review.gpkg",
    *,
    model: PathArg | None = None,
    patches: int | None = None,
    bands: str | Sequence[int] | None = None,
    pixel_size: str | float | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> ReviewSummary:
    """Write a review file, or add a round of patches to one. The options are those of ``geocount review``.

    Parameters
    ----------
    patches
        How many to add. By default, as many as hold about 150 trees.
    overwrite
        Start afresh, even if `output` is a review file.
    """
    started = time.monotonic()
    progress, path = Progress.of(progress), Path(output).expanduser()
    if patches is not None and not 1 <= patches <= MAX_PATCHES:
        raise InputError(f"--patches cannot be {patches}; use 1 to {MAX_PATCHES}.")
    if path.suffix.lower() != ".gpkg":
        raise InputError(f"{path} cannot hold a review's two layers; end it with .gpkg.")
    detector = Detector(Models.named(model), device=device, draws_preview=True)
    batch = Batch(detector.models.counter.card.bands, parse_bands(bands), parse_metres(pixel_size, "--pixel-size"))
    sources = find_rasters(path_list(rasters))
    with claim(path):
        adds = not overwrite and review_path(path) is not None
        check_output(path, overwrite=overwrite or adds, inputs=[source.location for source in sources])
        mosaics = detector.usable(_placeable(batch.open(sources)), batch)
        earlier = Review.read(path) if adds else Review.empty(path, mosaics[0].grid.crs)
        if on_earth(earlier.crs) != on_earth(mosaics[0].grid.crs):
            raise OutputError(f"{path} is the review of other rasters; choose another name, or pass --overwrite.")

        detector = replace(detector, models=detector.models.ready(progress))
        with detector.runner() as runner:
            counts = [] if batch.failures else list(detector.run(mosaics, batch, runner, None, progress))
        if batch.failures:
            raise batch.total_failure()
        counts.sort(key=lambda count: sources.index(count.mosaic.header.source))
        names = raster_names(sources)
        result = next_round(earlier, counts, [names[count.mosaic.header.source] for count in counts], patches)
        result.write()

    latest_round = int(result.patches["round"].max())
    new = result.patches[result.patches["round"].eq(latest_round).fillna(False)]
    return {
        "output": str(path),
        "round": latest_round,
        "patches": len(new),
        "trees": int(new["found"].sum()),
        "checked": int(result.checked.sum()),
        "model": detector.models.name,
        "seconds": round(time.monotonic() - started, 1),
    }


def _placeable(mosaics: list[Mosaic]) -> list[Mosaic]:
    """Beside rasters with a place on the map, plain pictures are previews and photos."""
    return [mosaic for mosaic in mosaics if not mosaic.grid.plain] or mosaics
