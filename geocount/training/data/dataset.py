"""From the files that a user names to rasters with checked labels on them."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.errors import InputError
from geocount.labels.files import LabelFinder, labels_for, read_labels
from geocount.labels.ground import are_whole_tiles, is_tile, labelled_ground
from geocount.labels.labels import Labels, place
from geocount.options import named_folder
from geocount.points.neighbours import tree_spacing, unrivalled
from geocount.raster.grid import Grid
from geocount.raster.header import Header, read_header
from geocount.raster.mosaic import touching_groups
from geocount.raster.sources import Source, find_sources, is_raster_name
from geocount.vector.areas import area_misses, area_on, polygons, read_area

logger = logging.getLogger(__name__)

# Where the common dataset layouts keep their training images.
_IMAGE_FOLDERS = (".", "images", "JPEGImages", "images/train", "train/images", "train")
# Two labels closer than this share of the spacing are one tree, clicked twice.
_DUPLICATE_SHARE = 0.12
# In a set where at least this share of the tiles is labelled, a tile without labels has no trees.
_LABELLED_SHARE = 0.9


@dataclass(frozen=True)
class Labelled:
    """A raster with its labels and its fully labelled ground, both in its own pixels."""

    header: Header
    points_px: Array
    ground_px: Any = None

    @property
    def unit_per_px(self) -> tuple[float, float]:
        return self.header.grid.pixel_m or (1.0, 1.0)

    @cached_property
    def label_count(self) -> int:
        shapely.prepare(self.ground_px)
        return int(shapely.intersects_xy(self.ground_px, *self.points_px.T).sum())


@dataclass(frozen=True)
class Dataset:
    """`spacing` is in metres, or in pixels for images with no scale. `ground` says how that was settled."""

    rasters: list[Labelled]
    spacing: float | None
    ground: str
    dropped: Counter[str]


def _sources(location: str) -> list[Source]:
    for folder in (Path(location, name) for name in _IMAGE_FOLDERS):
        if folder.is_dir() and any(is_raster_name(file.name) for file in folder.iterdir()):
            return find_sources(str(folder))
    return find_sources(location)


def load_dataset(locations: list[str], labels: Any, area: Any, pixel_size_m: float | None) -> Dataset:
    """`labels` is a file, folder or table, or None to look beside each raster. `area` may be "all" or None."""
    sources = list(dict.fromkeys(source for location in locations for source in _sources(location)))
    dropped: Counter[str] = Counter()
    headers = [read_header(source, pixel_size_m) for source in sources]
    if labels is not None and named_folder(labels) is None and not all(header.grid.plain for header in headers):
        headers = [header for header in headers if not header.grid.plain]  # previews and photos in the same folder
    points_px, whole_images, own_files = _place_labels(headers, labels, dropped)
    if all(points is None for points in points_px):
        raise InputError(
            f"No labels were found for {', '.join(locations)}; save them beside each raster under the same name, "
            f"such as {sources[0].stem}.gpkg, or pass --labels."
        )
    present = [
        Labelled(header, points) for header, points in zip(headers, points_px, strict=True) if points is not None
    ]
    unscaled = [raster.header.source.name for raster in present if raster.header.grid.pixel_m is None]
    if 0 < len(unscaled) < len(present):
        raise InputError(f"{unscaled[0]} has no scale, unlike the others; pass --pixel-size.")
    spacing = tree_spacing(raster.points_px * raster.unit_per_px for raster in present)
    present = [_without_duplicates(raster, spacing or 0, dropped) for raster in present]
    absent = [
        Labelled(header, np.empty((0, 2))) for header, points in zip(headers, points_px, strict=True) if points is None
    ]

    tiles = own_files and are_whole_tiles([r.header.grid for r in present], [r.points_px for r in present])
    whole = isinstance(area, str) and area == "all"
    if area is not None and not whole:
        ground, rasters = "area", _within_area(present + ([] if own_files else absent), area, dropped)
    elif whole or tiles or (whole_images and len(present) > 1 and all(is_tile(r.header.grid) for r in present)):
        ground, rasters = "all" if whole else "tiles", present
        if not own_files:
            rasters = present + absent
        elif len(present) >= _LABELLED_SHARE * len(headers):
            shapes = {(r.header.grid.box, r.header.grid.plain) for r in present if is_tile(r.header.grid)}
            if bare := [r for r in absent if (r.header.grid.box, r.header.grid.plain) in shapes]:
                logger.info(
                    "Taking %d tile(s) with no label file, such as %s, to have no trees.",
                    len(bare),
                    bare[0].header.source.file_name,
                )
            rasters = present + bare
        rasters = [replace(raster, ground_px=shapely.box(*raster.header.grid.box)) for raster in rasters]
    else:
        ground, rasters = ("inferred", [_infer(raster, spacing or 1) for raster in present if len(raster.points_px)])
    used = {raster.header.source for raster in rasters}
    if left_out := [source.file_name for source in sources if source not in used]:
        logger.warning("Left out %d raster(s) without labelled ground, such as %s.", len(left_out), left_out[0])
    return Dataset(rasters, spacing, ground, dropped)


def load_validation(locations: list[str], dataset: Dataset, labels: Any, pixel_size_m: float | None) -> list[Labelled]:
    """Rasters with label files of their own, taken to be as fully labelled as those of `dataset`."""
    validation = load_dataset(
        locations, named_folder(labels), "all" if dataset.ground in ("all", "tiles") else None, pixel_size_m
    )
    dataset.dropped.update(validation.dropped)
    training = {Path(raster.header.source.uri).resolve() for raster in dataset.rasters}
    for source in (raster.header.source for raster in validation.rasters):
        if Path(source.uri).resolve() in training:
            raise InputError(f"{source.name} is in both the data and --val; keep it in one.")
    places = touching_groups([raster.header.grid for raster in dataset.rasters + validation.rasters], -2)
    if shared := sum(min(place) < len(dataset.rasters) <= max(place) for place in places):
        logger.warning("%d validation place(s) overlap training rasters, which flatters the validation scores.", shared)
    return validation.rasters


def _place_labels(headers: list[Header], labels: Any, dropped: Counter[str]) -> tuple[list[Array | None], bool, bool]:
    """Each raster's labels, or None; whether their format labels whole images; whether each has its own."""
    folder = named_folder(labels)
    given = labels is not None and folder is None
    by_image = read_labels(labels) if given else {}
    found: list[Labels | None]
    if None in by_image and len(headers) > 1:  # one layer over many rasters
        grids = [header.grid for header in headers]
        placed = place(by_image[None], grids, "any of the rasters")
        inside = [grid.box.grow(1).holds(points) for grid, points in zip(grids, placed, strict=True)]
        dropped["off the rasters"] += int((~np.any(inside, axis=0)).sum())
        return (
            [_clamp(p[mask], g) if mask.any() else None for g, p, mask in zip(grids, placed, inside, strict=True)],
            False,
            False,
        )
    if not given:
        finder = LabelFinder(folder)
        found = [finder.find(Path(header.source.location).parent, header.source.stem) for header in headers]
    elif len(headers) == 1:
        found = [labels_for(by_image, headers[0].source.stem)]
    else:
        found = [by_image.get(header.source.stem) for header in headers]
    points_px: list[Array | None] = []
    for header, own in zip(headers, found, strict=True):
        if own is None:
            points_px.append(None)
            continue
        (points,) = place(own, [header.grid], header.source.name)
        on_raster = header.grid.box.grow(1).holds(points)
        dropped["off the rasters"] += int((~on_raster).sum())
        points_px.append(_clamp(points[on_raster], header.grid))
    return points_px, all(own.whole_image for own in found if own), True


def _clamp(points_px: Array, grid: Grid) -> Array:
    return np.clip(points_px, 0.01, (grid.width - 0.01, grid.height - 0.01))


def _without_duplicates(raster: Labelled, spacing: float, dropped: Counter[str]) -> Labelled:
    points = raster.points_px * raster.unit_per_px
    keep = unrivalled(points, np.zeros(len(points)), _DUPLICATE_SHARE * spacing)
    dropped["duplicated"] += int((~keep).sum())
    return replace(raster, points_px=raster.points_px[keep])


def _within_area(rasters: list[Labelled], location: Any, dropped: Counter[str]) -> list[Labelled]:
    area = read_area(location)
    rasters = [replace(raster, ground_px=area_on(area, raster.header.grid)) for raster in rasters]
    for raster in rasters:
        dropped["outside the area"] += len(raster.points_px) - raster.label_count
    if not (rasters := [raster for raster in rasters if not raster.ground_px.is_empty]):
        raise area_misses(area, "the labelled rasters")
    return rasters


def _infer(raster: Labelled, spacing: float) -> Labelled:
    ground = labelled_ground(raster.points_px * raster.unit_per_px, spacing)
    ground_px = shapely.transform(ground, lambda points: points / raster.unit_per_px)
    return replace(raster, ground_px=polygons(ground_px.intersection(shapely.box(*raster.header.grid.box))))
