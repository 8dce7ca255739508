"""Each tree's vigour and, where the points give none, its crown diameter.

No colour is assumed. In each window, what lies at the trees' centres is crown and what lies furthest from them is
ground. Each ray from a tree then ends where crown gives way to ground, or where it meets a neighbour's crown.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from geocount.arrays import Array, Mask
from geocount.raster.mosaic import Mosaic
from geocount.raster.reader import Patch
from geocount.surveying.imagery.rays import HEADINGS, LONGEST_RAY_PX, RADII, RAYS, RINGS, Rays, sample_rays
from geocount.surveying.point_set import PointSet

# Rays reach this many times as far as the usual midway line to the nearest so many trees, and at least so many pixels.
_REACH, _RIVALS, _SHORTEST_RAY_PX = 1.5, 9, 4
# A point nearer than this share of the way to the furthest of those marks the same tree.
_TWIN_SHARE = 0.15
# Neighbouring crowns interlock, so a ray may run this far past the midway line.
_OVERLAP = 1.25
# A canopy is closed where crowns reach this share of the way to that line. Below the second, a crown stands alone.
_CLOSED, _ALONE = 0.7, 0.4

# At first, crown is this share of each ray, and ground what lies about as far out as this percentile of the lines.
_FIRST_CROWN, _FIRST_GROUND_PERCENTILE, _FIRST_GROUND = 0.15, 80, 0.95
# In later rounds, they are what lies within and beyond these shares of the crown's radius.
_ROUNDS, _SURELY_CROWN, _SURELY_GROUND = 3, 0.8, 1.2
# A ray goes on through colours that are at least this likely to be crown; below a half, as fronds have gaps.
_CROWN_CHANCE = 0.45
# Which percentile of its rays' lengths is a crown's radius: while learning, if it stands alone, and if among others.
_LEARNING_PERCENTILE, _ALONE_PERCENTILE, _CROWDED_PERCENTILE = 58, 60, 72
# Classes of brightness, two ratios of bands, and roughness; their blur; and the samples that set their edges.
_BINS, _BIN_BLUR, _EDGE_SAMPLES = (10, 10, 5, 5), 0.6, 20_000
# Vigour is taken from this share of the radius, which keeps the ground and the neighbours out.
_INNER_CROWN = 0.7


def measure_crowns(patch: Patch, places_px: Array, all_trees: PointSet) -> Array:
    """Diameters in pixels. `all_trees` includes those around the edge of the patch."""
    reach_px, limits = _ray_limits(all_trees, places_px)
    rays = sample_rays(patch, places_px, reach_px)
    colour, own = _colour_classes(rays), (limits[..., None] >= RADII) & rays.valid
    radius_px = RADII * reach_px[:, None, None]
    crown = own & (radius_px <= np.maximum(_FIRST_CROWN * reach_px, 1)[:, None, None])
    ground = own & (radius_px >= _FIRST_GROUND * np.percentile(limits * reach_px[:, None], _FIRST_GROUND_PERCENTILE))
    within, whole = (_OVERLAP * limits[..., None] >= RADII) & rays.valid, rays.valid.all(axis=2)
    for _ in range(_ROUNDS):
        evidence = (_crown_chance(colour, crown, ground)[colour] - _CROWN_CHANCE) * within
        length = (evidence.cumsum(axis=2).argmax(axis=2) + 1) / RINGS
        # Rays that the imagery's edge cuts short take the length of the opposite one.
        length = np.where(whole, length, _opposite(length))
        radius = np.percentile(length, _LEARNING_PERCENTILE, axis=1)
        fill = radius / np.median(limits, axis=1)
        crown = own & (_SURELY_CROWN * radius[:, None, None] >= RADII)
        ground &= ~crown
        # Under a closed canopy, what lies past one crown is another.
        if np.median(fill) < _CLOSED:
            ground |= own & (_SURELY_GROUND * radius[:, None, None] <= RADII) & (fill < _CLOSED)[:, None, None]
    # A crown that stands alone is lengthened on one side by its shadow; one among others is hidden on most sides.
    if_alone = np.percentile(np.minimum(length, _opposite(length)), _ALONE_PERCENTILE, axis=1)
    if_crowded = np.percentile(length, _CROWDED_PERCENTILE, axis=1)
    crowded = np.interp(fill, (_ALONE, _CLOSED), (0, 1))
    diameter_px: Array = 2 * reach_px * (crowded * if_crowded + (1 - crowded) * if_alone)
    return diameter_px


def _opposite(by_ray: Array) -> Array:
    return np.roll(by_ray, RAYS // 2, axis=1)


def _ray_limits(trees: PointSet, places_px: Array) -> tuple[Array, Array]:
    """How long each tree's rays should be, and the share of each that is nearer to it than to any other tree."""
    offsets = trees.places[trees.around(places_px, _RIVALS + 1)[:, 1:]] - places_px[:, None]
    distance_px = np.abs(offsets)
    toward_px = (offsets[:, None] * HEADINGS.conj()[:, None]).real
    other_tree = distance_px > _TWIN_SHARE * distance_px.max(axis=1, initial=0, keepdims=True)
    midway_px = distance_px[:, None] ** 2 / np.maximum(2 * toward_px, 1e-6)
    limit_px = np.where((toward_px > 0) & other_tree[:, None], midway_px, np.inf).min(axis=2, initial=np.inf)
    usual_px = np.median(np.minimum(limit_px, LONGEST_RAY_PX), axis=1)
    reach_px = np.clip(_REACH * usual_px, _SHORTEST_RAY_PX, LONGEST_RAY_PX)
    return reach_px, np.minimum(limit_px / reach_px[:, None], 1)


def _colour_classes(rays: Rays) -> Array:
    """A histogram cell for each sample."""
    cell = np.zeros(rays.valid.shape, np.int16)
    for values, count in zip(rays.measures(), _BINS, strict=True):
        # An odd stride takes from every ring and ray.
        some = values.ravel()[:: (values.size // _EDGE_SAMPLES) | 1]
        cell *= count
        for edge in np.quantile(some, np.arange(1, count) / count):
            cell += values > edge
    return cell


def _crown_chance(colour: Array, crown: Mask, ground: Mask) -> Array:
    def density(where: Mask) -> Array:
        counts = np.bincount(colour[where], minlength=int(np.prod(_BINS))).reshape(_BINS) / max(int(where.sum()), 1)
        smooth: Array = gaussian_filter(counts, _BIN_BLUR).ravel() + 1e-7
        return smooth

    in_crown = density(crown)
    chance: Array = (in_crown / (in_crown + density(ground))).astype(np.float32)
    return chance


def vigour_index(band_names: Sequence[str]) -> str | None:
    if {"nir", "red"} <= set(band_names):
        return "NDVI"
    return "GLI" if {"red", "green", "blue"} <= set(band_names) else None


def measure_vigour(patch: Patch, places_px: Array, crown_px: Array, mosaic: Mosaic) -> tuple[Array, Array]:
    """Each crown's vigour, or NaN if the bands give none, and its brightness."""
    rays = sample_rays(patch, places_px, np.minimum(_INNER_CROWN * crown_px / 2, LONGEST_RAY_PX))
    low, high = np.array(mosaic.ranges, np.float32).T
    in_file = dict(zip(mosaic.band_names, np.moveaxis(low + rays.bands * (high - low) / 255, -1, 0), strict=True))
    match vigour_index(mosaic.band_names):
        case "NDVI":
            leaf, other = in_file["nir"], in_file["red"]
        case "GLI":
            leaf, other = in_file["green"], (in_file["red"] + in_file["blue"]) / 2
        case _:
            leaf = other = np.full(rays.valid.shape, np.nan)
    # Soil that shows between the fronds is no sign of weakness, so only the leafier half of each ring counts.
    index = np.where(rays.valid, (leaf - other) / np.maximum(leaf + other, 1e-12), -1)
    leafy = rays.valid & ~(index < np.median(index, axis=1, keepdims=True))
    weight = leafy * RADII  # a ring's area grows with its radius

    def mean(values: Array) -> Array:
        means: Array = (values * weight).sum(axis=(1, 2)) / np.maximum(weight.sum(axis=(1, 2)), 1e-9)
        return means

    return (mean(leaf) - mean(other)) / np.maximum(mean(leaf) + mean(other), 1e-12), mean(rays.measures()[0])
