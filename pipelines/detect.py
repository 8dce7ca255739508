"""Count and locate trees."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from geocount.detection.advice import advise
from geocount.detection.destination import open_destination
from geocount.detection.detector import Detector
from geocount.detection.schedule.search import tiling_for
from geocount.detection.trees import totals, tree_frame, tree_record
from geocount.errors import BatchError
from geocount.model.file import load_model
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


def detect(
    rasters: Paths,
    output: PathArg | None = None,
    *,
    model: PathArg | None = None,
    resolution: str | float = "auto",
    area: Any = None,
    bands: str | Sequence[int] | None = None,
    threshold: float | None = None,
    tile: int | None = None,
    stride: int | None = None,
    merge_radius: str | float | None = None,
    device: str = "auto",
    scheduler: Any = None,
    preview: PathArg | None = None,
    pixel_size: str | float | None = None,
    overwrite: bool = False,
    progress: Progress | bool = False,
) -> Any:
    """Find one point per tree. The options are those of ``geocount detect``.

    Parameters
    ----------
    rasters
        Files, folders, zip archives or URLs. Rasters that touch are read as one mosaic.
    output
        A point layer to write, or a folder (one that exists, or a string that ends in "/") for one
        GeoPackage per raster.
    resolution, pixel_size, merge_radius
        A size such as "25cm", or a number of metres.
    area
        Polygons to search in: a file or a GeoDataFrame.
    scheduler
        The address of a dask scheduler, or a ``distributed.Client``.

    Returns
    -------
    geopandas.GeoDataFrame
        ``id``, ``score`` and ``geometry`` in the first raster's CRS, and ``raster`` where several were
        counted apart. ``attrs["summary"]`` holds the totals and ``attrs["record"]`` the record of the run.

    Raises
    ------
    BatchError
        After the other rasters are done, if some could not be read.
    """
    started = time.monotonic()
    progress = Progress.of(progress)
    loaded = load_model(model)
    detector = Detector(
        loaded,
        parse_resolution(resolution),
        None if threshold is None else float(threshold),
        tiling_for(loaded.card, tile, stride),
        None if area is None else read_area(area),
        device,
        draws_preview=preview is not None,
        merge_radius=None if merge_radius is None else parse_length(merge_radius, "--merge-radius", pixels=True),
    )
    batch = Batch(loaded.card.bands, parse_bands(bands), parse_metres(pixel_size, "--pixel-size"))
    sources = batch.sources(path_list(rasters))
    inputs = named_files(area, *(source.location for source in sources))

    with open_destination(output, preview, sources, inputs, overwrite=overwrite) as destination:
        singles = batch.open(sources)
        mosaics = detector.usable(singles if destination.layers else batch.join(singles), batch)
        destination.check_fits(mosaics)
        # With no output the journal lies in a temporary folder, which a cluster's workers cannot see.
        journal = None if output is None and scheduler is not None else destination.journal
        results = []
        with detector.runner(scheduler) as runner:
            for trees, png in detector.run(mosaics, batch, runner, journal, progress=progress):
                results.append(trees)
                if path := destination.layers.get(trees.image.mosaic.header.source):
                    destination.write_trees(tree_frame([trees]), tree_record([trees], detector.record), path)
                if png:
                    destination.write_preview(png)
        if not results:
            raise batch.total_failure()
        order = {source: position for position, source in enumerate(sources)}
        results.sort(key=lambda trees: order[trees.image.mosaic.header.source])
        frame = tree_frame(results)
        record = tree_record(results, {**detector.record, "failed": [e.source.file_name for e in batch.failures]})
        if destination.layer:
            destination.write_trees(frame, record, destination.layer)

    if len(results) > 1:
        frame.insert(2, "raster", np.repeat([each.name for each in results], [len(each.points) for each in results]))
    paths = [destination.path_for(trees.image.mosaic) for trees in results]
    frame.attrs["record"] = record
    frame.attrs["summary"] = {
        **totals(results),
        "seconds": round(time.monotonic() - started, 2),
        "model": loaded.name,
        "advice": advise(results, pixel_size=pixel_size, bands=bands),
        "device": runner.description,
        "output": output and str(output),
        "rasters": [
            {"raster": trees.name, **totals([trees]), "output": path and str(path)}
            for trees, path in zip(results, paths, strict=True)
        ],
        "failed": [{"raster": error.source.name, "error": str(error)} for error in batch.failures],
    }
    if failures := batch.failures:
        raise BatchError(f"{len(failures)} raster(s) failed and are missing from the count: {failures[0]}", frame)
    return frame
