"""Describe a raster, a model or an output as geocount sees it."""

from pathlib import Path
from typing import Any

from geocount.errors import InputError
from geocount.model.file import load_model, model_path
from geocount.options import PathArg, parse_metres, path_list
lazy from geocount.raster.bands import name_bands
lazy from geocount.raster.grid import crs_name
lazy from geocount.raster.header import read_header
lazy from geocount.raster.radiometry import sample
lazy from geocount.raster.sources import find_sources
lazy from geocount.vector.record import read_record
lazy from geocount.vector.writing import FORMATS


def info(path: PathArg = "bundled", *, pixel_size: str | float | None = None) -> dict[str, Any]:
    """What is known of `path`: a raster, a model file or run folder, "bundled", or a layer that `detect` wrote.

    The result's ``kind`` is "raster", "model" or "trees".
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
    return _describe_raster(location, parse_metres(pixel_size, "--pixel-size"))


def _describe_raster(location: str, pixel_size_m: float | None) -> dict[str, Any]:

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
        "pixel_m": grid.pixel_m and [round(size, 5) for size in grid.pixel_m],
        "extent_hectares": grid.resolution_m and round(grid.width * grid.height * grid.resolution_m**2 / 10_000, 2),
        "dtype": header.dtype,
        "bands": name_bands(header, sample(header)[0]),
        "nodata": None if header.nodata is None else f"{header.nodata:g}",
        "mask": header.has_mask,
        "layout": "strips" if header.striped else "tiles",
    }
