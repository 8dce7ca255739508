"""Direction fields and the maps that are trained on them (Tabernik, Muhovič and Skočaj, 2024)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from geocount.arrays import Array, Mask

_SIGMA_PX = 2.5
_PLATEAU_PX2 = 1
_CUT_PX = 9
# Blocks of this side cost little beside the pixels, and still rule out most of them for each point.
_BLOCK_PX = 16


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
    # A point at a time, so that memory does not grow with their number.
    for index, (rows, columns) in enumerate(_reaches(x, y, xs, ys)):
        squared = (x[index] - xs[columns]) ** 2 + ((y[index] - ys[rows]) ** 2)[:, None]
        owner[rows, columns][squared < least[rows, columns]] = index
        np.minimum(least[rows, columns], squared, out=least[rows, columns])
    return Nearest(owner, np.stack([x[owner] - xs, y[owner] - ys[:, None]]), np.sqrt(least))


def _reaches(x: Array, y: Array, xs: Array, ys: Array) -> Iterator[tuple[slice, slice]]:
    """For each point, the rows and columns outside which it cannot be the nearest, judged by the corners of blocks."""
    distances = np.hypot(x[:, None, None] - xs[::_BLOCK_PX], y[:, None, None] - ys[::_BLOCK_PX, None])
    diagonal = 2 * _BLOCK_PX * np.hypot(xs[0], ys[0])
    for possible in distances <= distances.min(axis=0) + 2 * diagonal:
        rows, columns = (np.flatnonzero(possible.any(axis=axis)) * _BLOCK_PX for axis in (1, 0))
        if len(rows):
            yield slice(rows[0], rows[-1] + _BLOCK_PX), slice(columns[0], columns[-1] + _BLOCK_PX)
        else:
            yield slice(0), slice(0)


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
