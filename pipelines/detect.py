"""Count and locate trees."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
lazy import distributed
lazy import geopandas

from geocount.detection.advice import advise
from geocount.detection.destination import open_destination
from geocount.detection.detector import Detector
from geocount.detection.models import Models
from geocount.detection.results import Totals, counted_by, doubtful_frame, preview_png, record, totals, tree_frame
from geocount.errors import BatchError
from geocount.options import (
    PathArg,
    Paths,
    named_files,
    parse_bands,
    parse_length,
    parse_metres,
    parse_resolution,
    path_list,
)
from geocount.progress import Progress
from geocount.raster.batch import Batch
from geocount.vector.areas import read_area


class RasterSummary(Totals):
    raster: str
    output: str | None


class Failure(TypedDict):
    raster: str
    error: str


class DetectSummary(Totals):
    """docs/detect.md explains each."""

    seconds: float
    model: str
    counted_by: dict[str, int]
    cross_checked: bool
    unchecked_because: str | None
    advice: str | None
    device: str
    output: str | None
    rasters: list[RasterSummary]
    failed: list[Failure]


def detect(
    rasters: Paths,
    output: PathArg | None = None,
    *,
    model: PathArg | None = None,
    resolution: str | float = "auto",
    area: PathArg | geopandas.GeoDataFrame | None = None,
    class_: str | None = None,
    bands: str | Sequence[int] | None = None,
    threshold: float | None = None,
    tile: int | None = None,
    stride: int | None = None,
    merge_radius: str | float | None = None,
    device: str = "auto",
    scheduler: str | distributed.Client | None = None,
    preview: PathArg | None = None,
    pixel_size: str | float | None = None,
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> geopandas.GeoDataFrame:
    """Find one point per tree. The options are those of ``geocount detect``.

    Parameters
    ----------
    rasters
        Files, folders, zip archives or URLs. Rasters that touch are read as one mosaic.
    output
        A point layer to write, or a folder (one that exists, or a string that ends in "/") for one
        GeoPackage per raster.
    model
        "auto", "bundled", "large", a model file or a run folder. By default GEOCOUNT_MODEL, or else "auto".
    class_
        Keep only the trees of this class, such as "palm".
    resolution, pixel_size, merge_radius
        A size such as "25cm", or a number of metres.
    area
        Polygons to search in: a file or a GeoDataFrame.
    scheduler
        The address of a dask scheduler, or a ``distributed.Client``.

    Returns
    -------
    geopandas.GeoDataFrame
        ``id``, ``score``, ``crown_m``, ``class`` and ``geometry`` in the first raster's CRS, and ``raster``
        where several were counted apart. ``attrs["summary"]`` holds the totals and ``attrs["record"]`` the
        record of the run.

    Raises
    ------
    BatchError
        After the other rasters are done, if some could not be read.
    """
    started = time.monotonic()
    progress = Progress.of(progress)
    detector = Detector(
        Models.named(model),
        parse_resolution(resolution),
        None if threshold is None else float(threshold),
        None if area is None else read_area(area),
        device,
        tile,
        stride,
        None if merge_radius is None else parse_length(merge_radius, "--merge-radius", pixels=True),
        class_,
        draws_preview=preview is not None,
    )
    batch = Batch(detector.models.counter.card.bands, parse_bands(bands), parse_metres(pixel_size, "--pixel-size"))
    sources = batch.sources(path_list(rasters))
    inputs = named_files(area, *(source.location for source in sources))
    with open_destination(output, preview, sources, inputs, overwrite=overwrite) as destination:
        mosaics = detector.usable(batch.open(sources, joined=not destination.layers), batch)
        destination.check_fits(mosaics)
        detector = replace(detector, models=detector.models.ready(progress))
        # With no output the journal lies in a temporary folder, which a cluster's workers cannot see.
        journal = None if output is None and scheduler is not None else destination.journal
        counts = []
        with detector.runner(scheduler) as runner:
            for count in detector.run(mosaics, batch, runner, journal, progress):
                counts.append(count)
                if path := destination.layers.get(count.mosaic.header.source):
                    destination.write_trees(
                        tree_frame([count]), record([count], detector), path, doubtful_frame([count])
                    )
                if count.preview:
                    destination.write_preview(preview_png(count))
        destination.note_failures(batch.failures)
        if not counts:
            raise batch.total_failure()

        order = {source: position for position, source in enumerate(sources)}
        counts.sort(key=lambda count: order[count.mosaic.header.source])
        frame = tree_frame(counts)
        run_record = record(counts, detector, [error.source.file_name for error in batch.failures])
        if destination.layer:
            destination.write_trees(frame, run_record, destination.layer, doubtful_frame(counts))

    if len(counts) > 1:
        frame.insert(2, "raster", np.repeat([count.name for count in counts], [len(count.trees) for count in counts]))
    paths = [destination.path_for(count.mosaic) for count in counts]
    summary: DetectSummary = {
        **totals(counts),
        "seconds": round(time.monotonic() - started, 2),
        "model": detector.models.name,
        "counted_by": counted_by(counts),
        "cross_checked": run_record["cross_checked"],
        "unchecked_because": detector.models.unchecked,
        "advice": advise(counts, pixel_size=pixel_size, bands=bands),
        "device": runner.description,
        "output": None if output is None else str(output),
        "rasters": [
            {"raster": count.name, **totals([count]), "output": None if path is None else str(path)}
            for count, path in zip(counts, paths, strict=True)
        ],
        "failed": [{"raster": error.source.name, "error": str(error)} for error in batch.failures],
    }
    frame.attrs |= {"record": run_record, "summary": summary}
    if failures := batch.failures:
        raise BatchError(f"{len(failures)} raster(s) failed and are missing from the count: {failures[0]}", frame)
    return frame
