"""Each tree's crown diameter and vigour.

No colour is assumed. In each window, what lies at the trees' centres is crown and what lies furthest from them is
ground. Each ray from a tree then ends where crown gives way to ground, or where it meets a neighbour's crown.
"""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import gaussian_filter

from geocount.arrays import Array, Mask
from geocount.surveying.imagery.rays import HEADINGS, RADII, RAYS, RINGS, Rays
from geocount.surveying.point_set import PointSet

_BINS = (10, 10, 5, 5)
_PEERS = 20
# Neighbouring crowns interlock, so a ray may run this far past the midway line.
_OVERLAP = 1.25
# A canopy is closed where crowns reach this share of the way to that line.
_CLOSED = 0.7


def ray_limits(trees: PointSet, places_px: Array, longest_px: float) -> tuple[Array, Array]:
    """How long each tree's rays should be, and the share of each that is nearer to it than to any other tree."""
    offsets = trees.places[trees.around(places_px, 10)[:, 1:]] - places_px[:, None]
    distance_px = np.abs(offsets)
    toward = (offsets[:, None] * HEADINGS.conj()[:, None]).real
    # A tree that was marked twice is not its own neighbour.
    rival = (toward > 1e-6) & (distance_px > 0.15 * distance_px.max(axis=1, initial=0, keepdims=True))[:, None]
    limit_px = np.where(rival, distance_px[:, None] ** 2 / np.maximum(2 * toward, 1e-6), np.inf)
    limit_px = limit_px.min(axis=2, initial=np.inf)
    reach_px = np.clip(1.5 * np.median(np.minimum(limit_px, longest_px), axis=1), 4, longest_px)
    return reach_px, np.minimum(limit_px / reach_px[:, None], 1)


def measure_crowns(
    rays: Rays, limits: Array, band_names: Sequence[str], ranges: Sequence[tuple[float, float]]
) -> tuple[Array, Array]:
    """Diameters in pixels, and vigour."""
    colour, own = _colour_classes(rays), (limits[..., None] >= RADII) & rays.valid
    radius_px = RADII * rays.reach_px[:, None, None]
    border_px = np.minimum(limits, 1) * rays.reach_px[:, None]
    crown = own & (radius_px <= np.maximum(0.15 * rays.reach_px, 1)[:, None, None])
    ground = own & (radius_px >= 0.95 * np.percentile(border_px, 80))
    within = (_OVERLAP * limits[..., None] >= RADII) & rays.valid
    whole = rays.valid.all(axis=2)
    for _ in range(3):
        evidence = (_crown_chance(colour, crown, ground)[colour] - 0.45) * within
        length = (evidence.cumsum(axis=2).argmax(axis=2) + 1) / RINGS
        # Rays that the imagery's edge cuts short take the length of the opposite one.
        length = np.where(whole, length, np.roll(length, RAYS // 2, axis=1))
        radius = np.percentile(length, 58, axis=1)
        fill = radius / np.median(limits, axis=1)
        crown = own & (0.8 * radius[:, None, None] >= RADII)
        ground &= ~crown
        # Under a closed canopy, what lies past one crown is another.
        if np.median(fill) < _CLOSED:
            ground |= own & (1.2 * radius[:, None, None] <= RADII) & (fill < _CLOSED)[:, None, None]
    # A crown that stands alone is lengthened on one side by its shadow; one among others is hidden on most sides.
    alone = np.clip((_CLOSED - fill) / 0.3, 0, 1)
    shaded = np.percentile(np.minimum(length, np.roll(length, RAYS // 2, axis=1)), 60, axis=1)
    radius = alone * shaded + (1 - alone) * np.percentile(length, 72, axis=1)
    inner = rays.valid & (np.maximum(0.7 * radius, RADII[0])[:, None, None] >= RADII)
    weight = inner * RADII  # a ring's area grows with its radius
    levels = np.einsum("tar,tarb->tb", weight, rays.bands) / np.maximum(weight.sum(axis=(1, 2)), 1e-9)[:, None]
    low, high = np.array(ranges, float).T
    in_file = low + levels * (high - low) / 255
    return 2 * radius * rays.reach_px, _vigour(dict(zip(band_names, in_file.T, strict=True)))


def _colour_classes(rays: Rays) -> Array:
    """A histogram cell for each sample, by brightness, two ratios of bands, and roughness."""
    cell = np.zeros(rays.valid.shape, np.int16)
    for values, count in zip(rays.measures(), _BINS, strict=True):
        cell *= count
        for edge in np.quantile(values.ravel()[:: 1 + 2 * (values.size // 40_000)], np.arange(1, count) / count):
            cell += values > edge
    return cell


def _crown_chance(colour: Array, crown: Mask, ground: Mask) -> Array:
    def density(where: Mask) -> Array:
        counts = np.bincount(colour[where], minlength=int(np.prod(_BINS))).reshape(_BINS) / max(int(where.sum()), 1)
        smooth: Array = gaussian_filter(counts, 0.6).ravel() + 1e-7
        return smooth

    in_crown = density(crown)
    chance: Array = (in_crown / (in_crown + density(ground))).astype(np.float32)
    return chance


def vigour_index(band_names: Sequence[str]) -> str | None:
    if {"nir", "red"} <= set(band_names):
        return "NDVI"
    return "GLI" if {"red", "green", "blue"} <= set(band_names) else None


def _vigour(levels: dict[str, Array]) -> Array:
    index = vigour_index(list(levels))
    if index is None:
        return np.full(len(next(iter(levels.values()))), np.nan)
    high, low = (
        (levels["nir"], levels["red"]) if index == "NDVI" else (levels["green"], (levels["red"] + levels["blue"]) / 2)
    )
    ratio: Array = (high - low) / np.maximum(high + low, 1e-12)
    return ratio


def far_below(trees: PointSet, values: Array, least_drop: float) -> Mask:
    """Which values lie over three robust standard deviations, and `least_drop`, below their neighbours' median."""
    known, below = np.flatnonzero(np.isfinite(values)), np.zeros(len(values), bool)
    if len(known) > _PEERS // 2:
        peers = PointSet(trees.places[known])
        around = values[known][peers.around(peers.places, _PEERS + 1)[:, 1:]]
        usual = np.median(around, axis=1)
        drop = usual - values[known]
        # Twenty trees can agree by chance, so their scatter is taken as at least the site's.
        scatter = np.maximum(np.median(np.abs(around - usual[:, None]), axis=1), np.median(np.abs(drop)))
        below[known] = drop > np.maximum(3 * 1.4826 * scatter, least_drop)
    return below
