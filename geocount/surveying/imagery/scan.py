"""One pass over a survey's rasters, in windows: the imaged ground, the crowns, and pictures for the report."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from affine import Affine
from dask.system import CPU_COUNT

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.options import Length, Paths, path_list
from geocount.progress import Progress
from geocount.raster.bands import RGB, name_bands
from geocount.raster.batch import Batch
from geocount.raster.collar import without_specks
from geocount.raster.grid import Grid
from geocount.raster.header import read_header
from geocount.raster.mosaic import Mosaic
from geocount.raster.pictures import assemble, thumbnail
from geocount.raster.radiometry import sample
from geocount.raster.reader import MAX_REDUCTION, Image, Resampled
from geocount.raster.staged import stage
from geocount.raster.tiling import Chunk, Tiling
from geocount.surveying.ground import Ground
from geocount.surveying.imagery.crowns import measure_crowns, ray_limits, vigour_index
from geocount.surveying.imagery.likeness import LOOK_SIZE, looks_of
from geocount.surveying.imagery.rays import sample_rays
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_places
from geocount.vector.areas import outline, polygons

_SPACING_PX = 32
_COARSEST_M = 0.3
# Tiles overlap by 128 px, so every tree has 64 px of context.
_LONGEST_RAY_PX = 62
_PICTURE_PX, _PICTURE_SIDE_PX = 24_000_000, 8000
_MAX_THREADS = 8


class Picture(NamedTuple):
    """RGB pixels, and the places of their top left, top right and bottom left corners."""

    pixels: Array
    corners: Array


@dataclass(frozen=True)
class Scan:
    """NaN marks trees and probes that the rasters do not show. `looks` describes each probe's surroundings."""

    ground: Ground
    pictures: list[Picture]
    crown_m: Array
    vigour: Array
    vigour_index: str | None
    looks: Array


class _Part(NamedTuple):
    ground_px: shapely.MultiPolygon
    thumbnail: Array
    trees: Array
    crown_px: Array
    vigour: Array
    probes: Array
    looks: Array


def open_rasters(rasters: Paths, bands: Sequence[int] | None, pixel_size_m: float | None) -> list[Mosaic]:
    """Mosaics of red, green, blue and NIR, as far as the rasters have them."""
    if bands is not None and len(bands) not in (3, 4):
        raise InputError("--bands needs three or four numbers: red, green, blue and, if there is one, NIR.")
    finder = Batch((), None, None)
    sources = finder.sources(path_list(rasters))
    if finder.failures or not sources:
        raise finder.total_failure()
    wanted = [*RGB, "nir"]
    if bands is None:
        header = read_header(sources[0], pixel_size_m)
        names = [name for name in name_bands(header, sample(header)[0]) if name != "alpha"]
        known = [name for name in wanted if name in names]
        wanted = known + [name for name in names if name not in known][: max(0, 3 - len(known))]
    batch = Batch(wanted[: len(bands or wanted)], bands, pixel_size_m)
    mosaics = batch.join(batch.open(sources))
    if batch.failures:
        raise batch.total_failure()
    return mosaics


def scan(
    mosaics: list[Mosaic], plane: Plane, trees: PointSet, probes: Array, *, crowns: bool, progress: Progress
) -> Scan:
    """Without `crowns`, only the ground and the probes' looks are taken."""
    images = [_working_image(mosaic, trees.mean_spacing_m) for mosaic in mosaics]
    chunks = [Tiling().chunks(image.grid.box, striped=image.mosaic.header.striped) for image in images]
    all_px = sum(image.grid.width * image.grid.height for image in images)
    crown_m, vigour = np.full((2, len(trees)), np.nan)
    looks = np.full((len(probes), LOOK_SIZE), np.nan, np.float32)
    grounds, pictures = [], []
    with (
        progress.stage("Reading imagery", sum(map(len, chunks))) as bar,
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(min(CPU_COUNT, _MAX_THREADS)) as pool,
    ):
        for image, own in zip(images, chunks, strict=True):
            grid, pixel_m = image.grid, image.grid.resolution_m or 1.0
            step_px = int(np.ceil(max((all_px / _PICTURE_PX) ** 0.5, max(grid.box) / _PICTURE_SIDE_PX)))
            # Each chunk would decode such a file from its start.
            pixels = stage(image, Path(folder, "pixels")) if image.mosaic.header.sequential and len(own) > 2 else image
            trees_px, probes_px = (_to_pixels(grid, plane, places) for places in (trees.places, probes))
            read = partial(
                _read, pixels, image.mosaic, trees_px, crowns, probes_px, trees.mean_spacing_m / pixel_m, step_px
            )
            parts = []
            for part in pool.map(read, own):
                crown_m[part.trees], vigour[part.trees] = part.crown_px * pixel_m, part.vigour
                looks[part.probes] = part.looks
                parts.append(part)
                bar.advance()
            ground_px = shapely.union_all([part.ground_px for part in parts]).simplify(0.75)
            grounds.append(plane.shapes_from(grid.shape_to_map(ground_px), grid.crs))
            picture = assemble(
                grid.box, ((c.core, part.thumbnail) for c, part in zip(own, parts, strict=True)), step_px
            )
            corners_px = np.array([(0, 0), (picture.shape[1], 0), (0, picture.shape[0])]) * step_px
            pictures.append(Picture(picture, plane.places(grid.to_map(corners_px), grid.crs)))
    ground = Ground(polygons(shapely.union_all(grounds)), imaged=True)
    return Scan(ground, pictures, crown_m, vigour, vigour_index(mosaics[0].band_names), looks)


def check_shows(mosaics: list[Mosaic], plane: Plane, trees: PointSet, name: str) -> None:
    for mosaic in mosaics:
        plane.check_holds(mosaic.header.source.name, mosaic.grid.crs)
    if len(trees) and not any(m.grid.box.holds(_to_pixels(m.grid, plane, trees.places)).any() for m in mosaics):
        raise InputError(f"None of the points in {name} falls on {mosaics[0].header.source.name}; check both in QGIS.")


def _to_pixels(grid: Grid, plane: Plane, places: Array) -> Array:
    return grid.to_pixels(plane.points(places, grid.crs))


def _working_image(mosaic: Mosaic, mean_spacing_m: float) -> Resampled:
    if mosaic.grid.pixel_m is None:
        return Resampled.at(mosaic, Length(1, "px"))
    finest_m = max(mosaic.grid.pixel_m)
    size_m = np.clip(min(mean_spacing_m / _SPACING_PX, _COARSEST_M), finest_m, MAX_REDUCTION / 2 * finest_m)
    return Resampled.at(mosaic, Length(float(size_m), "m")).through_overview()


def _read(
    image: Image,
    mosaic: Mosaic,
    trees_px: Array,
    crowns: bool,
    probes_px: Array,
    room_px: float,
    step_px: int,
    chunk: Chunk,
) -> _Part:
    box, core = chunk.box, chunk.core
    patch = image.read(box)
    valid = without_specks(patch.valid)
    ground_px = outline(valid[core.within(box)], Affine.translation(core.left, core.top))

    def shown(points_px: Array) -> Array:
        own = np.flatnonzero(core.holds(points_px))
        x, y = (points_px[own] - box[:2]).astype(int).T
        seen: Array = own[valid[y, x]]
        return seen

    trees, probes = shown(trees_px[: len(trees_px) * crowns]), shown(probes_px)
    crown_px = vigour = np.empty(0)
    if len(trees):
        places = to_places(trees_px[trees])
        reach_px, limits = ray_limits(PointSet(to_places(trees_px[box.holds(trees_px)])), places, _LONGEST_RAY_PX)
        rays = sample_rays(patch, places - complex(*box[:2]), reach_px)
        crown_px, vigour = measure_crowns(rays, limits, mosaic.band_names, mosaic.ranges)
    reach_px = np.full(len(probes), min(0.55 * room_px, _LONGEST_RAY_PX))
    looks = looks_of(sample_rays(patch, to_places(probes_px[probes] - box[:2]), reach_px))
    return _Part(ground_px, thumbnail(patch.crop(core, box), core, step_px), trees, crown_px, vigour, probes, looks)
