"""From the files that a user names to rasters with checked labels on them."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from geocount.arrays import Array, Mask
from geocount.errors import InputError
from geocount.labels.files import LabelFinder, labels_for, read_labels
from geocount.labels.ground import are_whole_tiles, is_tile, labelled_ground
from geocount.labels.labels import Labels, place
from geocount.model.card import MAX_CLASSES
from geocount.options import named_folder
from geocount.points.neighbours import tree_spacing, unrivalled
from geocount.raster.header import Header, read_header
from geocount.raster.mosaic import touching_groups
from geocount.raster.sources import Source, find_sources, is_raster_name
from geocount.training.data.scene import Ground
from geocount.vector.areas import area_misses, area_on, polygons, read_area
from geocount.vector.layers import LayerArg

logger = logging.getLogger(__name__)

# Where the common dataset layouts keep their training images.
_IMAGE_FOLDERS = (".", "images", "JPEGImages", "images/train", "train/images", "train")
# Two labels closer than this share of the spacing are one tree, clicked twice.
_DUPLICATE_SHARE = 0.12
# In a set where at least this share of the tiles is labelled, a tile without labels has no trees.
_LABELLED_SHARE = 0.9


class CheckedPatch(NamedTuple):
    """`weight` is how many like it the site has, and `resolution` what `detect` works at there. Either may be NaN."""

    ground_px: Ground
    weight: float
    resolution: float


@dataclass(frozen=True)
class Labelled:
    """A raster with its labels and its fully labelled ground, both in its own pixels.

    `classes` names each label's class, or is empty text where that is not known. The ground of a review file
    is made of `patches`.
    """

    header: Header
    points_px: Array
    ground_px: Ground = shapely.MultiPolygon()  # noqa: RUF009 - geometries cannot change
    classes: Array | None = None
    patches: tuple[CheckedPatch, ...] = ()

    def only(self, which: Mask) -> Labelled:
        classes = None if self.classes is None else self.classes[which]
        return replace(self, points_px=self.points_px[which], classes=classes)

    @property
    def unit_per_px(self) -> tuple[float, float]:
        return self.header.grid.pixel_m or (1.0, 1.0)

    @cached_property
    def label_count(self) -> int:
        shapely.prepare(self.ground_px)
        return int(shapely.intersects_xy(self.ground_px, self.points_px).sum())


@dataclass(frozen=True)
class Dataset:
    """`spacing` is in metres, or in pixels for images with no scale. `ground` says how that was settled."""

    rasters: list[Labelled]
    spacing: float | None
    ground: str
    dropped: Counter[str]
    classes: tuple[str, ...] = ()


class _Placed(NamedTuple):
    """Each raster with its labels, or None; whether their format labels whole images; whether each has its own file."""

    rasters: list[Labelled | None]
    whole_images: bool
    own_files: bool


def find_rasters(locations: list[str]) -> list[Source]:
    return list(dict.fromkeys(source for location in locations for source in _sources(location)))


def _sources(location: str) -> list[Source]:
    for folder in (Path(location, name) for name in _IMAGE_FOLDERS):
        if folder.is_dir() and any(is_raster_name(file.name) for file in folder.iterdir()):
            return find_sources(str(folder))
    return find_sources(location)


def load_dataset(
    locations: list[str],
    labels: LayerArg | None,
    area: LayerArg | None,
    pixel_size_m: float | None,
    class_field: str | None = None,
) -> Dataset:
    """`labels` is a file, folder or table, or None to look beside each raster. `area` may be "all"."""
    sources = find_rasters(locations)
    dropped: Counter[str] = Counter()
    headers = [read_header(source, pixel_size_m) for source in sources]
    if labels is not None and named_folder(labels) is None and not all(header.grid.plain for header in headers):
        headers = [header for header in headers if not header.grid.plain]  # previews and photos in the same folder
    placed = _place_labels(headers, labels, class_field, dropped)
    present = [raster for raster in placed.rasters if raster]
    if not present:
        raise InputError(
            f"No labels were found for {', '.join(locations)}; save them beside each raster under the same name, "
            f"such as {sources[0].stem}.gpkg, or pass --labels."
        )
    present, spacing = tidied(present, dropped)
    absent = [
        Labelled(header, np.empty((0, 2)), classes=np.empty(0, object) if class_field else None)
        for header, raster in zip(headers, placed.rasters, strict=True)
        if not raster
    ]

    grids = [raster.header.grid for raster in present]
    tiles = placed.own_files and are_whole_tiles(grids, [raster.points_px for raster in present])
    annotated_tiles = placed.whole_images and len(present) > 1 and all(map(is_tile, grids))
    whole = isinstance(area, str) and area == "all"
    if area is not None and not whole:
        ground, rasters = "area", _within_area(present if placed.own_files else present + absent, area, dropped)
    elif whole or tiles or annotated_tiles:
        ground = "all" if whole else "tiles"
        rasters = present + (_treeless_tiles(present, absent) if placed.own_files else absent)
        rasters = [replace(raster, ground_px=shapely.box(*raster.header.grid.box)) for raster in rasters]
    else:
        ground, rasters = "inferred", [_infer(raster, spacing or 1) for raster in present if len(raster.points_px)]
    used = {raster.header.source for raster in rasters}
    if left_out := [source.file_name for source in sources if source not in used]:
        logger.warning("Left out %d raster(s) without labelled ground, such as %s.", len(left_out), left_out[0])
    return Dataset(rasters, spacing, ground, dropped)


def tidied(rasters: list[Labelled], dropped: Counter[str]) -> tuple[list[Labelled], float | None]:
    """The rasters without labels that were clicked twice, and the spacing of the labels."""
    unscaled = [raster.header.source.name for raster in rasters if raster.header.grid.pixel_m is None]
    if 0 < len(unscaled) < len(rasters):
        raise InputError(f"{unscaled[0]} has no scale, unlike the others; pass --pixel-size.")
    spacing = tree_spacing(raster.points_px * raster.unit_per_px for raster in rasters)
    return [_without_duplicates(raster, spacing or 0, dropped) for raster in rasters], spacing


def _treeless_tiles(present: list[Labelled], absent: list[Labelled]) -> list[Labelled]:
    """Those with no label file that are just like the labelled ones, in a set that is nearly all labelled."""
    if len(present) < _LABELLED_SHARE * (len(present) + len(absent)):
        return []
    shapes = {(r.header.grid.box, r.header.grid.plain) for r in present if is_tile(r.header.grid)}
    treeless = [r for r in absent if (r.header.grid.box, r.header.grid.plain) in shapes]
    if treeless:
        example = treeless[0].header.source.file_name
        logger.info("Taking %d tile(s) with no label file, such as %s, to have no trees.", len(treeless), example)
    return treeless


def with_classes(dataset: Dataset, known: tuple[str, ...], class_field: str | None) -> Dataset:
    """The dataset with its class names settled, whatever their capitals.

    They are the `known` ones of the starting model if the labels use no others.
    """
    uses = Counter(name for raster in dataset.rasters if raster.classes is not None for name in raster.classes if name)
    spelling = {name.casefold(): name for name, _ in reversed(uses.most_common())}
    if spelling and spelling.keys() <= {name.casefold() for name in known}:
        classes = known
    elif 2 <= len(spelling) <= MAX_CLASSES:
        classes = tuple(sorted(spelling.values()))
    elif class_field:
        raise InputError(
            f"The labels have {len(spelling)} different values in {class_field}; "
            f"give --class-field a column with 2 to {MAX_CLASSES}."
        )
    else:
        return replace(dataset, rasters=[replace(raster, classes=None) for raster in dataset.rasters])
    return replace(dataset, rasters=respelt(dataset.rasters, classes), classes=classes)


def respelt(rasters: list[Labelled], classes: tuple[str, ...]) -> list[Labelled]:
    """The rasters with their class names spelt as in `classes`. Any other name becomes unknown."""
    spelling = {name.casefold(): name for name in classes}

    def names(raster: Labelled) -> Array:
        given = [""] * len(raster.points_px) if raster.classes is None else raster.classes
        return np.array([spelling.get(name.casefold(), "") for name in given], object)

    return [replace(raster, classes=names(raster)) for raster in rasters]


def load_validation(
    locations: list[str], dataset: Dataset, labels: LayerArg | None, pixel_size_m: float | None, class_field: str | None
) -> list[Labelled]:
    """Rasters with label files of their own, taken to be as fully labelled as those of `dataset`."""
    area = "all" if dataset.ground in ("all", "tiles") else None
    validation = load_dataset(locations, named_folder(labels), area, pixel_size_m, class_field)
    dataset.dropped.update(validation.dropped)
    training = {Path(raster.header.source.uri).resolve() for raster in dataset.rasters}
    for source in (raster.header.source for raster in validation.rasters):
        if Path(source.uri).resolve() in training:
            raise InputError(f"{source.name} is in both the data and --val; keep it in one.")
    places = touching_groups([raster.header.grid for raster in dataset.rasters + validation.rasters], -2)
    if shared := sum(min(place) < len(dataset.rasters) <= max(place) for place in places):
        logger.warning("%d validation place(s) overlap training rasters, which flatters the validation scores.", shared)
    return respelt(validation.rasters, dataset.classes) if dataset.classes else validation.rasters


def _place_labels(
    headers: list[Header], labels: LayerArg | None, class_field: str | None, dropped: Counter[str]
) -> _Placed:
    folder = named_folder(labels)
    by_image = read_labels(labels) if labels is not None and folder is None else None

    def on_raster(header: Header, own: Labels, points_px: Array) -> tuple[Labelled, Mask]:
        inside = header.grid.box.grow(1).holds(points_px)
        raster = Labelled(header, points_px, classes=own.classes(class_field) if class_field else None)
        return clamped(raster.only(inside)), inside

    if by_image and None in by_image and len(headers) > 1:  # one layer over many rasters
        placed = place(by_image[None], [header.grid for header in headers], "any of the rasters")
        parts = [on_raster(header, by_image[None], points) for header, points in zip(headers, placed, strict=True)]
        dropped["off the rasters"] += int((~np.any([inside for _, inside in parts], axis=0)).sum())
        return _Placed([raster if inside.any() else None for raster, inside in parts], False, False)

    found: list[Labels | None]
    if by_image is None:
        finder = LabelFinder(folder)
        found = [finder.find(Path(header.source.location).parent, header.source.stem) for header in headers]
    elif len(headers) == 1:
        found = [labels_for(by_image, headers[0].source.stem)]
    else:
        found = [by_image.get(header.source.stem) for header in headers]
    rasters: list[Labelled | None] = []
    for header, own in zip(headers, found, strict=True):
        if own is None:
            rasters.append(None)
            continue
        raster, inside = on_raster(header, own, place(own, [header.grid], header.source.name)[0])
        dropped["off the rasters"] += int((~inside).sum())
        rasters.append(raster)
    return _Placed(rasters, all(own.whole_image for own in found if own), True)


def clamped(raster: Labelled) -> Labelled:
    """With the labels that lie on the raster's very edge moved just inside it."""
    grid = raster.header.grid
    return replace(raster, points_px=np.clip(raster.points_px, 0.01, (grid.width - 0.01, grid.height - 0.01)))


def _without_duplicates(raster: Labelled, spacing: float, dropped: Counter[str]) -> Labelled:
    points = raster.points_px * raster.unit_per_px
    keep = unrivalled(points, np.zeros(len(points)), _DUPLICATE_SHARE * spacing)
    dropped["duplicated"] += int((~keep).sum())
    return raster.only(keep)


def _within_area(rasters: list[Labelled], location: LayerArg, dropped: Counter[str]) -> list[Labelled]:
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
