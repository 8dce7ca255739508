"""Describe a raster, a model or an output as geocount sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal, TypedDict

from geocount.errors import InputError
from geocount.model.file import load_model, model_path
from geocount.options import PathArg, parse_metres, path_list
from geocount.progress import Progress
lazy from geocount.raster.bands import name_bands
lazy from geocount.raster.grid import crs_name
lazy from geocount.raster.header import read_header
lazy from geocount.raster.radiometry import sample
lazy from geocount.raster.sources import find_sources
lazy from geocount.vector.record import read_record
lazy from geocount.vector.writing import FORMATS


class RasterFacts(TypedDict):
    kind: Literal["raster"]
    name: str
    width: int
    height: int
    megapixels: float
    crs: str | None
    pixel_m: list[float] | None
    extent_hectares: float | None
    dtype: str
    bands: list[str]
    nodata: str | None
    mask: bool
    layout: Literal["strips", "tiles"]


def info(
    path: PathArg = "bundled", *, pixel_size: str | float | None = None, progress: Progress | bool = False
) -> Mapping[str, object]:
    """What is known of `path`: a raster, a model file or run folder, "bundled", or a layer that `detect` wrote.

    The result is a dict, whose ``kind`` is "raster", "model" or "trees".
    """
    (location,) = path_list(path)
    if model_path(location).suffix == ".safetensors":
        model = load_model(location)
        card = {**vars(model.card), "bands": list(model.card.bands), "scenes": list(model.card.scenes)}
        return {"kind": "model", "name": model.name, "sha256": model.sha256, "bytes": len(model.content), **card}

    if Path(location).suffix.lower() in FORMATS and Path(location).exists():
        if record := read_record(location):
            return {"kind": "trees", "name": location, **record}
        if Path(location).suffix.lower() != ".gpkg":  # which may hold a raster
            raise InputError(
                f"{location} has no record of a geocount run; give a raster, a model or an output of detect."
            )
    with Progress.of(progress).stage("Reading"):
        return _describe_raster(location, parse_metres(pixel_size, "--pixel-size"))


def _describe_raster(location: str, pixel_size_m: float | None) -> RasterFacts:
    source, *others = find_sources(location)
    if others:
        raise InputError(f"{location} holds {len(others) + 1} rasters; name one of them.")
    header = read_header(source, pixel_size_m)
    grid = header.grid
    return {
        "kind": "raster",
        "name": source.name,
        "width": grid.width,
        "height": grid.height,
        "megapixels": round(grid.width * grid.height / 1e6, 1),
        "crs": crs_name(grid.crs),
        "pixel_m": [round(size, 5) for size in grid.pixel_m] if grid.pixel_m else None,
        "extent_hectares": grid.resolution_m and round(grid.width * grid.height * grid.resolution_m**2 / 10_000, 2),
        "dtype": header.dtype,
        "bands": name_bands(header, sample(header).values),
        "nodata": None if header.nodata is None else f"{header.nodata:g}",
        "mask": header.has_mask,
        "layout": "strips" if header.striped else "tiles",
    }
