"""Spatially separate ground for training, validation and testing."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import shapely

from geocount.arrays import Array
from geocount.raster.grid import LON_LAT, Grid, on_earth
from geocount.raster.mosaic import touching_groups
from geocount.training.data.scene import Ground, Scene, count_labels

# Keeps the resampling of a visible pixel from reaching into the test region.
_GAP_PX = 16
_NOWHERE: Ground = shapely.MultiPolygon()
# Whole places are dealt out only if the smallest region then gets this share of a fair one.
_LEAST_FAIR_SHARE = 0.5
# From this many labels: the number of bands that the ground is cut into, and those that are held out.
_HELD_BANDS = {2000: (21, (3, 10, 17)), 500: (7, (3,)), 0: (5, (4,))}
# Validation is searched at every check, so past this many labels it is thinned out, in squares of this side.
_MOST_HELD_LABELS, _HELD_SQUARE_PX = 3000, 384


@dataclass(frozen=True)
class Split:
    """The same scenes in the same order, each with only the ground that plays that role."""

    training: list[Scene]
    validation: list[Scene]
    test: list[Scene]


def partition(scenes: list[Scene], count: int) -> list[list[Ground]]:
    """`count` regions with about as many labels each, as one polygon per scene in its pixels.

    Scenes that overlap are one place, and are always cut alike. Places are dealt out whole where that
    balances; otherwise each is cut into bands.
    """
    places = touching_groups([scene.image.grid for scene in scenes], -2)
    sizes = np.array([count_labels([scenes[index] for index in place]) + 1 for place in places])
    regions = [[_NOWHERE] * len(scenes) for _ in range(count)]
    order = _along_the_map([scenes[place[0]].image.grid for place in places])
    middles = np.cumsum(sizes[order]) - sizes[order] / 2
    share_of = (middles / sizes.sum() * count).astype(int)
    if np.bincount(share_of, sizes[order], count).min() >= _LEAST_FAIR_SHARE * sizes.sum() / count:
        for place, share in zip(order, share_of, strict=True):
            for index in places[place]:
                regions[share][index] = shapely.box(*scenes[index].image.grid.box)
        return regions
    for place in places:
        for region, band in zip(regions, _bands([scenes[index] for index in place], count), strict=True):
            for index, shape in zip(place, band, strict=True):
                region[index] = shape
    return regions


def _along_the_map(grids: list[Grid]) -> Array:
    if not all(on_earth(grid.crs) for grid in grids):
        return np.arange(len(grids))
    centres = np.array([grid.to_map(grid.corners_px, LON_LAT).mean(axis=0) for grid in grids])
    return np.argsort(centres[:, np.ptp(centres, axis=0).argmax()], kind="stable")


def _bands(scenes: list[Scene], count: int) -> list[list[Ground]]:
    """Bands across the labels' longer side, which keeps the cuts short, holding equal numbers of labels."""
    first = scenes[0].image.grid

    def convert(points_px: Array, source: Grid, target: Grid) -> Array:
        return points_px if source == target else target.to_pixels(source.to_map(points_px), source.crs)

    corners = np.concatenate([convert(s.image.grid.corners_px, s.image.grid, first) for s in scenes])
    labels = np.concatenate([convert(s.labels_px, s.image.grid, first) for s in scenes])
    labels = labels if len(labels) >= count else corners
    axis = np.ptp(labels, axis=0).argmax()
    low, high = corners.min(axis=0) - 1, corners.max(axis=0) + 1
    cuts = np.quantile(labels[:, axis], np.arange(1, count) / count).round()
    bands: list[list[Ground]] = []
    for start, end in pairwise([low[axis], *cuts, high[axis]]):
        low[axis], high[axis] = start, end
        ring = shapely.get_coordinates(shapely.box(*np.r_[low, high]))
        bands.append([shapely.Polygon(convert(ring, first, scene.image.grid)).buffer(0) for scene in scenes])
    return bands


def hold_out(scenes: list[Scene]) -> Split:
    """Set aside a fifth of the labels, or a seventh where there are many, spread over the ground."""
    labels = count_labels(scenes)
    count, chosen = next(bands for fewest, bands in _HELD_BANDS.items() if labels >= fewest)
    regions = partition(scenes, count)
    held = [shapely.union_all([regions[share][index] for share in chosen]) for index in range(len(scenes))]
    validation = [scene.inside(region) for scene, region in zip(scenes, held, strict=True)]
    if (held_labels := count_labels(validation)) > _MOST_HELD_LABELS:
        rng = np.random.default_rng(0)
        validation = [scene.inside(_some_squares(scene, _MOST_HELD_LABELS / held_labels, rng)) for scene in validation]
    return Split([scene.outside(region) for scene, region in zip(scenes, held, strict=True)], validation, [])


def _some_squares(scene: Scene, share: float, rng: np.random.Generator) -> shapely.Geometry:
    grid = scene.image.grid
    lefts, tops = np.mgrid[: grid.width : _HELD_SQUARE_PX, : grid.height : _HELD_SQUARE_PX]
    squares = shapely.box(lefts, tops, lefts + _HELD_SQUARE_PX, tops + _HELD_SQUARE_PX)
    return shapely.union_all(squares[rng.random(squares.shape) < share])


def spatial_folds(scenes: list[Scene], count: int) -> list[Split]:
    """Folds whose training and validation scenes show nothing of their test region."""
    folds = []
    for regions in partition(scenes, count):
        rest = [
            scene.showing_only(
                shapely.box(*scene.image.grid.box).difference(region.buffer(_GAP_PX, join_style="mitre"))
            )
            for scene, region in zip(scenes, regions, strict=True)
        ]
        split = hold_out(rest)
        test = [scene.inside(region) for scene, region in zip(scenes, regions, strict=True)]
        folds.append(Split(split.training, split.validation, test))
    return folds
