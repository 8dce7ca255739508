"""Direction fields of made-up objects, on which CeDiRNet's localizer learns and is tested."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from geocount.arrays import Array
from geocount.methods.directions import centre_map, nearest

SIDE_PX = 512
_SHAPE = (SIDE_PX, SIDE_PX)
_DIAGONAL_PX = math.hypot(*_SHAPE)
_SMALLEST_PX, _LARGEST_PX = 0.025 * _DIAGONAL_PX, 0.1 * _DIAGONAL_PX
_STAND_PX = 208
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) / 2


class Field(NamedTuple):
    """`directions` is (2, height, width), and `centres` the map that the localizer is to make of it."""

    directions: Array
    centres: Array
    points_px: Array


def true_field(points_px: Array) -> Field:
    near = nearest(points_px, _SHAPE)
    return Field(near.directions, centre_map(near.distance_px), points_px)


def rectangles(rng: np.random.Generator) -> Array:
    """The (n, 4, 2) corners of at least 5 rectangles that do not overlap, some of them abutting in groups."""
    wanted = rng.integers(5, 50)
    placed: list[Array] = []
    # Centre, sides, axes, and how far out each of its four sides is taken.
    primaries: list[tuple[Array, Array, Array, Array]] = []

    def place(centre: Array, sides: Array, axes: Array) -> bool:
        corners = centre + _CORNERS * sides @ axes
        # Shrunk a little, so that touching is not overlapping.
        inner = shapely.polygons(centre + 0.999 * (corners - centre))
        free = corners.min() >= 0 and corners.max() <= SIDE_PX
        if not free or (placed and shapely.intersects(shapely.polygons(placed), inner).any()):
            return False
        placed.append(corners)
        return True

    while len(placed) < wanted:
        if primaries and rng.random() < 0.25:
            centre, sides, axes, taken = primaries[rng.integers(len(primaries))]
            for _ in range(rng.integers(2, 5)):
                own = sides * (max(rng.uniform(0.5, 2), _SMALLEST_PX / np.hypot(*sides)) if rng.random() < 0.25 else 1)
                axis, end = rng.integers(2, size=2)
                if place(centre + (2 * end - 1) * (taken[axis, end] + own[axis] / 2) * axes[axis], own, axes):
                    taken[axis, end] += own[axis]
        else:
            ratio = rng.uniform(0.5, 2)
            sides = rng.uniform(_SMALLEST_PX, _LARGEST_PX) * np.array([ratio, 1]) / math.hypot(ratio, 1)
            centre, axes = rng.uniform(0, SIDE_PX, 2), _random_axes(rng)
            if place(centre, sides, axes):
                primaries.append((centre, sides, axes, np.column_stack([sides, sides]) / 2))
    return np.array(placed)


def _random_axes(rng: np.random.Generator) -> Array:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])


def stand(rng: np.random.Generator, spacing_px: float) -> Array:
    """Points in uneven rows with gaps, over the whole field."""
    reach = math.ceil(_DIAGONAL_PX / spacing_px / 1.7)
    row, place = np.mgrid[-reach : reach + 1, -reach : reach + 1].reshape(2, -1)
    lattice = np.column_stack([place + rng.random() * row % 1, row * rng.uniform(0.87, 1.4)])
    lattice += rng.normal(0, rng.uniform(0.03, 0.12), lattice.shape)
    points = lattice @ _random_axes(rng) * spacing_px + rng.uniform(0, spacing_px, 2) + SIDE_PX / 2
    kept: Array = points[
        ((points >= 0) & (points < SIDE_PX)).all(axis=1) & (rng.random(len(points)) > rng.random() / 3)
    ]
    return kept


def _occlude(rng: np.random.Generator, directions: Array, corners: Array) -> None:
    low, high = np.floor(corners.min(axis=0)).astype(int), np.ceil(corners.max(axis=0)).astype(int)
    longest = int((high - low).max())
    radius = rng.choice([*range(5, max(longest // 4, 6), 2), *2 * list(range(longest // 5, longest // 3, 2))])
    shift = rng.uniform(-0.4, 0.4, 2) * np.hypot(*(high - low)) * (rng.random() < 0.5)
    x, y = np.meshgrid(np.arange(low[0], high[0]) + 0.5, np.arange(low[1], high[1]) + 0.5)
    centre = corners.mean(axis=0) + shift
    hidden = (np.hypot(x - centre[0], y - centre[1]) <= radius) & shapely.contains_xy(shapely.polygons(corners), x, y)
    directions[:, low[1] : high[1], low[0] : high[0]][:, hidden] = 0


def blot(rng: np.random.Generator, directions: Array, share: float | Array) -> Array:
    """The field with `share` of its pixels blanked in random blots, as in the published occlusion test.

    A share may be given for each pixel.
    """
    noise = cv2.GaussianBlur(rng.random(directions.shape[1:], np.float32), (0, 0), 5)
    ranked = np.sort(noise, axis=None)
    blotted: Array = directions * (noise >= ranked[np.multiply(share, noise.size - 1).astype(int)])
    return blotted


def training_field(rng: np.random.Generator, *, extended: bool = False) -> Field:
    """A field of rectangles, most of them occluded, and sometimes noise.

    `extended` adds a patch of dense rows, and blots over three quarters. Every field gets both, which keeps the
    batch norms' statistics steady in a small batch.
    """
    shapes, planted = rectangles(rng), np.empty((0, 2))
    if extended:
        middle, planted = rng.uniform(_STAND_PX / 4, SIDE_PX - _STAND_PX / 4, 2), stand(rng, 14 * 3 ** rng.random())
        planted = planted[np.abs(planted - middle).max(axis=1) < _STAND_PX / 2]
        shapes = shapes[np.abs(shapes.mean(axis=1) - middle).max(axis=1) > _STAND_PX / 2 + _SMALLEST_PX]
    field = true_field(np.concatenate([shapes.mean(axis=1), planted]))
    for corners in shapes[rng.random(len(shapes)) < 0.75]:
        _occlude(rng, field.directions, corners)
    if rng.random() < 0.25:
        spread = rng.uniform(0.1, 2)
        for plane in field.directions:
            plane += spread * cv2.GaussianBlur(rng.standard_normal(_SHAPE, np.float32), (19, 19), 3)
    if not extended:
        return field
    shares = rng.permutation(rng.uniform((0, 0, 0.45, 0.55), (0, 0.45, 0.65, 0.72))).reshape(2, 2)
    return field._replace(directions=blot(rng, field.directions, np.kron(shares, np.ones((SIDE_PX // 2,) * 2))))
