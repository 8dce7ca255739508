"""One pass over a survey's rasters, in windows: the imaged ground, the crowns, the gaps, and pictures."""

import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
from geocount.raster.header import read_header
from geocount.raster.mosaic import Mosaic
from geocount.raster.radiometry import sample
from geocount.raster.reader import MAX_REDUCTION, Image, Patch, Resampled
from geocount.raster.staged import stage
from geocount.raster.tiling import Chunk, Tiling
from geocount.surveying.ground import Ground
from geocount.surveying.imagery.crowns import measure_crowns, measure_vigour, vigour_index
from geocount.surveying.imagery.likeness import FEATURE_COUNT, FEATURE_REACH, features_of
from geocount.surveying.imagery.pictures import Picture, cut_pictures
from geocount.surveying.imagery.rays import LONGEST_RAY_PX, sample_rays
from geocount.surveying.imagery.surface import surface_at, unknown_surface
from geocount.surveying.plane import Plane
from geocount.surveying.point_set import PointSet, to_places
from geocount.vector.areas import outline, polygons

# Enough pixels from one tree to the next to show a crown's shape, and never too coarse for a crew's map.
_SPACING_PX, _COARSEST_M = 32, 0.3
# The colours of crown and ground are learnt from the trees themselves.
_FEWEST_FOR_CROWNS = 10
# In pixels: takes the stairs out of the ground's outline.
_OUTLINE_TOLERANCE = 0.75
_MAX_THREADS = 8


@dataclass(frozen=True)
class Scan:
    """NaN marks what the rasters do not show."""

    ground: Ground
    pictures: list[Picture]
    vigour_index: str | None
    # For each tree.
    crown_m: Array
    vigour: Array
    brightness: Array
    # For each probe, and for each planting site.
    features: Array
    surface: Array


def open_rasters(
    rasters: Paths, bands: Sequence[int] | None, pixel_size_m: float | None, *, join: bool = True
) -> list[Mosaic]:
    """Mosaics of red, green, blue and NIR, as far as the rasters have them. Parcels are not to `join`."""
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
    mosaics = batch.open(sources, joined=join)
    if batch.failures:
        raise batch.total_failure()
    return mosaics


def scan(
    mosaics: list[Mosaic],
    plane: Plane,
    trees: PointSet,
    crown_m: Array | None,
    probes: Array,
    sites: Array,
    progress: Progress,
) -> Scan:
    """Crowns are measured if `crown_m` is all NaN. If it is None, nothing is measured of the trees."""
    images = [_working_image(mosaic, trees.mean_spacing_m) for mosaic in mosaics]
    chunks = [Tiling().chunks(image.grid.box, striped=image.mosaic.header.striped) for image in images]
    crowns, vigour, brightness = np.full((3, len(trees)), np.nan)
    features, surface = np.full((len(probes), FEATURE_COUNT), np.nan, np.float32), unknown_surface(len(sites))
    grounds, pictures = [], []
    with (
        progress.stage("Reading imagery", sum(map(len, chunks))) as bar,
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(min(CPU_COUNT, _MAX_THREADS)) as pool,
    ):
        for image, own in zip(images, chunks, strict=True):
            grid = image.grid
            # Each chunk would decode such a file from its start.
            pixels = stage(image, Path(folder, "pixels")) if image.mosaic.header.sequential and len(own) > 2 else image
            reader = _ChunkReader(pixels, image.mosaic, plane, trees, crown_m, probes, sites)
            grounds_px = []
            # A cancelled survey waits only for the few chunks that are under way.
            for part in pool.map(reader.read, own, buffersize=2 * _MAX_THREADS):
                crowns[part.trees], vigour[part.trees], brightness[part.trees] = part.measures
                features[part.probes], surface[part.sites] = part.features, part.surface
                grounds_px.append(part.ground_px)
                pictures += part.pictures
                bar.advance()
            ground_px = shapely.union_all(grounds_px).simplify(_OUTLINE_TOLERANCE)
            grounds.append(plane.shapes_from(grid.shape_to_map(ground_px), grid.crs))
    ground = Ground(polygons(shapely.union_all(grounds)), imaged=True)
    if crown_m is not None and np.isfinite(crown_m).any():
        crowns = crown_m
    return Scan(ground, pictures, vigour_index(mosaics[0].band_names), crowns, vigour, brightness, features, surface)


def check_shows(mosaics: list[Mosaic], plane: Plane, trees: PointSet, name: str) -> None:
    for mosaic in mosaics:
        plane.check_holds(mosaic.header.source.name, mosaic.grid.crs)
    if len(trees) and not any(m.grid.box.holds(plane.pixels(trees.places, m.grid)).any() for m in mosaics):
        raise InputError(f"None of the points in {name} falls on {mosaics[0].header.source.name}; check both in QGIS.")


def _working_image(mosaic: Mosaic, mean_spacing_m: float) -> Resampled:
    if mosaic.grid.pixel_m is None:
        return Resampled.at(mosaic, Length(1, "px"))
    finest_m = max(mosaic.grid.pixel_m)
    size_m = np.clip(min(mean_spacing_m / _SPACING_PX, _COARSEST_M), finest_m, MAX_REDUCTION / 2 * finest_m)
    return Resampled.at(mosaic, Length(float(size_m), "m")).through_overview()


class _Part(NamedTuple):
    """What one chunk gave. `trees`, `probes` and `sites` are the indices of those that it shows."""

    ground_px: shapely.MultiPolygon
    pictures: list[Picture]
    trees: Array
    # Three rows: crown diameter in metres, vigour and brightness.
    measures: Array
    probes: Array
    features: Array
    sites: Array
    surface: Array


class _ChunkReader:
    def __init__(
        self,
        image: Image,
        mosaic: Mosaic,
        plane: Plane,
        trees: PointSet,
        crown_m: Array | None,
        probes: Array,
        sites: Array,
    ) -> None:
        self._image, self._mosaic, self._plane = image, mosaic, plane
        self._pixel_m = image.grid.resolution_m or 1.0
        self._spacing_px = trees.mean_spacing_m / self._pixel_m
        self._trees = plane.pixels(trees.places, image.grid)
        self._probes, self._sites = plane.pixels(probes, image.grid), plane.pixels(sites, image.grid)
        self._given_px = None if crown_m is None or np.isnan(crown_m).all() else crown_m / self._pixel_m
        self._measures_trees = self._given_px is not None or (crown_m is not None and len(trees) >= _FEWEST_FOR_CROWNS)

    def read(self, chunk: Chunk) -> _Part:
        box, core = chunk.box, chunk.core
        patch = self._image.read(box)
        valid = without_specks(patch.valid)

        def shown(points_px: Array) -> tuple[Array, Array]:
            """The indices of those on this chunk's own imagery, and their places in the patch."""
            own = np.flatnonzero(core.holds(points_px))
            x, y = (points_px[own] - box[:2]).astype(int).T
            own = own[valid[y, x]]
            return own, to_places(points_px[own] - box[:2])

        trees, trees_px = shown(self._trees if self._measures_trees else self._trees[:0])
        (probes, probes_px), (sites, sites_px) = shown(self._probes), shown(self._sites)
        measures, surface = np.empty((3, 0)), unknown_surface(len(sites))
        if len(trees):
            around = PointSet(to_places(self._trees[box.holds(self._trees)] - box[:2]))
            crown_px = self._crowns_px(patch, trees, trees_px, around)
            measures = np.array([crown_px * self._pixel_m, *measure_vigour(patch, trees_px, crown_px, self._mosaic)])
            surface = surface_at(patch, around.places, float(np.median(crown_px)), around.mean_spacing_m, sites_px)
        reach_px = np.full(len(probes), min(FEATURE_REACH * self._spacing_px, LONGEST_RAY_PX))
        return _Part(
            ground_px=outline(valid[core.within(box)], Affine.translation(core.left, core.top)),
            pictures=cut_pictures(patch.crop(core, box), core, self._image.grid, self._plane),
            trees=trees,
            measures=measures,
            probes=probes,
            features=features_of(sample_rays(patch, probes_px, reach_px)),
            sites=sites,
            surface=surface,
        )

    def _crowns_px(self, patch: Patch, trees: Array, trees_px: Array, around: PointSet) -> Array:
        if self._given_px is None:
            return measure_crowns(patch, trees_px, around)
        # A tree that a person added has no crown, so its vigour is taken over a usual one.
        return np.nan_to_num(self._given_px[trees], nan=np.nanmedian(self._given_px))
