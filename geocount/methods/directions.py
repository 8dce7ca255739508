"""Direction fields and the maps that are trained on them (Tabernik, Muhovič and Skočaj, 2024)."""

from typing import NamedTuple

import numpy as np

from geocount.arrays import Array, Mask

_SIGMA_PX = 2.5
_PLATEAU_PX2 = 1
_CUT_PX = 9


class Nearest(NamedTuple):
    """For each pixel, the index of the nearest point, and the way to it as (2, height, width) planes of x and y."""

    owner: Array
    offset_px: Array
    distance_px: Array

    @property
    def directions(self) -> Array:
        """Unit vectors; zero on a point itself, and everywhere if there are no points."""
        field: Array = self.offset_px / np.maximum(self.distance_px, 1e-12)
        return field


def nearest(points_px: Array, shape: tuple[int, ...], scale: tuple[float, float] = (1, 1)) -> Nearest:
    """Of tied points the first wins. Lengths are multiplied by `scale`, across and down."""
    ys, xs = ((np.arange(size, dtype=np.float32) + 0.5) * unit for size, unit in zip(shape, scale[::-1], strict=True))
    owner, least = np.zeros(shape, np.int32), np.full(shape, np.inf, np.float32)
    if not len(points_px):
        return Nearest(owner, np.zeros((2, *shape), np.float32), least)
    x, y = (points_px * scale).astype(np.float32).T
    for index in range(len(x)):  # a point at a time, so that memory does not grow with their number
        squared = (x[index] - xs) ** 2 + ((y[index] - ys) ** 2)[:, None]
        owner[squared < least] = index
        np.minimum(least, squared, out=least)
    return Nearest(owner, np.stack([x[owner] - xs, y[owner] - ys[:, None]]), np.sqrt(least))


def balanced_weights(near: Nearest, labelled: Mask, cutoff_px: float) -> Array:
    """The objects share a weight of 1 equally, whatever their size, and the background shares another."""
    close = labelled & (near.distance_px < cutoff_px)
    background, owners = labelled & ~close, near.owner[close]
    weights: Array = (background / max(int(background.sum()), 1)).astype(np.float32)
    sizes = np.bincount(owners)
    weights[close] = 1 / (np.count_nonzero(sizes) * sizes[owners])
    return weights


def centre_map(distance_px: Array) -> Array:
    """What the localizer is to answer: 1 on a centre, falling to 0 within 9 px."""
    heights, close = np.zeros_like(distance_px), distance_px <= _CUT_PX
    heights[close] = np.minimum(1, np.exp((_PLATEAU_PX2 - distance_px[close] ** 2) / (2 * _SIGMA_PX**2)))
    return heights
