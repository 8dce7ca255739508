"""The imagery that the shipped models learn from. docs/model.md credits it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import geopandas
import numpy as np

from geocount.arrays import Array
from geocount.options import Length
from geocount.pretraining.sheets import LABELLED, Sheet, rendered_sheet
from geocount.raster.bands import RGB
from geocount.raster.batch import Batch
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Resampled
from geocount.synthetic.plot import random_plot, random_woodland

_RENDERED = {"plantations": (random_plot, range(3600)), "woodland": (random_woodland, range(5000, 5350))}


@dataclass(frozen=True)
class Mapped:
    """Rasters with a layer of points beside each. With `reach_m`, only the ground that near to a label teaches."""

    path: str
    resolutions_m: tuple[float, ...]
    palm_chance: float
    crown_m: float = math.nan
    reach_m: float | None = None


@dataclass(frozen=True)
class Pictures:
    """A folder of plain pictures, with a CSV of boxes beside each one that has trees."""

    path: str
    zooms: tuple[float, ...]


REAL: dict[str, Mapped | Pictures] = {
    # Its labels name no species, and about a tenth of those street trees are palms.
    "urban": Mapped("urban/train", (0.26, 0.33, 0.42), palm_chance=0.1),
    # Only palms are labelled. Away from them, that would teach that no real broadleaf is a tree.
    "estate": Mapped("palm/estate.tif", (0.15, 0.25, 0.33, 0.42, 0.55), palm_chance=1, crown_m=9, reach_m=7.5),
    "strip1": Mapped("palm/strip1.tif", (0.18, 0.26, 0.33, 0.42, 0.55), palm_chance=1, reach_m=7.5),
    # Its labels miss about one palm in eight.
    "falsecolour": Mapped("palm/falsecolour.tif", (0.25, 0.35, 0.48), palm_chance=1, crown_m=9, reach_m=4.5),
    "coconut": Mapped("coconut/north.tif", (0.2, 0.28, 0.35, 0.44), palm_chance=1, reach_m=7),
    "neon": Pictures("neon/train", (0.33, 0.42, 0.53, 0.67, 0.9)),
    # The search for saplings zooms in, and must find nothing there either.
    "treeless": Pictures("land/treeless-train", (0.6, 0.8, 1, 1.4, 2)),
}


def mosaics_of(data: Path, name: str) -> list[Mosaic]:
    batch = Batch(RGB, None, None)
    mosaics = batch.open(batch.sources([str(data / REAL[name].path)]))
    if batch.failures:
        raise batch.total_failure()
    return mosaics


def load_sheets(data: Path, name: str, cache: Path) -> list[Sheet]:
    """Renderings take minutes, and are kept in the folder `cache`."""
    if name in _RENDERED:
        return list(_rendered(data, name, cache))
    source = REAL[name]
    if isinstance(source, Pictures):
        return [sheet.at_zoom(zoom) for sheet in _picture_sheets(data, source) for zoom in source.zooms]
    return [sheet for mosaic in mosaics_of(data, name) for sheet in _mapped_sheets(mosaic, source)]


def _rendered(data: Path, name: str, cache: Path) -> Iterator[Sheet]:
    fields = sorted((data / REAL["treeless"].path).glob("agricultural*.jpg"))
    backdrops = [read_picture(path) for path in fields]
    choose, numbers = _RENDERED[name]
    cache.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        path = cache / f"{number}.npz"
        if not path.exists():
            rendered_sheet(number, choose, backdrops).save(path)
        yield Sheet.load(path)


def read_picture(path: Path) -> Array:
    return np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB))


def _picture_sheets(data: Path, source: Pictures) -> Iterator[Sheet]:
    for path in sorted((data / source.path).glob("*.jpg")):
        rows = path.with_suffix(".csv").read_text().splitlines()[1:] if path.with_suffix(".csv").exists() else []
        corners_px = np.array([row.split(",") for row in rows], float).reshape(-1, 2, 2)
        crowns_px = np.sqrt(np.ptp(corners_px, axis=1).prod(axis=1)).clip(min=1)
        pixels = read_picture(path)
        state = np.full(pixels.shape[:2], LABELLED, np.uint8)
        yield Sheet(pixels, state, corners_px.mean(axis=1), crowns_px, np.zeros(len(crowns_px)))


def _mapped_sheets(mosaic: Mosaic, source: Mapped) -> Iterator[Sheet]:
    assert mosaic.grid.resolution_m
    image = Resampled.at(mosaic, Length(max(min(source.resolutions_m), mosaic.grid.resolution_m), "m"))
    pixel_m = image.grid.resolution_m
    assert pixel_m
    pixels, valid = image.read(image.grid.box)

    points_px, palm_chance = np.empty((0, 2)), np.empty(0)
    layers = (Path(mosaic.header.source.location).with_suffix(suffix) for suffix in (".gpkg", ".geojson"))
    if layer := next(filter(Path.exists, layers), None):
        labels = geopandas.read_file(layer)
        points_px = image.grid.to_pixels(
            labels.get_coordinates().to_numpy(), labels.crs.to_wkt() if labels.crs else None
        )
        palm_chance = np.full(len(points_px), float(source.palm_chance))
        if "species" in labels:
            palm_chance *= labels["species"].to_numpy() == "coconut"

    labelled = valid.view(np.uint8)
    if source.reach_m:
        labelled = np.zeros_like(labelled)
        for centre in points_px.astype(int).tolist():
            cv2.circle(labelled, centre, round(source.reach_m / pixel_m), [1], -1)
    crowns_px = np.full(len(points_px), source.crown_m / pixel_m)
    sheet = Sheet(np.ascontiguousarray(pixels), valid * (1 + labelled), points_px, crowns_px, palm_chance)
    return (sheet.at_zoom(pixel_m / resolution_m) for resolution_m in source.resolutions_m)
