"""A review file as labels: its checked patches are the labelled ground."""

from collections import Counter
from pathlib import Path

import numpy as np
import shapely

from geocount.errors import InputError
from geocount.labels.labels import CLASS, Labels
from geocount.raster.header import Header, read_header
from geocount.training.data.dataset import CheckedPatch, Dataset, Labelled, clamped, find_rasters, tidied
from geocount.training.review.file import Review, raster_names, review_path
from geocount.vector.areas import area_on, polygons
from geocount.vector.layers import Layer, LayerArg

# A patch with less of itself on a raster than this belongs to another.
_LEAST_SHARE_ON_RASTER = 0.5


def find_review(locations: list[str], labels: LayerArg | None) -> Path | None:
    """The review file that is given as the labels, or that lies beside a raster under its name."""
    if labels is not None:
        return review_path(labels)
    beside = (Path(source.location).with_name(f"{source.stem}.gpkg") for source in find_rasters(locations))
    return next(filter(None, map(review_path, beside)), None)


def load_review(path: Path, locations: list[str], pixel_size_m: float | None, class_field: str | None) -> Dataset:
    """Without a `class_field`, the classes are those in the file's own column."""
    review = Review.read(path)
    if not review.checked.any():
        raise InputError(f"{path} has no checked patch; mend the trees in a patch, tick its 'checked', and save.")
    names = raster_names(find_rasters(locations))
    headers = {name: read_header(source, pixel_size_m) for source, name in names.items()}
    rows_of: dict[str, list[int]] = {}
    for row in np.flatnonzero(review.checked).tolist():
        rows_of.setdefault(_raster_of(review, row, headers), []).append(row)

    points = np.asarray(review.trees.geometry)
    labels = Labels.of(Layer(str(path), points, review.crs, review.trees.drop(columns="geometry")))
    classes = labels.classes(class_field or CLASS)
    rasters = []
    for name, rows in rows_of.items():
        header, own = headers[name], np.isin(review.patch_of_tree, rows)
        weights, resolutions = (review.patches[column].to_numpy()[rows] for column in ("weight", "resolution"))
        shapes_px = [_on_raster(review, row, header) for row in rows]
        points_px = header.grid.to_pixels(labels.points[own], review.crs)
        patches = tuple(map(CheckedPatch, shapes_px, weights, resolutions, strict=True))
        raster = Labelled(header, points_px, polygons(shapely.union_all(shapes_px)), classes[own], patches)
        rasters.append(clamped(raster.only(header.grid.box.grow(1).holds(points_px))))
    dropped: Counter[str] = Counter()
    rasters, spacing = tidied(rasters, dropped)
    return Dataset(rasters, spacing, "patches", dropped)


def _on_raster(review: Review, row: int, header: Header) -> shapely.MultiPolygon:
    return area_on(Layer(str(review.path), np.array([review.patches.geometry.iloc[row]]), review.crs), header.grid)


def _raster_of(review: Review, row: int, headers: dict[str, Header]) -> str:
    """The raster that a patch names. One that was renamed is known by its place, or by being the only one."""
    named = str(review.patches["raster"].fillna("").iloc[row])
    only_one = len(headers) == 1 and review.patches["raster"].nunique() <= 1
    others = [name for name, header in headers.items() if only_one or not header.grid.plain]
    for name in [named] if named in headers else others:
        grid = headers[name].grid
        on_raster = grid.shape_to_map(_on_raster(review, row, headers[name]), review.crs)
        if on_raster.area > _LEAST_SHARE_ON_RASTER * review.patches.geometry.iloc[row].area:
            return name
    raise InputError(
        f"{review.path} has a checked patch on {named or 'a raster that it does not name'}, which is not among those "
        "given; give every raster that was reviewed, or untick the patch."
    )
